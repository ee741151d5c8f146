"""Shares the event loop between tenants while their requests are parsed and keyed.

That work cannot be interrupted, and threads would not help, as it holds the GIL. So it is spaced
out instead: a few requests of each tenant for each pass of the loop, and one large body at a time.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

#: The loop's timers are no finer than this, so shorter work is followed by no pause.
TICK = 0.001
REQUESTS_PER_PASS = 8
#: For each tenant. A refusal costs about as much as a hit, and brings its client straight back.
REFUSALS_PER_SECOND = 100
MAX_REFUSAL_DELAY = 30.0


class TimeSlice:
    def __init__(self) -> None:
        self._since = time.thread_time()

    @property
    def owed(self) -> float:
        """Others get the loop for as long as this request has just had it."""
        spent = time.thread_time() - self._since
        return spent if spent > TICK else 0.0

    async def pause(self) -> None:
        if owed := self.owed:
            try:
                await asyncio.sleep(owed)
            finally:
                self._since = time.thread_time()


class Scheduler:
    def __init__(self) -> None:
        # These are by tenant. Tenants come from the configuration, so they stay small.
        self._small: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(REQUESTS_PER_PASS)
        )
        self._large: dict[str, asyncio.Semaphore] = defaultdict(asyncio.Semaphore)
        self._next_refusal: dict[str, float] = {}
        self._any_large = asyncio.Semaphore()

    def refusal_delay(self, tenant: str) -> float:
        """How long to hold back a refusal. A second's worth at once go out with no delay."""
        now = asyncio.get_running_loop().time()
        due = max(self._next_refusal.get(tenant, now - 1), now - 1) + 1 / REFUSALS_PER_SECOND
        self._next_refusal[tenant] = due = min(due, now + MAX_REFUSAL_DELAY)
        return max(0.0, due - now)

    @asynccontextmanager
    async def slice(self, tenant: str, large: bool) -> AsyncIterator[TimeSlice]:
        """Only the head of each tenant's queue waits for the shared lock, so tenants take turns."""
        locks = [self._large[tenant], self._any_large] if large else [self._small[tenant]]
        held, running = [], None
        try:
            for lock in locks:
                await lock.acquire()
                held.append(lock)
            yield (running := TimeSlice())
        finally:
            # The pause after the last step delays the next request, and not this one.
            loop, owed = asyncio.get_running_loop(), running.owed if running else 0.0
            for lock in held:
                loop.call_later(owed, lock.release)
