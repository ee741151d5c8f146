"""Cartesia: /tts/bytes, and /tts/websocket with continuations and word times."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from aiohttp import web

from voicecache._emulators.wire import Contexts, Fault, Json, b64, stream


@dataclass
class Speech:
    """One text that a vendor began to render. `body` is the message that carried it."""

    route: str
    text: str
    voice: str
    rate: int
    body: Json
    context: str = ""


class VoiceBackend(Protocol):
    def say(self, speech: Speech) -> AsyncIterator[tuple[str, bytes]]:
        """Each word with its 16-bit audio, when it is ready. A pause has "" for its word."""

    def context_cancelled(self, context: str) -> None: ...

    def context_ended(self, context: str) -> None: ...


def routes(backend_of: Callable[[str], VoiceBackend]) -> list[web.RouteDef]:
    """`backend_of` gives the backend for a request's API key."""

    async def http(request: web.Request) -> web.StreamResponse:
        backend, body = backend_of(request.headers.get("X-API-Key", "")), await request.json()
        said = backend.say(_speech("cartesia-http", body["transcript"], body))
        return await stream(request, "audio/pcm", (audio async for _, audio in said))

    async def websocket(request: web.Request) -> web.StreamResponse:
        backend = backend_of(request.headers.get("X-API-Key", ""))
        async with Contexts(request, partial(_serve, backend)) as contexts:
            async for message in contexts.socket:
                body = message.json()
                if body.get("cancel"):
                    backend.context_cancelled(body["context_id"])
                    contexts.cancel(body["context_id"])
                else:
                    contexts.deliver(body["context_id"], body)
        return contexts.socket

    return [web.post("/tts/bytes", http), web.get("/tts/websocket", websocket)]


def _speech(route: str, text: str, body: Json, context: str = "") -> Speech:
    rate = body["output_format"]["sample_rate"]
    return Speech(route, text.strip(), body["voice"]["id"], rate, body, context)


async def _serve(
    backend: VoiceBackend, socket: web.WebSocketResponse, context: str, inbox: asyncio.Queue[Json]
) -> None:
    async def send(type: str, status: int = 206, **fields: object) -> None:
        message = {"type": type, "context_id": context, "status_code": status}
        await socket.send_json(message | {"done": status != 206} | fields)

    text, clock, more = "", 0.0, True
    try:
        while more:
            body = await inbox.get()
            text, more = text + body["transcript"], body.get("continue", False)
            buffering = more and body.get("max_buffer_delay_ms") != 0
            if not text.strip() or (buffering and text.rstrip()[-1] not in ".?!"):
                continue
            speech, text = _speech("cartesia-ws", text, body, context), ""
            async for word, audio in backend.say(speech):
                start, clock = clock, clock + len(audio) / 2 / speech.rate
                if word and body.get("add_timestamps"):
                    times = {"words": [word], "start": [start], "end": [clock]}
                    await send("timestamps", word_timestamps=times)
                await send("chunk", data=b64(audio), step_time=1.0)
        await send("done", 200)
    except Fault as fault:
        if fault.how == "drop":
            raise
        await send("error", 500, error="emulated failure")
        await asyncio.Event().wait()  # A failed context takes no more text.
    finally:
        backend.context_ended(context)
