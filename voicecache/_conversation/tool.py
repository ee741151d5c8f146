"""Tools as an application declares them."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel

from voicecache._fills.core import checked_sharing
from voicecache._model.context import Context, checked_name, checked_names
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Sharing
from voicecache._tools.cache import checked_seconds
from voicecache.ports import Message, ToolContract

A = TypeVar("A", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Reading:
    ttl: float
    sharing: Sharing


@dataclass(frozen=True, slots=True)
class Writing:
    confirm: Callable[[Context, Any, Sequence[Message]], Awaitable[bool]]
    invalidates: tuple[str, ...]
    scope: Sharing


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may propose to call. Make one with `Tool.read` or `Tool.write`.

    The function's name and docstring are what the model sees. Raise `revision` whenever its
    behaviour changes. It is offered only to a context that holds `permission`.
    """

    name: str
    revision: str
    _permission: str | None
    _timeout: float
    _arguments: type[BaseModel] = field(repr=False)
    _run: Callable[..., Awaitable[object]] = field(repr=False)
    _effect: Reading | Writing = field(repr=False)
    _description: str = field(repr=False)
    _schema: str = field(repr=False)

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
    ) -> Callable[[Callable[[Context, A], Awaitable[object]]], "Tool"]:
        """Declare `async def tool(context, arguments)` free of side effects.

        Its result is reused for at most `ttl` seconds, and the turn that read it must be spoken
        within them. Later turns still see it in history. A tool shared in the tenant is not told
        the subject.
        """
        effect = Reading(checked_seconds("ttl", ttl), checked_sharing(sharing))
        return lambda run: _declare(run, arguments, effect, name, revision, permission, timeout)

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
        if not callable(confirm):
            raise InputError("confirm must be an async function")
        if checked_sharing(scope) is Sharing.NONE:
            raise InputError("scope must be 'subject' or 'tenant'")
        effect = Writing(confirm, checked_names("invalidates", invalidates), Sharing(scope))
        return lambda run: _declare(run, arguments, effect, name, revision, permission, timeout)

    @property
    def _contract(self) -> ToolContract:
        schema = json.loads(self._schema)  # a fresh copy, which a responder is free to change
        return ToolContract(name=self.name, description=self._description, parameters=schema)


def _declare(
    run: Callable[..., Awaitable[object]],
    arguments: type[BaseModel],
    effect: Reading | Writing,
    name: str | None,
    revision: str,
    permission: str | None,
    timeout: float,
) -> Tool:
    name = checked_name("a tool's name", getattr(run, "__name__", None) if name is None else name)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InputError("a tool's name is at most 64 letters, digits, underscores and hyphens")
    if not (isinstance(arguments, type) and issubclass(arguments, BaseModel)):
        raise InputError(f"the arguments of {name} must be a pydantic model")
    return Tool(
        name,
        checked_name("revision", revision),
        None if permission is None else checked_name("permission", permission),
        checked_seconds("timeout", timeout),
        arguments,
        run,
        effect,
        inspect.getdoc(run) or "",
        json.dumps(arguments.model_json_schema()),
    )
