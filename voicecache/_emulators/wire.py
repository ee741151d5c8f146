"""The two ways in which the vendors stream: a chunked response, and contexts on a WebSocket."""

import asyncio
import base64
import contextlib
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Literal, Self

from aiohttp import web

Json = dict[str, Any]

FAILURE = {"error": {"message": "emulated failure", "type": "server_error"}}


class Fault(Exception):
    """A backend's planned failure: the protocol's own "error", or a "drop" of the connection."""

    def __init__(self, how: Literal["error", "drop"]) -> None:
        self.how = how


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def event(data: object) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def listen() -> socket.socket:
    """A socket on a free loopback port."""
    return socket.create_server(("127.0.0.1", 0))


@contextlib.asynccontextmanager
async def serving(routes: Iterable[web.RouteDef], listener: socket.socket) -> AsyncIterator[None]:
    """Answer on `listener`, and close it afterwards."""
    app = web.Application(client_max_size=64 * 2**20)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


def failure() -> web.Response:
    return web.json_response(FAILURE, status=500, headers={"x-should-retry": "false"})


async def stream(
    request: web.Request, content_type: str, chunks: AsyncIterator[bytes], *, error: bytes = b""
) -> web.StreamResponse:
    """Answer with chunks. `error` is the chunk, if the protocol has one, that reports a failure."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    try:
        async for chunk in chunks:
            await response.prepare(request)
            await response.write(chunk)
    except Fault as fault:
        if fault.how == "error" and not response.prepared:
            return failure()
        if fault.how == "error" and error:
            await response.write(error)
        elif request.transport:
            request.transport.abort()
    except ConnectionError:
        pass
    return response


class Contexts:
    """One WebSocket, on which each context works through its own messages at its own pace."""

    def __init__(
        self,
        request: web.Request,
        serve: Callable[[web.WebSocketResponse, str, asyncio.Queue[Json]], Awaitable[None]],
    ) -> None:
        self.socket = web.WebSocketResponse(compress=False)
        self._request = request
        self._serve = serve
        self._open: dict[str, tuple[asyncio.Queue[Json], asyncio.Task[None]]] = {}

    async def __aenter__(self) -> Self:
        await self.socket.prepare(self._request)
        return self

    async def __aexit__(self, *error: object) -> None:
        for context in self._open:
            self.cancel(context)

    def __contains__(self, context: str) -> bool:
        return context in self._open and not self._open[context][1].done()

    def deliver(self, context: str, message: Json) -> None:
        if context not in self:
            inbox = asyncio.Queue[Json]()
            self._open[context] = inbox, asyncio.create_task(self._run(context, inbox))
        self._open[context][0].put_nowait(message)

    def cancel(self, context: str) -> None:
        if context in self:
            self._open[context][1].cancel()

    async def _run(self, context: str, inbox: asyncio.Queue[Json]) -> None:
        with contextlib.suppress(ConnectionError):
            try:
                await self._serve(self.socket, context, inbox)
            except Fault:
                if self._request.transport:
                    self._request.transport.abort()
