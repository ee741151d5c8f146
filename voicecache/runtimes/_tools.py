"""A runtime's own function tools, run as cached reads and authorized writes."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from voicecache import Context, InputError, Refused, Sharing, VoiceCacheError, WriteOutcome
from voicecache._conversation.effects import seen_by_read
from voicecache._fills.core import checked_sharing
from voicecache._model.context import checked_name, checked_names
from voicecache._tools.cache import checked_seconds
from voicecache.caches import WriteResult
from voicecache.ports import Message, ToolCall
from voicecache.runtimes._call import Turn

Confirm = Callable[[Context, Mapping[str, Any], Sequence[Message]], Awaitable[bool]]

_key: ContextVar[str] = ContextVar("voicecache idempotency key")


def idempotency_key() -> str:
    """Inside a write tool: the key of this write, to send to the backend."""
    try:
        return _key.get()
    except LookupError:
        raise VoiceCacheError("only a running write tool has an idempotency key") from None


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """The declaration that a tool has no side effects."""

    revision: str
    ttl: float
    sharing: Sharing = Sharing.SUBJECT
    timeout: float = 30.0

    def __post_init__(self) -> None:
        checked_name("revision", self.revision)
        checked_seconds("ttl", self.ttl)
        checked_seconds("timeout", self.timeout)
        object.__setattr__(self, "sharing", checked_sharing(self.sharing))

    async def run(
        self,
        turn: Turn,
        name: str,
        function: str,
        arguments: Mapping[str, Any],
        tool: Callable[[], Awaitable[object]],
    ) -> Any:
        """The result as JSON data, stored or fresh. Raises `Refused`, or what `tool` raised.

        `function` is keyed, as two agents or stages of one call may each have a tool of this name.
        """
        cache = await turn.call._cache()
        context = turn.call._context

        async def read() -> object:
            with turn.call._seen_as(seen_by_read(context, self.sharing), may_switch=False):
                return await tool()

        result = await cache.tools.read(
            context,
            read,
            name=name,
            revision=self.revision,
            arguments=(function, arguments),
            ttl=self.ttl,
            sharing=self.sharing,
            gate=turn.gate,
            timeout=self.timeout,
            per_call=True,
        )
        turn.expires = min(turn.expires, result.expires)
        return result.value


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
        if not callable(self.confirm):
            raise InputError("confirm must be an async function")
        if checked_sharing(self.scope) is Sharing.NONE:
            raise InputError("scope must be 'subject' or 'tenant'")

    async def run(
        self,
        turn: Turn,
        name: str,
        arguments: Mapping[str, Any],
        tool: Callable[[], Awaitable[object]],
        history: Callable[[], Iterable[object]],
    ) -> WriteResult:
        """Run `tool` at most once, straight after the gate, or raise `Refused`.

        Cancelling this does not stop the write. A retry gets the earlier result, marked as such.
        `history` gives the call so far as OpenAI's chat messages.
        """
        call = turn.call
        cache = await call._cache()
        context, gate = call._context, turn.gate

        async def effect(key: str) -> object:
            _key.set(key)
            with call._seen_as(context, may_switch=True):
                return await tool()

        write, repeat = await call._unreported.once(
            context,
            name,
            arguments,
            gate=gate,
            expires=turn.expires,
            confirm=lambda: self.confirm(context, arguments, _messages(history())),
            timeout=self.timeout,
            start=lambda: cache.tools.write(
                context,
                effect,
                name=name,
                invalidates=self.invalidates,
                scope=self.scope,
                gate=gate,
                timeout=self.timeout,
            ),
        )
        if write is None:
            return WriteResult(name=name, outcome=WriteOutcome.NOT_STARTED, idempotency_key="")
        turn.writes.append(write)
        result = await write
        if result.outcome is WriteOutcome.NOT_STARTED and isinstance(result.error, Refused):
            raise result.error
        if repeat and result.outcome is WriteOutcome.APPLIED:
            return replace(result, value={"result": result.value, "repeat_of_earlier_call": True})
        return result


def problem(result: WriteResult) -> str:
    """What the model is told of a write that was not applied."""
    if result.outcome is WriteOutcome.REJECTED:
        return str(result.value)
    if result.outcome is WriteOutcome.NOT_STARTED:
        return "not started: it was not confirmed"
    return "the outcome is unknown: it may have been done, so do not try again"


def _messages(history: Iterable[object]) -> tuple[Message, ...]:
    """As the controller gives them to `confirm`: text and tool calls, without instructions."""
    messages = []
    for each in history:
        if isinstance(each, Mapping) and each.get("role") in ("user", "assistant", "tool"):
            content = each.get("content") or ""
            if not isinstance(content, str):
                content = " ".join(part["text"] for part in content if "text" in part)
            calls = tuple(
                ToolCall(name=named["name"], arguments=named["arguments"], id=call["id"])
                for call in each.get("tool_calls") or ()
                if (named := call.get("function"))
            )
            answers = each.get("tool_call_id", "")
            messages.append(
                Message(role=each["role"], content=content, tool_calls=calls, tool_call_id=answers)
            )
    return tuple(messages)
