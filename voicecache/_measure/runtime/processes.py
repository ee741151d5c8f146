"""Child processes, and a clock for them that the runtimes' own timing follows."""

import asyncio
import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Literal, TypeVar

from voicecache._measure.runtime.options import ClockMode
from voicecache._model.errors import VoiceCacheError
from voicecache._virtual.loop import VirtualLoop

T = TypeVar("T")


class ChildProcess(Generic[T]):
    """Runs `work(send)`. Iterating gives what it sends, and closing ends the process."""

    def __init__(
        self, work: Callable[[Callable[[T], None]], None], start: Literal["fork", "spawn"] = "fork"
    ) -> None:
        context: Any = multiprocessing.get_context(start)
        self.pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_child, args=(work, theirs))
        self._process.start()
        theirs.close()

    def __iter__(self) -> Iterator[T]:
        with suppress(EOFError):
            while not isinstance(message := self.pipe.recv(), _Failure):
                yield message
            raise VoiceCacheError(message.text)
        self._process.join()
        if self._process.exitcode:
            raise VoiceCacheError(f"a process of the benchmark ended with {self._process.exitcode}")

    def close(self) -> None:
        self._process.terminate()
        self._process.join()
        self.pipe.close()


class _Failure:
    def __init__(self, error: Exception) -> None:
        known = isinstance(error, VoiceCacheError)
        self.text = str(error) if known else "".join(traceback.format_exception(error))


def _child(work: Callable[[Callable[[Any], None]], None], pipe: Connection) -> None:
    # The parent ends its children. Each unwinds, and so ends its own.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            work(pipe.send)
        except Exception as error:
            pipe.send(_Failure(error))


def forked(jobs: Iterable[Callable[[], T]], width: int) -> Iterator[T]:
    """Run each job in a fresh process, `width` at a time. Results come as the jobs end."""
    waiting = iter(jobs)
    running: dict[Any, ChildProcess[T]] = {}
    try:
        while True:
            while len(running) < width and (job := next(waiting, None)):
                child = ChildProcess[T](lambda send: send(job()))
                running[child.pipe] = child
            if not running:
                return
            with closing(running.pop(wait(list(running))[0])) as child:
                yield from child
    finally:
        for child in running.values():
            child.close()


class ProcessClock:
    """Takes over the `time` module's clocks, so that they follow the loop that `run` runs.

    Pipecat times its words by them, and LiveKit its turns. Make one before either is imported, as
    they keep references to the functions, and only in a process of the benchmark's own.
    """

    def __init__(self) -> None:
        self._real = self._monotonic = time.monotonic
        self._unix_offset = time.time() - time.monotonic()
        vars(time).update(
            monotonic=lambda: self._monotonic(),
            monotonic_ns=lambda: round(self._monotonic() * 1e9),
            perf_counter=lambda: self._monotonic(),
            time=lambda: self._monotonic() + self._unix_offset,
            time_ns=lambda: round((self._monotonic() + self._unix_offset) * 1e9),
        )

    def run(self, main: Coroutine[Any, Any, T], mode: ClockMode, unix_time: float) -> T:
        """Like `asyncio.run`, starting at this Unix time."""
        loop: asyncio.AbstractEventLoop
        if mode is ClockMode.REAL:
            loop = asyncio.new_event_loop()
        else:
            work, start = time.process_time if mode is ClockMode.CPU else float, self._real()
            loop = VirtualLoop(lambda: start + work())
            self._monotonic = loop.time
        self._unix_offset = unix_time - self._monotonic()
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                return runner.run(main)
        finally:
            self._monotonic = self._real
