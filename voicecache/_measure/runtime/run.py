"""Warms a store, then runs each measured call of each variant in a fresh process."""

import asyncio
import gc
import importlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import aiohttp

from voicecache import Event, InputError, MissingExtraError, VoiceCache
from voicecache._emulators import wire
from voicecache._measure.runtime import vendors
from voicecache._measure.runtime.bot import BotModule, BotSetup
from voicecache._measure.runtime.caller import HeardTurn, ModelledCaller
from voicecache._measure.runtime.ear import Ear
from voicecache._measure.runtime.experiment import Experiment
from voicecache._measure.runtime.options import ClockMode, Variant
from voicecache._measure.runtime.processes import ChildProcess, ProcessClock, forked
from voicecache._measure.runtime.warm_folder import WarmFolder

_LAG_SECONDS = 0.05
#: On the real clock calls start this far apart at least, so that their set-ups do not collide.
_STAGGER_SECONDS = 0.25


@dataclass(slots=True, kw_only=True)
class MeasuredCall:
    variant: Variant
    number: int
    #: Whether this was a warm call.
    warm: bool
    turns: Sequence[HeardTurn] = ()
    vendors: "vendors.VendorLog" = field(default_factory=vendors.VendorLog)
    #: The cache's events, each with the loop's time.
    events: list[tuple[float, Event]] = field(default_factory=list)
    #: How late each of a series of timers fired.
    lags: list[float] = field(default_factory=list)
    #: The Unix time at the end of the call.
    ended: float = 0.0


def run(experiment: Experiment, folder: Path, warm: Path) -> Iterator[MeasuredCall]:
    """The log of each call as it ends. `folder` is for stores, and `warm` for the warm-up."""
    if not hasattr(os, "fork"):
        raise InputError("--runtime needs a system that can fork, such as Linux")
    work = partial(_drive, experiment, folder, warm)
    with closing(ChildProcess[MeasuredCall](work, "spawn")) as driver:
        yield from driver


def _drive(
    experiment: Experiment, folder: Path, warm: Path, send: Callable[[MeasuredCall], None]
) -> None:
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*"
    os.environ["LOGURU_LEVEL"] = "ERROR"  # or Pipecat would log every transcript
    logging.getLogger("livekit").setLevel(logging.ERROR)
    warm_up = WarmFolder(warm, experiment)
    driver = _Driver(experiment, folder, warm_up)
    driver.load()
    if not warm_up.finished and any(variant.cached for variant in experiment.variants):
        driver.warm(send)
    for variant in experiment.variants:
        driver.measure(variant, send)


class _Driver:
    def __init__(self, experiment: Experiment, folder: Path, warm_up: WarmFolder) -> None:
        self._experiment, self._folder, self._warm_up = experiment, folder, warm_up
        self._clock = ProcessClock()
        try:
            module = importlib.import_module(f"{__package__}.{experiment.runtime}_bot")
        except ImportError as error:
            raise MissingExtraError(f"--runtime {experiment.runtime}", "bench") from error
        self._bots = cast(BotModule, module)

    def load(self) -> None:
        """Make one uncached call here, so that no forked call pays for lazy imports."""
        call = self._lone_call(Variant.UNCACHED, self._experiment.measured[0], emulate=True)
        self._clock.run(call, ClockMode.VIRTUAL, time.time())
        gc.collect()
        gc.freeze()

    def warm(self, send: Callable[[MeasuredCall], None]) -> None:
        """The warm calls share one process, and take no time."""

        async def calls(report: Callable[[MeasuredCall], None]) -> None:
            async with self._emulators(), self._cache(self._warm_up.store) as cache:
                for number in range(self._experiment.warm_calls):
                    log = MeasuredCall(variant=Variant.CACHED, number=number, warm=True)
                    await self._call(log, cache)
                    report(log)

        def work(report: Callable[[MeasuredCall], None]) -> None:
            self._clock.run(calls(report), ClockMode.VIRTUAL, self._warm_up.notes.ended)

        with closing(ChildProcess(work)) as child:
            for log in child:
                self._warm_up.notes.ended = log.ended
                send(log)
        self._warm_up.finish()

    def measure(self, variant: Variant, send: Callable[[MeasuredCall], None]) -> None:
        experiment, latest = self._experiment, self._warm_up.notes.ended
        real = experiment.clock is ClockMode.REAL
        if variant.cached:
            self._warm_up.copy_store(self._folder / variant)

        def job(number: int) -> MeasuredCall:
            call = self._lone_call(variant, number, emulate=not real)
            return self._clock.run(call, experiment.clock, latest)

        def jobs() -> Iterator[Callable[[], MeasuredCall]]:
            for number in experiment.measured:
                time.sleep(_STAGGER_SECONDS if real else 0)
                yield partial(job, number)

        with ExitStack() as stack:
            if real:
                stack.enter_context(closing(ChildProcess[None](self._only_emulate)))
            for log in forked(jobs(), experiment.side_by_side if real else 1):
                latest = max(latest, log.ended)
                send(log)

    def _only_emulate(self, send: object) -> None:
        async def serve() -> None:
            async with self._emulators():
                await asyncio.Event().wait()

        asyncio.run(serve())

    @asynccontextmanager
    async def _emulators(self) -> AsyncIterator[None]:
        async with wire.serving(vendors.routes(self._experiment), self._warm_up.listener.dup()):
            yield

    def _cache(self, folder: Path, on_event: Callable[[Event], None] | None = None) -> VoiceCache:
        folder.mkdir(exist_ok=True)
        return VoiceCache(
            f"sqlite:///{folder}/bench.db",
            secret=self._warm_up.notes.secret,
            settings=self._experiment.settings,
            on_event=on_event,
            clock=time.time,
        )

    async def _lone_call(self, variant: Variant, number: int, *, emulate: bool) -> MeasuredCall:
        log = MeasuredCall(variant=variant, number=number, warm=False)
        now = asyncio.get_running_loop().time
        async with AsyncExitStack() as stack:
            if emulate:
                await stack.enter_async_context(self._emulators())
            cache = None
            if variant.cached:
                unopened = self._cache(
                    self._folder / variant, lambda event: log.events.append((now(), event))
                )
                cache = await stack.enter_async_context(unopened)
            await self._call(log, cache)
        return log

    async def _call(self, log: MeasuredCall, cache: VoiceCache | None) -> None:
        experiment = self._experiment
        setup = BotSetup(
            experiment=experiment,
            variant=log.variant,
            number=log.number,
            cache=cache,
            address="{}:{}".format(*self._warm_up.listener.getsockname()),
            ear=Ear(),
        )
        async with self._bots.answer(setup) as bot:
            watched = not log.warm and experiment.clock is ClockMode.REAL
            watcher = asyncio.create_task(_watch_lag(log.lags)) if watched else None
            caller = ModelledCaller(bot, setup.ear, experiment.times)
            log.turns = await caller.call(experiment.dialogues[log.number])
            if watcher is not None:
                watcher.cancel()
        async with aiohttp.request("GET", f"http://{setup.address}/log/{setup.api_key}") as reply:
            log.vendors = vendors.VendorLog(**await reply.json())
        log.ended = time.time()


async def _watch_lag(lags: list[float]) -> None:
    now = asyncio.get_running_loop().time
    while True:
        due = now() + _LAG_SECONDS
        await asyncio.sleep(_LAG_SECONDS)
        lags.append(now() - due)
