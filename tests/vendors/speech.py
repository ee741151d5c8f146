"""OpenAI: /v1/audio/speech, always at 24 kHz, as bytes or as server-sent events."""

from aiohttp import web

from voicecache._emulators.cartesia import Speech
from voicecache._emulators.wire import b64, event, stream


def routes(script):
    async def speech(request):
        body = await request.json()
        container = body.get("response_format", "mp3")
        asked = Speech("openai", body["input"].strip(), body["voice"], 24000, body)
        clips = (audio async for _, audio in script.say(asked, container))
        if body.get("stream_format") != "sse":
            return await stream(request, f"audio/{container.replace('mp3', 'mpeg')}", clips)

        async def events():
            async for audio in clips:
                yield event({"type": "speech.audio.delta", "audio": b64(audio)})
            usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
            yield event({"type": "speech.audio.done", "usage": usage})

        return await stream(request, "text/event-stream", events())

    return [web.post("/v1/audio/speech", speech)]
