"""One call in any host: its context, its generation, and the writes that it has made."""

import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Protocol

from voicecache._cache.voice_cache import VoiceCache
from voicecache._call.ahead.preparation import Drafting
from voicecache._call.ahead.work import WorkAhead
from voicecache._call.opening import CacheHandle
from voicecache._call.reply import Reply
from voicecache._call.tools import Offer, Reading, check_invalidates
from voicecache._call.writes import UnreportedWrites
from voicecache._fills.causes import report
from voicecache._fills.traces import Explanation
from voicecache._model.context import Context, in_call, new_call
from voicecache._model.errors import InputError, Refused, VoiceCacheError
from voicecache._model.events import logger
from voicecache._model.outcomes import Cause, Outcome, Sharing
from voicecache.ports import Authority

#: While a tool runs: its call, the context that it sees, and whether it may switch.
_running_tool: ContextVar[dict["Call", tuple[Context, bool]]] = ContextVar("voicecache tool")


class Host(Protocol):
    """What the core asks of whoever owns playback and history."""

    @property
    def idle(self) -> bool:
        """Nothing is playing or on its way, so a denial has nothing to stop."""

    def interrupt(self, outcome: Outcome, reason: str) -> None:
        """Clear buffered audio and cut history, as for a barge-in."""

    def forget_history(self) -> None:
        """Drop all but the instructions."""

    def forget_reads(self) -> None:
        """Drop each tool call, with its result, that was not a write."""


class Call:
    """`hosted` says that the providers are a runtime's services, which belong to this call.

    Such a runtime cancels its own work on a barge-in, so the core only stops frames and writes.
    """

    def __init__(
        self,
        cache: VoiceCache,
        context: Context,
        authority: Authority,
        host: Host,
        *,
        hosted: bool = False,
        drafting: Drafting | None = None,
    ) -> None:
        self.id = new_call()
        self._context = in_call(context, self.id)
        self.events = cache._events.of(self._context.tenant, self.id)
        self.authority = authority
        self.host = host
        self.hosted = hosted
        self.cache = CacheHandle(cache)
        self.writes = UnreportedWrites()
        #: Rises whenever everything said so far is superseded.
        self.generation = 0
        #: Rises when the core stops the call's speech. That also ends what outlasts a barge-in.
        self.stops = 0
        #: How many replies have begun.
        self.begun = 0
        self.closed = True
        self._replies: weakref.WeakSet[Reply] = weakref.WeakSet()
        #: The present context, and earlier ones whose replies still need their leases renewed.
        self._watches: dict[Context, Callable[[], None]] = {}
        self._reads: set[str] = set()
        self._warned: set[str] = set()
        #: Each reason why a service is not cached, with its kind.
        self.passed_through: dict[str, str] = {}
        #: Awaited when the call has ended, while its cache is still open.
        self.at_end: list[Callable[[], Awaitable[None]]] = []
        #: Prepared work runs with these, as a runtime's services may find their clients there.
        self.variables = copy_context()
        self.ahead = WorkAhead(self, drafting) if drafting and cache.settings.ahead else None

    def open(self) -> None:
        self.closed = False
        self._watch(self._context)
        self.cache.expect(self._context)

    def close(self) -> None:
        """Hang up. Writes that have started go on."""
        self.closed = True
        self.stops += 1
        self.supersede()
        self._unwatch(but=None)
        self.drop_prepared()

    async def drain(self) -> None:
        """After `close`, wait for the writes that have started, and for prepared work to end."""
        await self.writes.settle()
        if self.ahead is not None:
            await self.ahead.aclose()
        while self.at_end:
            await self.at_end.pop()()

    def drop_prepared(self) -> None:
        if self.ahead is not None:
            self.ahead.drop()

    @property
    def context(self) -> Context:
        return self._context

    @property
    def visible_context(self) -> Context:
        """In a tool, the context that its result is keyed on or its write was authorized for."""
        view = _running_tool.get({}).get(self)
        return self._context if view is None else view[0]

    @property
    def inside_tool(self) -> bool:
        return self in _running_tool.get({})

    def begin(
        self,
        current: Callable[[], bool] | None = None,
        *,
        sharing: Sharing = Sharing.SUBJECT,
        interruptible: bool = True,
        ahead: bool = False,
    ) -> Reply:
        """A new reply. `current` adds the host's own view of whether it has the floor."""
        self.begun += 1
        reply = Reply(self, current, sharing, interruptible and not ahead, ahead)
        self._replies.add(reply)
        return reply

    def supersede(self) -> None:
        """The caller interrupted: every reply begun so far has lost the floor."""
        if self.events.wanted and not (self.closed or self.host.idle):
            self.events.note("interrupted")
        self.generation += 1
        self._unwatch(but=self._context)

    def stop(self, outcome: Outcome, reason: str) -> None:
        """Interrupt through the host: audio that is merely dropped would stay in its history."""
        self.stops += 1
        self.supersede()
        self.drop_prepared()
        self.host.interrupt(outcome, reason)

    def switch(self, context: Context) -> None:
        """Use another context from the next reply on.

        Any change but one of locale or voice interrupts, except a login or a grant that a write
        tool makes: the caller is waiting for the reply to that tool.
        """
        old, new = self._context, in_call(context, self.id)
        if self.closed:
            raise VoiceCacheError("this call has ended")
        if new.tenant != old.tenant:
            raise InputError("a call cannot change its tenant")
        view = _running_tool.get({}).get(self)
        if view is not None and not view[1]:
            raise VoiceCacheError("a read tool cannot switch: a stored result would not do so")
        _running_tool.get({}).pop(self, None)
        self._context = new
        self._watch(new)
        if new != old:
            self.drop_prepared()
        if old.anonymous:
            self.writes.logged_in(old.subject, new.subject)
        if _same_access(old, new):
            self.recheck()
        elif view is not None and _only_gains(old, new):
            self._unwatch(but=new)
            for reply in self._replies:
                reply.continue_as(new)
            self.recheck()
        else:
            self.stop(Outcome.INTERRUPTED, "context_changed")
            self._forget(old, new)

    def recheck(self) -> None:
        """A pushed revocation cannot wait for the next gate: none runs after the last frame."""
        if self.closed or self.host.idle:
            return
        try:
            for context in list(self._watches):
                gate = self.cache.wanted.gate(context, self.authority)
                gate._events = self.events
                gate.allows()
        except Refused as refusal:
            self.stop(refusal.outcome, refusal.reason)

    def check_tools(self, offered: Iterable[Offer]) -> None:
        """Raise `InputError` if a write invalidates what this call has never known as a read."""
        tools = list(offered)
        self._reads.update(it.name for it in tools if isinstance(it.declared, Reading))
        check_invalidates(tools, self._reads)

    def know_reads(self, names: Iterable[str]) -> None:
        """Name read tools that are declared, though they may not have been offered yet."""
        self._reads.update(names)

    @contextmanager
    def running_tool(self, context: Context, *, may_switch: bool) -> Iterator[None]:
        views = {self: (context, may_switch)}
        token = _running_tool.set(views)
        try:
            yield
        finally:
            views.clear()  # for the tasks that the tool has left running
            _running_tool.reset(token)

    def warn(self, message: str) -> None:
        """Log once per call."""
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)

    def pass_through(self, kind: str, what: str, why: str) -> None:
        """Log and report, once per call, that a service is used without the cache."""
        if (message := f"{what} is not cached: {why}") not in self.passed_through:
            self.passed_through[message] = kind
            self.warn(message)
            report(self.events, kind, Explanation(Cause.PASS_THROUGH, message))

    def _forget(self, old: Context, new: Context) -> None:
        if _another_person(old, new):
            self.host.forget_history()
        elif not old.permissions <= new.permissions:
            self.host.forget_reads()

    def _watch(self, context: Context) -> None:
        if context not in self._watches:
            self._watches[context] = self.authority.watch(context, self.recheck)

    def _unwatch(self, but: Context | None) -> None:
        for context in [each for each in self._watches if each != but]:
            self._watches.pop(context)()


def _another_person(old: Context, new: Context) -> bool:
    return new.subject != old.subject and not old.anonymous


def _only_gains(old: Context, new: Context) -> bool:
    return (
        not _another_person(old, new)
        and old.permissions <= new.permissions
        and (old.policy_revision, old.source_revision) == (new.policy_revision, new.source_revision)
    )


def _same_access(old: Context, new: Context) -> bool:
    return old == new.replace(locale=old.locale, voice=old.voice, voice_settings=old.voice_settings)
