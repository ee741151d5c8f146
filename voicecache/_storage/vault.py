"""Typed, sealed entries on a store, with the hot ones held ready in memory.

A copy in memory is served only while the store has lately confirmed the fence that it was read
under. A purge in another process changes that fence, so it takes effect here within the bound
whether or not the store can be reached.
"""

import asyncio
import contextlib
import math
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, cast

from voicecache._model.background import Background
from voicecache._model.events import Events
from voicecache._model.origin import Origin
from voicecache._model.outcomes import Lookup
from voicecache._model.settings import Settings
from voicecache._storage import Opened
from voicecache._storage.envelope import Envelope
from voicecache._storage.guarded import GuardedStore
from voicecache._storage.journal import Journal
from voicecache._storage.kept import Pinnable
from voicecache._storage.lru import SegmentedLru
from voicecache._storage.records import Records
from voicecache.ports import Key, Scannable, Selector

V = TypeVar("V")

#: An entry is not handed out in the last tenth of its life, up to a minute, so that it does not
#: expire between its lookup and its first frame.
HEADROOM = 0.1
MAX_HEADROOM = 60.0
JITTER = 0.1
#: How often the store is told of an entry that is served from memory, so that it does not evict
#: the hottest phrases for seeming unused.
TOUCH_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Codec(Generic[V]):
    encode: Callable[[V], bytes]
    decode: Callable[[bytes], V]
    #: Copies may be held in memory. Wrong for a value that is overwritten under the same key.
    keep: bool = True
    #: Decodes a large value from a view, which saves copying it.
    decode_view: Callable[[memoryview], V] | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Entry(Generic[V]):
    """A value with its age, in Unix seconds. It holds no permission and can do nothing."""

    value: V
    created: float
    expires: float

    @property
    def usable_until(self) -> float:
        return self.expires - min((self.expires - self.created) * HEADROOM, MAX_HEADROOM)


@dataclass(slots=True, eq=False, weakref_slot=True, repr=False)
class Fence:
    """A store's purge fence as this process knows it. Equal fences are one object."""

    token: bytes
    #: When the latest read that saw it was sent.
    confirmed: float
    void: bool = False


class Found(NamedTuple, Generic[V]):
    """What a key held. Without a fence, nothing may be stored in its place."""

    outcome: Lookup
    entry: Entry[V] | None = None
    fence: Fence | None = None


UNAVAILABLE: Found[Any] = Found(Lookup.UNAVAILABLE)


class Scanned(NamedTuple):
    """An entry as a scan finds it, however old. One that does not open has only its key."""

    key: Key
    entry: Entry[memoryview] | None = None
    origin: Origin | None = None


@dataclass(slots=True, repr=False)
class _Copy:
    """A hit that is held in memory."""

    found: Found[Any]
    fence: Fence
    #: The Unix time from which it is no longer handed out.
    until: float
    #: When the store last learnt that the entry is in use.
    touched: float


class Vault:
    def __init__(
        self,
        opened: Opened,
        settings: Settings,
        clock: Callable[[], float],
        events: Events,
        background: Background,
    ) -> None:
        #: The longest that anything heard from the store is believed.
        self.bound = math.inf if opened.exclusive else settings.purge_bound
        self.clock = clock
        self.store = GuardedStore(
            opened,
            settings.lookup_timeout,
            self.bound / 2,
            events,
            partial(background.start, daemon=True),
        )
        self.journal = Journal(opened, self.store, self.bound, clock, background, self._purge)
        self.records = Records(opened, self.journal, clock)
        self._unguarded = opened.store
        self._to_pin: set[Key] | None = None
        self._envelope = Envelope(opened.secret)
        self._monotonic = asyncio.get_running_loop().time
        self._events = events
        self._ready: SegmentedLru[Key, _Copy] = SegmentedLru(settings.memory_bytes)
        self._fences: weakref.WeakValueDictionary[tuple[str, bytes], Fence]
        self._fences = weakref.WeakValueDictionary()
        #: Counts this process's purges, to spot one that overtook a read.
        self.purges = 0
        # The latest of them for each tenant.
        self._purges: dict[str, int] = {}

    def entry(self, key: Key, value: V, ttl: float, created: float | None = None) -> Entry[V]:
        """A new entry. Its life is up to a tenth short, so that a batch does not expire at once."""
        created = self.clock() if created is None else created
        return Entry(value, created, created + ttl * (1 - JITTER * int(key.digest[:2], 16) / 255))

    def peek(self, key: Key) -> Found[Any] | None:
        """A hit that needs no wait."""
        copy = self._held(key)
        if copy is None:
            return None
        now, fence = self._monotonic(), copy.fence
        age = now - fence.confirmed
        if age >= self.bound:
            return None
        if now - copy.touched >= TOUCH_SECONDS:
            copy.touched = now
            self.store.send(key, partial(self._confirm, key, fence))
        elif age >= self.bound / 2:
            self.store.send(key, partial(self._confirm, key, fence), fence)
        return copy.found

    def holds(self, key: Key) -> bool:
        return self._held(key) is not None

    async def revive(self, key: Key) -> Found[Any] | None:
        """A copy in memory, whose fence may need confirming. That is cheaper than reading it."""
        copy = self._held(key)
        if copy is None:
            return None
        if found := self.peek(key):
            return found
        if not await self.store.ask(key, partial(self._confirm, key, copy.fence), copy.fence):
            return UNAVAILABLE
        return self.peek(key)

    async def read(
        self, keys: Sequence[Key], codecs: Sequence[Codec[Any]], *, alone: bool = False
    ) -> list[Found[Any]]:
        """What the store holds under keys that share a tenant and a topic. Never raises."""
        tenant = keys[0].tenant
        purges = self._purges.get(tenant)
        get = partial(self._get, keys, codecs, purges)
        flight = self.store.send(keys[0], get, None if alone else tuple(keys))
        found = await flight.wait() if flight else None
        return found if found and purges == self._purges.get(tenant) else [UNAVAILABLE] * len(keys)

    async def read_alone(
        self, keys: Sequence[Key], codecs: Sequence[Codec[Any]]
    ) -> list[Found[Any]]:
        """Like `read`, but never answered by a round trip that began earlier."""
        return await self.read(keys, codecs, alone=True)

    async def put(
        self,
        key: Key,
        codec: Codec[V],
        entry: Entry[V],
        fence: Fence | None,
        origin: Origin | None = None,
        *,
        events: Events | None = None,
    ) -> bool:
        """Store unless a purge came since the read that gave `fence`. Never raises."""
        if fence is None or fence.void:
            return False
        body, sent = codec.encode(entry.value), self._monotonic()
        stored = await self._put(key, body, entry, fence.token, origin, events)
        if stored and not fence.void:
            fence.confirmed = max(fence.confirmed, sent)
            if codec.keep:
                found = Found(Lookup.HIT, entry, fence)
                self._ready.put(key, _Copy(found, fence, entry.usable_until, -math.inf), len(body))
        return stored

    async def overwrite(self, key: Key, codec: Codec[V], entry: Entry[V]) -> bool:
        """Store whatever the fence says: for a marker that must land, never for content."""
        return await self._put(key, codec.encode(entry.value), entry, None)

    async def purge(self, *selectors: Selector, dry_run: bool) -> int:
        if dry_run:
            return await self._unguarded.purge(*selectors, dry_run=True)
        self._forget(selectors[0].tenant)
        await self.journal.check_secret()  # under another secret it would find nothing, and succeed
        await self.journal.before_erasing(selectors)
        return await self._purge(selectors)

    @contextlib.asynccontextmanager
    async def pinning(self) -> AsyncIterator[None]:
        """Pin each entry that is read from the store meanwhile, if the store can."""
        keys: set[Key] = set()
        self._to_pin = keys
        try:
            yield
        finally:
            self._to_pin = None
        if isinstance(self._unguarded, Pinnable):
            await self._unguarded.pin(list(keys))

    async def _purge(self, selectors: Sequence[Selector]) -> int:
        self._forget(selectors[0].tenant)
        try:
            return await self._unguarded.purge(*selectors)
        finally:
            # Again, for whatever was read while the store was at it.
            self._forget(selectors[0].tenant)

    @property
    def scannable(self) -> bool:
        """Whether `scan` and `delete` can be used. A user's own store may lack them."""
        return isinstance(self._unguarded, Scannable)

    async def scan(self, selector: Selector) -> AsyncIterator[list[Scanned]]:
        """The entries that match, in batches. Raises `StoreError` if the store fails."""
        async for batch in cast(Scannable, self._unguarded).scan(selector):
            yield [self._scanned(key, sealed) for key, sealed in batch]
            await asyncio.sleep(0)  # a store in memory never waits

    async def delete(self, keys: Sequence[Key]) -> None:
        """A `purge` must follow: until then, copies in memory are still served."""
        if keys:
            await self.journal.before_erasing([Selector(*key[:4]) for key in keys])
        await cast(Scannable, self._unguarded).delete(keys)

    async def unpurged(self, key: Key, fence: Fence) -> bool:
        """Whether the store says now that `fence` is still the fence of `key`. Never raises."""
        asked = not fence.void and await self.store.ask(key, partial(self._confirm, key, fence))
        return bool(asked) and not fence.void

    def _scanned(self, key: Key, sealed: bytes) -> Scanned:
        opened = self._envelope.open(key, sealed)
        if isinstance(opened, Lookup):
            return Scanned(key)
        origin = None if opened.origin is None else Origin.from_bytes(bytes(opened.origin))
        return Scanned(key, Entry(opened.body, opened.created, opened.expires), origin)

    def _forget(self, tenant: str) -> None:
        self.purges += 1
        self._purges[tenant] = self.purges
        self.store.forget()
        for name, fence in list(self._fences.items()):
            if name[0] == tenant:
                fence.void = True
                del self._fences[name]
        for key, _ in self._ready.items():
            if key.tenant == tenant:
                self._ready.discard(key)

    def _held(self, key: Key) -> _Copy | None:
        copy = self._ready.get(key)
        if copy is not None and (copy.fence.void or self.clock() >= copy.until):
            self._ready.discard(key)
            return None
        return copy

    async def _get(
        self, keys: Sequence[Key], codecs: Sequence[Codec[Any]], purges: int | None
    ) -> list[Found[Any]]:
        sent = self._monotonic()
        self.journal.attend()
        values, token = await self._unguarded.get(keys)
        if purges != self._purges.get(keys[0].tenant) or not self.journal.claimed:
            return [UNAVAILABLE] * len(keys)
        fence = self._fence(keys[0], token, sent)
        return [self._open(key, codecs[at], values[at], fence) for at, key in enumerate(keys)]

    async def _confirm(self, key: Key, fence: Fence) -> bool:
        sent = self._monotonic()
        self.journal.attend()
        if await self._unguarded.touch(key) == fence.token:
            fence.confirmed = max(fence.confirmed, sent)
        else:
            fence.void = True
        return True

    def _fence(self, key: Key, token: bytes, sent: float) -> Fence:
        fence = self._fences.get((key.tenant, token))
        if fence is None or fence.void:
            fence = self._fences[key.tenant, token] = Fence(token, sent)
        self._latest = fence  # the next read is likely to need it again
        fence.confirmed = max(fence.confirmed, sent)
        return fence

    def _open(self, key: Key, codec: Codec[V], sealed: bytes | None, fence: Fence) -> Found[V]:
        opened = Lookup.MISSING if sealed is None else self._envelope.open(key, sealed)
        if isinstance(opened, Lookup):
            return Found(opened, None, fence)
        body, created, expires, _ = opened
        if self.journal.predates_loss(key, created):
            return Found(Lookup.MISSING, None, fence)
        try:
            value = codec.decode_view(body) if codec.decode_view else codec.decode(bytes(body))
        except Exception:
            return Found(Lookup.CORRUPT, None, fence)
        entry = Entry(value, created, expires)
        until = entry.usable_until
        if self.clock() >= until:
            return Found(Lookup.EXPIRED, None, fence)
        found = Found(Lookup.HIT, entry, fence)
        if codec.keep:
            if self._to_pin is not None:
                self._to_pin.add(key)
            self._ready.put(key, _Copy(found, fence, until, fence.confirmed), len(body))
        return found

    async def _put(
        self,
        key: Key,
        body: bytes,
        entry: Entry[Any],
        token: bytes | None,
        origin: Origin | None = None,
        events: Events | None = None,
    ) -> bool:
        ttl = entry.expires - self.clock()
        if ttl <= 0:
            return False
        note = None if origin is None else origin.to_bytes()
        sealed = self._envelope.seal(key, body, entry.created, entry.expires, note)
        self.journal.attend(len(sealed))
        stored = await self.store.put(key, sealed, ttl, token)
        outcome = "unavailable" if stored is None else "stored" if stored else "refused"
        (events or self._events).emit(
            "store", kind=key.kind, outcome=outcome, entry=key.digest[:12], amount=len(sealed)
        )
        return bool(stored)
