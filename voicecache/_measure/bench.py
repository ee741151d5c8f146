"""The runs of a benchmark. Each starts from the same warm-up, in a cache that was just opened."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import cast

from voicecache._cache.voice_cache import VoiceCache
from voicecache._measure.plan import BURST_SECONDS, FORMAT, Plan, first_clause, shortened
from voicecache._measure.replay import Replay, ReplayLog
from voicecache._measure.timed_ports import WatchedStore
from voicecache._measure.transcripts import RecordedCall
from voicecache._measure.warmup import SavedWarmUp, Snapshot, restore, tenant_of, warm_up
from voicecache._model.keys import Keys
from voicecache._speech import latencies
from voicecache._speech.lookup import OPENING
from voicecache._speech.text.opening import openings
from voicecache._storage import open_store
from voicecache._virtual.loop import skipping
from voicecache.ports import Scannable, Selector, SpeechRequest, Store, Synthesizer

REHEARSALS = 16

#: Starts a stage with so many steps, and returns what to call after each.
ProgressCallback = Callable[[str, int], Callable[[], None]]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Condition:
    cached: bool = True
    warm: bool = True
    store_lost: bool = False
    #: What has changed in the callers' contexts since the warm-up.
    changes: Mapping[str, str] = field(default_factory=dict)


_UNCACHED = _Condition(cached=False, warm=False)
_BURSTS = {
    "uncached": _UNCACHED,
    "warm": _Condition(),
    "cold_start": _Condition(warm=False),
    "policy_rotation": _Condition(changes={"policy_revision": "2"}),
    "source_update": _Condition(changes={"source_revision": "2"}),
    "cache_loss": _Condition(store_lost=True),
}


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Runs:
    uncached: ReplayLog
    cached: ReplayLog
    bursts: dict[str, ReplayLog]


@dataclass(slots=True, kw_only=True, repr=False)
class Bench:
    """A warmed benchmark. Make one with `warmed`."""

    plan: Plan
    synthesizer: Synthesizer
    progress: ProgressCallback
    store: Store
    secret: str
    lookup_timeout: float
    tenant: str
    snapshot: Snapshot

    async def measure(self) -> Runs:
        await self._exercise_synthesizer()
        if self.plan.head_start:
            await self._rehearse()
        uncached, cached = await self._one_call_at_a_time()
        bursts = {}
        for name, condition in _BURSTS.items() if self.plan.burst else ():
            bursts[name] = await self._in_bursts(name, condition)
        return Runs(uncached=uncached, cached=cached, bursts=bursts)

    async def _exercise_synthesizer(self) -> None:
        """Its first request is its slowest, and would count against whichever run came first."""
        plan = self.plan
        text = "One, two, three, four, five, six, seven, eight, nine, ten."
        request = SpeechRequest(text=text, locale=plan.locale, voice=plan.voice, format=FORMAT)
        async for _ in self.synthesizer.synthesize(request):
            pass

    async def _rehearse(self) -> None:
        """A head start is timed by recent waits, which a warm-up on placeholders lacks."""
        calls = list(islice(self._latest_head_starts(), REHEARSALS))
        advance = self.progress("Learning the synthesizer's speed", len(calls))
        async with self._run(_Condition()) as replay:
            with skipping():
                for call in calls:
                    await replay.call(call, self.plan.context(self.tenant, call))
                    advance()
            await replay.cache.flush()
            learned = Selector(Keys(self.secret.encode()).tenant(self.tenant), kind=latencies.KIND)
            async for batch in cast(Scannable, self.store).scan(learned):
                self.snapshot.update(batch)

    def _latest_head_starts(self) -> Iterator[RecordedCall]:
        """Sentences that began warm replies with a shared opening, each as a call of its own."""
        keys = Keys(self.secret.encode())
        shared = {key.topic for key in self.snapshot if key.kind == OPENING}
        for call in reversed(self.plan.warm):
            for message in shortened(call, 1).messages:
                texts = openings(first_clause(message.content))
                topics = {keys.text_topic(self.tenant, text) for text in texts}
                if message.role == "assistant" and topics & shared:
                    yield replace(call, messages=(message,))

    async def _one_call_at_a_time(self) -> tuple[ReplayLog, ReplayLog]:
        advance = self.progress("Measuring", len(self.plan.measured))
        async with self._run(_UNCACHED) as uncached, self._run(_Condition()) as cached:
            with skipping():
                # Each goes first for every other call, so that neither gains from its place.
                for place, call in enumerate(self.plan.measured):
                    for replay in (cached, uncached) if place % 2 else (uncached, cached):
                        await replay.call(call, self.plan.context(self.tenant, call))
                        await replay.cache.flush()
                    advance()
        return uncached.log, cached.log

    async def _in_bursts(self, name: str, condition: _Condition) -> ReplayLog:
        plan = self.plan
        advance = self.progress(f"Bursts: {name.replace('_', ' ')}", len(plan.measured))

        async def arrive(place: int) -> None:
            call = plan.measured[place]
            await asyncio.sleep(place // plan.burst * BURST_SECONDS)
            await replay.call(call, plan.context(self.tenant, call).replace(**condition.changes))
            advance()

        async with self._run(condition) as replay:
            with skipping():
                await asyncio.gather(*map(arrive, range(len(plan.measured))))
        return replay.log

    @asynccontextmanager
    async def _run(self, condition: _Condition) -> AsyncIterator[Replay]:
        ours = Selector(Keys(self.secret.encode()).tenant(self.tenant))
        log, store = ReplayLog(), WatchedStore(self.store)
        await self.store.purge(ours)
        try:
            if condition.warm:
                await restore(self.store, self.snapshot)
            settings = self.plan.settings(lookup_timeout=self.lookup_timeout)
            async with VoiceCache(
                store, secret=self.secret, settings=settings, on_event=log.on_event
            ) as cache:
                store.lost = condition.store_lost
                yield Replay(
                    cache=cache,
                    synthesizer=self.synthesizer,
                    token_rate=self.plan.token_rate,
                    cached=condition.cached,
                    log=log,
                )
        finally:
            await self.store.purge(ours)


@asynccontextmanager
async def warmed(
    plan: Plan, synthesizer: Synthesizer, url: str, progress: ProgressCallback
) -> AsyncIterator[Bench]:
    """Warm up, unless the store still holds this warm-up from an earlier benchmark."""
    opened = await open_store(url, None, plan.settings(), time.time)
    try:
        secret, tenant = opened.secret.hex(), tenant_of(plan, synthesizer.revision)
        saved = SavedWarmUp(opened.store, secret, tenant)
        snapshot = await saved.load()
        if snapshot is None:
            advance = progress("Warming", len(plan.warm))
            snapshot = await warm_up(plan, tenant, synthesizer, secret, advance)
            await saved.save(snapshot)
        yield Bench(
            plan=plan,
            synthesizer=synthesizer,
            progress=progress,
            store=opened.store,
            secret=secret,
            lookup_timeout=opened.lookup_timeout,
            tenant=tenant,
            snapshot=snapshot,
        )
    finally:
        await opened.store.aclose()
