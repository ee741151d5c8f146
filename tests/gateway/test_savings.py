"""Causes and savings of proxied requests, and who may see them."""

import hashlib

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.gateway.support import CHAT, SPEECH, chat, front, principal, speech
from tests.vendors import Vendors

ADMIN = {"key_sha256": hashlib.sha256(b"admin").hexdigest(), "tenants": ["other"]}
KEYS = [principal(may_read_metrics=True), principal("key-2", "other")]


@pytest.fixture
async def proxy():
    prices = {"lookup_timeout": 5, "input_price": 1000, "output_price": 5000}
    async with (
        Vendors() as vendors,
        front(vendors.url, principals=KEYS, admins=[ADMIN], cache=prices) as proxy,
    ):
        yield proxy


async def misses(proxy, path, *bodies, **headers):
    events = []
    proxy.gateway.cache._events.of("acme").listen(lambda event, text: events.append(event))
    for body in bodies:
        assert (await proxy.send(path, body, **headers)).status == 200
        await proxy.gateway.cache.flush()
    assert {it.tenant for it in events} == {"acme"}
    return [(it.cause, it.detail) for it in events if it.name == "miss"]


async def test_speech_names_the_field_that_changed(proxy):
    changes = {}, {"voice": "bob"}, {"response_format": "wav"}, {"model": "hd"}
    found = await misses(proxy, SPEECH, *(speech(**it) for it in changes))
    assert [cause for cause, _ in found] == ["new", "voice", "rate", "revision"]


@pytest.mark.parametrize("path", [CHAT, "/v1/responses"])
async def test_a_system_prompt_with_the_time_is_named(proxy, path):
    def body(minute):
        system, fields = f"Be brief.\nIt is 9:0{minute}.", {"metadata": {"id": str(minute)}}
        if path != CHAT:
            return {"model": "llm", "instructions": system, "input": "Hi."} | fields
        messages = [{"role": "system", "content": system}, *chat()["messages"]]
        return chat(messages=messages, stream=minute == 1, **fields)

    found = await misses(proxy, path, *map(body, range(3)))
    assert found[-1] == ("request", "line 2 of the system prompt keeps differing")


async def test_a_question_for_the_semantic_tier_is_compared_in_parts_too():
    bodies = [chat(temperature=it) for it in (0, 1)]
    async with Vendors() as vendors, front(vendors.url, answers={"learn": False}) as proxy:
        found = await misses(proxy, CHAT, *bodies, VoiceCache_Dialogue_State="menu")
    assert found[-1] == ("request", "a model setting differs")


async def test_a_large_request_is_not_gone_through_again(proxy):
    assert (await misses(proxy, CHAT, chat("word " * 30_000)))[0][0] == "unknown"


async def test_each_key_sees_only_its_own_tenants_savings(proxy):
    for key in ("key-1", "key-1", "key-2", "key-2", "key-2"):
        await proxy.send(CHAT, chat(), key)
    await proxy.gateway.cache.savings("other")
    [day] = await proxy.gateway.cache.savings("acme")
    assert (day.tokens, day.money) == (30, pytest.approx(20 * 0.001 + 10 * 0.005))

    async def tokens(key):
        page = (await proxy.send("/metrics", key=key)).body.decode()
        samples = [it for family in text_string_to_metric_families(page) for it in family.samples]
        saved = [it.value for it in samples if it.name == "voicecache_tenant_tokens_total"]
        return saved, {it.labels.get("tenant") for it in samples}

    assert await tokens("key-1") == ([30], {"acme", None})
    assert await tokens("admin") == ([60], {"other"})
    assert [(await proxy.send("/metrics", key=it)).status for it in ("key-2", "x")] == [403, 401]
