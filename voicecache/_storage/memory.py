"""A store that lasts as long as its process."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from voicecache._storage import kept
from voicecache._storage.envelope import STAMP
from voicecache._storage.lru import ENTRY_OVERHEAD, PROTECTED_SHARE, SegmentedLru
from voicecache._storage.selection import Selection
from voicecache.ports import Key, Selector, Usage

SWEEP_SECONDS = 60.0
SCAN_BATCH = 64


class MemoryStore:
    def __init__(self, max_bytes: int = 512 * 2**20, clock: Callable[[], float] = time.time):
        self._entries: SegmentedLru[Key, tuple[bytes, float]] = SegmentedLru(max_bytes)
        self._shared_speech: SegmentedLru[Key, tuple[bytes, float]] = SegmentedLru(max_bytes)
        self._max_bytes = max_bytes
        self._kept: dict[Key, tuple[bytes, float]] = {}
        self._clock = clock
        self._first_fence = secrets.token_bytes(16)
        self._fences: dict[str, bytes] = {}
        self._swept = clock()

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        now = self._clock()
        held = (self._part(key).get(key) or self._kept.get(key) for key in keys)
        return [it[0] if it and it[1] > now else None for it in held], self._fence(keys[0])

    async def touch(self, key: Key) -> bytes:
        self._part(key).get(key)
        return self._fence(key)

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        if fence is not None and fence != self._fence(key):
            return False
        now = self._clock()
        if now - self._swept > SWEEP_SECONDS:
            self._sweep()
        # The catalog is small, and holds the counts of many clips.
        if key.kind in kept.KINDS or key.kind == kept.CATALOG:
            self._kept[key] = value, now + ttl
            return True
        self._discard(key)
        room = self._make_room(key, len(value) + ENTRY_OVERHEAD)
        return room and self._part(key).put(key, (value, now + ttl), len(value))

    async def swap(self, key: Key, stamp: bytes, value: bytes, *, ttl: float, fence: bytes) -> bool:
        unchanged = self._value(key)[:STAMP] == stamp
        return unchanged and await self.put(key, value, ttl=ttl, fence=fence)

    async def present(self, keys: Sequence[Key]) -> Sequence[bool]:
        return [bool(self._value(key)) for key in keys]

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        self._sweep()
        selection = Selection(selectors)
        doomed = [key for key, _ in self._items() if key in selection]
        if not dry_run:
            self._fences[selection.tenant] = secrets.token_bytes(16)
            for key in doomed:
                self._discard(key)
        return sum(key.kind not in kept.UNCOUNTED for key in doomed)

    async def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        self._sweep()
        found = [(key, held[0]) for key, held in self._items() if selector.matches(key)]
        for at in range(0, len(found), SCAN_BATCH):
            yield found[at : at + SCAN_BATCH]

    async def delete(self, keys: Sequence[Key]) -> None:
        for key in keys:
            self._discard(key)

    async def pin(self, keys: Sequence[Key]) -> None:
        for key in keys:
            if held := self._part(key).get(key):
                self._discard(key)
                self._kept[key] = held

    async def is_pinned(self, key: Key) -> bool:
        return key in self._kept

    async def pinned(self, tenant: str) -> Sequence[Key]:
        return [key for key in self._kept if key.tenant == tenant and key.kind != kept.CATALOG]

    async def usage(self) -> Mapping[str, Usage]:
        self._sweep()
        usage: dict[str, Usage] = {}
        for key, (value, _) in self._items():
            entries, size = usage.get(key.kind, (0, 0))
            usage[key.kind] = Usage(entries + 1, size + len(value))
        return usage

    async def aclose(self) -> None:
        """There is nothing to release."""

    def _items(self) -> list[tuple[Key, tuple[bytes, float]]]:
        return [*self._entries.items(), *self._shared_speech.items(), *self._kept.items()]

    def _part(self, key: Key) -> SegmentedLru[Key, tuple[bytes, float]]:
        return self._shared_speech if kept.is_shared_speech(key) else self._entries

    def _value(self, key: Key) -> bytes:
        held = self._part(key).peek(key) or self._kept.get(key)
        return held[0] if held and held[1] > self._clock() else b""

    def _make_room(self, key: Key, size: int) -> bool:
        shared, others, cap = self._shared_speech, self._entries, self._max_bytes
        if size + (shared.bytes if kept.is_private_speech(key) else 0) > cap:
            return False
        while shared.bytes + others.bytes + size > cap:
            crowded = kept.is_shared_speech(key) and shared.bytes > cap * PROTECTED_SHARE
            (shared if crowded or not others.bytes else others).evict()
        return True

    def _discard(self, key: Key) -> None:
        self._part(key).discard(key)
        self._kept.pop(key, None)

    def _fence(self, key: Key) -> bytes:
        return self._fences.get(key.tenant, self._first_fence)

    def _sweep(self) -> None:
        self._swept = self._clock()
        for key, (_, expires) in self._items():
            if expires <= self._swept:
                self._discard(key)
