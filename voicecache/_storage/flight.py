"""One round trip to a store, with a deadline that measures the store and not this process."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

#: The deadline is counted off in ticks. One that fires very late shows that the event loop was
#: busy or the process was not running, so it counts as a single tick.
TICKS = 8
#: How many deadlines a read may wait in a queue that keeps moving.
MAX_QUEUED = 5
#: How long a read may go on after its callers have given up.
LINGER = 2.0


@dataclass(slots=True)
class Progress:
    """A node's latest answer: when it came, and the number of the read that it answered."""

    #: Where the times of reads that had no queue before them are added.
    round_trips: deque[float]
    sent: int = 0
    answered: float = math.inf
    at: float = -math.inf


class Flight(Generic[T]):
    """Any number of callers can wait for it, and none of them can cancel it."""

    error: BaseException | None = None
    late = False
    _over = False
    _result: T | None = None

    def __init__(
        self,
        read: Callable[[], Awaitable[T]],
        timeout: float,
        progress: Progress,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        ended: "Callable[[Flight[T]], None] | None" = None,
    ) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self.started = loop.time()
        progress.sent += 1
        self._number = progress.sent
        self._progress = progress
        self._queued = progress.answered < self._number - 1
        self._timeout = timeout
        self._ended = ended
        self._waiters: list[asyncio.Future[T | None]] = []
        self._task = spawn(self._run(read))
        # Set once the read has been sent, while there is nothing else to do.
        self._timer: asyncio.Handle = loop.call_soon(self._tick, self.started, 0.0)

    def wait(self) -> asyncio.Future[T | None]:
        """The answer, or None at a failure or at the deadline."""
        waiter = self._loop.create_future()
        if self._over:
            waiter.set_result(self._result)
        else:
            self._waiters.append(waiter)
        return waiter

    async def _run(self, read: Callable[[], Awaitable[T]]) -> None:
        try:
            result = await read()
        except BaseException as error:
            self._end(None, error)
            if not isinstance(error, Exception):
                raise
        else:
            self._progress.answered, self._progress.at = self._number, self._loop.time()
            if not self._queued:
                self._progress.round_trips.append(self._progress.at - self.started)
            self._end(result, None)
        finally:
            self._timer.cancel()

    def _tick(self, previous: float, waited: float) -> None:
        now, tick, progress = self._loop.time(), self._timeout / TICKS, self._progress
        waited += now - previous if now - previous < 2 * tick else tick
        silent = waited
        if progress.answered < self._number:
            # A read from before this one was answered, so this one may only be queued behind it.
            silent = min(waited, now - progress.at)
        left = min(self._timeout - silent, MAX_QUEUED * self._timeout - waited)
        if left > tick / 100:
            self._timer = self._loop.call_later(min(tick, left), self._tick, now, waited)
        else:
            self.late = True
            self._timer = self._loop.call_later(LINGER, self._task.cancel)
            self._end(None, TimeoutError())

    def _end(self, result: T | None, error: BaseException | None) -> None:
        if self._over:
            return
        self._over, self._result, self.error = True, result, error
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(result)
        self._waiters.clear()
        if self._ended is not None:
            self._ended(self)
