"""Which chat replies the gateway stores, and which requests find them."""

import json

import aiohttp
import pytest
from aiohttp import web

from tests.gateway.support import CHAT, chat, front
from tests.gateway.test_upstreams import SSE, behind
from tests.providers.test_chat_servers import DONE, idling
from tests.providers.test_openai import GOOD, event, serving, status

JSON = {"response_format": {"type": "json_object"}}
SCHEMA = {
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"required": ["day"]}}}
}
AUDIO = {"modalities": ["text", "audio"], "audio": {"voice": "ada", "format": "pcm16"}}
CASES = {
    "json": (JSON, {"content": '{"a": 1}'}, True),
    "prose for json": (JSON, {"content": "Sure! {}"}, False),
    "schema": (SCHEMA, {"content": '{"day": 1}'}, True),
    "another schema": (SCHEMA, {"content": '{"a": 1}'}, False),
    "no call": ({"tool_choice": "required"}, {"content": "Nine."}, False),
    "no named call": ({"function_call": {"name": "hours"}}, {"content": "Nine."}, False),
    "a free choice": ({"tool_choice": "auto"}, {"content": "Nine."}, True),
    "a call": ({}, {"tool_calls": [{"id": "a", "function": {"name": "pay"}}]}, False),
    "refusal": ({}, {"refusal": "I cannot."}, False),
    "one of two": ({"n": 2}, {"content": "Nine."}, False),
    "only reasoning": ({}, {"content": "<think>Nine?</think>"}, False),
    "parts": ({}, {"content": [{"type": "text", "text": "Nine."}]}, True),
    "empty parts": ({}, {"content": [{"type": "text", "text": ""}]}, False),
    "audio": (AUDIO, {"audio": {"data": "YWI="}}, True),
    "no audio": (AUDIO, {"content": "Nine."}, False),
    "expiring audio": (AUDIO, {"audio": {"id": "a", "data": "YWI=", "expires_at": 9}}, False),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", CASES)
async def test_only_a_reply_that_is_what_was_asked_for_is_stored(case, stream):
    fields, message, stored = CASES[case]

    async def handler(request):
        if stream:
            return web.Response(body=event(message, "stop") + DONE, content_type=SSE)
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async with behind(handler) as proxy:
        replies = [await proxy.send(CHAT, chat(stream=stream, **fields)) for _ in range(2)]
    assert [(it.status, it.cache == "hit") for it in replies] == [(200, False), (200, stored)]


async def test_call_ids_are_no_reason_to_miss_but_which_call_a_result_answers_is(proxy):
    def history(calls, results):
        proposals = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
            for id, name in zip(calls, ("savings", "debt"), strict=True)
        ]
        answers = [
            {"role": "tool", "tool_call_id": id, "content": amount}
            for id, amount in zip(results, ("10", "20"), strict=True)
        ]
        asked = chat()["messages"]
        return chat(messages=[*asked, {"role": "assistant", "tool_calls": proposals}, *answers])

    requests = [history("ab", "ab"), history("xy", "xy"), history("ab", "ba")]
    outcomes = [(await proxy.send(CHAT, each)).cache for each in requests]
    assert outcomes == ["fwd=miss", "hit", "fwd=miss"]


@pytest.mark.parametrize(
    ("padding", "kind"), [(b": data pending\n\n", SSE), (b"\n", "application/json")]
)
async def test_an_upstream_that_sends_only_padding_times_out(padding, kind):
    received = b""
    async with behind(idling(padding, kind), timeout=0.3) as proxy:
        with pytest.raises(aiohttp.ClientPayloadError):
            async with proxy.open(CHAT, chat(stream=kind == SSE)) as response:
                async for data in response.content.iter_any():
                    received += data
    assert len(received) < 400


async def test_a_question_reaches_an_upstream_that_refuses_stream_options():
    async with serving(status(422), GOOD) as (url, requests):
        async with front(url.removesuffix("/v1"), answers={"timeout": 30}) as proxy:
            reply = await proxy.send(CHAT, chat(), VoiceCache_Dialogue_State="faq")
    assert json.loads(reply.body)["choices"][0]["message"]["content"] == "Hello."
    assert ["stream_options" in body for body, _ in requests] == [True, False]
