"""Deadlines and a breaker around a store, so that its trouble costs money and not the call."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from voicecache._errors import StoreError
from voicecache._events import logger
from voicecache.ports import Key, Store

T = TypeVar("T")

WRITE_TIMEOUT = 5.0
FAILURES_TO_OPEN = 3
OPEN_SECONDS = 1.0


class GuardedStore:
    """Each method gives None where the store failed, was too slow or is being left alone."""

    def __init__(self, store: Store, lookup_timeout: float) -> None:
        self.lookup_timeout = lookup_timeout
        self._store = store
        self._failures = 0
        self._open_until = 0.0
        self._last_problem = ""

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes] | None:
        return await self._read(lambda: self._store.get(keys))

    async def touch(self, key: Key) -> bytes | None:
        return await self._read(lambda: self._store.touch(key))

    async def put(self, key: Key, value: bytes, ttl: float, fence: bytes | None) -> bool | None:
        # A failed write does not open the breaker: a full disk can still be read.
        try:
            async with asyncio.timeout(WRITE_TIMEOUT):
                return await self._store.put(key, value, ttl=ttl, fence=fence)
        except Exception as error:
            self._report("write", error)
            return None

    async def _read(self, read: Callable[[], Awaitable[T]]) -> T | None:
        loop = asyncio.get_running_loop()
        if loop.time() < self._open_until:
            return None
        try:
            async with asyncio.timeout(self.lookup_timeout):
                result = await read()
        except Exception as error:
            self._report("read", error)
            self._failures += 1
            if self._failures >= FAILURES_TO_OPEN:
                self._open_until = loop.time() + OPEN_SECONDS
            return None
        self._failures = 0
        return result

    def _report(self, operation: str, error: Exception) -> None:
        problem = str(error) if isinstance(error, StoreError) else type(error).__name__
        if problem != self._last_problem:
            self._last_problem = problem
            logger.warning("a store %s failed, and calls go on without it: %s", operation, problem)
