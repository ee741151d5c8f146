"""What is keyed, stored, shared in flight and purged."""

import asyncio
import json

import aiohttp
import pytest

from tests.gateway.support import CHAT, SPEECH, chat, configured, front, speech
from tests.runtimes.sockets.peers import until
from tests.vendors import Truncated

ROUTES = pytest.mark.parametrize(
    ("path", "body"),
    [(SPEECH, speech()), (CHAT, chat()), (CHAT, chat(stream=True))],
    ids=["speech", "chat", "chat-stream"],
)


def calls(vendors):
    return len(vendors.speech) + len(vendors.chats)


@pytest.mark.parametrize(
    "fields", [*({"response_format": it} for it in ("pcm", "wav", "mp3")), {"stream_format": "sse"}]
)
async def test_speech_passes_through_unchanged_in_any_format(proxy, vendors, fields):
    async with proxy.session.post(vendors.url + SPEECH, json=speech(**fields)) as direct:
        expected = direct.headers["Content-Type"], await direct.read()
    replies = [await proxy.send(SPEECH, speech(**fields)) for _ in range(2)]
    assert [(it.headers["Content-Type"], it.body) for it in replies] == [expected] * 2
    assert [it.cache for it in replies] == ["fwd=miss", "hit"] and calls(vendors) == 2


async def test_every_field_is_forwarded_and_keyed_but_the_operational_ones(proxy, vendors):
    for path, body in ((SPEECH, speech()), (CHAT, chat())):
        await proxy.send(path, body)
        same = [dict(reversed(body.items())), body | {"store": True, "prompt_cache_key": "y"}]
        assert {(await proxy.send(path, each)).cache for each in same} == {"hit"}
    different = [
        (SPEECH, speech("hello there.")),
        (SPEECH, speech("Hello  there.")),
        (SPEECH, speech(voice="bob")),
        (SPEECH, speech(speed=1.1)),
        (SPEECH, speech(stream=False)),
        (SPEECH, speech(novel={"a": 1, "b": 2})),
        (CHAT, chat("Hi. ")),
        (CHAT, chat(model="other")),
        (CHAT, chat(temperature=0)),
        (CHAT, chat(novel={"a": 1, "b": 2})),
        (CHAT, chat(novel={"b": 2, "a": 1})),
    ]
    for path, body in different:
        assert (await proxy.send(path, body)).cache == "fwd=miss"
        assert (vendors.chats[-1] if path == CHAT else vendors.speech[-1].body) == body


@ROUTES
async def test_a_hundred_identical_misses_make_one_upstream_call(proxy, vendors, path, body):
    hold = vendors.hold("Hello", kind="speech" if path == SPEECH else "chat")
    sending = asyncio.gather(*(proxy.send(path, body) for _ in range(100)))
    await until(lambda: proxy.gateway._admission.forwarded.requests.held["acme"] == 100)
    await hold.reached.wait()
    hold.release()
    replies = await sending
    assert calls(vendors) == 1 and len({reply.body for reply in replies}) == 1
    assert [reply.cache for reply in replies].count("fwd=miss") == 1
    assert "fwd=miss; collapsed" in {reply.cache for reply in replies}


async def test_the_defaults_run_over_a_hundred_different_requests_at_once(proxy, vendors):
    holds = [vendors.hold(f"w{number}", kind="chat") for number in range(120)]
    vendors.reply = lambda body: body["messages"][0]["content"]
    sending = asyncio.gather(*(proxy.send(CHAT, chat(f"w{number}")) for number in range(120)))
    await until(lambda: len(vendors.chats) == 120)
    for hold in holds:
        hold.release()
    assert {reply.status for reply in await sending} == {200}


async def test_a_request_that_offers_tools_is_stored_but_not_shared_in_flight(proxy, vendors):
    body, hold = chat(tools=[{"type": "function"}]), vendors.hold("there", kind="chat")
    first = asyncio.create_task(proxy.send(CHAT, body))
    await hold.reached.wait()
    assert (await proxy.send(CHAT, body)).cache == "fwd=miss"
    hold.release()
    await first
    assert (await proxy.send(CHAT, body)).cache == "hit"


@ROUTES
async def test_no_store_bypasses_the_cache(proxy, vendors, path, body):
    replies = [
        await proxy.send(path, body, Cache_Control=directive)
        for directive in ("no-store", "", "max-age=60, No-Store", "max-age=60")
    ]
    assert [reply.cache for reply in replies] == ["fwd=bypass", "fwd=miss", "fwd=bypass", "hit"]


@pytest.mark.parametrize("directive", ["no-cache", "max-age=0"])
async def test_no_cache_replaces_the_entry(proxy, vendors, directive):
    await proxy.send(CHAT, chat())
    vendors.reply = lambda body: "Newer."
    fresh = await proxy.send(CHAT, chat(), Cache_Control=directive)
    again = await proxy.send(CHAT, chat())
    assert (fresh.cache, again.cache) == ("fwd=request", "hit")
    assert b"Newer." in fresh.body and again.body == fresh.body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", [Truncated("We are"), ""], ids=["cut", "empty"])
async def test_a_cut_or_empty_reply_is_passed_on_and_not_stored(proxy, vendors, text, stream):
    vendors.reply = lambda body: text
    replies = [await proxy.send(CHAT, chat(stream=stream)) for _ in range(2)]
    assert [(reply.status, reply.cache) for reply in replies] == [(200, "fwd=miss")] * 2


@pytest.mark.parametrize(("path", "body"), [(SPEECH, speech()), (CHAT, chat(stream=True))])
async def test_a_stream_that_breaks_upstream_breaks_for_the_client(proxy, vendors, path, body):
    vendors.fail("there", "drop", kind="speech" if path == SPEECH else "chat")
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.send(path, body)
    assert (await proxy.send(path, body)).cache == "fwd=miss"


async def test_a_fill_outlives_its_first_client_and_ends_with_its_last(proxy, vendors):
    hold = vendors.hold("there")
    async with proxy.open(SPEECH, speech()) as first, proxy.open(SPEECH, speech()) as second:
        first.close()
        await until(lambda: proxy.busy == 1)
        hold.release()
        assert len(vendors.heard(await second.read(), 24000)) == 2
    vendors.hold("now")
    async with proxy.open(SPEECH, speech("Bye now.")) as only:
        only.close()
    await asyncio.wait_for(proxy.gateway.cache.flush(), 20)
    assert (await proxy.send(SPEECH, speech("Bye now."))).cache == "fwd=miss"


@pytest.mark.parametrize("selector", [{}, {"subject": "desk"}, {"text": "hello there"}])
async def test_a_purge_reaches_the_proxys_entries(proxy, selector):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello there."}]}]
    requests = [(SPEECH, speech()), (CHAT, chat("Hello there.")), (CHAT, chat(messages=parts))]
    for request in requests:
        await proxy.send(*request)
    cache = proxy.gateway.cache
    await cache.flush()
    assert await cache.purge("acme", subject="other") + await cache.purge("acme", text="no") == 0
    assert await cache.purge("acme", **selector) == 3
    assert {(await proxy.send(*request)).cache for request in requests} == {"fwd=miss"}


async def test_a_purge_looks_inside_the_proxys_entries(proxy, vendors):
    vendors.reply = lambda body: "Hello Ms Nguyen, welcome."
    requests = [(SPEECH, speech("Hi Ms Nguyen.")), (CHAT, chat()), (CHAT, chat("Oh.", stream=True))]
    for request in requests:
        await proxy.send(*request)
    await proxy.gateway.cache.flush()
    assert await proxy.gateway.cache.purge("acme", text="NGUYEN") == 3
    assert {(await proxy.send(*request)).cache for request in requests} == {"fwd=miss"}


async def test_an_answer_begun_before_a_purge_is_not_stored(proxy, vendors):
    hold = vendors.hold("there")
    async with proxy.open(SPEECH, speech()) as response:
        await proxy.gateway.cache.purge("acme")
        hold.release()
        await response.read()
    assert (await proxy.send(SPEECH, speech())).cache == "fwd=miss"


async def test_a_new_revision_misses_after_a_reload(proxy, vendors):
    await proxy.send(SPEECH, speech())
    section = {"url": f"{vendors.url}/v1", "revision": "2"}
    proxy.gateway.reload(configured(vendors.url, speech=section))
    assert (await proxy.send(SPEECH, speech())).cache == "fwd=miss"


async def test_the_semantic_tier_answers_only_where_a_dialogue_state_is_declared(vendors, tmp_path):
    (tmp_path / "faq.csv").write_text(
        "question,answer\nwhat are your opening hours,Nine to five.\n"
    )
    approved = {"file": tmp_path / "faq.csv", "tenant": "acme", "locale": "en-US"}
    answers = {"timeout": 30, "approved": [approved | {"dialogue_state": "faq"}]}
    hours, state = "um could you tell me what your opening hours are", "faq"
    async with front(vendors.url, answers=answers) as proxy:

        async def ask(text, **fields):
            reply = await proxy.send(CHAT, chat(text, **fields), VoiceCache_Dialogue_State=state)
            await proxy.gateway.cache.flush()
            return reply

        served = await ask(hours)
        assert served.cache == "hit; detail=approved" and not vendors.chats
        assert json.loads(served.body)["choices"][0]["message"]["content"] == "Nine to five."
        assert (await proxy.send(CHAT, chat(hours))).cache == "fwd=miss"
        assert (await ask(hours, response_format={"type": "json_object"})).cache == "fwd=miss"

        first = await ask("where is the station")
        assert (first.cache, json.loads(first.body)["usage"]["total_tokens"]) == ("fwd=miss", 30)
        similar = await ask("hi where is the station please", stream=True)
        assert similar.cache == "hit; detail=similar" and b'"Hello there."' in similar.body
        assert (await ask("hi where is the station please", user="ann")).cache == "fwd=miss"
        assert (await ask(hours, user="ann")).cache == "hit; detail=approved"
        assert (await ask("where is the airport")).cache == "fwd=miss"
        assert (await ask("hi where is the station please", model="other")).cache == "fwd=miss"
