"""Vapi's custom voice and custom model, with requests as its docs and its SDK's types give them."""

import asyncio
import json

import aiohttp
import openai
import pytest

from tests.gateway.support import chat, configured, front, principal
from tests.runtimes.sockets.peers import until
from tests.vendors import words
from voicecache import InputError
from voicecache._gateway import vapi
from voicecache.testing import heard_words

VOICE = "/vapi/voice"
RATES = [8000, 16000, 22050, 24000, 44100]
PHRASE = "Thanks for calling the front desk."
KEYS = [
    principal(may_name_subject=True, may_share=True),
    principal("other", "globex", may_name_subject=True, voice="bob"),
    principal("plain"),
]


def about(caller, call=None):
    """A number is a phone call, and anything else a call from a browser."""
    customer = {"customer": {"number": f"+1555555010{caller}"}} if isinstance(caller, int) else {}
    return {
        "timestamp": 1677123456789,
        "call": {"id": call or f"call-{caller}", "orgId": "org-1"} | customer,
        "assistant": {"id": "assistant-1", "name": "Desk"},
        "phoneNumber": {"number": "+15555550199", "twilioAuthToken": "synthetic"},
        **customer,
    }


def voice_request(caller, text=PHRASE, rate=24000, call=None, **more):
    asked = {"type": "voice-request", "text": text, "sampleRate": rate}
    return {"message": asked | about(caller, call) | more}


def gateway(vendors, **table):
    return front(vendors.url, principals=KEYS, vapi={"voice": "ada"} | table)


@pytest.fixture
async def proxy(vendors):
    async with gateway(vendors) as proxy:
        yield proxy


async def hear(proxy, request, path=VOICE, **headers):
    reply = await proxy.send(path, request, **headers)
    await proxy.gateway.cache.flush()
    return reply


@pytest.mark.parametrize("callers", [range(4), [0, 1, 2, "d"]], ids=["phone", "browser"])
async def test_the_fourth_caller_hears_a_shared_phrase_at_each_rate(proxy, vendors, callers):
    for rate in RATES:
        vendors.speech.clear()
        replies = [await hear(proxy, voice_request(it, rate=rate)) for it in callers]
        assert [it.cache for it in replies] == ["fwd=miss"] * 3 + ["hit"]
        assert vendors.spoken == [PHRASE] * 3
        for reply in replies:
            assert reply.headers["Content-Type"] == "application/octet-stream"
            assert vendors.heard(reply.body, rate) == words(PHRASE)
            assert len(reply.body) / 2 / rate == pytest.approx(0.6, abs=0.01)
    assert (await hear(proxy, voice_request(5), key="other")).cache == "fwd=miss"


async def test_a_phrase_is_shared_by_the_end_of_its_third_answer(vendors, tmp_path, monkeypatch):
    monkeypatch.setattr(vapi, "SHARE_WAIT", 20)
    tables = {"principals": KEYS, "vapi": {"voice": "ada"}, "store": f"sqlite:///{tmp_path}/db"}
    async with front(vendors.url, **tables) as proxy:
        for rate in RATES:
            replies = [await proxy.send(VOICE, voice_request(it, rate=rate)) for it in range(4)]
            assert replies[3].cache == "hit"


async def test_one_who_calls_again_counts_once_and_can_be_erased_by_number(proxy):
    calls = [await hear(proxy, voice_request(1, call=name)) for name in "abc"]
    assert [it.cache for it in calls] == ["fwd=miss", "hit", "hit"]
    assert (await hear(proxy, voice_request(2))).cache == "fwd=miss"
    await proxy.gateway.cache.purge(tenant="acme", subject="+15555550101")
    assert (await hear(proxy, voice_request(1))).cache == "fwd=miss"


async def test_callers_who_withhold_their_numbers_are_not_one_subject(proxy):
    requests = [voice_request(it, customer={"number": "anonymous"}) for it in "ab"]
    assert [(await hear(proxy, it)).cache for it in requests] == ["fwd=miss"] * 2


async def test_one_who_calls_three_times_without_a_number_shares_nothing(proxy):
    requests = [voice_request(call, "You owe 412 dollars, Ann Lee.") for call in "abcdd"]
    assert [(await hear(proxy, it)).cache for it in requests] == ["fwd=miss"] * 4 + ["hit"]
    assert not (await proxy.gateway.cache.phrases.search("acme")).phrases


async def test_a_voice_with_word_times_gives_the_fourth_caller_a_head_start(vendors):
    async with gateway(vendors, synthesizer="tests.gateway.shop:voice") as proxy:
        for caller, name in enumerate(["Ann", "Bob", "Cy", "Di"]):
            text = f"Your order is under the name {name}."
            reply = await hear(proxy, voice_request(caller, text))
    assert reply.cache == "fwd=miss; detail=head_start" and not vendors.spoken
    heard = heard_words([reply.body])
    assert heard.startswith("Your order") and heard.endswith("under the name Di.")


async def test_audio_streams_and_a_failure_is_never_taken_for_its_end(proxy, vendors):
    hold = vendors.hold("desk")
    async with proxy.open(VOICE, voice_request(1)) as response:
        assert await response.content.readany()
    await until(lambda: not proxy.busy)
    hold.release()
    vendors.fail("front", "drop")  # a word that the released request is past
    with pytest.raises(aiohttp.ClientPayloadError):
        await hear(proxy, voice_request(1))
    vendors.fail("Thanks")
    assert (await hear(proxy, voice_request(1))).status == 502
    assert (await hear(proxy, voice_request(1))).cache == "fwd=miss"


async def test_a_revoked_key_loses_its_audio_at_once(proxy, vendors):
    vendors.hold("desk")
    async with proxy.open(VOICE, voice_request(1)) as response:
        proxy.gateway.reload(configured(vendors.url, principals=[]))
        with pytest.raises(aiohttp.ClientPayloadError):
            await asyncio.wait_for(response.read(), 20)


async def test_the_url_the_assistant_the_key_and_the_table_name_the_voice(proxy, vendors):
    def assistant(provider):
        return voice_request(1, assistant={"voice": {"provider": provider, "voiceId": "cy"}})

    await hear(proxy, assistant("custom-voice"), f"{VOICE}?voice=di")
    await hear(proxy, assistant("custom-voice"))
    await hear(proxy, assistant("11labs"), key="other")
    await hear(proxy, assistant("11labs"))
    assert [it.voice for it in vendors.speech] == ["di", "cy", "bob", "ada"]


async def test_keys_and_bad_requests(proxy, vendors):
    bare = {"message": {"type": "voice-request", "text": "Hello.", "sampleRate": 8000.0}}
    assert (await hear(proxy, bare, key=None, X_VAPI_SECRET="key-1")).status == 200
    assert (await hear(proxy, bare, key=None, X_VAPI_SECRET="wrong")).status == 401
    assert (await hear(proxy, bare, key="plain")).status == 403
    assert (await hear(proxy, chat(), "/vapi/chat/completions", key="plain")).status == 403
    for field, value in [
        ("type", "status-update"),
        ("text", " "),
        ("text", "a" * 4097),
        ("sampleRate", 96000),
        ("sampleRate", 8000.5),
    ]:
        reply = await hear(proxy, {"message": bare["message"] | {field: value}})
        assert (reply.status, json.loads(reply.body)["error"]["param"]) == (400, f"message.{field}")
    assert vendors.spoken == ["Hello."]
    async with front(vendors.url) as plain:
        assert (await hear(plain, bare)).status == 404
    with pytest.raises(InputError, match=r"needs a \[speech\]"):
        async with front(vendors.url, speech=None, vapi={"voice": "ada"}):
            pass


@pytest.mark.parametrize(("sharing", "asked"), [("subject", 2), ("tenant", 1)])
async def test_the_model_gets_a_plain_request_that_belongs_to_the_caller(
    proxy, vendors, sharing, asked
):
    request, headers = chat(stream=True, temperature=0.5), {"VoiceCache-Sharing": sharing}
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/vapi", api_key="key-1") as client:
        for caller, call in [(1, "a"), (1, "b"), (2, "c")]:
            extra = about(caller, call) | {"metadata": {}}
            stream = await client.chat.completions.create(
                **request, extra_body=extra, extra_headers=headers
            )
            text = "".join([it.choices[0].delta.content or "" async for it in stream])
            assert text == "Hello there."
    assert vendors.chats == [request] * asked
