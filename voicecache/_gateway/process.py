"""A gateway as a process: it runs until a signal, and reloads at SIGHUP."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from voicecache._config import Config
from voicecache._gateway.server import Gateway
from voicecache._model.errors import VoiceCacheError
from voicecache._model.events import logger

#: A full collection stops everything for 0.2 s at 4,000 connections. With Python's 10 in the last
#: place there are several while they arrive.
GC_THRESHOLDS = 700, 10, 200


async def run(
    opening: AbstractAsyncContextManager[Gateway], reread: Callable[[], Config] | None = None
) -> None:
    _allow_more_sockets()
    async with opening as gateway:
        signals = _Signals(gateway, reread)
        # What start-up made lives on. A full collection that walked it would stall every call.
        gc.collect()
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        print(f"listening on {gateway.url}", flush=True)
        await signals.stop.wait()
        signals.stop.clear()
        waits = [asyncio.create_task(gateway.drain()), asyncio.create_task(signals.stop.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()


class _Signals:
    def __init__(self, gateway: Gateway, reread: Callable[[], Config] | None) -> None:
        self.stop = asyncio.Event()
        self._gateway = gateway
        if sys.platform == "win32":  # there, Ctrl-C stops the process without a drain
            return
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stop.set)
        loop.add_signal_handler(signal.SIGINT, self.stop.set)
        if reread is not None:
            loop.add_signal_handler(signal.SIGHUP, self._reload, reread)

    def _reload(self, reread: Callable[[], Config]) -> None:
        try:
            self._gateway.reload(reread())
        except VoiceCacheError as error:
            logger.error("not reloaded, so nothing was revoked: %s", error)


def _allow_more_sockets() -> None:
    """The usual soft limit of 1,024 files is less than the gateway's own limits need."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
