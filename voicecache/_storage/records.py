"""Sealed records that no caller is waiting for. These wait for a slow store, and raise if it fails.

A record that several processes rewrite is swapped: stored only if it is still as it was read.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol, runtime_checkable

from voicecache._model.errors import StoreError
from voicecache._model.origin import UNKNOWN, Origin
from voicecache._model.outcomes import Lookup
from voicecache._storage import Opened
from voicecache._storage.envelope import STAMP, Contents, Envelope
from voicecache._storage.journal import PATIENCE, Journal
from voicecache._storage.kept import Pinnable
from voicecache.ports import Key

#: With pauses that double from the first, these outlast the lease of a purge on Redis.
ATTEMPTS, FIRST_PAUSE = 13, 0.005


@runtime_checkable
class Swappable(Protocol):
    """Without these, as in a user's own store, two writers at one instant can lose a change."""

    async def swap(self, key: Key, stamp: bytes, value: bytes, *, ttl: float, fence: bytes) -> bool:
        """`put`, if the first `STAMP` bytes of the present value are these. No value has none."""

    async def present(self, keys: Sequence[Key]) -> Sequence[bool]:
        """Whether each exists. This is no use of it."""


class Record(NamedTuple):
    body: bytes
    created: float
    expires: float
    origin: Origin | None = None


class Records:
    def __init__(self, opened: Opened, journal: Journal, clock: Callable[[], float]) -> None:
        self._store = opened.store
        self._swappable = opened.store if isinstance(opened.store, Swappable) else None
        self._envelope = Envelope(opened.secret)
        self._journal = journal
        self._clock = clock

    async def read(self, keys: Sequence[Key]) -> list[Contents | None]:
        """What is under keys that share a tenant and a topic."""
        values, _ = await self._get(keys)
        return [self._open(key, value) for key, value in zip(keys, values, strict=True)]

    async def present(self, keys: Sequence[Key]) -> Sequence[bool]:
        if self._swappable is None:
            return [(await self._get([key]))[0][0] is not None for key in keys]
        async with _patiently():
            return await self._swappable.present(keys)

    async def write(self, key: Key, record: Record) -> None:
        async def overwrite(_: Contents | None) -> Record:
            return record

        await self.update(key, overwrite)

    async def update(
        self,
        key: Key,
        change: Callable[[Contents | None], Awaitable[Record | None]],
        attempts: int = ATTEMPTS,
    ) -> Record | None:
        """Store what `change` makes of a record, if anything. It runs again if another write or a
        purge came between.
        """
        for attempt in range(attempts):
            await asyncio.sleep(FIRST_PAUSE * (2**attempt - 1))
            [value], fence = await self._get([key])
            if (new := await change(self._open(key, value))) is None:
                return None
            origin = None if new.origin is None else new.origin.to_bytes()
            sealed = self._envelope.seal(key, new.body, new.created, new.expires, origin)
            if await self._swap(key, value, sealed, new.expires, fence):
                return new
        raise StoreError("the store did not take the write: it is full, or busy with a purge")

    async def extend(self, key: Key, expires: float, *, unless: float) -> float:
        """Give an entry a later expiry, unless it lasts until another time as it is.

        Gives its expiry, or 0 if it is gone.
        """
        [value], fence = await self._get([key])
        old = self._open(key, value)
        if old is None or old.expires >= unless:
            return old.expires if old else 0.0
        origin = None if old.origin is None else _without_written(bytes(old.origin))
        sealed = self._envelope.seal(key, bytes(old.body), old.created, expires, origin)
        store = self._store if isinstance(self._store, Pinnable) else None
        async with _patiently():
            pinned = store is not None and await store.is_pinned(key)
        if not await self._swap(key, value, sealed, expires, fence):
            return old.expires
        if store is not None and pinned:
            async with _patiently():
                await store.pin([key])
        return expires

    async def _get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        if not self._journal.claimed:
            await self._journal.verify()
        async with _patiently():
            return await self._store.get(keys)

    async def _swap(
        self, key: Key, old: bytes | None, new: bytes, expires: float, fence: bytes
    ) -> bool:
        ttl = expires - self._clock()
        self._journal.attend(len(new))
        async with _patiently():
            if self._swappable is None:
                return await self._store.put(key, new, ttl=ttl, fence=fence)
            return await self._swappable.swap(key, (old or b"")[:STAMP], new, ttl=ttl, fence=fence)

    def _open(self, key: Key, value: bytes | None) -> Contents | None:
        opened = Lookup.MISSING if value is None else self._envelope.open(key, value)
        if isinstance(opened, Lookup) or opened.expires <= self._clock():
            return None
        return None if self._journal.predates_loss(key, opened.created) else opened


def _without_written(data: bytes) -> bytes:
    """One caller's reply must not be kept for as long as others go on hearing a part of it."""
    origin = Origin.from_bytes(data)
    return origin._replace(written=origin.written and UNKNOWN).to_bytes()


@asynccontextmanager
async def _patiently() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except StoreError:
        raise
    except Exception as error:  # its message may hold data
        raise StoreError(f"the store does not answer: {type(error).__name__}") from None
