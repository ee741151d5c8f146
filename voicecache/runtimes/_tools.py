"""A runtime's own function tools, run as cached reads and authorized writes."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from voicecache import Context, InputError, Refused, Sharing, VoiceCacheError, WriteOutcome
from voicecache.caches import WriteResult
from voicecache.runtimes._call import Turn, checked_revision

Confirm = Callable[[Context, Mapping[str, Any]], Awaitable[bool]]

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
        checked_revision(self.revision)
        _check_seconds(ttl=self.ttl, timeout=self.timeout)
        if self.sharing not in tuple(Sharing):
            raise InputError("sharing must be 'none', 'subject' or 'tenant'")

    async def run(
        self,
        turn: Turn,
        name: str,
        arguments: Mapping[str, Any],
        tool: Callable[[], Awaitable[object]],
    ) -> Any:
        """The result as JSON data, stored or fresh. Raises `Refused`, or what `tool` raised."""
        cache = await turn.call._cache()
        result = await cache.tools.read(
            turn.call.context,
            tool,
            name=name,
            revision=self.revision,
            arguments=arguments,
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
    invalidates: Collection[str] = ()
    scope: Sharing = Sharing.TENANT
    confirm: Confirm | None = None
    timeout: float = 30.0

    def __post_init__(self) -> None:
        checked_revision(self.revision)
        _check_seconds(timeout=self.timeout)
        names = self.invalidates
        if not isinstance(names, list | tuple | set | frozenset) or not all(
            isinstance(name, str) for name in names
        ):
            raise InputError("invalidates must be a list of the names of read tools")
        object.__setattr__(self, "invalidates", tuple(names))
        if self.scope not in (Sharing.SUBJECT, Sharing.TENANT):
            raise InputError("scope must be 'subject' or 'tenant'")

    async def run(
        self,
        turn: Turn,
        name: str,
        arguments: Mapping[str, Any],
        tool: Callable[[], Awaitable[object]],
    ) -> WriteResult:
        """Run `tool` at most once, straight after the gate, or raise `Refused`.

        Cancelling this does not stop the write, and a retry gets the earlier result.
        """
        call, action = turn.call, f"tool:{name}"
        cache = await call._cache()
        context, gate = call.context, turn.gate
        given = to_jsonable_python(arguments, bytes_mode="base64")
        identity = json.dumps([context.subject, name, given], sort_keys=True)

        async def effect(key: str) -> object:
            _key.set(key)
            return await tool()

        await gate.admit(action)
        earlier = call._unreported.get(identity)
        if earlier is not None and (await earlier).outcome is not WriteOutcome.NOT_STARTED:
            await gate.admit(action)
            return await earlier
        if self.confirm is not None:
            async with asyncio.timeout(self.timeout):
                confirmed = await self.confirm(context, arguments)
            if confirmed is not True:
                return WriteResult(name=name, outcome=WriteOutcome.NOT_STARTED, idempotency_key="")
        await gate.admit(action, expires=turn.expires)
        # A runtime runs one step's calls side by side, and a twin may have got here first.
        write = call._unreported.get(identity)
        if write is None or write is earlier:
            write = call._unreported[identity] = cache.tools.write(
                context,
                effect,
                name=name,
                invalidates=self.invalidates,
                scope=self.scope,
                gate=gate,
                timeout=self.timeout,
            )
        result = await write
        if result.outcome is WriteOutcome.NOT_STARTED and isinstance(result.error, Refused):
            raise result.error
        return result


def problem(result: WriteResult) -> str:
    """What the model is told of a write that was not applied."""
    if result.outcome is WriteOutcome.REJECTED:
        return str(result.value)
    if result.outcome is WriteOutcome.NOT_STARTED:
        return "not started: it was not confirmed"
    return "the outcome is unknown: it may have been done, so do not try again"


def _check_seconds(**given: object) -> None:
    for name, value in given.items():
        number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (number and 0 < value < math.inf):  # type: ignore[operator]
            raise InputError(f"{name} must be a positive number of seconds")
