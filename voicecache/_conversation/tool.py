"""Tools as an application declares them."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import BaseModel

from voicecache._call.tools import Function, Offer, Reading, Writing, idempotency_key
from voicecache._model.context import Context, checked_name
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Sharing
from voicecache.ports import Message, ToolContract

A = TypeVar("A", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may propose to call. Make one with `Tool.read` or `Tool.write`.

    The function's name and docstring are what the model sees. Raise `revision` whenever its
    behaviour changes. It is offered only to a context that holds `permission`.
    """

    name: str
    revision: str
    _permission: str | None
    _function: Function = field(repr=False)
    _description: str = field(repr=False)

    @staticmethod
    def read(
        arguments: type[A],
        *,
        revision: str,
        ttl: float,
        sharing: Sharing = Sharing.SUBJECT,
        permission: str | None = None,
        name: str | None = None,
        timeout: float = 30.0,
        ahead: bool = False,
    ) -> Callable[[Callable[[Context, A], Awaitable[object]]], "Tool"]:
        """Declare `async def tool(context, arguments)` free of side effects.

        Its result is reused for at most `ttl` seconds, and the reply that read it must start
        within them. Later turns still see it in history. A tool shared in the tenant is not told
        the subject. With `ahead`, it may also run for a reply that is only being prepared.
        """
        declared = Reading(
            revision=revision, ttl=ttl, sharing=sharing, timeout=timeout, ahead=ahead
        )
        return lambda run: _declare(run, arguments, declared, name, permission)

    @staticmethod
    def write(
        arguments: type[A],
        *,
        revision: str,
        confirm: Callable[[Context, A, Sequence[Message]], Awaitable[bool]],
        invalidates: Collection[str] = (),
        scope: Sharing = Sharing.TENANT,
        permission: str | None = None,
        name: str | None = None,
        timeout: float = 30.0,
    ) -> Callable[[Callable[[Context, A, str], Awaitable[object]]], "Tool"]:
        """Declare `async def tool(context, arguments, idempotency_key)` a write.

        It runs only if `confirm(context, arguments, history)` returns True. Afterwards the reads
        named in `invalidates` miss: in the whole tenant, or with `scope=SUBJECT` for this subject.
        """
        declared = Writing(
            revision=revision,
            confirm=confirm,
            invalidates=invalidates,
            scope=scope,
            timeout=timeout,
        )
        return lambda run: _declare(run, arguments, declared, name, permission)

    def _is_offered(self, context: Context) -> bool:
        return self._permission is None or self._permission in context.permissions

    @property
    def _writes(self) -> bool:
        return isinstance(self._function.declared, Writing)

    @property
    def _schema(self) -> str:
        return self._function.identity

    @property
    def _offer(self) -> Offer:
        return Offer(self.name, self._schema, self._function.declared)

    @property
    def _contract(self) -> ToolContract:
        schema = json.loads(self._schema)  # a fresh copy, which a responder is free to change
        return ToolContract(name=self.name, description=self._description, parameters=schema)


def _declare(
    run: Callable[..., Awaitable[object]],
    arguments: type[BaseModel],
    declared: Reading | Writing,
    name: str | None,
    permission: str | None,
) -> Tool:
    name = checked_name("a tool's name", getattr(run, "__name__", None) if name is None else name)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InputError("a tool's name is at most 64 letters, digits, underscores and hyphens")
    if not (isinstance(arguments, type) and issubclass(arguments, BaseModel)):
        raise InputError(f"the arguments of {name} must be a pydantic model")

    def write(context: Context, given: BaseModel) -> Awaitable[object]:
        return run(context, given, idempotency_key())

    function = Function(
        declared=declared,
        identity=json.dumps(arguments.model_json_schema()),
        validate=lambda given: arguments.model_validate_json(json.dumps(given), extra="forbid"),
        run=write if isinstance(declared, Writing) else run,
    )
    permission = None if permission is None else checked_name("permission", permission)
    return Tool(name, declared.revision, permission, function, inspect.getdoc(run) or "")
