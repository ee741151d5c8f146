"""WebSocket and phone calls through the gateway."""

import asyncio

import aiohttp
import pytest

from tests.gateway import shop
from tests.gateway.support import configured, front, principal
from tests.runtimes.sockets.peers import AUTH_TOKEN, NUMBER, PUBLIC_URL, connect, dial, ring, until
from voicecache import InputError, Settings
from voicecache.testing import heard_words

UNUSED = "http://127.0.0.1:9"
LONG = "and on " * 100
TALK = {"agent": "tests.gateway.shop:agent", "voice": "ada"}
PATIENT = {"sink_timeout": 20}


def calling(proxy, key="key-1", **headers):
    headers["Authorization"] = f"Bearer {key}"
    return connect(f"{proxy.url}/v1/conversation", headers=headers)


def gateway(**changes):
    return front(UNUSED, **{"conversation": TALK, "cache": PATIENT} | changes)


async def test_a_greeting_is_shared_in_the_tenant_and_an_answer_is_not():
    principals = [principal(), principal("two", subject="two"), principal("far", "globex")]
    sources = []
    async with gateway(
        conversation=TALK | {"greeting": "Welcome."}, principals=principals
    ) as proxy:
        for key in ("key-1", "two", "far", "key-1"):
            async with calling(proxy, key) as client:
                await client.ending(1)
                client.send(type="ask", text="Hello.")
                await client.ending(2)
            assert heard_words(client.played) == "Welcome. Hello."
            sources.append([part["source"] == "hit" for part in client.of("part")])
    assert sources == [[False] * 3, [True, False, False], [False] * 3, [True] * 3]


async def heard_and_asked(client):
    client.send(type="hear", text="Hel")
    for bad in ({}, {"text": 5}, {"text": "a" * 5000}, {"text": "Hi", "final": "yes"}):
        client.send(type="hear", **bad)
    client.send(type="hear", text="hello there", final=True)
    await until(lambda: len(client.of("error")) == 4)
    assert client.received == 0
    client.send(type="ask", text="Hello there.")
    return (await client.ending(1))["ahead"], client.of("part")[0]["source"]


async def test_a_reply_is_prepared_from_a_transcript_and_reported():
    async with gateway(cache=PATIENT | {"ahead": 0.5}) as proxy, calling(proxy) as client:
        ahead, source = await heard_and_asked(client)
    assert ahead.pop("saved") > 0
    assert (ahead, source) == ({"prepared": 1, "used": 1, "wasted": 0}, "prepared")


async def ask_only(call):
    async for text in call:
        call.ask(text)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "cache": PATIENT | {"ahead": 0.5},
            "conversation": TALK | {"converse": f"{__name__}:ask_only"},
        },
    ],
    ids=["ahead is off", "the application takes none"],
)
async def test_transcripts_reach_no_model_unless_they_are_wanted(changes):
    async with gateway(**changes) as proxy, calling(proxy) as client:
        ahead, source = await heard_and_asked(client)
    assert (ahead, source) == ({"prepared": 0, "used": 0, "wasted": 0, "saved": 0}, "computed")


async def test_a_call_needs_a_key_a_known_origin_and_room():
    async with gateway(principals=[principal(concurrency=1)]) as proxy:
        for status, key, headers in [
            (401, "wrong", {}),
            (403, "key-1", {"Origin": "https://elsewhere.example"}),
            (403, "key-1", {"VoiceCache-Subject": "someone"}),
        ]:
            with pytest.raises(aiohttp.WSServerHandshakeError, match=str(status)):
                async with calling(proxy, key, **headers):
                    pass
        protocols = ["voicecache.v1", "bearer.key-1"]
        async with connect(f"{proxy.url}/v1/conversation", protocols=protocols) as browser:
            assert browser.socket.protocol == "voicecache.v1"
            with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
                async with calling(proxy):
                    pass
        await until(lambda: proxy.busy == 0)


async def test_a_reload_clears_and_closes_a_removed_principals_call():
    keeper = principal("keeper")
    async with gateway(principals=[principal(), keeper]) as proxy:
        async with calling(proxy) as client, calling(proxy, "keeper") as kept:
            client.send(type="ask", text=LONG)
            await until(lambda: client.played)
            proxy.gateway.reload(configured(UNUSED, conversation=TALK, principals=[keeper]))
            assert await client.closed() == 4401
            assert [message["type"] for message in client.messages[-2:]] == ["clear", "end"]
            kept.send(type="ask", text="Here.")
            assert (await kept.ending(1))["outcome"] == "completed"


async def test_a_drain_lets_a_turn_finish_and_turns_new_work_away():
    async with gateway() as proxy, calling(proxy) as client:
        client.send(type="ask", text="One two three four five.")
        await until(lambda: client.of("begin"))
        draining = asyncio.create_task(proxy.gateway.drain())
        assert (await proxy.send("/healthz")).status == 503
        refused = await proxy.send("/v1/models")
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert await client.closed() == 1001
        await asyncio.wait_for(draining, 20)
    assert client.of("end")[0]["outcome"] == "completed"


async def test_a_write_is_seen_out_after_the_connection_drops():
    shop.log.clear()
    async with gateway(conversation=TALK | {"converse": "tests.gateway.shop:ask_and_log"}) as proxy:
        async with calling(proxy) as client:
            client.send(type="ask", text="order")
            await until(lambda: shop.log)
        await asyncio.sleep(0.05)
        assert proxy.busy == 1
        shop.log[0].set()
        await until(lambda: proxy.busy == 0)
    assert [write.outcome for write in shop.log[1].writes] == ["applied"]


async def test_a_phone_call_belongs_to_the_tenant_of_the_number_until_that_is_removed():
    twilio = {
        "url": PUBLIC_URL,
        "auth_token": AUTH_TOKEN,
        "converse": "tests.gateway.shop:name_the_caller",
    }
    numbers = [{"number": NUMBER, "tenant": "globex"}]
    async with gateway(twilio=twilio | {"numbers": numbers}) as proxy:
        assert await ring(proxy.url, to="+15555550101") is None
        async with dial(proxy.url, "CA7") as phone:
            phone.press("1")
            await until(lambda: heard_words(phone.played).startswith("globex CA7"))
            proxy.gateway.reload(configured(UNUSED, conversation=TALK, twilio=twilio))
            await phone.closed()
        assert phone.messages[-2]["event"] == "clear"
        assert await ring(proxy.url) is None


async def test_a_subaccount_reaches_only_its_own_numbers():
    sid, own = "AC" + "2" * 32, "+15555550102"
    twilio = {
        "url": PUBLIC_URL,
        "auth_token": AUTH_TOKEN,
        "converse": "tests.gateway.shop:name_the_caller",
        "numbers": [{"number": NUMBER, "tenant": "acme"}],
    }
    with_theirs = twilio | {
        "subaccounts": [{"account_sid": sid, "auth_token": "two", "shared_keys": ["shared"]}],
        "numbers": [*twilio["numbers"], {"number": own, "tenant": "globex", "account_sid": sid}],
    }
    async with gateway(twilio=with_theirs) as proxy:
        assert await ring(proxy.url, to=own, account=sid, token="shared", algorithm="HMAC_SHA256")
        assert await ring(proxy.url, account=sid, token="two") is None
        proxy.gateway.reload(configured(UNUSED, conversation=TALK, twilio=twilio))
        assert await ring(proxy.url, account=sid, token="two") is None
        assert await ring(proxy.url)
    with pytest.raises(ValueError, match="one of the subaccounts"):
        configured(UNUSED, conversation=TALK, twilio=with_theirs | {"subaccounts": []})


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("no_such_module:agent", "No module named"),
        ("tests.gateway.shop:nothing", "no attribute"),
        ("tests.gateway.shop:log", "function of one argument"),
        ("builtins:repr", "gave str, not an Agent"),
    ],
)
async def test_a_wrong_factory_is_named_at_start(reference, cause):
    with pytest.raises(InputError, match=rf"conversation\.agent: .*{cause}"):
        async with gateway(conversation=TALK | {"agent": reference}):
            pass


@pytest.mark.parametrize(("given", "lead"), [({}, 0.5), ({"lead": 0.2}, 0.2)])
async def test_calls_get_a_longer_lead_unless_one_is_configured(given, lead):
    async with gateway(cache=PATIENT | given) as proxy:
        assert proxy.gateway.cache._core.settings == Settings(**PATIENT, lead=lead)
