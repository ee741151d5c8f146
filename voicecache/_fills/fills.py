"""Fills: provider calls that belong to the cache and stream to any number of readers.

A fill has one capped buffer, and each reader a cursor into it. It ends when its last reader
leaves, and commits only after the provider has said that it is done.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from voicecache._fills.capacity import Capacity
from voicecache._fills.prepared import PreparedFills
from voicecache._model.background import Background
from voicecache._model.errors import ProviderError, Refused
from voicecache._model.events import Events
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Outcome, Source
from voicecache._model.settings import Settings
from voicecache._model.tally import output_tokens
from voicecache.ports import Done

T = TypeVar("T")


class Admission(Protocol):
    """What a cache needs of a gate."""

    _lineage: Lineage
    _events: Events

    async def admit(self, action: str = ...) -> None: ...

    def _spend(self, phase: str, seconds: float) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Job(Generic[T]):
    """A provider call, and what to do with its complete result."""

    kind: str
    tenant: str
    #: Names the provider whose capacity the call uses.
    provider: str
    produce: Callable[[], AsyncIterator[T | Done]]
    commit: Callable[[list[T], Done], Awaitable[object]]
    size: Callable[[T], int]
    max_size: int
    #: Jobs with the same identity share one call. None shares with nobody. It lists the
    #: purge fences that were read, with None for one that the store did not give.
    identity: tuple[Hashable, ...] | None = None
    #: Its key and fence, under which a call may have prepared it, and for how long that holds.
    slot: tuple[Hashable, Hashable] | None = None
    max_age: float = math.inf
    action: str = "speak"
    #: The provider is the caller's own, so it keeps the caller's context variables. It may die
    #: with that call, so a reader who joined carries on with its own job if it has had nothing.
    per_call: bool = False
    timeout: float | None = None
    #: Told why a result that ended is not committed.
    unfit: Callable[[str], None] = lambda why: None
    #: Its wait for a first item is one that a hit would have spared.
    timed: bool = True
    #: What it costs, where that is known before it runs: its characters, or its one call.
    cost: int = 0


class Reader(Generic[T]):
    """One caller's place in a fill. It must be closed."""

    def __init__(self, fill: "Fill[T]", source: Source, gate: Admission | None) -> None:
        self.fill = fill
        self.source = source
        self.gate = gate
        self.error: BaseException | None = None
        #: Starts this reader's own job, in place of one that it joined.
        self.carry_on: Callable[[], Fill[T]] | None = None
        self._cursor = 0
        self._wakeup: asyncio.Future[None] | None = None

    async def next(self) -> T | None:
        """The next item, or None at a positive completion. Raises what the provider raised."""
        fill = self.fill
        while self.error is None and self._cursor == len(fill.items):
            if fill.done is not None:
                return None
            if fill.error is not None:
                if self._cursor or not self.start_over():
                    raise fill.error
                fill = self.fill
            loop = asyncio.get_running_loop()
            phase, started = "capacity" if fill.queued else fill.job.kind, loop.time()
            self._wakeup = loop.create_future()
            fill.want()
            await self._wakeup
            if self.gate is not None:
                self.gate._spend(phase, loop.time() - started)
        if self.error is not None:
            raise self.error
        self._cursor += 1
        return fill.items[self._cursor - 1]

    def start_over(self) -> bool:
        """After an error in a fill that it joined, read its own job from the start, if it can."""
        if self.carry_on is None:
            return False
        self.fill.leave(self)
        self.fill, self._cursor = self.carry_on(), 0
        self.fill.readers[self], self.source, self.carry_on = None, Source.COMPUTED, None
        return True

    def wake(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    def close(self, error: BaseException | None = None) -> None:
        if self.error is None:
            self.carry_on, self.error = None, error or Refused(Outcome.INTERRUPTED, "closed")
            self.wake()
            self.fill.leave(self)


class Fill(Generic[T]):
    def __init__(self, job: Job[T], events: Events, timeout: float) -> None:
        self.job = job
        self.items: list[T] = []
        self.done: Done | None = None
        self.error: BaseException | None = None
        self.queued = False
        #: It is prepared work, which is committed only once a real turn has taken it.
        self.held = False
        #: Its age at its first item.
        self.first_item = math.inf
        #: Items have been dropped, so a new reader would miss the beginning.
        self.trimmed = False
        self.readers: dict[Reader[T], None] = {}
        self.task: asyncio.Task[None] | None = None
        self._events = events
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._started = self._progress = self._loop.time()
        self._watchdog: asyncio.TimerHandle | None = None
        self._wanted = False
        self._parked: asyncio.Future[None] | None = None

    @property
    def age(self) -> float:
        return self._loop.time() - self._started

    def want(self) -> None:
        """A reader is waiting for it. Until then it is only being prepared ahead."""
        self._wanted = True
        if self._parked is not None and not self._parked.done():
            self._parked.set_result(None)

    async def trim(self) -> None:
        """Wait until every reader has had every item, and drop them. The result must not be stored.

        A provider that calls this after each item goes at its slowest reader's pace.
        """
        self.trimmed = True
        while any(reader._cursor < len(self.items) for reader in self.readers):
            self._parked = self._loop.create_future()
            await self._parked
        self.items.clear()
        for reader in self.readers:
            reader._cursor = 0

    def leave(self, reader: Reader[T]) -> None:
        del self.readers[reader]
        if self.trimmed:
            self.want()
        if not self.readers:
            left = ProviderError("every reader left")
            self.fail(left, "abandoned")
            # An error that was raised holds this fill through its traceback. In a storm, such
            # cycles would bring on full garbage collections, which stop every tenant's calls.
            if self.error is not None:
                self.error = left

    def fail(self, error: BaseException, outcome: str = "failed") -> None:
        """Release the readers now: the provider may be slow to honour its cancellation."""
        if self.done is None and self.error is None:
            self.error = error
            self._end(outcome)
            if self.task is not None and self.task is not asyncio.current_task():
                self.task.cancel()

    async def run(self, capacity: Capacity) -> None:
        tenant = self.job.tenant
        try:
            await self._acquire(capacity)
            try:
                await self._admit_a_reader()
                if self.error is None:
                    self._set_queued(False)
                    await self._consume()
            finally:
                capacity.release(tenant)
        except Exception as error:
            if isinstance(error, Refused) and error.outcome is Outcome.OVERLOADED and not self.held:
                self._events.emit("refusal", outcome=error.outcome, reason=error.reason)
            self.fail(error)
        await self.commit()

    async def commit(self) -> None:
        done = self.done
        if done is None or self.held:
            return
        if done.storable and not done.truncated:
            await self.job.commit(self.items, done)
        else:
            self.job.unfit("it was cut short, or unfit to use again")

    def waste(self) -> int:
        """Count it as prepared in vain, and give its cost as far as that is known."""
        if self._watchdog is None:  # the provider was never called
            return 0
        kind, cost = self.job.kind, self.job.cost or (self.done.tokens if self.done else 0)
        self._events.count("spent", kind, cost)
        if kind == "response":
            written = sum(map(self.job.size, self.items))
            self._events.count("spent", "output", output_tokens(written, cost))
            self._events.count("spent", "steps", not cost)
        return cost

    async def _acquire(self, capacity: Capacity) -> None:
        """A fill that is turned away before anyone needs it tries again when someone does.

        Otherwise a turn's look-ahead could time out behind that same turn's first sentence.
        """
        if self.held and not (capacity.has_spare and capacity.try_acquire(self.job.tenant)):
            raise Refused(Outcome.OVERLOADED, "no_spare_capacity")
        while not self.held and not capacity.try_acquire(self.job.tenant):
            self._set_queued(True)
            try:
                await capacity.wait(self.job.tenant)
                return
            except Refused:
                if self._wanted:
                    raise
            self._parked = self._loop.create_future()
            await self._parked

    async def _admit_a_reader(self) -> None:
        """Time has passed since the miss. Call the provider only for someone still allowed."""
        while self.readers:
            reader = next(iter(self.readers))
            try:
                if reader.gate is not None:
                    await reader.gate.admit(self.job.action)
                return
            except Refused as refusal:
                reader.close(refusal)

    async def _consume(self) -> None:
        job, size = self.job, 0
        self._progress = self._loop.time()
        self._watchdog = self._loop.call_later(self._timeout, self._check_progress, self._progress)
        stream = job.produce()
        try:
            async for item in stream:
                if self.error is not None:
                    return
                if isinstance(item, Done):
                    self.done = item
                    self._end("completed")
                    return
                size += job.size(item)
                if size > job.max_size:
                    raise ProviderError(f"a {job.kind} result is over the limit of {job.max_size}")
                self.items.append(item)
                self.first_item = min(self.first_item, self.age)
                self._progress = self._loop.time()
                self._wake()
            raise ProviderError(f"the {job.kind} provider stopped without saying that it was done")
        except Exception as error:
            self.fail(error)
        finally:
            if aclose := getattr(stream, "aclose", None):
                await aclose()

    def _check_progress(self, seen: float) -> None:
        if self._progress == seen:
            self.fail(ProviderError(f"the {self.job.kind} provider stalled for {self._timeout} s"))
        else:
            when = self._progress + self._timeout
            self._watchdog = self._loop.call_at(when, self._check_progress, self._progress)

    def _set_queued(self, queued: bool) -> None:
        if queued != self.queued:
            self.queued = queued
            self._wake()

    def _end(self, outcome: str) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()
        self._wake()
        events, kind = self._events, self.job.kind
        if self.job.timed and self.first_item < math.inf:
            events.count("samples", kind)
            events.count("sum", kind, self.first_item)
        if kind == "response" and self.done and self.done.tokens:
            events.count("samples", "tokens")
            events.count("sum", "tokens", self.done.tokens)
        events.emit("fill", kind=kind, outcome=outcome, seconds=self.age)

    def _wake(self) -> None:
        for reader in self.readers:
            reader.wake()


class Fills:
    """The fills in flight. A finished one stays until it is committed, so no miss falls between."""

    def __init__(self, settings: Settings, events: Events, background: Background) -> None:
        self._settings = settings
        self._events = events
        self._background = background
        self._joinable: dict[Hashable, Fill[Any]] = {}
        self._capacities: dict[tuple[str, str], tuple[Capacity, dict[Fill[Any], None]]] = {}

    def open(self, job: Job[T], gate: Admission | None) -> Reader[T]:
        prepared: PreparedFills | None = gate._lineage.prepared if gate else None
        if gate and prepared and (reader := self._open_prepared(job, gate, prepared)):
            return reader
        fill = self._joinable.get(job.identity)
        if fill is None or fill.error is not None or fill.trimmed or self._may_be_purged(fill):
            reader = Reader(self._start(job, gate), Source.COMPUTED, gate)
        else:
            reader = Reader(fill, Source.JOINED, gate)
            if fill.job.per_call:
                reader.carry_on = partial(self._start, replace(job, identity=None), gate)
        reader.fill.readers[reader] = None
        return reader

    def _open_prepared(
        self, job: Job[T], gate: Admission, prepared: PreparedFills
    ) -> Reader[T] | None:
        """A reader of the call's own fill: one that was prepared, or that is now to be."""
        ahead, fill = gate._lineage.ahead, prepared.find(job)
        if fill is None and not ahead:
            prepared.give_way(job)
            return None
        if fill is None:
            live = self._joinable.get(job.identity)
            if live is not None and live.error is None:
                return None
            if job.slot is None or job.slot[1] is None:
                raise Refused(Outcome.INTERRUPTED, "uncached")  # no turn could find it
            fill = self._start(replace(job, identity=None), gate)
            fill.held, holder = True, Reader(fill, Source.PREPARED, gate)
            fill.readers[holder] = None
            prepared.hold(holder, gate._lineage)
        reader = Reader(fill, Source.PREPARED, gate)
        fill.readers[reader] = None
        if not ahead:
            reader.carry_on = partial(self._start, job, gate)
            fill.job, fill.held = replace(fill.job, commit=job.commit, unfit=job.unfit), False
            if fill.task is not None and fill.task.done():
                self._background.start(fill.commit())
            prepared.taken(job)
        return reader

    def forget(self) -> None:
        """Let nobody join what is in flight now."""
        self._joinable.clear()

    def abort(self) -> None:
        for _, fills in list(self._capacities.values()):
            for fill in list(fills):
                fill.fail(ProviderError("the cache was closed"), "abandoned")

    def _may_be_purged(self, fill: Fill[Any]) -> bool:
        """Without a fence, nothing would show that another process has purged since it began."""
        return None in (fill.job.identity or ()) and fill.age >= self._settings.purge_bound

    def _start(self, job: Job[T], gate: Admission | None) -> Fill[T]:
        provider = job.kind, job.provider
        if provider not in self._capacities:
            self._capacities[provider] = Capacity(self._settings), {}
        capacity, fills = self._capacities[provider]
        events = self._events.of(job.tenant) if gate is None else gate._events
        fill = Fill(job, events, job.timeout or self._settings.provider_timeout)
        fills[fill] = None
        if job.identity is not None:
            self._joinable[job.identity] = fill

        def finished(_: object) -> None:
            fill.fail(ProviderError(f"the {job.kind} provider was cancelled"))
            if self._joinable.get(job.identity) is fill:
                del self._joinable[job.identity]
            del fills[fill]
            if not fills:
                del self._capacities[provider]

        fill.task = self._background.start(fill.run(capacity), inherit=job.per_call)
        fill.task.add_done_callback(finished)
        return fill
