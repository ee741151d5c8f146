"""ElevenLabs: /stream, /stream/with-timestamps, and the multi-context WebSocket."""

import asyncio
import itertools
import json

from aiohttp import web

from voicecache._emulators.cartesia import Speech
from voicecache._emulators.wire import Contexts, Fault, b64, stream

BUFFERED_CHARACTERS = 120  # the first step of the default chunk_length_schedule


def routes(script):
    def say(route, request, text, body, context=""):
        container, rate, *_ = request.query.get("output_format", "mp3_44100_128").split("_")
        voice, body = request.match_info["voice"], {**request.query, **body}
        return script.say(Speech(route, text.strip(), voice, int(rate), body, context), container)

    def edges(characters, start):
        step = script.word_seconds / len(characters)
        return [start + step * index for index in range(len(characters) + 1)]

    async def http(request):
        body = await request.json()
        said = say("elevenlabs-http", request, body["text"], body)
        kind = "pcm" if request.query.get("output_format", "").startswith("pcm") else "mpeg"
        return await stream(request, f"audio/{kind}", (audio async for _, audio in said))

    async def timed_http(request):
        body = await request.json()

        async def lines():
            index, last = 0, len(body["text"].split()) - 1
            async for word, audio in say("elevenlabs-http", request, body["text"], body):
                characters = list(word if index == last else word + " ")
                times = edges(characters, index * script.word_seconds)  # from the request's start
                alignment = {
                    "characters": characters,
                    "character_start_times_seconds": times[:-1],
                    "character_end_times_seconds": times[1:],
                }
                line = {"alignment": alignment, "normalized_alignment": alignment}
                yield json.dumps(line | {"audio_base64": b64(audio)}).encode() + b"\n"
                index += 1

        return await stream(request, "application/json", lines())

    async def websocket(request):
        async def speak(socket, context, text, body):
            async for word, audio in say("elevenlabs-ws", request, text, body, context):
                characters = list(word + " ")
                times = [round(1000 * time) for time in edges(characters, 0)]  # from this chunk's
                alignment = {
                    "chars": characters,
                    "charStartTimesMs": times[:-1],
                    "charDurationsMs": [b - a for a, b in itertools.pairwise(times)],
                }
                chunk = {"audio": b64(audio), "isFinal": None, "contextId": context}
                await socket.send_json(
                    chunk | {"alignment": alignment, "normalizedAlignment": alignment}
                )

        async def serve(socket, context, inbox):
            text, settings, closed = "", {}, False
            try:
                while not closed:
                    body = await inbox.get()
                    text, settings = text + body.get("text", ""), settings | body
                    closed = body.get("close_context", False)
                    eager = request.query.get("auto_mode") == "true"
                    due = eager or closed or body.get("flush") or len(text) >= BUFFERED_CHARACTERS
                    if due and text.strip():
                        await speak(socket, context, text, settings)
                        text = ""
                await socket.send_json({"audio": None, "isFinal": True, "contextId": context})
            except Fault as fault:
                if fault.how == "drop":
                    raise
                failure = {"error": "emulated_failure", "message": "emulated failure", "code": 1011}
                await socket.send_json(failure | {"contextId": context})
                await asyncio.Event().wait()  # A failed context takes no more text.

        async with Contexts(request, serve) as contexts:
            async for message in contexts.socket:
                body = message.json()
                if body.get("close_socket"):
                    await contexts.socket.close()
                elif (context := body.get("context_id")) in contexts or body.get("text"):
                    contexts.deliver(context, body)
        return contexts.socket

    base = "/v1/text-to-speech/{voice}"
    return [
        web.post(base + "/stream", http),
        web.post(base + "/stream/with-timestamps", timed_http),
        web.get(base + "/multi-stream-input", websocket),
    ]
