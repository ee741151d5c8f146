"""Limits that tenants share, and the queue for one provider's slots."""

import asyncio
from collections import Counter, deque

from voicecache._model.errors import Refused
from voicecache._model.outcomes import Outcome
from voicecache._model.settings import Settings


class Quota:
    """A total, of which each tenant may hold a `share` of what the others leave.

    So a few tenants cannot exhaust it between them: with a share of 3/4, the first takes at most
    192 of 256, the second 48 and the third 12. Each may hold `guaranteed`, even past the total.
    """

    def __init__(self, total: int, share: float, guaranteed: int = 0) -> None:
        self.total = total
        self.share = share
        self.held: Counter[str] = Counter()
        self._guaranteed = guaranteed
        self._used = 0

    def take(self, tenant: str, amount: int = 1) -> bool:
        held = self.held[tenant]
        left = self.total - self._used + held
        if held + amount > max(left * self.share, min(left, 1), self._guaranteed):
            return False
        self._used += amount
        self.held[tenant] += amount
        return True

    def release(self, tenant: str, amount: int = 1) -> None:
        self._used -= amount
        self.held[tenant] -= amount
        if not self.held[tenant]:
            del self.held[tenant]


class Capacity:
    """A provider's slots. No tenant takes them all, and a free slot goes to who holds fewest."""

    def __init__(self, settings: Settings) -> None:
        self._slots = Quota(settings.provider_concurrency, settings.tenant_share)
        self._queue_length = settings.queue_length
        self._tenant_queue = max(1, int(self._queue_length * settings.tenant_share))
        self._timeout = settings.queue_timeout
        self._queues: dict[str, deque[asyncio.Future[bool]]] = {}
        self._queued = 0

    def try_acquire(self, tenant: str) -> bool:
        return self._slots.take(tenant)

    @property
    def has_spare(self) -> bool:
        """Whether work that nobody is waiting for may take a slot. Half are kept from it."""
        return not self._queued and 2 * self._slots.held.total() < self._slots.total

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
        self._slots.release(tenant)
        if self._queues:
            neediest = min(self._queues, key=self._slots.held.__getitem__)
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
