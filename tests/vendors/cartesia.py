"""Cartesia: /tts/bytes, and /tts/websocket with continuations and word times."""

import asyncio

from aiohttp import web

from tests.vendors.script import Fault, Speech
from tests.vendors.wire import Contexts, b64, stream


def routes(script):
    def speech(route, text, body, context=""):
        rate = body["output_format"]["sample_rate"]
        return Speech(route, text.strip(), body["voice"]["id"], rate, body, context)

    async def http(request):
        body = await request.json()
        said = script.say(speech("cartesia-http", body["transcript"], body))
        return await stream(request, "audio/pcm", (audio async for _, audio in said))

    async def serve(socket, context, inbox):
        async def send(type, status=206, **fields):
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
                async for word, audio in script.say(speech("cartesia-ws", text, body, context)):
                    start, clock = clock, clock + script.word_seconds
                    if body.get("add_timestamps"):
                        times = {"words": [word], "start": [start], "end": [clock]}
                        await send("timestamps", word_timestamps=times)
                    await send("chunk", data=b64(audio), step_time=1.0)
                text = ""
            await send("done", 200)
        except Fault as fault:
            if fault.how == "drop":
                raise
            await send("error", 500, error="emulated failure")
            await asyncio.Event().wait()  # A failed context takes no more text.

    async def websocket(request):
        async with Contexts(request, serve) as contexts:
            async for message in contexts.socket:
                body = message.json()
                if body.get("cancel"):
                    script.cancelled.append(body["context_id"])
                    contexts.cancel(body["context_id"])
                else:
                    contexts.deliver(body["context_id"], body)
        return contexts.socket

    return [web.post("/tts/bytes", http), web.get("/tts/websocket", websocket)]
