"""What an application declares of a tool, and a model's proposal to call one."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from voicecache._fills.core import checked_sharing
from voicecache._model.context import Context, checked_name, checked_names
from voicecache._model.errors import InputError, VoiceCacheError
from voicecache._model.outcomes import Sharing, WriteOutcome
from voicecache._model.settings import describe
from voicecache._tools.cache import Write, checked_seconds
from voicecache.ports import Message, ToolCall

Confirm = Callable[[Context, Any, Sequence[Message]], Awaitable[bool]]

current_key: ContextVar[str] = ContextVar("voicecache idempotency key")


def idempotency_key() -> str:
    """Inside a write tool: the key of this write, to send to the backend."""
    try:
        return current_key.get()
    except LookupError:
        raise VoiceCacheError("only a running write tool has an idempotency key") from None


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """The declaration that a tool has no side effects."""

    revision: str
    ttl: float
    sharing: Sharing = Sharing.SUBJECT
    #: It may run for a reply that is only being prepared.
    ahead: bool = False
    timeout: float = 30.0

    def __post_init__(self) -> None:
        checked_name("revision", self.revision)
        checked_seconds("ttl", self.ttl)
        if not isinstance(self.ahead, bool):
            raise InputError("ahead must be True or False")
        checked_seconds("timeout", self.timeout)
        object.__setattr__(self, "sharing", checked_sharing(self.sharing))


@dataclass(frozen=True, slots=True, kw_only=True)
class Writing:
    """The declaration that a tool changes something, and which reads that outdates."""

    revision: str
    confirm: Confirm
    invalidates: Collection[str] = ()
    scope: Sharing = Sharing.TENANT
    timeout: float = 30.0

    def __post_init__(self) -> None:
        checked_name("revision", self.revision)
        checked_seconds("timeout", self.timeout)
        object.__setattr__(self, "invalidates", checked_names("invalidates", self.invalidates))
        object.__setattr__(self, "scope", checked_sharing(self.scope))
        if not callable(self.confirm):
            raise InputError("confirm must be an async function")
        if self.scope is Sharing.NONE:
            raise InputError("scope must be 'subject' or 'tenant'")


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool as the model sees it. One that was not declared counts as a write."""

    name: str
    schema: object
    declared: Reading | Writing | None

    @property
    def public(self) -> bool:
        return isinstance(self.declared, Reading) and self.declared.sharing is Sharing.TENANT


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Function:
    """A declared tool, as its host runs it."""

    declared: Reading | Writing
    #: Keyed with the arguments, as two agents of one call may each have a tool of the same name.
    identity: str
    #: Gives the arguments in the form that `run` takes, with defaults. Raises `ValueError`.
    validate: Callable[[dict[str, Any]], Any]
    run: Callable[[Context, Any], Awaitable[object]]


@dataclass(slots=True, repr=False)
class ToolUse:
    """A proposal, and what has come of it so far."""

    call: ToolCall
    #: Set once a read has given `value`.
    read: bool = False
    value: Any = None
    #: Why the tool did not run, for the model.
    refusal: str = ""
    write: Write | None = None
    #: It proposed a write that had already been dispatched, and `write` is that one.
    repeat: bool = False

    def report(self) -> tuple[Any, str]:
        """The value for the model or, if there is none, what went wrong."""
        result = self.write.result if self.write else None
        if result is None:
            return self.value, self.refusal
        if result.outcome is WriteOutcome.APPLIED:
            repeated = {"result": result.value, "repeat_of_earlier_call": True}
            return repeated if self.repeat else result.value, ""
        if result.outcome is WriteOutcome.REJECTED:
            return None, str(result.value) or "rejected"
        if result.outcome is WriteOutcome.NOT_STARTED:
            return None, "not started"
        return None, "the outcome is unknown: it may have been done, so do not try again"


class InvalidArguments(ValueError):
    """Its message is for the model."""


def validated(function: Function, arguments: str) -> Any:
    """A proposal's arguments, equal however the model spelt them."""
    try:
        given = json.loads(arguments.strip() or "{}", parse_float=_number, parse_constant=int)
    except (ValueError, RecursionError):
        raise InvalidArguments("they are not JSON") from None
    if not isinstance(given, dict):
        raise InvalidArguments("they are not a JSON object")
    try:
        return function.validate(given)
    except ValidationError as error:
        raise InvalidArguments(describe(error)) from None
    except ValueError as error:
        raise InvalidArguments(str(error)) from None


def check_invalidates(tools: Iterable[Offer], reads: Collection[str]) -> None:
    """A misspelt name would leave a stale result in the cache, and nobody would notice."""
    for tool in tools:
        for name in tool.declared.invalidates if isinstance(tool.declared, Writing) else ():
            if name not in reads:
                raise InputError(f"{tool.name} invalidates {name}, which is not a read tool here")


def _number(text: str) -> float:
    """JSON has one kind of number, so 30.0 is 30."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
