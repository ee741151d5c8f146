"""The two ways in which the vendors stream: a chunked response, and contexts on a WebSocket."""

import asyncio
import base64
import contextlib
import json

from aiohttp import web

from tests.vendors.script import Fault

FAILURE = {"error": {"message": "emulated failure", "type": "server_error"}}


def b64(data):
    return base64.b64encode(data).decode()


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


async def stream(request, content_type, chunks, *, error=None):
    """Answer with chunks. `error` is the chunk, if the protocol has one, that reports a failure."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    try:
        async for chunk in chunks:
            await response.prepare(request)
            await response.write(chunk)
    except Fault as fault:
        if fault.how == "error" and not response.prepared:
            return web.json_response(FAILURE, status=500, headers={"x-should-retry": "false"})
        if fault.how == "error" and error:
            await response.write(error)
        elif request.transport:
            request.transport.abort()
    except ConnectionError:
        pass
    return response


class Contexts:
    """One WebSocket, on which each context works through its own messages at its own pace."""

    def __init__(self, request, serve):
        self.socket = web.WebSocketResponse()
        self._request = request
        self._serve = serve
        self._open = {}

    async def __aenter__(self):
        await self.socket.prepare(self._request)
        return self

    async def __aexit__(self, *error):
        for context in self._open:
            self.cancel(context)

    def __contains__(self, context):
        return context in self._open and not self._open[context][1].done()

    def deliver(self, context, message):
        if context not in self:
            inbox = asyncio.Queue()
            self._open[context] = inbox, asyncio.create_task(self._run(context, inbox))
        self._open[context][0].put_nowait(message)

    def cancel(self, context):
        if context in self:
            self._open[context][1].cancel()

    async def _run(self, context, inbox):
        with contextlib.suppress(ConnectionError):
            try:
                await self._serve(self.socket, context, inbox)
            except Fault:
                if self._request.transport:
                    self._request.transport.abort()
