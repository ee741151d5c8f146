"""Speech over a WebSocket at /sockets/NAME, a row for each vendor, and Inworld over HTTP.

Every one ignores a request to cancel, as a vendor does whose audio is already on its way.
"""

import asyncio
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from voicecache._emulators.cartesia import Speech
from voicecache._emulators.wire import Contexts, Fault, b64, stream


@dataclass
class Sound:
    """One word. `start` and `end` are seconds in its context."""

    context: object
    word: str
    pcm: bytes
    start: float
    end: float

    @property
    def b64(self):
        return b64(self.pcm)

    @property
    def characters(self):
        return [*self.word, " "]


@dataclass(kw_only=True)
class Protocol:
    #: Of a client's message: its context, its text, and whether it ends the text.
    read: Callable
    #: These give the messages for a `Sound`, and for a context's end or failure.
    audio: Callable
    done: Callable
    error: Callable
    greeting: dict | None = None
    subprotocol: str | None = None
    rate: int = 24000
    #: It also says that it is done whenever it has no text left.
    done_when_idle: bool = False


def _deepgram(done):
    return Protocol(
        read=lambda it: ("", it.get("text"), it["type"] == "Flush"),
        audio=lambda it: [it.pcm],
        done=lambda _: [{"type": done}],
        error=lambda _: [{"type": "Error", "code": "failed"}],
    )


def _inworld_times(it):
    times = {"wordStartTimeSeconds": [it.start], "wordEndTimeSeconds": [it.end]}
    return {"wordAlignment": {"words": [it.word]} | times}


def _inworld(context, **result):
    return {"result": {"contextId": context} | result}


def _soniox_times(it):
    starts = [it.start] * len(it.characters)
    return {"characters": it.characters, "character_start_times_seconds": starts}


def _dialogue_times(it):
    step = round(1000 * (it.end - it.start) / len(it.characters))
    starts = [step * at for at in range(len(it.characters))]
    return {
        "chars": it.characters,
        "char_start_times_ms": starts,
        "char_durations_ms": [step] * len(starts),
    }


PROTOCOLS = {
    "assemblyai": Protocol(
        read=lambda it: ("", it.get("text"), it["type"] in ("Flush", "Cancel")),
        audio=lambda it: [{"type": "Audio", "flush_id": it.context, "audio": it.b64}],
        done=lambda flush: [{"type": "FlushDone", "flush_id": flush}],
        error=lambda _: [{"type": "Error", "error_code": 1011}],
        greeting={"type": "Begin", "id": "1"},
    ),
    "bland": Protocol(
        read=lambda it: (it.get("context_id"), it.get("text"), it["type"] == "end_of_turn"),
        audio=lambda it: [it.pcm],
        done=lambda at: [{"type": "utterance_end", "context_id": at, "reason": "complete"}],
        error=lambda at: [{"type": "error", "context_id": at, "code": "failed"}],
        greeting={"type": "ready", "encoding": "pcm_s16le", "sample_rate": 24000},
    ),
    "deepgram": _deepgram("Flushed"),
    "dialogue": Protocol(
        read=lambda it: (
            it.get("context_id"),
            it.get("inputs", [{}])[0].get("text"),
            it.get("close_context"),
        ),
        audio=lambda it: [
            {"context_id": it.context, "audio": it.b64, "alignment": _dialogue_times(it)}
        ],
        done=lambda at: [{"context_id": at, "is_final": True}],
        error=lambda _: [{"error": "failed"}],
    ),
    "flux": _deepgram("SpeechMetadata"),
    "gradium": Protocol(
        read=lambda it: (it["client_req_id"], it.get("text"), it["type"] == "end_of_stream"),
        audio=lambda it: [
            {"type": "audio", "client_req_id": it.context, "audio": it.b64},
            {"type": "text", "client_req_id": it.context, "text": it.word, "start_s": it.start},
        ],
        done=lambda at: [{"type": "end_of_stream", "client_req_id": at}],
        error=lambda at: [{"type": "error", "client_req_id": at}],
        rate=48000,
    ),
    "inworld": Protocol(
        read=lambda it: (
            it.get("contextId"),
            it.get("send_text", {}).get("text"),
            "close_context" in it,
        ),
        audio=lambda it: [
            _inworld(it.context, audioChunk={"audioContent": it.b64}),
            _inworld(it.context, audioChunk={"timestampInfo": _inworld_times(it)}),
        ],
        done=lambda at: [_inworld(at, flushCompleted={}), _inworld(at, contextClosed={})],
        error=lambda at: [_inworld(at, status={"code": 13, "message": "failed"})],
    ),
    "resemble": Protocol(
        read=lambda it: (it["request_id"], it["data"], True),
        audio=lambda it: [
            {
                "type": "audio",
                "request_id": it.context,
                "audio_content": it.b64,
                "audio_timestamps": {
                    "graph_chars": it.characters,
                    "graph_times": [[it.start, it.end]] * len(it.characters),
                },
            }
        ],
        done=lambda at: [{"type": "audio_end", "request_id": at}],
        error=lambda at: [{"type": "error", "request_id": at}],
    ),
    "rime": Protocol(
        read=lambda it: (it.get("contextId"), it.get("text"), False),
        audio=lambda it: [
            {
                "type": "timestamps",
                "contextId": it.context,
                "word_timestamps": {"words": [it.word], "start": [0], "end": [it.end - it.start]},
            },
            {"type": "chunk", "contextId": it.context, "data": it.b64},
        ],
        done=lambda at: [{"type": "done", "contextId": at}],
        error=lambda at: [{"type": "error", "contextId": at, "message": "failed"}],
        done_when_idle=True,
    ),
    "rime-v1": Protocol(
        read=lambda it: (it["contextId"], it.get("text"), "end" in it),
        audio=lambda it: [{"contextId": it.context, "audio": it.b64}],
        done=lambda at: [{"contextId": at, "done": {}}],
        error=lambda at: [{"contextId": at, "error": {"message": "failed"}}],
        greeting={"ready": {"protocol": 1}},
        subprotocol="rime.v1.json",
    ),
    "sarvam": Protocol(
        read=lambda it: ("", it.get("data", {}).get("text"), it["type"] == "flush"),
        audio=lambda it: [{"type": "audio", "data": {"audio": it.b64}}],
        done=lambda _: [{"type": "event", "data": {"event_type": "final"}}],
        error=lambda _: [{"type": "error", "data": {"message": "failed"}}],
    ),
    "soniox": Protocol(
        read=lambda it: (it.get("stream_id"), it.get("text"), it.get("text_end")),
        audio=lambda it: [
            {"stream_id": it.context, "audio": it.b64, "timestamps": _soniox_times(it)}
        ],
        done=lambda at: [{"stream_id": at, "terminated": True}],
        error=lambda at: [{"stream_id": at, "error_code": 500}],
    ),
    "xai": Protocol(
        read=lambda it: ("", it.get("delta"), it["type"] == "text.done"),
        audio=lambda it: [{"type": "audio.delta", "delta": it.b64}],
        done=lambda _: [{"type": "audio.done"}],
        error=lambda _: [{"type": "error", "message": "failed"}],
    ),
    "livekit": Protocol(
        read=lambda it: ("", it.get("transcript"), it["type"] == "session.flush"),
        audio=lambda it: [
            {
                "type": "output_alignment",
                "session_id": "1",
                "words": [{"word": it.word, "start": it.start, "end": it.end}],
            },
            {"type": "output_audio", "session_id": "1", "audio": it.b64},
        ],
        done=lambda _: [{"type": "done", "session_id": "1"}],
        error=lambda _: [{"type": "error"}],
    ),
}


def routes(script):
    async def websocket(request):
        name = request.match_info["name"]
        protocol, flushes = PROTOCOLS[name], itertools.count()
        # AssemblyAI numbers the flushes of a connection, and has no other contexts.
        numbered, flush = name == "assemblyai", next(flushes)

        async def send(messages):
            for it in messages:
                socket = contexts.socket
                await (socket.send_bytes if isinstance(it, bytes) else socket.send_json)(it)

        async def serve(socket, _, inbox):
            clock, failed, step = 0.0, False, script.word_seconds
            while True:
                context, text, ends = await inbox.get()
                if text and not failed:
                    voice = "alloy"
                    if name == "livekit" and script.backup_voice:
                        voice, script.backup_voice = script.backup_voice, None
                        await send([{"type": "fallback_activated", "session_id": "1"}])
                    speech = Speech(name, text.strip(), voice, protocol.rate, {}, context)
                    try:
                        async for word, pcm in script.say(speech):
                            await send(
                                protocol.audio(Sound(context, word, pcm, clock, clock + step))
                            )
                            clock += step
                    except Fault as fault:
                        if fault.how == "drop":
                            raise
                        failed = True
                        await send(protocol.error(context))
                if not failed and (ends or (protocol.done_when_idle and inbox.empty())):
                    if protocol.done_when_idle:
                        await asyncio.sleep(script.done_delay)
                    await send(protocol.done(context))
                if ends:
                    clock, failed = 0.0, False

        contexts = Contexts(request, serve)
        contexts.socket = web.WebSocketResponse(protocols=[protocol.subprotocol or ""])
        async with contexts:
            await send(filter(None, [protocol.greeting]))
            async for message in contexts.socket:
                body = message.json()
                script.received.append(body)
                if body.get("close_socket") or body.get("type") == "close":
                    await contexts.socket.close()
                    break
                context, text, ends = protocol.read(body)
                if text or ends:
                    contexts.deliver(context, (flush if numbered else context, text, ends))
                flush = next(flushes) if ends else flush
        return contexts.socket

    async def inworld_http(request):
        body = await request.json()
        rate = body["audioConfig"]["sampleRateHertz"]

        async def lines():
            async for _, pcm in script.say(
                Speech("inworld-http", body["text"], "alloy", rate, body)
            ):
                yield json.dumps({"result": {"audioContent": b64(pcm)}}).encode() + b"\n"

        error = b'{"error": {"code": 13, "message": "failed"}}\n'
        return await stream(request, "application/json", lines(), error=error)

    return [
        web.get("/sockets/{name:[^/]+}{rest:.*}", websocket),
        web.post("/inworld", inworld_http),
    ]
