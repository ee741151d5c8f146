"""What chat servers really send, and what becomes of it."""

import asyncio
import json
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.providers.test_openai import GOOD, HELLO, event, respond, serving, status
from tests.runtimes.sockets.peers import serving as routing
from tests.support import FORMAT, context
from voicecache import ProviderError, VoiceCache
from voicecache.ports import Done, Message, SpeechRequest, ToolCall
from voicecache.providers import OpenAIChat, OpenAISpeech

DONE = b"data: [DONE]\n\n"
SIGNATURE = {"google": {"thought_signature": "c2ln"}}


def said(*contents, finish="stop"):
    return [*(event({"content": it}) for it in contents), event(finish=finish), DONE]


def proposed(arguments="{}", finish="tool_calls", **more):
    call = {"index": 0, "id": "a", "function": {"name": "hours", "arguments": arguments}}
    return [event({"tool_calls": [call | more]}), event(finish=finish), DONE]


async def twice(chunks, **options):
    """The second of two steps through a cache, and how many requests they took."""
    async with (
        serving(chunks) as (url, requests),
        OpenAIChat(url, model="m", revision="1", options=options) as chat,
        VoiceCache("memory://") as cache,
    ):
        for _ in range(2):
            async with cache.responses.step(
                context(), lambda: chat.respond(HELLO), revision="1", request="hi", reads=["hours"]
            ) as step:
                items = [item async for item in step]
            await cache.flush()
    assert not step.truncated
    return items, len(requests)


@pytest.mark.parametrize(
    "contents",
    [
        ["<think>They want a date.</think>It ships today."],
        list("\n<think>\nA date < a time.\n</think>\n\nIt ships today."),
        ["<thought>A date.</thought>", "<think></think>", "It ships today."],
        [[{"type": "text", "text": "It ships "}], [{"type": "text", "text": "today."}]],
        [[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}], "It ships today."],
    ],
    ids=["think", "by-letter", "two-blocks", "parts", "thinking-part"],
)
async def test_only_the_answer_is_spoken_and_stored(contents):
    assert await twice(said(*contents)) == (["It ships today."], 1)


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "<thin", "k>", " ", "a"]), max_size=8))
def test_where_reasoning_ends_does_not_depend_on_the_chunks(pieces):
    from voicecache._openai.thinking import ThinkingFilter

    text = "".join(pieces)
    whole = ThinkingFilter().feed(text)
    assert "".join(map(ThinkingFilter().feed, text)) == whole and text.endswith(whole)


async def test_markup_that_is_not_reasoning_is_spoken():
    text = "<break/>Type <think> there."
    assert await twice(said(*text)) == ([text], 1)


async def test_a_signature_goes_back_with_its_call_even_from_the_cache():
    (call,), requests = await twice(proposed(extra_content=SIGNATURE))
    history = (*HELLO.messages, Message(role="assistant", tool_calls=(call,)))
    async with serving(GOOD) as (url, sent):
        await respond(url, replace(HELLO, messages=history))
    assert (sent[0][0]["messages"][1]["tool_calls"][0]["extra_content"], requests) == (SIGNATURE, 1)


async def test_arguments_may_come_as_an_object():
    (call,), requests = await twice(proposed({"day": "Montag"}))
    assert (json.loads(call.arguments), requests) == ({"day": "Montag"}, 1)


async def test_a_reply_that_ends_without_a_reason_is_used_whole_and_not_stored():
    assert await twice(said("It ships.", " Today", finish=None)) == (["It ships.", " Today"], 2)
    assert await twice(proposed(finish=None)) == (
        [ToolCall(id="a", name="hours", arguments="{}")],
        2,
    )
    async with serving([DONE]) as (url, _):
        with pytest.raises(ProviderError, match="no reply"):
            await respond(url)


@pytest.mark.parametrize(
    ("chunks", "options"),
    [
        (proposed('{"day":'), {}),
        ([event({"refusal": "I cannot."}, "stop")], {}),
        (said("A date, then.</think>It ships."), {}),
        (said("Let me look.", finish="tool_calls"), {}),
        (said("Nine."), {"tool_choice": "required"}),
        (proposed(), {"tool_choice": "none"}),
        (proposed(), {"tool_choice": {"type": "function", "function": {"name": "menu"}}}),
        (said("Nine."), {"response_format": {"type": "json_object"}}),
    ],
    ids=["arguments", "refusal", "no-opener", "lost-call", "required", "none", "named", "json"],
)
async def test_a_reply_that_is_not_what_was_asked_for_is_passed_on_and_not_stored(chunks, options):
    items, requests = await twice(chunks, **options)
    assert items and requests == 2


@pytest.mark.parametrize(("code", "advice", "tries"), [(500, "false", 1), (403, "true", 3)])
async def test_the_server_decides_whether_to_retry(code, advice, tries):
    answer = status(code, **{"x-should-retry": advice, "retry-after-ms": "1"})
    async with serving(answer) as (url, requests):
        with pytest.raises(ProviderError):
            await respond(url)
    assert len(requests) == tries


@pytest.mark.parametrize(("ahead", "tries"), [(600, 1), (-600, 3)])
async def test_retry_after_may_be_a_date(ahead, tries):
    date = formatdate(time.time() + ahead, usegmt=True)
    async with serving(status(429, **{"Retry-After": date})) as (url, requests):
        with pytest.raises(ProviderError):
            await respond(url)
    assert len(requests) == tries


async def test_stream_options_are_left_out_once_refused_or_on_request():
    async with serving(status(422), GOOD) as (url, requests):
        async with OpenAIChat(url, model="m", revision="1") as chat:
            for _ in range(2):
                assert [item async for item in chat.respond(HELLO)] == ["Hello.", Done()]
        await respond(url, options={"stream_options": None})
    assert ["stream_options" in body for body, _ in requests] == [True, False, False, False]


async def test_a_custom_voice_is_sent_as_an_object():
    request = SpeechRequest(text="Hi.", locale="en", voice='{"id": "voice_1"}', format=FORMAT)
    async with (
        serving([b"ab"], content_type="audio/pcm") as (url, requests),
        OpenAISpeech(url, model="m", revision="1") as voice,
    ):
        assert [item async for item in voice.synthesize(request)][-1] == Done()
    assert requests[0][0]["voice"] == {"id": "voice_1"}


def idling(padding, content_type="text/event-stream"):
    """Answers with nothing but padding, a byte at a time, for five seconds."""

    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for byte in (padding * 500)[:500]:
            if request.transport is None or request.transport.is_closing():
                break
            await response.write(bytes([byte]))
            await asyncio.sleep(0.01)
        return response

    return handler


async def test_keep_alive_comments_count_as_silence():
    async with routing([web.post("/chat/completions", idling(b": data pending\n\n"))]) as url:
        with pytest.raises(ProviderError, match="silent"):
            await respond(url, timeout=0.3)


async def test_the_connection_is_used_again_when_the_body_ends_after_the_last_event():
    connections, read, ended = set(), asyncio.Event(), asyncio.Event()

    async def handler(request):
        connections.add(request.transport)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(GOOD))
        await read.wait()
        await response.write_eof()
        ended.set()
        return response

    async with (
        routing([web.post("/chat/completions", handler)]) as url,
        OpenAIChat(url, model="m", revision="1") as chat,
    ):
        for _ in range(2):
            stream = chat.respond(HELLO)
            assert [await anext(stream), await anext(stream)] == ["Hello.", Done()]
            await stream.aclose()
            read.set()
            await ended.wait()
            await asyncio.sleep(0.05)
    assert len(connections) == 1
