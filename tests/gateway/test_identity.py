"""Principals, through real gateways on a real Redis."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from tests.gateway.support import CHAT, SPEECH, chat, configured, front, principal, speech
from tests.support import SECRET


@pytest.fixture
def store(redis_url, monkeypatch):
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    return redis_url


@pytest.mark.parametrize("difference", [{"tenant": "globex"}, {"subject": "kitchen"}])
@pytest.mark.parametrize(("path", "body"), [(SPEECH, speech()), (CHAT, chat(stream=True))])
async def test_two_principals_share_no_entry_and_no_fill(vendors, store, difference, path, body):
    principals = [principal("first"), principal("second", **difference)]
    claims = {"user": "desk", "metadata": {"tenant": "acme"}}
    async with front(vendors.url, store=store, principals=principals) as proxy:
        hold = vendors.hold("there", kind="speech" if path == SPEECH else "chat")
        filling = asyncio.create_task(proxy.send(path, body, "first"))
        await hold.reached.wait()
        assert (await proxy.send(path, body | claims, "second")).cache == "fwd=miss"
        hold.release()
        await filling

        other = body | {"model": "other"}
        replies = [await proxy.send(path, other, key) for key in ("first", "second") * 2]
    assert [reply.cache for reply in replies] == ["fwd=miss", "fwd=miss", "hit", "hit"]
    assert len(vendors.speech) + len(vendors.chats) == 4


async def test_gateways_on_one_redis_share_a_principals_entries(vendors, store):
    principals = [principal(), principal("second", subject="kitchen")]
    async with (
        front(vendors.url, store=store, principals=principals) as one,
        front(vendors.url, store=store, principals=principals) as two,
    ):
        stored = await one.send(SPEECH, speech())
        await one.gateway.cache.flush()
        served = await two.send(SPEECH, speech())
        assert (served.cache, served.body) == ("hit", stored.body)
        assert (await two.send(SPEECH, speech(), "second")).cache == "fwd=miss"


async def test_a_dead_store_costs_a_miss_and_not_the_request(vendors, redis_server, monkeypatch):
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    async with front(vendors.url, store=redis_server.url) as proxy:
        redis_server.kill()
        reply = await proxy.send(SPEECH, speech())
    assert (reply.status, reply.cache) == (200, "fwd=miss; detail=unavailable")


async def test_a_repeat_does_not_wait_for_a_store_that_is_slow_to_write(vendors, tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/db", "cache": {"lookup_timeout": 0.5}}
    async with front(vendors.url, **settings) as proxy:
        await proxy.send(CHAT, chat())
        await proxy.gateway.cache.flush()
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            replies = [await proxy.send(SPEECH, speech()) for _ in range(2)]
            still_storing = bool(len(proxy.gateway.cache._core.background))
    assert replies[0].body == replies[1].body and still_storing


async def test_an_end_user_is_named_only_with_permission_and_is_never_counted(vendors):
    principals = [principal(), principal("agent", subject="agent", may_name_subject=True)]
    async with front(vendors.url, principals=principals) as proxy:
        assert (await proxy.send(SPEECH, speech(), VoiceCache_Subject="a")).status == 403
        assert (await proxy.send(SPEECH, speech(), "agent", VoiceCache_Subject=" ")).status == 400
        replies = [
            await proxy.send(SPEECH, speech(), "agent", VoiceCache_Subject=user)
            for user in "abcdea"
        ]
        assert [reply.cache for reply in replies] == ["fwd=miss"] * 5 + ["hit"]
        assert await proxy.gateway.cache.purge("acme", subject="b") == 1


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
@pytest.mark.parametrize(("path", "body"), [(SPEECH, speech()), (CHAT, chat(stream=True))])
async def test_end_users_under_one_key_share_nothing_private(vendors, field, path, body):
    async with front(vendors.url, principals=[principal(may_share=True)]) as proxy:

        async def status(user, **headers):
            return (await proxy.send(path, body | {field: user}, **headers)).cache

        hold = vendors.hold("there", kind="speech" if path == SPEECH else "chat")
        filling = asyncio.create_task(status("a"))
        await hold.reached.wait()
        assert await asyncio.wait_for(status("b"), 20) == "fwd=miss"
        hold.release()
        await filling
        # However many names one key sends, nothing becomes shared.
        statuses = [await status(user) for user in ("c", "d", "e", None, "a")]
        assert statuses == ["fwd=miss"] * 4 + ["hit"]
        assert (await proxy.send(path, body)).cache == "hit"
        declared = [await status(user, VoiceCache_Sharing="tenant") for user in "ab"]
        assert declared == ["fwd=miss", "hit"]

        await proxy.gateway.cache.flush()
        await proxy.gateway.cache.purge("acme", subject="desk")
        assert {await status(user) for user in "abcde"} == {"fwd=miss"}


async def test_sharing_needs_permission_and_stays_in_the_tenant(vendors):
    principals = [
        principal("plain"),
        principal("a", subject="a", may_share=True),
        principal("b", subject="b", may_share=True),
        principal("admin", subject="c", may_share=True, permissions=["admin"]),
        principal("foreign", "globex", may_share=True),
    ]
    async with front(vendors.url, principals=principals) as proxy:

        async def shared(key, sharing="tenant"):
            return await proxy.send(CHAT, chat(), key, VoiceCache_Sharing=sharing)

        assert [(await shared("plain")).status, (await shared("a", "all")).status] == [403, 400]
        await proxy.send(CHAT, chat(), "a")
        statuses = [(await shared(key)).cache for key in ("a", "b", "admin", "foreign")]
        assert statuses == ["fwd=miss", "hit", "fwd=miss", "fwd=miss"]
        await proxy.gateway.cache.set_sharing(False)
        assert (await shared("b")).cache == "fwd=miss"


@pytest.mark.parametrize("change", [[], [principal(tenant="globex")]], ids=["removed", "moved"])
async def test_a_reload_revokes_open_streams_and_spares_the_others(vendors, change):
    keeper = principal("keeper")
    async with front(vendors.url, principals=[principal(), keeper]) as proxy:
        hold, waiting_hold = vendors.hold("there"), vendors.hold("Hello", kind="chat")
        waiting = asyncio.create_task(proxy.send(CHAT, chat()))
        await waiting_hold.reached.wait()
        async with (
            proxy.open(SPEECH, speech()) as revoked,
            proxy.open(SPEECH, speech(), "keeper") as joined,
        ):
            proxy.gateway.reload(
                configured(vendors.url, principals=[*change, keeper | {"concurrency": 9}])
            )
            with pytest.raises(Exception, match="payload"):
                await revoked.read()
            assert json.loads((await waiting).body)["error"]["code"] == "invalid_api_key"
            hold.release()
            assert len(vendors.heard(await joined.read(), 24000)) == 2
        after = await proxy.send(SPEECH, speech())
        assert after.cache == "fwd=miss" if change else after.status == 401
