"""Shares the event loop between tenants while their requests are parsed and keyed.

That work cannot be interrupted, and threads would not help, as it holds the GIL. So it is spaced
out instead: one request of each tenant for each pass of the loop, and one large body at a time.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

#: The loop's timers are no finer than this, so shorter work is followed by no pause.
TICK = 0.001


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
        #: Tenants come from the configuration, so this stays small.
        self._queues: defaultdict[tuple[str, bool], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._large = asyncio.Lock()

    @asynccontextmanager
    async def slice(self, tenant: str, large: bool) -> AsyncIterator[TimeSlice]:
        """Only the head of each tenant's queue waits for the shared lock, so tenants take turns."""
        locks = [self._queues[tenant, large], *([self._large] if large else [])]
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
