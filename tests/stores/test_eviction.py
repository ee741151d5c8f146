"""What a full store gives up first, and records that several processes rewrite."""

import asyncio
import os

import pytest

from tests.redis_servers import RedisServer
from tests.stores.support import bare_store, fill, key, real_cache, value
from voicecache._storage.records import Record

CAP, CLIP = 2**20, 20_000


@pytest.fixture(params=["memory", "sqlite"])
def embedded(request, tmp_path):
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/cache.db"


async def offer(store, where):
    return await store.put(where, os.urandom(CLIP), ttl=3600, fence=await store.touch(where))


async def flood_with_private_speech(store, count):
    for number in range(count):
        await offer(store, own := key(number, owner="ann"))
        for _ in range(3):
            await value(store, own)


@pytest.mark.parametrize("shared", [10, 50])
async def test_private_speech_never_evicts_shared_speech(embedded, shared):
    async with bare_store(embedded, store_bytes=CAP) as store:
        clips = [key(number) for number in range(shared)]
        for clip in clips:
            await offer(store, clip)
        await flood_with_private_speech(store, 150)
        assert all(await store.present(clips))
        assert await offer(store, key("latest", owner="bob")) == (shared == 10)


async def test_private_speech_never_fills_redis(tmp_path):
    options = "--maxmemory", "6mb", "--maxmemory-policy", "volatile-lfu"
    with RedisServer(tmp_path, *options) as server:
        async with bare_store(server.url) as store:
            clips = [key(number) for number in range(40)]
            for clip in clips:
                await offer(store, clip)
            await flood_with_private_speech(store, 500)
            assert all(await store.present(clips)) and await value(store, key(0, owner="ann"))
        assert server.client.info("stats")["evicted_keys"] == 0


async def test_shared_speech_leaves_a_fifth_of_the_store_to_the_rest(embedded):
    async with bare_store(embedded, store_bytes=CAP) as store:
        replies = [key(number, kind="response") for number in range(8)]
        for reply in replies:
            await offer(store, reply)
        for number in range(150):
            assert await offer(store, key(number))
        assert all(await store.present(replies))


async def test_a_record_of_a_kept_kind_is_stored_in_a_full_store_and_stays(embedded):
    async with bare_store(embedded, store_bytes=CAP) as store:
        await fill(store, key("big", kind="recording"), bytes(2 * CAP))
        for number in range(100):
            await offer(store, key(number))
        assert await value(store, key("big", kind="recording"))


async def test_writers_that_race_for_one_record_lose_no_change(shared_url):
    async def add_one(stored):
        await asyncio.sleep(0)
        return Record(b"%d" % (int(bytes(stored.body)) + 1 if stored else 1), 0, 4e9)

    async with real_cache(shared_url) as one, real_cache(shared_url) as two:
        writers, where = [it._core.vault.records for it in (one, two)], key("count", kind="pins")
        await asyncio.gather(*(it.update(where, add_one) for it in writers * 3))
        [stored] = await writers[0].read([where])
        assert bytes(stored.body) == b"6"
