"""Runs a scenario so that the same input gives the same run, in any process."""

import asyncio
import gc
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from types import SimpleNamespace
from typing import Any
from unittest import mock

from voicecache._model import context
from voicecache._model.events import logger
from voicecache._tools import epochs
from voicecache._virtual.loop import Stuck
from voicecache.testing._simulation import windows
from voicecache.testing._simulation.director import Director
from voicecache.testing._simulation.log import RunLog
from voicecache.testing._simulation.loop import SimulatedLoop
from voicecache.testing._simulation.scenario import Scenario

Play = Callable[[Director], Awaitable[None]]


def run(scenario: Scenario, play: Play | None = None) -> RunLog:
    """Play the scenario's steps, or let `play` direct it."""
    loop = SimulatedLoop()
    log = RunLog(scenario, loop.time)

    async def main() -> None:
        loop.set_exception_handler(lambda _, details: _escaped(log, details))
        async with Director(log) as director:
            await (play(director) if play else director.play(scenario.step))

    with _repeatable(log), asyncio.Runner(loop_factory=lambda: loop) as runner:
        try:
            runner.run(main(), context=Context())
        except Stuck as stuck:
            log.stuck = str(stuck)
        except Exception as error:  # a finding like any other, which needs its seed reported
            log.stuck = f"the run raised {error!r}"
        loop.set_exception_handler(lambda *_: None)
    windows.count_results(log)
    return log


def _escaped(log: RunLog, details: dict[str, Any]) -> None:
    log.leaks.append(f"an error reached the event loop: {details.get('exception')!r}")


class _Errors(logging.Handler):
    def __init__(self, log: RunLog) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.leaks.append(record.getMessage())


@contextmanager
def _repeatable(log: RunLog) -> Iterator[None]:
    """Remove the two sources of chance: random names, and when the collector happens to run.

    An epoch or the name of an anonymous call enters a key, and the key an entry's lifetime.
    Collection empties weak tables.
    """
    chance, handler = random.Random(0), _Errors(log)
    tokens = SimpleNamespace(token_hex=lambda size: chance.randbytes(size).hex())
    collecting, level, propagate = gc.isenabled(), logger.level, logger.propagate
    gc.disable()
    logger.addHandler(handler)
    logger.setLevel(logging.ERROR)  # a warning about an injected fault is no news
    logger.propagate = False
    try:
        with (
            mock.patch.object(epochs, "secrets", tokens),
            mock.patch.object(context, "secrets", tokens),
        ):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        gc.collect(1)
        if collecting:
            gc.enable()
