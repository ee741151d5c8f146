"""What a call is in every runtime: a cache, a caller, an authority and a generation.

The runtime owns turn-taking. An adapter tells the call when the runtime interrupts, and the call
asks the runtime to interrupt when the authority says no.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from voicecache import Context, InputError, Outcome, Refused, VoiceCache, VoiceCacheError
from voicecache._conversation.effects import Unreported
from voicecache._model.context import checked_context
from voicecache._model.events import logger
from voicecache.caches import Gate
from voicecache.ports import Authority
from voicecache.runtimes._loan import Loan

#: While a tool runs: its call, the context that it sees, and whether it may switch.
_tool_view: ContextVar[dict["Call", tuple[Context, bool]]] = ContextVar("voicecache tool view")


class Call(ABC):
    """The base of each runtime's `CachedCall`. Underscored members are for the adapters."""

    def __init__(self, cache: VoiceCache, context: Context, *, authority: Authority) -> None:
        if not isinstance(cache, VoiceCache):
            raise InputError(f"cache must be a VoiceCache, not {type(cache).__name__}")
        if not all(hasattr(authority, member) for member in ("check", "refresh", "watch")):
            raise InputError("authority must be AllowAll(), a LeasedAuthority or an Authority")
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise VoiceCacheError("make a CachedCall inside the call's async function") from None
        self._context = checked_context(context)
        self._authority = authority
        self._gates = cache.gate
        self._generation = 0
        self._warned: set[str] = set()
        self._unreported = Unreported()
        self._closing: asyncio.Task[None] | None = None
        self._loan = Loan(cache)
        self._unwatch = authority.watch(context, self._verdict_changed)

    @property
    def context(self) -> Context:
        """In a tool, the context that its result is keyed on or its write was authorized for."""
        view = _tool_view.get({}).get(self)
        return self._context if view is None else view[0]

    def switch(self, context: Context) -> None:
        """Go on under another context: after a login, or for another language or voice.

        The agent is interrupted if a known subject, a permission or a revision is left behind.
        A login does not interrupt, as it would cut off the reply to the tool that performed it.
        """
        old, new = self._context, checked_context(context)
        if self._closing is not None:
            raise VoiceCacheError("this call has ended")
        if new.tenant != old.tenant:
            raise InputError("a call cannot change its tenant")
        views = _tool_view.get({})
        if self in views and not views[self][1]:
            raise VoiceCacheError("a read tool cannot switch: a stored result would not do so")
        views.pop(self, None)
        unwatch, self._unwatch = self._unwatch, self._authority.watch(new, self._verdict_changed)
        self._context = new
        unwatch()
        if (
            (new.subject != old.subject and not old.anonymous)
            or not old.permissions <= new.permissions
            or new.policy_revision != old.policy_revision
            or new.source_revision != old.source_revision
        ):
            self._stop()
        else:
            self._verdict_changed()

    async def aclose(self) -> None:
        """End the call, once its writes have. The gate does this when the runtime ends it."""
        await asyncio.shield(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abstractmethod
    def _interrupt(self) -> None:
        """Have the runtime clear its buffered audio and cut its history, as for a barge-in."""

    async def _cache(self) -> VoiceCache:
        return await self._loan.cache()

    def _turn(self, current: Callable[[], bool] = lambda: True) -> "Turn":
        """The checks of one reply. `current` adds the runtime's own view of who has the floor."""
        return Turn(self, current)

    def _supersede(self) -> None:
        """The runtime interrupted: every turn made so far has lost the floor."""
        self._generation += 1

    def _stop(self) -> None:
        self._supersede()
        self._interrupt()

    @contextmanager
    def _seen_as(self, context: Context, *, may_switch: bool) -> Iterator[None]:
        views = {self: (context, may_switch)}
        token = _tool_view.set(views)
        try:
            yield
        finally:
            views.clear()  # for the tasks that the tool has left running
            _tool_view.reset(token)

    def _warn(self, message: str) -> None:
        """Log once per call."""
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)

    def _pass_through(self, what: str, why: str) -> None:
        self._warn(f"{what} is not cached: {why}")

    def _close(self) -> asyncio.Task[None]:
        if self._closing is None:
            self._supersede()
            self._unwatch()
            self._closing = asyncio.create_task(self._release())
        return self._closing

    async def _release(self) -> None:
        await self._unreported.settle()
        await self._loan.end()

    def _verdict_changed(self) -> None:
        """A pushed revocation cannot wait for the next gate: none runs after the last frame."""
        turn = self._turn()
        try:
            turn.gate.allows()
        except Refused as refusal:
            turn.refused(refusal)


class Turn:
    """One reply's hold on the floor, and the earliest expiry of what went into it."""

    def __init__(self, call: Call, current: Callable[[], bool]) -> None:
        self.call = call
        #: Unix time. Pass it to the gate at the start of each piece of speech.
        self.expires = math.inf
        #: The writes whose outcomes this reply can tell of.
        self.writes = call._unreported.ended()
        #: Its last model step was sent without history, so it tells of none.
        self.standalone = False
        self._generation = call._generation
        self._current = current
        self._gate: tuple[Context, Gate] | None = None

    def current(self) -> bool:
        call = self.call
        return self._generation == call._generation and call._closing is None and self._current()

    @property
    def gate(self) -> Gate:
        """The gate for the call's context as it is now."""
        call = self.call
        if self._gate is None or self._gate[0] is not call._context:
            self._gate = call._context, call._gates(call._context, call._authority, self.current)
        return self._gate[1]

    def refused(self, refusal: Refused) -> None:
        """Interrupt through the runtime: audio that is merely dropped stays in its history."""
        # The floor comes first, so that an old turn's refusal cannot stop a new turn.
        if refusal.outcome is not Outcome.INTERRUPTED and self.current():
            self.call._stop()
