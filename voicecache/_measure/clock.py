"""An event loop that runs in real time while work is being done, and skips idle waits.

Most of a replayed call is waiting for audio to play. That is skipped, so playback keeps its real
pacing and costs no time. Nothing is skipped inside `real_time`, or while a thread is at work.
"""

import asyncio
import selectors
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class _Selector(selectors.DefaultSelector):
    #: Reasons not to skip. The first lasts until `skipping` is entered.
    holds = 1
    skipped = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.holds or timeout is None:
            return super().select(timeout)
        ready = super().select(0)
        if not ready:
            self.skipped += timeout
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.waits = _Selector()
        super().__init__(self.waits)

    def time(self) -> float:
        return time.monotonic() + self.waits.skipped

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        future = super().run_in_executor(executor, func, *args)
        self.waits.holds += 1
        future.add_done_callback(self._thread_finished)
        return future

    def _thread_finished(self, future: object) -> None:
        self.waits.holds -= 1


def run(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on a loop where `skipping` has an effect."""
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main)


@contextmanager
def _holding(change: int) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, _Loop):
        yield
        return
    loop.waits.holds += change
    try:
        yield
    finally:
        loop.waits.holds -= change


def skipping() -> AbstractContextManager[None]:
    """While this is entered, the clock jumps over waits in which nothing runs."""
    return _holding(-1)


def real_time() -> AbstractContextManager[None]:
    """While this is entered, every wait is waited out."""
    return _holding(+1)
