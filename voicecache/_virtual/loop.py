"""An event loop whose clock jumps to the next timer whenever nothing is left to do.

Sockets work if both of their ends are on this loop: what one end sends, the other can read before
the clock moves. Work given to `run_in_executor` is waited out.
"""

import asyncio
import math
import selectors
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

EPOCH = 1_800_000_000.0


class Stuck(RuntimeError):
    """A run in virtual time cannot go on."""


class _Selector(selectors.DefaultSelector):
    #: Reasons to wait in real time.
    holds = 0
    skipped = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.holds:
            return super().select(timeout)
        # The loop always has one socket of its own, through which threads wake it.
        if len(self.get_map()) > 1 and (ready := super().select(None if timeout is None else 0)):
            return ready
        if timeout is None:
            raise Stuck("deadlock: every task is waiting, and no timer is set")
        self.skipped += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Work takes no time, unless `work_clock` measures it, as `time.process_time` would."""

    def __init__(self, work_clock: Callable[[], float] = float) -> None:
        self._waits = _Selector()
        self._work_clock = work_clock
        super().__init__(self._waits)
        # Far into virtual time, the real clock's nanosecond is lost in a float's rounding.
        self._clock_resolution = math.ulp(1e9)

    def time(self) -> float:
        return self._work_clock() + self._waits.skipped

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        future = super().run_in_executor(executor, func, *args)
        self._waits.holds += 1
        future.add_done_callback(self._thread_finished)
        return future

    def _thread_finished(self, future: object) -> None:
        self._waits.holds -= 1

    async def shutdown_default_executor(self, *timeout: float) -> None:
        self._waits.holds += 1  # asyncio starts a thread of its own for this
        try:
            await super().shutdown_default_executor(*timeout)
        finally:
            self._waits.holds -= 1


@contextmanager
def _holding(change: int) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    # A clock that does not follow real time would never reach the end of a real wait.
    if not isinstance(loop, VirtualLoop) or loop._work_clock is not time.monotonic:
        yield
        return
    loop._waits.holds += change
    try:
        yield
    finally:
        loop._waits.holds -= change


def real_time() -> AbstractContextManager[None]:
    """While this is entered under `run_skipping`, every wait is waited out."""
    return _holding(+1)


def skipping() -> AbstractContextManager[None]:
    """While this is entered under `run_skipping`, the clock jumps over idle waits."""
    return _holding(-1)


def run_skipping(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, in real time but for the waits inside `skipping`."""
    loop = VirtualLoop(time.monotonic)
    loop._waits.holds += 1
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main)


def run_virtual(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, in virtual time."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)


def virtual_clock() -> float:
    """Unix time that follows the running loop. Pass it as a `VoiceCache`'s `clock`."""
    return EPOCH + asyncio.get_running_loop().time()
