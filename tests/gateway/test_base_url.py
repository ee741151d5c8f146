"""The routes that make the gateway a client's only base URL."""

import json

import openai
import pytest

from tests.gateway.hosted import Platform, called, client_of, said, tool
from tests.gateway.support import CHAT, chat, front, principal, speech
from tests.gateway.test_upstreams import answering, behind
from tests.runtimes.sockets.peers import serving
from tests.vendors import Call, words

RECORDING = bytes(range(256)) * 400
FORWARDED = ["/v1/audio/transcriptions", "/v1/audio/translations", "/v1/embeddings"]


@pytest.mark.parametrize(("reads", "proposal"), [(["hours"], "hit"), ([], "fwd=miss")])
async def test_the_official_client_runs_a_whole_voice_turn(vendors, reads, proposal):
    async def turn():
        statuses = []

        async def cached(call):
            raw = await call
            statuses.append(raw.headers["Cache-Status"].split("; ")[1])
            return raw.parse()

        heard = await client.audio.transcriptions.create(model="stt", file=("a.wav", RECORDING))
        items, respond = [{"role": "user", "content": heard.text}], client.responses
        request = {"model": "llm", "input": items, "tools": [tool("hours")]}
        (call,) = (await cached(respond.with_raw_response.create(**request))).output
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "nine"}]
        text = (await cached(respond.with_raw_response.create(**request))).output_text
        audio = await cached(client.audio.speech.with_raw_response.create(**speech(text)))
        assert vendors.heard(audio.content, 24000) == words("We open at nine.")
        return statuses

    def output(body):
        result = body["input"][-1].get("output")
        return [said(f"We open at {result}.") if result else called("hours")]

    platform = Platform()
    platform.output = output
    async with serving(platform.routes()) as url:
        tables = {
            "transcription": {"url": f"{url}/v1"},
            "chat": {"url": f"{url}/v1", "revision": "1"},
            "principals": [principal(read_tools=reads)],
        }
        async with front(vendors.url, **tables) as proxy, client_of(proxy) as client:
            assert await turn() == ["fwd=miss"] * 3
            assert await turn() == [proposal, "hit", "hit"]
    assert platform.uploads == [("stt", "a.wav", RECORDING)] * 2
    assert (len(platform.requests), len(vendors.spoken)) == (2 if reads else 3, 1)


async def test_a_chat_reply_that_calls_a_declared_read_is_served_in_either_form(vendors):
    vendors.reply = lambda body: [Call("hours", {"day": 1}), Call("hours", {"day": 2})]
    request = chat(tools=[{"type": "function", "function": {"name": "hours", "strict": True}}])
    async with front(vendors.url, principals=[principal(read_tools=["hours"])]) as proxy:
        async with client_of(proxy) as client:
            whole = await client.chat.completions.create(**request)
            async with client.chat.completions.stream(**request) as stream:
                streamed = await stream.get_final_completion()
    for each in (whole, streamed):
        calls = each.choices[0].message.tool_calls
        assert [json.loads(it.function.arguments) for it in calls] == [{"day": 1}, {"day": 2}]
    assert len(vendors.chats) == 1


async def test_embeddings_and_models_pass_through_and_are_never_stored():
    platform = Platform()
    async with platform.behind_gateway() as proxy, client_of(proxy) as client:
        for _ in range(2):
            vectors = await client.embeddings.create(model="e", input=[[7] * 8000] * 16)
            assert vectors.data[0].embedding == [0.5, 1.0]
        assert [model.id async for model in client.models.list()] == ["llm"]
        with pytest.raises(openai.NotFoundError) as unknown:
            await client.responses.retrieve("resp_1")
    assert len(platform.requests) == 2 and unknown.value.code == "not_found"


@pytest.mark.parametrize("path", FORWARDED)
async def test_a_forwarded_route_has_the_same_keys_and_limits(path):
    platform = Platform()
    async with platform.behind_gateway(max_body=1024) as proxy:
        replies = [await proxy.send(path, b"{}", key="wrong"), await proxy.send(path, RECORDING)]
        replies.append(await proxy.send(path, b"{}", Content_Type="é"))
    async with platform.behind_gateway(chat=None, speech=None) as proxy:
        replies.append(await proxy.send(path, b"{}"))
    assert [(it.status, json.loads(it.body)["error"]["code"]) for it in replies] == [
        (401, "invalid_api_key"),
        (413, "request_too_large"),
        (400, "invalid_request"),
        (404, "not_configured"),
    ]
    assert not platform.requests and not platform.uploads


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<h1>Bad Gateway</h1>\n", "<h1>Bad Gateway</h1>"),
        (b'{"detail": "No such voice"}', "No such voice"),
        (b'{"error": "No such model"}', "No such model"),
        (b'{"object": "error", "message": "Too long"}', "Too long"),
        (b'{"error": {"message": "Later", "code": "busy"}}', "Later"),
        (b'[{"error": 1}]', '[{"error": 1}]'),
        (b"", "the upstream answered with status 404"),
    ],
)
async def test_an_upstreams_error_is_given_openais_shape(body, message):
    async with behind(answering(body, "text/html", status=404)) as proxy:
        for path in (CHAT, "/v1/responses", *FORWARDED):
            reply = await proxy.send(path, chat())
            error = json.loads(reply.body)["error"]
            assert (reply.status, error["message"]) == (404, message)
            assert set(error) == {"message", "type", "param", "code"}
            assert error["code"] == ("busy" if b"busy" in body else "upstream_error")
            assert reply.headers["Content-Type"].startswith("application/json")
