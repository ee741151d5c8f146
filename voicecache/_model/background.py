"""Work that belongs to the cache and to no caller."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from voicecache._model.events import log_failure, logger

T = TypeVar("T")


class Background:
    """Owns tasks, so that closing the cache leaves none behind."""

    def __init__(self) -> None:
        # Each task, and whether `drain` waits for it.
        self._tasks: dict[asyncio.Task[Any], bool] = {}
        self._closed = False

    def __len__(self) -> int:
        return len(self._tasks)

    def start(
        self, work: Coroutine[Any, Any, T], *, inherit: bool = False, daemon: bool = False
    ) -> asyncio.Task[T]:
        """Run `work` without the caller's context variables, unless it should `inherit` them."""
        task = asyncio.create_task(work, context=None if inherit else contextvars.Context())
        self._tasks[task] = not daemon
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    async def drain(self) -> None:
        while tasks := [task for task, awaited in self._tasks.items() if awaited]:
            await asyncio.wait(tasks)

    async def aclose(self, grace: float) -> None:
        try:
            async with asyncio.timeout(grace):
                await self.drain()
        except TimeoutError:
            logger.warning("closing with %d tasks unfinished", len(self._tasks))
        finally:
            self._closed = True
            for task in self._tasks:
                task.cancel()
        if self._tasks:
            await asyncio.wait(list(self._tasks), timeout=grace)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            log_failure("background work", error, logging.ERROR)


K = TypeVar("K", bound=Hashable)


class Shared(Generic[K, T]):
    """Lets concurrent callers wait for one piece of work, which none of them can cancel."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._running: dict[K, asyncio.Task[T]] = {}

    def start(self, key: K, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        task = self._running.get(key)
        if task is None or task.done():
            task = self._running[key] = self._background.start(work())
            task.add_done_callback(lambda done: self._finished(key, done))
        return task

    async def run(self, key: K, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.shield(self.start(key, work))

    def forget(self) -> None:
        """Make later callers start afresh, because what is running may be out of date."""
        self._running.clear()

    def _finished(self, key: K, task: asyncio.Task[T]) -> None:
        if self._running.get(key) is task:
            del self._running[key]
