"""The simulator's event loop: asyncio's tasks and futures on a bare queue, in virtual time.

Callbacks run in the order that asyncio's own loop gives them, and timers that tie run in the order
they were set. It has no sockets or threads, it gives up on a run that never ends, and it lets the
sweep cut in between any two callbacks.
"""

import asyncio
import contextvars
import itertools
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

#: A run is given up after this many rounds of the loop, which is some seconds of real time.
MAX_ROUNDS = 400_000
_RESOLUTION = 1e-7


class Stuck(Exception):
    """The scenario cannot go on."""


class _Handle:
    __slots__ = ("args", "callback", "context")

    callback: Callable[..., object] | None
    args: tuple[Any, ...]
    context: contextvars.Context

    def cancel(self) -> None:
        self.callback, self.args = None, ()


class SimulatedLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        #: Called before each callback, outside that callback's context.
        self.before_each: Callable[[], None] | None = None
        self._now = 0.0
        self._rounds = 0
        self._queue: deque[_Handle] = deque()
        self._timers: list[tuple[float, int, _Handle]] = []
        self._order = itertools.count()

    def time(self) -> float:
        return self._now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        handle = _Handle()
        handle.callback, handle.args = callback, args
        handle.context = contextvars.copy_context() if context is None else context
        self._queue.append(handle)
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        handle = _Handle()
        handle.callback, handle.args = callback, args
        handle.context = contextvars.copy_context() if context is None else context
        heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_at(self._now + delay, callback, *args, context=context)

    def _run_once(self) -> None:
        queue, timers = self._queue, self._timers
        self._rounds += 1
        if self._rounds % MAX_ROUNDS == 0:
            raise Stuck(
                f"still running after {MAX_ROUNDS:,} rounds of the event loop, at "
                f"{self._now:,.0f} s; hang up before a long wait, as an open call keeps "
                "renewing its lease"
            )
        if not queue and not self._stopping:  # type: ignore[attr-defined]
            while timers and timers[0][2].callback is None:
                heappop(timers)
            if not timers:
                raise Stuck("every task is waiting, and no timer is set")
            self._now = max(self._now, timers[0][0])
        while timers and timers[0][0] < self._now + _RESOLUTION:
            queue.append(heappop(timers)[2])
        for _ in range(len(queue)):
            handle = queue.popleft()
            if self.before_each is not None and handle.callback is not None:
                self.before_each()
            if handle.callback is not None:
                try:
                    handle.context.run(handle.callback, *handle.args)
                except Exception as error:
                    self.call_exception_handler(
                        {"message": "a callback raised", "exception": error}
                    )
