import asyncio
import contextlib
import json
import os
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support import FORMAT, context, speak, until
from voicecache import Agent, AllowAll, InputError, ProviderError, Settings, VoiceCache
from voicecache._speech.audio.samples import to_wav
from voicecache.ports import Done, Message, ModelRequest, ToolCall, ToolContract
from voicecache.providers import OpenAIChat, OpenAISpeech
from voicecache.testing import FakeSink, FakeSynthesizer

HELLO = ModelRequest(
    messages=(Message(role="user", content="Say hello."),), locale="en-US", cache_salt="salt"
)


def event(delta=None, finish=None):
    chunk = {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def call_part(index, **function):
    return event({"tool_calls": [{"index": index, "function": function}]})


GOOD = [event({"content": "Hello."}), event(finish="stop"), b"data: [DONE]\n\n"]
DROP, STALL = object(), object()


@contextlib.asynccontextmanager
async def serving(*answers, content_type="text/event-stream"):
    """Answers each request in turn, with a response or with a list of chunks."""
    requests, over = [], asyncio.Event()

    async def handle(request):
        requests.append((await request.json(), request.headers))
        answer = answers[min(len(requests), len(answers)) - 1]
        if callable(answer):
            return answer()
        response = web.StreamResponse(headers={"Content-Type": content_type, "Set-Cookie": "a=b"})
        await response.prepare(request)
        for chunk in answer:
            if chunk is DROP:
                request.transport.close()
            elif chunk is STALL:
                await over.wait()
            else:
                await response.write(chunk)
        return response

    app = web.Application()
    app.router.add_post("/v1/{path:chat/completions|audio/speech}", handle)
    async with TestServer(app) as server:
        try:
            yield str(server.make_url("/v1")), requests
        finally:
            over.set()


def status(code, **headers):
    return lambda: web.Response(status=code, text="bad key sk-secret", headers=headers)


async def respond(url, request=HELLO, **options):
    async with OpenAIChat(url, **{"model": "m", "revision": "1"} | options) as chat:
        return [item async for item in chat.respond(request)]


async def test_text_interleaved_tool_calls_and_usage_survive_any_chunking():
    stream = b"".join(
        [
            b": keep-alive\r\n\r\n",
            event({"role": "assistant", "content": None}),
            event({"content": "Café"}),
            call_part(0, name="hours", arguments='{"day"'),
            call_part(1, name="menu", arguments="{}"),
            call_part(0, arguments=":1}"),
            event(finish="tool_calls"),
            b'data:{"choices":[],\ndata: "usage":{"total_tokens":42}}\n\ndata: [DONE]\n\n',
        ]
    )
    async with serving([stream[at : at + 7] for at in range(0, len(stream), 7)]) as (url, _):
        assert await respond(url) == [
            "Café",
            ToolCall(name="hours", arguments='{"day":1}'),
            ToolCall(name="menu", arguments="{}"),
            Done(tokens=42),
        ]


async def test_the_request_carries_tools_results_options_and_the_salt_only_if_asked():
    call = ToolCall(id="c1", name="hours", arguments="{}")
    request = ModelRequest(
        messages=(
            Message(role="assistant", tool_calls=(call,)),
            Message(role="tool", content="9", tool_call_id="c1"),
        ),
        tools=(ToolContract(name="hours", description="When", parameters={"type": "object"}),),
        locale="en",
        cache_salt="salt",
    )
    async with serving(GOOD) as (url, requests):
        await respond(url, request, cache_salt=True, api_key="key", options={"temperature": 0})
        await respond(url)
    (body, headers), (plain, _) = requests
    assert (body["cache_salt"], body["temperature"]) == ("salt", 0)
    assert headers["Authorization"] == "Bearer key"
    assert body["messages"][0]["tool_calls"][0]["function"] == {"name": "hours", "arguments": "{}"}
    assert body["messages"][1] == {"role": "tool", "content": "9", "tool_call_id": "c1"}
    assert body["tools"][0]["function"]["name"] == "hours"
    assert not {"cache_salt", "tools"} & set(plain)


@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_a_reply_that_was_cut_off_is_marked_and_proposes_nothing(finish):
    async with serving([call_part(0, name="pay", arguments="{"), event(finish=finish)]) as (url, _):
        assert await respond(url) == [Done(truncated=True)]


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [DROP],
        [b'data: {"error": {"message": "sk-secret"}}\n\n'],
        [b"data: {not json\n\n"],
        [b"data: [1]\n\n"],
        [b"data: " + b"x" * 2**21],
    ],
    ids=range(6),
)
async def test_a_stream_that_breaks_fails_without_a_retry(ending):
    async with serving([GOOD[0], *ending], GOOD) as (url, requests):
        with pytest.raises(ProviderError) as error:
            await respond(url)
    assert len(requests) == 1 and "sk-secret" not in str(error.value)


async def test_a_silent_server_meets_the_deadline():
    async with serving([GOOD[0], STALL]) as (url, _):
        with pytest.raises(ProviderError, match="silent"):
            await respond(url, timeout=0.3)


async def test_passing_errors_are_retried_before_the_first_byte():
    async with serving(status(503), status(429, **{"retry-after-ms": "1"}), GOOD) as (
        url,
        requests,
    ):
        assert await respond(url) == ["Hello.", Done()]
    assert len(requests) == 3


async def test_a_429_for_a_prepared_step_is_not_retried_and_stops_the_guessing():
    events = []
    async with (
        serving(status(429, **{"retry-after-ms": "1"}), GOOD) as (url, requests),
        OpenAIChat(url, model="chat", revision="1") as model,
        VoiceCache("memory://", settings=Settings(ahead=1), on_event=events.append) as cache,
    ):
        agent = Agent(cache, responder=model, synthesizer=FakeSynthesizer(), authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as call:
            call.hear("hello", final=True)
            await until(lambda: any(event.outcome == "failed" for event in events))
            call.hear("hello there", final=True)
            assert (await call.ask("hello there")).ahead.prepared == 1
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("answer", "tries"),
    [(status(401), 1), (status(500), 3), (status(429, **{"Retry-After": "60"}), 1)],
)
async def test_other_errors_name_the_status_and_not_the_body(answer, tries):
    async with serving(answer) as (url, requests):
        with pytest.raises(ProviderError, match=r"status \d+$"):
            await respond(url)
    assert len(requests) == tries


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"^http://{address}/v1 failed"):
            await respond(f"http://user:password@{address}/v1", retries=0)


def test_every_setting_that_can_change_a_reply_changes_the_revision():
    def revision(url="http://127.0.0.1:1/v1", **changes):
        return OpenAIChat(url, **{"model": "m", "revision": "1"} | changes).revision

    changed = [
        {"model": "n"},
        {"revision": "2"},
        {"options": {"seed": 1}},
        {"url": "http://[::1]/"},
    ]
    assert len({revision(), *(revision(**change) for change in changed)}) == 5
    assert revision() == revision(api_key="rotated", timeout=3)
    with pytest.raises(InputError, match="messages"):
        revision(options={"messages": []})
    with pytest.raises(InputError, match="URL"):
        revision("127.0.0.1:8000")


@pytest.mark.parametrize("format", ["pcm", "wav"])
async def test_speech_streams_into_the_cache_and_sends_no_cookie_back(format):
    audio = bytes(range(250)) * 8
    sent = to_wav(audio, FORMAT) if format == "wav" else audio
    async with (
        serving([sent[:33], sent[33:]], content_type=f"audio/{format}") as (url, requests),
        OpenAISpeech(url, model="m", revision="1", response_format=format, rate=8000) as voice,
        VoiceCache("memory://") as cache,
    ):
        caller = context(voice_settings={"speed": 1.5})
        for text in ("Hello.", "Hello.", "Bye."):
            assert b"".join((await speak(cache, caller, voice, text))[1]) == audio
    assert [body["input"] for body, _ in requests] == ["Hello.", "Bye."]
    assert (requests[0][0]["voice"], requests[0][0]["speed"]) == ("ada", 1.5)
    assert "Cookie" not in requests[1][1]


@pytest.mark.parametrize(
    ("chunks", "content_type"),
    [([bytes(800), DROP], "audio/pcm"), ([], "audio/pcm"), ([b"{}"], "application/json")],
)
async def test_speech_that_is_cut_empty_or_not_audio_is_not_stored(chunks, content_type):
    async with (
        serving(chunks, content_type=content_type) as (url, _),
        OpenAISpeech(url, model="m", revision="1") as voice,
        VoiceCache("memory://") as cache,
    ):
        with pytest.raises(ProviderError):
            await speak(cache, context(), voice, "Hello.")
        assert await cache.stats() == {}


@pytest.mark.skipif("VOICECACHE_TEST_CHAT_URL" not in os.environ, reason="needs a real chat server")
async def test_a_real_server_streams_a_reply_and_reports_a_cut():
    url = os.environ["VOICECACHE_TEST_CHAT_URL"]
    model = os.environ.get("VOICECACHE_TEST_CHAT_MODEL", "default")
    options = {"temperature": 0, "max_tokens": 200}
    *text, done = await respond(url, model=model, options=options, timeout=120)
    assert "hello" in "".join(text).lower() and not done.truncated
    *_, cut = await respond(url, model=model, options=options | {"max_tokens": 1}, timeout=120)
    assert cut.truncated
