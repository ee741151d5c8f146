"""Pins and recordings in real stores: what they outlast, and what erases them."""

# ruff: noqa: F811

import asyncio
import time

import pytest

from tests.library.support import DAY, GREETING, audio, listed, pitch, say, sent, tone, voice
from tests.redis_servers import RedisServer
from tests.stores.conftest import shared_url  # noqa: F401
from tests.stores.support import real_cache, step
from tests.stores.test_format import WRITTEN, Voice, restore  # noqa: F401
from tests.support import FORMAT, context
from voicecache import StoreError
from voicecache._speech.library import transfer
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Selector

NAME, CODE = "Doctor Nguyen will see you now.", "The code is Zebra."


class PlainStore:
    """Only what `Store` asks for."""

    def __init__(self):
        self.inner = MemoryStore()
        for name in "get", "touch", "put", "purge", "usage", "aclose":
            setattr(self, name, getattr(self.inner, name))


@pytest.fixture(params=["sqlite", "redis", "cluster", "own"])
def store(request, tmp_path):
    if request.param in ("redis", "cluster"):
        return request.getfixturevalue(f"{request.param}_url")
    return PlainStore() if request.param == "own" else f"sqlite:///{tmp_path}/cache.db"


async def stock(cache):
    await cache.phrases.replace("acme", GREETING, recording=tone())
    await cache.phrases.replace("acme", NAME, say={"Nguyen": "Win"})
    assert (await cache.phrases.render(context(), voice(), format=FORMAT)).rendered == 2


async def still_plays(cache):
    assert pitch(await audio(cache, tts := voice(), GREETING)) == 440
    assert await say(cache, tts, NAME) == [("hit", NAME)] and not sent(tts)


async def stored_text(cache):
    """Everything that the tenant's records hold, opened."""
    vault = cache._core.vault
    vault._unguarded = getattr(own := vault._unguarded, "inner", own)
    batches = [it async for it in vault.scan(Selector(cache._core.keys.tenant("acme")))]
    vault._unguarded = own
    return " ".join(f"{bytes(it.entry.value)} {it.origin}" for each in batches for it in each)


async def test_purges_reach_pins_recordings_and_the_list(store):
    async with real_cache(store) as cache:
        await stock(cache)
        for who in "abc":
            await say(cache, voice(), CODE, subject=who)
        assert set(await listed(cache)) == {GREETING, NAME, CODE}
        for who in "a", "b", "c", "caller-1":
            await cache.purge("acme", subject=who)
        assert "Zebra" not in await stored_text(cache)
        await still_plays(cache)
        assert await cache.purge("acme", text="dental", dry_run=True)
        await still_plays(cache)
        await cache.purge("acme", text="dental")
        assert await listed(cache) == [NAME] and "recording" not in await cache.stats()
        assert "Dental" not in await stored_text(cache)
        await cache.purge("acme", text="doctor win")
        assert "Nguyen" not in await stored_text(cache)
        await stock(cache)
        await cache.purge("acme")
        assert await say(cache, tts := voice(), NAME, subject="z") and sent(tts) == [NAME]
        page = await cache.phrases.search("acme")
        assert (page.total, page.pins_lost) == (0, False)
        await stock(cache)
        await still_plays(cache)


async def test_a_workers_unsaved_counts_bring_no_purged_text_back(shared_url):
    async with real_cache(shared_url) as operator:
        async with real_cache(shared_url) as worker:
            await say(worker, voice(), CODE, sharing="tenant")
            await operator.purge("acme", text="zebra")
        assert "Zebra" not in await stored_text(operator)


async def test_operators_who_pin_at_once_lose_nothing(shared_url):
    texts = [f"Press {number}." for number in range(6)]
    async with real_cache(shared_url) as one, real_cache(shared_url) as two:
        pairs = zip((one, two) * 3, texts, strict=True)
        await asyncio.gather(*(cache.phrases.pin("acme", text) for cache, text in pairs))
        assert await listed(one) == await listed(two) == texts


async def test_pins_outlast_a_flood_and_a_crash_of_redis(tmp_path):
    options = "--maxmemory", "5mb", "--maxmemory-policy", "volatile-lfu", "--save", "3600 1000000"
    with RedisServer(tmp_path, *options) as server:
        async with real_cache(server.url) as cache:
            await stock(cache)
            await cache.phrases.pin("acme", CODE)
            for number in range(200):
                await step(cache, "x" * 40_000, request=[number])
        assert server.client.info("stats")["evicted_keys"]
        server.kill()
        server.start()
        async with real_cache(server.url, clock=lambda: time.time() + 30 * DAY) as cache:
            await still_plays(cache)
            assert set(await listed(cache)) == {GREETING, NAME, CODE}


async def test_a_lost_recording_or_table_is_reported(redis_url, session_redis, caplog):
    def lose(*kinds):
        client = session_redis.client
        client.delete(*(name for kind in kinds for name in client.keys(f"*}}:{kind}:-:*")))

    async with real_cache(redis_url) as cache:
        await stock(cache)
    lose("recording", "pinned")
    async with real_cache(redis_url) as cache:
        assert await say(cache, voice(), GREETING) == [("computed", GREETING)]
        assert "lost a pinned phrase's recording" in caplog.text
        assert "pinned" not in await cache.stats()
        page = await cache.phrases.search("acme")
        assert {it.text: it.lost for it in page.phrases} == {GREETING: True, NAME: False}
    lose("pins")
    async with real_cache(redis_url) as cache:
        await say(cache, voice(), NAME)
        assert "lost a tenant's latest change" in caplog.text
        assert (await cache.phrases.search("acme")).pins_lost
        with pytest.raises(StoreError, match="lost"):
            await anext(transfer.pins_of(cache.phrases, "acme"))
        await cache.phrases.pin("acme", NAME)
        assert not (await cache.phrases.search("acme")).pins_lost


async def test_a_table_that_comes_back_after_a_purge_is_not_used(redis_url, session_redis):
    async with real_cache(redis_url) as cache:
        await stock(cache)
        saved = {it: session_redis.client.get(it) for it in session_redis.client.keys("*:pin*:-:*")}
        await cache.purge("acme")
    session_redis.client.mset(saved)
    async with real_cache(redis_url) as cache:
        assert await say(cache, tts := voice(), NAME) and sent(tts) == [NAME]
        assert await listed(cache) == []


async def test_speech_of_format_1_is_listed_from_its_next_use_and_then_lasts(restore):
    url = restore("1")
    for day in 0, 4, 8, 12:
        async with real_cache(url, clock=lambda day=day: WRITTEN + 60 + day * DAY) as cache:
            assert await listed(cache) == ["Welcome."] * bool(day)
            assert await say(cache, Voice(), "Welcome.", subject="new") == [("hit", "Welcome.")]


async def test_a_library_moves_to_another_store_and_secret(redis_url):
    async with real_cache("memory://") as old, real_cache(redis_url, secret="n" * 32) as new:
        await stock(old)
        await say(old, voice(), CODE, sharing="tenant")
        await say(old, voice(), "Private words.")
        pins = [it async for it in transfer.pins_of(old.phrases, "acme")]
        clips = [it async for it in transfer.clips_of(old.phrases, "acme")]
        assert await transfer.restore(new.phrases, "acme", pins, clips) == (2, 3)
        assert await transfer.restore(new.phrases, "acme", (), clips) == (0, 0)
        await still_plays(new)
        assert await say(new, voice(), CODE) == [("hit", CODE)]
        assert set(await listed(new)) == {GREETING, NAME, CODE}


async def test_a_redis_that_saves_nothing_is_named_when_a_phrase_is_pinned(tmp_path, caplog):
    with RedisServer(tmp_path) as server:
        for phrase, schedule in (NAME, "3600 1"), (CODE, ""):
            assert "nothing on disk" not in caplog.text
            server.client.config_set("save", schedule)
            async with real_cache(server.url) as cache:
                await cache.phrases.pin("acme", phrase)
    assert "nothing on disk" in caplog.text
