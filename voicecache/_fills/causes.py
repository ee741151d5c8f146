"""Why a value was not in the cache. It is worked out behind the call, and no hit does any of it.

What it needs is in the store, because a process may serve only one call: a trace of what was stored
for the same words, the count of those who have heard them, and the marks of purges.
"""

import asyncio
import json
import math
import weakref
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from voicecache._fills.purge_marks import PurgeMark, PurgeMarks
from voicecache._fills.traces import (
    TRACE,
    Explanation,
    Request,
    Variant,
    difference,
    entry_name,
    with_variant,
)
from voicecache._model.context import Context
from voicecache._model.errors import StoreError
from voicecache._model.events import SILENT, Events
from voicecache._model.keys import BLANK, encode
from voicecache._model.outcomes import Cause, Lookup
from voicecache._storage import kept
from voicecache._storage.vault import Codec, Entry, Fence
from voicecache.ports import Key

if TYPE_CHECKING:
    from voicecache._fills.core import Core

#: In seconds, so that the request to the provider leaves first.
_DELAY = 0.002
#: A caller's lookup queues behind no more of this work than so many reads and writes.
_AT_ONCE = 4
MAX_PENDING = 256
#: How often a process looks at the trace of a shared clip that is in use.
_REFRESH_SECONDS = 600.0
_MAX_REFRESHED = 20_000

_HEARERS: Codec[dict[str, float]] = Codec(encode, json.loads, keep=False)
_NO_ANSWER = Explanation(Cause.UNAVAILABLE, "the store did not answer")
_BY_OUTCOME = {
    Lookup.UNAVAILABLE: _NO_ANSWER,
    Lookup.EXPIRED: Explanation(Cause.EXPIRED, "it had expired"),
    Lookup.CORRUPT: Explanation(Cause.UNREADABLE, "the entry is damaged"),
    Lookup.INCOMPATIBLE: Explanation(Cause.UNREADABLE, "the entry does not suit this release"),
}
_NEW = {"speech": "new text", "response": "a new request", "tool": "new arguments"}

#: Called only behind the call. None for a request that is too large to go through again.
Describe = Callable[[], Request | None]


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Miss:
    context: Context
    #: Those that were looked up: a shared one first, and last where the value is to be stored.
    keys: Sequence[Key]
    outcome: Lookup
    fence: Fence | None
    describe: Describe
    events: Events
    #: For speech that becomes shared once enough have heard it: the key of their count.
    hearers: Key | None = None
    #: For a call's own timeline.
    text: str = ""

    @property
    def key(self) -> Key:
        return self.keys[-1]


class Causes:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self.purges = PurgeMarks(core.vault)
        #: Set where every miss has one cause.
        self.always: Explanation | None = None
        self._pending: set[asyncio.Task[None]] = set()
        #: The misses of each key that is being looked into, and their times.
        self._waiting: dict[Key, list[tuple[Miss, float]]] = {}
        self._refreshed: dict[Key, float] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        # In the order of arrival, so that a miss is explained before its own fill leaves a trace.
        self._locks: weakref.WeakValueDictionary[Key, asyncio.Lock] = weakref.WeakValueDictionary()

    def explain(self, miss: Miss) -> None:
        """Emit a `miss` event, now or once the store has been asked."""
        if not self._core.settings.causes or not (miss.events.wanted or miss.events.tally):
            return
        now = self._core.clock()
        if known := self.always or _BY_OUTCOME.get(miss.outcome):
            _report(miss, known)
        elif miss.key.kind == kept.PINNED_SPEECH:
            _report(miss, Explanation(Cause.NEW, "pinned, but not yet rendered in this voice"))
        elif miss.key in self._waiting:
            self._waiting[miss.key].append((miss, now))
        elif len(self._pending) >= MAX_PENDING:
            _report(miss, Explanation(Cause.UNKNOWN, "too many misses at once to look into"))
        else:
            self._waiting[miss.key] = [(miss, now)]
            self._start(self._explain(miss, now))

    def remember(
        self,
        context: Context,
        key: Key,
        fence: Fence,
        describe: Describe,
        entry: Entry[Any] | None,
        refused: str = "",
    ) -> None:
        """Leave a trace of an entry that was stored, or of the reason why none was."""
        if self._core.settings.causes and key.kind in _NEW and len(self._pending) < MAX_PENDING:
            now = self._core.clock()
            times = (entry.created, entry.expires) if entry else (now, now)
            self._start(self._remember(context, key, fence, describe, times, refused))

    def refresh(self, key: Key, describe: Describe, expires: float) -> None:
        """A shared clip is in use, so keep its trace from being evicted or from ending before it.

        One that was imported, or stored by 0.1.0, gets its first trace in this way.
        """
        now = self._core.clock()
        due = now - self._refreshed.get(key, -math.inf) >= _REFRESH_SECONDS
        if due and self._core.settings.causes and len(self._pending) < MAX_PENDING // 2:
            if len(self._refreshed) >= _MAX_REFRESHED:
                self._refreshed.clear()
            self._refreshed[key] = now
            created = min(now, expires - self._core.settings.speech_ttl)
            self._start(self._remember(None, key, None, describe, (created, expires)))

    async def settled(self, patience: float | None = None) -> None:
        """Wait until the misses so far have been reported."""
        if self._pending:
            await asyncio.wait(list(self._pending), timeout=patience)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._core.background.start(work)
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def _remember(
        self,
        context: Context | None,
        key: Key,
        fence: Fence | None,
        describe: Describe,
        times: tuple[float, float],
        refused: str = "",
    ) -> None:
        """`fence` is the one that the entry was stored under. Without it, the store is asked."""
        await asyncio.sleep(_DELAY)
        if (request := describe()) is None:
            return
        vault, variant = self._core.vault, Variant.of(key, request, *times, refused)
        shared, own = self._trace_keys(context, key, request)
        async with self._locks.setdefault(shared, asyncio.Lock()), self._turns:
            [found] = await vault.read_alone([own], [TRACE])
            trace = found.entry.value if found.entry else []
            if fence is None:
                known = any(it.entry == variant.entry and it.expires >= times[1] for it in trace)
                if known or found.fence is None or not await self._is_stored(key):
                    return
            # Asking by the entry's own key would count as a use of it.
            elif found.fence is not fence and not await vault.unpurged(
                own._replace(topic=key.topic), fence
            ):
                return
            trace = with_variant(trace, variant)
            entry = Entry(trace, self._core.clock(), max(it.forgotten for it in trace))
            await vault.put(own, TRACE, entry, found.fence, events=SILENT)

    async def _is_stored(self, key: Key) -> bool:
        with suppress(StoreError):
            return all(await self._core.vault.records.present([key]))
        return False

    async def _explain(self, miss: Miss, when: float) -> None:
        try:
            await asyncio.sleep(_DELAY)
            if (request := miss.describe()) is None:
                why = Explanation(Cause.UNKNOWN, "the request is too large to compare")
            else:
                shared, own = self._trace_keys(miss.context, miss.key, request)
                async with self._locks.setdefault(shared, asyncio.Lock()), self._turns:
                    why = await self._find(miss, request, shared, own, when)
        finally:
            misses = self._waiting.pop(miss.key)
        for each, at in misses:
            _report(each, why, max(0.0, self._core.clock() - at))

    async def _find(
        self, miss: Miss, request: Request, shared: Key, own: Key, when: float
    ) -> Explanation:
        core, key, keys = self._core, miss.key, miss.keys
        codecs: dict[Key, Codec[Any]] = {shared: TRACE, own: TRACE}
        if miss.hearers is not None:
            codecs[miss.hearers] = _HEARERS
        results = await core.vault.read_alone(list(codecs), list(codecs.values()))
        if (fence := results[0].fence) is None:
            return _NO_ANSWER
        held = {at: it.entry.value for at, it in zip(codecs, results, strict=True) if it.entry}
        wanted, trace = Variant.of(key, request, when, when), held.get(own, [])
        if key.owner != BLANK and not core.sharing_allowed:
            if any(it.parts == wanted.parts and it.expires > when for it in held.get(shared, ())):
                return Explanation(Cause.SHARING_OFF, "it is shared, but sharing is off")
        elif miss.keys[0].owner != key.owner:
            trace = [*held.get(shared, ()), *trace]
        marks = [mark for it in keys if (mark := await self.purges.latest(it, miss.fence or fence))]
        mark = max(marks, default=None)
        return (
            _became_of(trace, keys, mark, when)
            or (_purged(mark, when) if mark and mark.topics and not trace else None)
            or self._heard(miss, held.get(miss.hearers or own) or {}, when)
            or difference(wanted, trace)
            or (_purged(mark, when) if mark else self._new(miss))
        )

    def _heard(self, miss: Miss, hearers: dict[str, float], when: float) -> Explanation | None:
        if miss.hearers is None:
            return None
        # This caller may have been counted since the miss.
        caller = self._core.keys.contributor(miss.hearers, miss.context.subject)
        others = sum(until > when for who, until in hearers.items() if who != caller)
        if others >= (needed := self._core.settings.share_after):
            return Explanation(
                Cause.HEARD, f"heard by {others} callers, but has no shared clip yet"
            )
        return (
            Explanation(Cause.HEARD, f"heard by {others} of {needed} callers") if others else None
        )

    def _new(self, miss: Miss) -> Explanation:
        detail = _NEW[miss.key.kind]
        if miss.key.owner != BLANK and miss.hearers is None:
            detail += " for this caller"
        return Explanation(Cause.NEW, detail)

    def _trace_keys(self, context: Context | None, key: Key, request: Request) -> tuple[Key, Key]:
        """Those of the tenant's trace, and of the trace in the scope of `key`."""
        digest = self._core.keys.digest((kept.TRACE, key.kind, key.tenant, request.about))
        # Beside the entry, so on its node, unless its topic changes with every variant.
        topic = digest[:32] if key.digest.startswith(key.topic) else key.topic
        shared = Key(key.tenant, kept.TRACE, BLANK, topic, digest)
        if context is None or key.owner == BLANK:
            return shared, shared
        own = self._core.keys.digest((digest, context.subject, context.call))
        return shared, shared._replace(owner=key.owner, digest=own)


def report(events: Events, kind: str, why: Explanation, text: str = "", **fields: Any) -> None:
    events.count("missed", why.cause)
    events.emit("miss", text, kind=kind, cause=why.cause, detail=why.detail, **fields)


def _report(miss: Miss, why: Explanation, ago: float = 0.0) -> None:
    kind, entry = miss.key.kind if miss.key.kind in _NEW else "speech", entry_name(miss.key)
    report(miss.events, kind, why, miss.text, outcome=miss.outcome, entry=entry, seconds=ago)


def _became_of(
    trace: Sequence[Variant], keys: Sequence[Key], mark: PurgeMark | None, when: float
) -> Explanation | None:
    """What happened to the very entry that was asked for, if it was there before."""
    names = set(map(entry_name, keys))
    same = max((it for it in trace if it.entry in names), key=lambda it: it.expires, default=None)
    if same is None:
        return None
    if same.refused:
        return Explanation(Cause.NOT_STORED, f"it was not stored last time: {same.refused}")
    if same.expires <= when:
        return Explanation(Cause.EXPIRED, f"it expired {_span(when - same.expires)} ago")
    if mark is not None and mark.time >= same.created:
        return _purged(mark, when)
    if when - same.created < 1:  # by another process, while the lookup was on its way
        return None
    return Explanation(Cause.EVICTED, "it was evicted or removed before it expired")


def _purged(mark: PurgeMark, when: float) -> Explanation:
    what = "it was" if mark.topics else f"the {'caller' if mark.owner else 'tenant'}'s entries were"
    return Explanation(Cause.PURGED, f"{what} purged {_span(when - mark.time)} ago")


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"
