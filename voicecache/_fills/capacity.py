"""Bounds on the work that misses send to one provider."""

import asyncio
from collections import Counter, deque

from voicecache._model.errors import Refused
from voicecache._model.outcomes import Outcome
from voicecache._model.settings import Settings


class Capacity:
    """A provider's slots. No tenant takes them all, and a free slot goes to who holds fewest."""

    def __init__(self, settings: Settings) -> None:
        self._slots = settings.provider_concurrency
        self._tenant_slots = max(1, int(self._slots * settings.tenant_share))
        self._queue_length = settings.queue_length
        self._tenant_queue = max(1, int(self._queue_length * settings.tenant_share))
        self._timeout = settings.queue_timeout
        self._held: Counter[str] = Counter()
        self._queues: dict[str, deque[asyncio.Future[bool]]] = {}
        self._queued = 0
        self._busy = 0

    def try_acquire(self, tenant: str) -> bool:
        if self._busy >= self._slots or self._held[tenant] >= self._tenant_slots:
            return False
        self._busy += 1
        self._held[tenant] += 1
        return True

    async def wait(self, tenant: str) -> None:
        """Queue for a slot after `try_acquire` failed, or raise `Refused`."""
        waiting = len(self._queues.get(tenant, ()))
        full = self._queued >= self._queue_length
        if waiting >= self._tenant_queue or (full and not self._displace(longer_than=waiting + 1)):
            raise Refused(Outcome.OVERLOADED, "queue_full")
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(tenant, deque()).append(granted)
        self._queued += 1
        try:
            await asyncio.wait([granted], timeout=self._timeout)
        except BaseException:
            if granted.done() and granted.result():
                self.release(tenant)
            raise
        finally:
            if not granted.done():
                self._dequeue(tenant, granted)
        if not granted.done():
            raise Refused(Outcome.OVERLOADED, "queue_timeout")
        if not granted.result():
            raise Refused(Outcome.OVERLOADED, "queue_full")

    def release(self, tenant: str) -> None:
        self._busy -= 1
        self._held[tenant] -= 1
        if not self._held[tenant]:
            del self._held[tenant]
        if self._queues:
            neediest = min(self._queues, key=self._held.__getitem__)
            if self.try_acquire(neediest):
                granted = self._queues[neediest][0]
                self._dequeue(neediest, granted)
                granted.set_result(True)

    def _displace(self, longer_than: int) -> bool:
        """Turn away the last of the longest queue, so that storms cannot shut others out."""
        longest = max(self._queues, key=lambda tenant: len(self._queues[tenant]), default=None)
        if longest is None or len(self._queues[longest]) <= longer_than:
            return False
        last = self._queues[longest][-1]
        self._dequeue(longest, last)
        last.set_result(False)
        return True

    def _dequeue(self, tenant: str, granted: asyncio.Future[bool]) -> None:
        # Taken out and put back last, so that tenants that tie take turns.
        queue = self._queues.pop(tenant)
        queue.remove(granted)
        self._queued -= 1
        if queue:
            self._queues[tenant] = queue
