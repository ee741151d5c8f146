import asyncio
import gzip
import json

import pytest

from tests.gateway.support import CHAT, SPEECH, chat, front, principal, speech


def error_of(reply):
    error = json.loads(reply.body)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


async def test_without_a_known_key_only_the_health_check_answers(proxy, vendors):
    requests = [(SPEECH, speech()), (CHAT, b"{"), ("/metrics", None), ("/v1/models", None)]
    for key in (None, "wrong", "clé", principal()["key_sha256"]):
        for request in requests:
            reply = await proxy.send(*request, key)
            assert (reply.status, error_of(reply)["code"]) == (401, "invalid_api_key")
    assert (await proxy.send("/healthz", key=None)).status == 200
    assert not vendors.speech and not vendors.chats


async def test_a_body_that_is_not_a_json_object_is_a_400(proxy):
    whole = json.dumps(chat(novel=0)).encode()
    numbers = [whole.replace(b"0", bad) for bad in (b"NaN", b"1e999", b'"\\ud800"', b"9" * 5000)]
    for body in [b"", b"{", b"[]", b"null", b"\xff\xfe", b"[" * 100_000, *numbers]:
        reply = await proxy.send(CHAT, body)
        assert (reply.status, error_of(reply)["code"]) == (400, "invalid_json"), body[:80]
    assert (await proxy.send(CHAT, whole, Content_Encoding="gzip")).status == 400


async def test_a_bad_field_is_named(proxy, vendors):
    cases = [
        (SPEECH, {"model": "tts", "voice": "ada"}, "input"),
        (SPEECH, speech(" "), "input"),
        (SPEECH, speech(5), "input"),
        (SPEECH, speech("x" * 70_000), "input"),
        (SPEECH, speech(voice=None), "voice"),
        (SPEECH, speech(speed="fast"), "speed"),
        (CHAT, chat(model=""), "model"),
        (CHAT, chat(messages="Hi."), "messages"),
        (CHAT, chat(messages=["Hi."]), "messages.0"),
        (CHAT, chat(messages=[{"content": "Hi."}]), "messages.0.role"),
        (CHAT, chat(5), "messages.0.content"),
        (CHAT, chat(stream="yes"), "stream"),
        (CHAT, chat(stream_options=[]), "stream_options"),
    ]
    for path, body, field in cases:
        reply = await proxy.send(path, body)
        assert (reply.status, error_of(reply)["param"]) == (400, field)
    assert not vendors.speech and not vendors.chats


async def test_a_body_past_the_limit_is_a_413_however_it_is_sent(vendors):
    async def chunked():
        for _ in range(30):
            yield b"{" * 100

    async with front(vendors.url, max_body=2048) as proxy:
        replies = [
            await proxy.send(CHAT, b"{" * 2049),
            await proxy.send(CHAT, chunked()),
            await proxy.send(CHAT, gzip.compress(b" " * 10**6), Content_Encoding="gzip"),
        ]
        assert [error_of(reply)["code"] for reply in replies] == ["request_too_large"] * 3
        assert {reply.status for reply in replies} == {413}
        assert (await proxy.send(CHAT, json.dumps(chat()).encode().ljust(2048))).status == 200


@pytest.mark.parametrize(
    ("limits", "status", "other"),
    [
        ({"principals": [principal(concurrency=1), principal("other", "globex")]}, 429, 200),
        ({"concurrency": 1}, 503, 401),
        ({"cache": {"provider_concurrency": 1, "queue_length": 0}}, 503, 401),
    ],
    ids=["principal", "gateway", "upstream"],
)
async def test_overload_says_when_to_retry(vendors, limits, status, other):
    async with front(vendors.url, **limits) as proxy:
        hold = vendors.hold("there")
        first = asyncio.create_task(proxy.send(SPEECH, speech()))
        await hold.reached.wait()
        refused = await proxy.send(SPEECH, speech("Bye."))
        assert (refused.status, refused.headers["Retry-After"]) == (status, "1")
        assert error_of(refused)["code"] == "overloaded"
        assert (await proxy.send(SPEECH, speech("Bye."), "other")).status == other
        hold.release()
        await first
        assert (await proxy.send(SPEECH, speech("Bye."))).status == 200


async def test_an_unknown_route_method_or_upstream_is_explained(vendors):
    async with front(vendors.url, chat=None) as proxy:
        replies = [await proxy.send(*it) for it in (("/v2", None), (SPEECH, None), (CHAT, chat()))]
    assert [(reply.status, error_of(reply)["code"]) for reply in replies] == [
        (404, "not_found"),
        (405, "method_not_allowed"),
        (404, "not_configured"),
    ]


async def test_the_totals_of_several_tenants_need_a_permission(vendors):
    principals = [principal(), principal("scraper", "operations", may_read_metrics=True)]
    async with front(vendors.url, principals=principals) as proxy:
        statuses = [(await proxy.send("/metrics", key=key)).status for key in ("key-1", "scraper")]
    assert statuses == [403, 200]


async def test_metrics_count_and_name_nobody(proxy):
    for _ in range(2):
        await proxy.send(SPEECH, speech())
    await proxy.send("/acme")
    page = (await proxy.send("/metrics")).body.decode()
    assert f'voicecache_gateway_responses_total{{route="{SPEECH}",status="200"}} 2.0' in page
    assert 'kind="speech",outcome="hit"} 1.0' in page
    assert not any(word in page for word in ("acme", "desk", "Hello", "key-1"))
