"""Upstreams that refuse, stall, stop short or say something unusual."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.support import CHAT, SPEECH, chat, front, speech, stalled_reader
from tests.runtimes.sockets.peers import serving, until
from tests.speech.sounds import PCM, encoded, tone, wav
from voicecache._gateway import delivery
from voicecache._openai.assembly import Assembly
from voicecache._openai.completions import as_stream
from voicecache._openai.events import EventReader, event

DONE = b"data: [DONE]\n\n"
SSE = "text/event-stream"


@asynccontextmanager
async def behind(handler, **section):
    async with serving([web.route("*", "/{path:.*}", handler)]) as url:
        section |= {"url": f"{url}/v1?api-version=1", "revision": "1"}
        async with front(url, speech=section, chat=section) as proxy:
            yield proxy


def answering(body, content_type, **options):
    async def handler(request):
        return web.Response(body=body, content_type=content_type, **options)

    return handler


def chunk(finish=None, **delta):
    return event({"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


async def test_the_upstream_gets_the_gateways_key_and_nothing_of_the_clients():
    seen = []

    async def handler(request):
        seen.append(request)
        return web.Response(body=b"ab", headers={"Set-Cookie": "session=1"})

    async with behind(handler, api_key="upstream-key") as proxy:
        replies = [
            await proxy.send(f"{path}?key=key-1", body, Cookie="key-1", X_Api_Key="key-1")
            for path, body in ((SPEECH, speech()), (CHAT, chat()), ("/v1/models", None))
        ]
    assert [str(it.rel_url) for it in seen] == [
        f"{path}?api-version=1" for path in (SPEECH, CHAT, "/v1/models")
    ]
    for request, reply in zip(seen, replies, strict=True):
        assert request.headers["Authorization"] == "Bearer upstream-key"
        assert "key-1" not in str(request.headers) and "Cookie" not in request.headers
        assert reply.body == b"ab" and "Set-Cookie" not in reply.headers


@pytest.mark.parametrize("status", [400, 429, 503])
async def test_an_upstream_error_keeps_its_status_body_and_retry_headers(status):
    retry = {"Retry-After": "7", "retry-after-ms": "6500", "x-should-retry": "true"}
    body = b'{"error": {"message": "later", "type": "busy", "param": null, "code": "7"}}'
    async with behind(answering(body, "application/json", status=status, headers=retry)) as proxy:
        for request in [(SPEECH, speech()), (CHAT, chat(stream=True))] * 2:
            reply = await proxy.send(*request)
            assert (reply.status, reply.body, reply.cache) == (status, body, "fwd=miss")
            assert {name: reply.headers[name] for name in retry} == retry


@pytest.mark.parametrize(("status", "body"), [(401, b"bad key up***ey"), (400, b"upstream-key?")])
async def test_an_error_that_may_quote_the_upstreams_key_loses_its_body(status, body):
    async with behind(
        answering(body, "text/plain", status=status), api_key="upstream-key"
    ) as proxy:
        reply = await proxy.send(CHAT, chat())
    assert (reply.status, json.loads(reply.body)["error"]["code"]) == (status, "upstream_error")


async def test_a_redirect_a_silence_and_a_closed_port_are_gateway_errors():
    async with behind(answering(b"", None, status=307, headers={"Location": "/v2"})) as proxy:
        assert (await proxy.send(CHAT, chat())).status == 502
    given_up = asyncio.Event()

    async def silent(request):
        await given_up.wait()
        return web.Response()

    async with behind(silent, timeout=0.05) as proxy:
        assert (await proxy.send(CHAT, chat())).status == 504
        given_up.set()
    async with serving([]) as closed:
        pass
    async with front(closed) as proxy:
        assert (await proxy.send(SPEECH, speech())).status == 502


VOICE = tone(PCM, 1.0)
ERROR = b'{"error": {"message": "no"}}'


def deltas(audio):
    delta = {"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()}
    return event(delta) + event({"type": "speech.audio.done"})


ANSWERS = {
    "pcm": (VOICE, "pcm", "application/octet-stream", True),
    "wav": (wav(VOICE), "wav", "audio/wav", True),
    "wav of unknown length": (wav(VOICE, length=2_000_000_000), "wav", "audio/wav", True),
    "float wav": (encoded(VOICE, "WAV", "FLOAT"), "wav", "audio/wav", True),
    "mp3": (encoded(VOICE, "MP3"), "mp3", "audio/mpeg", True),
    "opus": (encoded(VOICE, "OGG", "OPUS"), "opus", "audio/ogg", True),
    "events": (deltas(VOICE), "pcm", SSE, True),
    "empty": (b"", "pcm", "audio/pcm", False),
    "half a sample": (VOICE + b"a", "pcm", "audio/pcm", False),
    "half a sample of wav": (wav(VOICE + b"a", length=2**32 - 1), "wav", "audio/wav", False),
    "cut wav": (wav(VOICE)[:-100], "wav", "audio/wav", False),
    "empty wav": (wav(b""), "wav", "audio/wav", False),
    "json": (ERROR, "pcm", "application/json", False),
    "json as pcm": (ERROR, "pcm", "audio/pcm", False),
    "json as mp3": (ERROR, "mp3", "audio/mpeg", False),
    "json after pcm": (VOICE + ERROR, "pcm", "audio/pcm", False),
    "mp3 for pcm": (encoded(VOICE, "MP3"), "pcm", "application/octet-stream", False),
    "silence": (bytes(48_000), "pcm", "audio/pcm", False),
    "silent mp3": (encoded(bytes(48_000), "MP3"), "mp3", "audio/mpeg", False),
    "silent events": (deltas(bytes(48_000)), "pcm", SSE, False),
    "too short": (VOICE[:2400], "pcm", "audio/pcm", False),
    "too long": (VOICE * 20, "pcm", "audio/pcm", False),
}


@pytest.mark.parametrize("name", ANSWERS)
async def test_only_audio_that_can_be_all_of_its_text_is_stored(name):
    body, format, content_type, stored = ANSWERS[name]
    async with behind(answering(body, content_type)) as proxy:
        replies = [await proxy.send(SPEECH, speech(response_format=format)) for _ in range(2)]
    assert [reply.body for reply in replies] == [body, body]
    assert (replies[1].cache == "hit") is stored


async def test_audio_whose_end_is_not_marked_is_not_stored():
    async def serve(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: audio/pcm\r\n\r\nabcd")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        async with front(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy:
            replies = [await proxy.send(SPEECH, speech()) for _ in range(2)]
    assert [(reply.body, reply.cache) for reply in replies] == [(b"abcd", "fwd=miss")] * 2


@pytest.mark.parametrize(
    ("path", "body", "events"),
    [
        (CHAT, chat(stream=True), chunk(content="We are")),
        (SPEECH, speech(), event({"type": "speech.audio.delta", "audio": "YWI="})),
    ],
)
async def test_events_that_just_stop_break_the_clients_stream(path, body, events):
    async with behind(answering(events, SSE)) as proxy:
        with pytest.raises(aiohttp.ClientPayloadError):
            await proxy.send(path, body)


async def test_a_broken_stream_resets_a_client_that_has_no_chunks():
    body = json.dumps(chat(stream=True))
    async with behind(answering(chunk(content="We are"), SSE)) as proxy:
        reader, writer = await asyncio.open_connection(*proxy.url[7:].split(":"))
        head = f"Authorization: Bearer key-1\r\nContent-Length: {len(body)}"
        writer.write(f"POST {CHAT} HTTP/1.0\r\n{head}\r\n\r\n{body}".encode())
        with pytest.raises(ConnectionResetError):
            await reader.read()
        writer.close()


async def test_a_client_that_leaves_at_the_last_event_has_still_filled_the_cache():
    left = asyncio.Event()

    async def lingering(request):
        response = web.StreamResponse(headers={"Content-Type": SSE})
        await response.prepare(request)
        await response.write(chunk(content="Yes.") + chunk("stop") + DONE)
        await left.wait()
        return response

    async with behind(lingering) as proxy:
        async with proxy.open(CHAT, chat(stream=True)) as response:
            await response.content.readuntil(DONE)
            response.close()
        reply = await proxy.send(CHAT, chat())
        left.set()
    assert reply.cache == "hit"
    assert json.loads(reply.body)["choices"][0]["message"]["content"] == "Yes."


async def test_deltas_of_an_unknown_kind_are_replayed_as_they_came():
    events = chunk(content="a", novel="x") + chunk(novel="y") + chunk("stop") + DONE
    async with behind(answering(events, SSE)) as proxy:
        replies = [await proxy.send(CHAT, chat(stream=form)) for form in (True, True, False)]
    assert [reply.cache for reply in replies] == ["fwd=miss", "hit", "fwd=miss"]
    assert replies[1].body == events


async def test_a_reader_that_stalls_holds_up_nobody_and_is_dropped(monkeypatch):
    audio = b"ab" * 2**23
    async with behind(answering(audio, "audio/pcm")) as proxy:
        with stalled_reader(proxy, speech()):
            await until(lambda: proxy.busy == 1)
            assert (await proxy.send(SPEECH, speech())).body == audio
        await until(lambda: proxy.busy == 0)
        monkeypatch.setattr(delivery, "WRITE_TIMEOUT", 0.2)
        with stalled_reader(proxy, speech()):
            await until(lambda: proxy.busy == 1)
            await until(lambda: proxy.busy == 0)


@given(
    texts=st.lists(st.text('a é"\\\n\r\u2028😀:'), min_size=1, max_size=3),
    size=st.integers(1, 200),
    ending=st.sampled_from([b"\n", b"\r\n"]),
)
def test_a_completion_survives_being_streamed_however_the_bytes_are_cut(texts, size, ending):
    choices = [
        {
            "index": index,
            "finish_reason": "stop",
            "logprobs": None,
            "message": {"role": "assistant", "content": text, "reasoning_content": text},
        }
        for index, text in enumerate(texts)
    ]
    completion = {"id": "1", "object": "chat.completion", "usage": {"total_tokens": 3}}
    completion |= {"citations": ["a"], "choices": choices}
    events = (b": keep-alive\n\n" + as_stream(completion, True)).replace(b"\n", ending)
    reader, assembly = EventReader(), Assembly()
    for at in range(0, len(events), size):
        for each in reader.feed(events[at : at + size]):
            assembly.add(each)
    assert (assembly.completion(), assembly.ended, assembly.lossless) == (completion, True, True)
