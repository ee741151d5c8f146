"""Warms a cache on many calls while synthesizing only what later calls can be served from.

Every reply goes through the real speech cache with a placeholder for audio, so the real rules do
the counting. When that stores something the measured calls will look for, the reply is undone and
spoken again with the real synthesizer for that sentence. Only such entries, and the counts toward
them, are kept: no placeholder can reach a measurement.
"""

import hashlib
import json
from collections.abc import AsyncIterator, Callable, Sequence

from voicecache._cache.voice_cache import VoiceCache
from voicecache._fills.audience import KIND as AUDIENCE
from voicecache._measure.plan import FORMAT, Plan, first_clause
from voicecache._model.context import Context
from voicecache._model.keys import BLANK, SCHEMA, Keys, encode
from voicecache._speech.latencies import Latencies, Latency
from voicecache._speech.lookup import SpeechLookup
from voicecache._speech.text.opening import LENGTHS, openings
from voicecache._speech.text.segmenter import segment
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Audio, Done, Key, SpeechRequest, Store, Synthesizer, Word

#: Sealed entries, as a store holds them.
Snapshot = dict[Key, bytes]

KEPT_SECONDS = 86400.0
_WORD_SECONDS = 0.03
# 20 ms of sound between 5 ms of quiet, since a clause is only cut out where the sound dips.
_WORD = (b"\x00\x10\x00\xf0" * (FORMAT.rate // 100)).center(
    round(FORMAT.bytes_per_second * _WORD_SECONDS), b"\0"
)


def tenant_of(plan: Plan, revision: str) -> str:
    """A tenant for this warm-up alone, so that the benchmark can share a store with anything."""
    digest = hashlib.sha256(encode((SCHEMA, LENGTHS, revision, plan.voice, plan.head_start)))
    for calls in (plan.warm, plan.measured):
        digest.update(encode(len(calls)))
        for call in calls:
            digest.update(json.dumps((call.subject, call.replies)).encode())
    return f"voicecache-bench-{digest.hexdigest()[:16]}"


class _RecordingStore(MemoryStore):
    """A store whose latest writes can be looked at and then kept or undone."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: Snapshot = {}
        self.latest: Snapshot = {}

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        return [self.latest.get(key) or self.kept.get(key) for key in keys], b"fence"

    async def touch(self, key: Key) -> bytes:
        return b"fence"

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        self.latest[key] = value
        return True


class _Placeholder:
    """Stands in for a synthesizer, except for text that `is_needed`."""

    speed = 10.0

    def __init__(self, real: Synthesizer, is_needed: Callable[[str], bool] | None = None) -> None:
        self.revision = real.revision
        self.word_times = real.word_times
        self._real = real
        self._is_needed = is_needed

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        if self._is_needed is not None and self._is_needed(request.text):
            async for item in self._real.synthesize(request):
                yield item
            return
        words = request.text.split()
        for place, word in enumerate(words if self.word_times else ()):
            yield Word(word, place * _WORD_SECONDS, (place + 1) * _WORD_SECONDS)
        yield Audio(_WORD * len(words), FORMAT)
        yield Done()


class _Untimed(Latencies):
    """Learns nothing from a placeholder, which is too quick to be given openings."""

    def of(self, lookup: SpeechLookup) -> Latency:
        return Latency(lookup.core, None)


async def warm_up(
    plan: Plan, tenant: str, synthesizer: Synthesizer, secret: str, advance: Callable[[], None]
) -> Snapshot:
    """The entries that the warm calls leave behind and the measured calls look for."""
    keys, recording = Keys(secret.encode()), _RecordingStore()

    def topics(text: str) -> set[str]:
        """What a reply looks for, and so what a sentence can leave behind."""
        clauses = [clause.text for clause in segment(text) + segment(text, clauses=False)]
        return {keys.text_topic(tenant, it) for it in (*clauses, *openings(first_clause(text)))}

    needed = {
        (owner, topic)
        for call in plan.measured
        for reply in call.replies
        for topic in topics(reply)
        for owner in (BLANK, keys.owner(tenant, call.subject))
    }

    async def tell(context: Context, reply: str) -> None:
        await _speak(cache, context, _Placeholder(synthesizer), reply)
        made = {
            key.topic
            for key in recording.latest
            if key.kind != AUDIENCE and (key.owner, key.topic) in needed
        }
        if made:
            recording.latest.clear()
            real = _Placeholder(synthesizer, lambda text: not made.isdisjoint(topics(text)))
            await _speak(cache, context, real, reply)
        recording.kept.update(recording.latest)
        recording.latest.clear()

    # With no copies in memory, undoing the store's writes undoes everything.
    settings = plan.settings(memory_bytes=0, lookup_timeout=60, provider_timeout=600)
    async with VoiceCache(recording, secret=secret, settings=settings) as cache:
        cache.speech._latencies = _Untimed()
        for call in plan.warm:
            context = plan.context(tenant, call)
            for reply in call.replies:
                await tell(context, reply)
            advance()
    return {key: value for key, value in recording.kept.items() if (key.owner, key.topic) in needed}


async def _speak(cache: VoiceCache, context: Context, synthesizer: Synthesizer, text: str) -> None:
    async with cache.speech.speak(context, synthesizer, text, format=FORMAT) as pieces:
        async for piece in pieces:
            async for _ in piece:
                pass
    await cache.flush()


async def restore(store: Store, snapshot: Snapshot) -> None:
    for key, value in snapshot.items():
        await store.put(key, value, ttl=KEPT_SECONDS, fence=None)


class SavedWarmUp:
    """Keeps a snapshot in a store for a day, under keys that no run reads, writes or purges."""

    def __init__(self, store: Store, secret: str, tenant: str) -> None:
        keys = Keys(secret.encode())
        self._store = store
        self._index = Key(keys.tenant(f"{tenant}-kept"), "bench", BLANK, BLANK, keys.digest(tenant))

    async def save(self, snapshot: Snapshot) -> None:
        await restore(self._store, {self._saved_key(key): value for key, value in snapshot.items()})
        await restore(self._store, {self._index: json.dumps(list(snapshot)).encode()})

    async def load(self) -> Snapshot | None:
        """The snapshot, unless any of it is gone."""
        [index], _ = await self._store.get([self._index])
        if index is None:
            return None
        snapshot = {}
        for key in map(Key._make, json.loads(bytes(index))):
            [value], _ = await self._store.get([self._saved_key(key)])
            if value is None:
                return None
            snapshot[key] = value
        return snapshot

    def _saved_key(self, key: Key) -> Key:
        return key._replace(tenant=self._index.tenant)
