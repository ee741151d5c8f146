"""The gateway as a whole: its routes on a port, a reload and a drain."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from aiohttp import web

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._config.gateway import split_address
from voicecache._gateway.admin.routes import AdminPage
from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.application import Application, open_application
from voicecache._gateway.calls import Calls
from voicecache._gateway.intake import Intake
from voicecache._gateway.metrics import Metrics
from voicecache._gateway.problems import explain
from voicecache._gateway.proxy import Proxy
from voicecache._gateway.upstream import open_session
from voicecache._gateway.vapi import Vapi, open_voice
from voicecache._model.errors import InputError
from voicecache._model.events import logger

#: Also how long a new connection may take over its first request's headers.
KEEP_ALIVE = 75.0
#: For each connection. It also bounds how much of a compressed body is inflated at a time.
READ_BUFFER = 64 * 1024
#: A flood of new connections waits in the kernel, and not ahead of those that are open.
ACCEPTS_PER_PASS = 2
BACKLOG = 4096
#: After the drain, for calls to close and for their writes to end.
LAST_GRACE = 4.0
#: Calls cross a network, and at 300 of them a full garbage collection takes up to 0.2 s.
DEFAULT_LEAD = 0.5

# aiohttp logs a malformed request with the line at fault, which may be the one with the key.
_silent = logging.Logger("voicecache.http", logging.CRITICAL)

OpenApplication = Callable[[Config, VoiceCache, AsyncExitStack], Awaitable[Application | None]]


class Gateway:
    def __init__(
        self, admission: AdmissionControl, cache: VoiceCache, proxy: Proxy, calls: Calls | None
    ) -> None:
        self.cache = cache
        self.url = ""
        self._admission = admission
        self._proxy = proxy
        self._calls = calls
        self.admin = AdminPage(admission, cache)
        self._at_start = _fixed_fields(admission.config)

    def reload(self, config: Config) -> None:
        self._proxy.configure(config)
        self._admission.configure(config)
        revoked = self._admission.directory.replace(config.principals)
        if self._calls is not None:
            self._calls.reconfigure()
        logger.info("reloaded: %d principals, %d revoked", len(config.principals), revoked)
        now = _fixed_fields(config)
        if changed := [name for name in now if now[name] != self._at_start[name]]:
            logger.warning("a change to %s needs a restart", ", ".join(changed))

    async def drain(self) -> None:
        """Turn new work away, and wait for what is open until `drain_timeout`."""
        self._admission.draining.set()
        logger.info("draining: %d open", self._admission.open)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._admission.config.drain_timeout):
                await self._admission.empty.wait()

    async def health(self, request: web.Request) -> web.Response:
        """The store is not asked: without it the gateway still serves, at a higher cost."""
        if self._admission.draining.is_set():
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ok"})


@asynccontextmanager
async def open_gateway(
    config: Config,
    application: OpenApplication = open_application,
    routes: Iterable[web.AbstractRouteDef] = (),
) -> AsyncIterator[Gateway]:
    """A gateway that is listening. Leaving ends what is open without a drain."""
    async with AsyncExitStack() as stack:
        admission = AdmissionControl(config)
        metrics = Metrics(admission)
        cache = await stack.enter_async_context(_with_lead(config).open_cache(metrics.on_event))
        intake = Intake(admission, cache)
        proxy = Proxy(intake, await stack.enter_async_context(open_session()))
        opened = await application(config, cache, stack)
        calls = (
            Calls(admission, opened, config.conversation)
            if opened and config.conversation
            else None
        )
        vapi = Vapi(intake, proxy, await open_voice(config, stack))
        gateway = Gateway(admission, cache, proxy, calls)

        app = web.Application(middlewares=[explain])
        app.add_routes([*proxy.routes(), *(calls.routes() if calls else ()), *routes])
        app.add_routes(vapi.routes())
        app.add_routes([web.get("/healthz", gateway.health), web.get("/metrics", metrics.page)])
        app.add_routes(gateway.admin.routes())
        app.on_response_prepare.append(metrics.count)
        # A client that leaves cancels its handler, and with its last reader a fill ends.
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            access_log=None,
            logger=_silent,
            keepalive_timeout=KEEP_ALIVE,
            read_bufsize=READ_BUFFER,
            shutdown_timeout=0.25,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        if calls is not None:
            stack.push_async_callback(calls.aclose, LAST_GRACE)
        stack.callback(admission.draining.set)
        gateway.url = await _listen(runner, config.listen, stack)
        yield gateway


def _with_lead(config: Config) -> Config:
    if "lead" in config.cache.model_fields_set:
        return config
    return config.with_settings(lead=DEFAULT_LEAD)


async def _listen(runner: web.AppRunner, address: str, stack: AsyncExitStack) -> str:
    loop = asyncio.get_running_loop()
    assert runner.server is not None
    try:
        server = await loop.create_server(
            runner.server, *split_address(address), backlog=ACCEPTS_PER_PASS
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(f"listen: cannot use {address}: {cause}") from None
    stack.callback(server.close)
    # asyncio takes `backlog` both for the kernel's queue and for how many it accepts in one pass.
    for listener in server.sockets:
        with listener.dup() as duplicate:
            duplicate.listen(BACKLOG)
    return f"http://{address.rpartition(':')[0]}:{server.sockets[0].getsockname()[1]}"


def _fixed_fields(config: Config) -> dict[str, object]:
    talk, twilio, vapi = config.conversation, config.twilio, config.vapi
    return {
        "listen": config.listen,
        "store": config.store,
        "cache": config.cache,
        "answers": config.answers,
        "conversation": talk and (talk.agent, talk.converse, talk.folder),
        "twilio": twilio and twilio.model_copy(update={"numbers": ()}),
        "Vapi's voice": vapi and (vapi.synthesizer or config.speech, vapi.folder),
    }
