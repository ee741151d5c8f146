"""Purges on real stores, as another process sees them."""

import asyncio

import pytest

from tests.redis_servers import RedisServer
from tests.stores.support import (
    bare_store,
    eventually,
    fill,
    key,
    read,
    real_cache,
    source,
    step,
    value,
)
from tests.support import FORMAT, context, speak
from voicecache import InputError, StoreError
from voicecache._storage.redis import store as redis_store
from voicecache.caches import Question
from voicecache.ports import Selector
from voicecache.testing import FakeSynthesizer

BOUND = 0.05


async def use(cache, **who):
    """The sources of a phrase, a second phrase, a reply and two tool results."""
    return [
        await source(cache, "Your result is ready, thank you.", **who),
        await source(cache, "Goodbye.", **who),
        (await step(cache, question=Question("Is it ready?"), **who))[0],
        (await read(cache, **who)).source,
        (await read(cache, name="orders", **who)).source,
    ]


@pytest.mark.parametrize(
    ("scope", "lost", "lost_by_another"),
    [
        ({}, {0, 1, 2, 3, 4}, {0, 1, 2, 3, 4}),
        ({"subject": "caller-1"}, {0, 1, 2, 3, 4}, set()),
        ({"tool": "balance"}, {3}, {3}),
        ({"tool": "balance", "subject": "caller-1"}, {3}, set()),
        ({"text": "your RESULT is ready,  thank you!"}, {0}, {0}),
        ({"text": "is it ready"}, {2}, {2}),
    ],
)
async def test_a_purge_reaches_its_scope_in_another_process(
    shared_url, scope, lost, lost_by_another
):
    callers = [({}, lost), ({"subject": "b"}, lost_by_another), ({"tenant": "other"}, set())]
    async with (
        real_cache(shared_url, purge_bound=BOUND) as cache,
        real_cache(shared_url) as operator,
    ):
        for who, _ in callers:
            await use(cache, **who)
        counted = await operator.purge("acme", **scope, dry_run=True)
        assert await operator.purge("acme", **scope) == counted > 0
        assert await operator.purge("acme", **scope, dry_run=True) == 0
        await asyncio.sleep(BOUND)
        for who, expected in callers:
            found = await use(cache, **who)
            assert {at for at, origin in enumerate(found) if origin != "hit"} == expected


async def test_a_fill_that_raced_a_purge_elsewhere_is_heard_but_not_kept(shared_url):
    tts = FakeSynthesizer(delay=0)
    finish, synthesize = asyncio.Event(), tts.synthesize

    async def held(request):
        async for item in synthesize(request):
            await finish.wait()
            yield item

    tts.synthesize = held
    async with real_cache(shared_url, share_after=1) as cache, real_cache(shared_url) as operator:
        async with cache.speech.speak(context(), tts, "Hello.", format=FORMAT) as utterance:
            piece = await anext(utterance)
            await operator.purge("acme", subject="caller-1")
            finish.set()
            assert len([frame async for frame in piece]) == 5
        await cache.flush()
        assert await operator.stats() == {} and await source(cache) == "computed"


async def test_erasing_a_subject_takes_its_count_toward_sharing(shared_url):
    async with real_cache(shared_url) as cache:
        await use(cache)
        await source(cache, "Goodbye.", subject="b")
        await cache.purge("acme", subject="caller-1")
        await cache.purge("acme", subject="b")
        assert set(await cache.stats()) == {"epoch"}  # random tokens of the tenant's tools
        assert [await source(cache, "Goodbye.", subject=who) for who in "cde"] == ["computed"] * 3


async def test_a_purge_by_text_reaches_the_openings_of_that_text():
    text = "Your parcel has been sent to the depot."
    async with real_cache("memory://", head_start=True, share_after=1) as cache:
        await source(cache, text)
        assert "opening" in await cache.stats()
        await cache.purge("acme", text=text)
        assert await cache.stats() == {}


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_a_dump_shows_nothing_in_clear_and_nothing_of_an_erased_subject(kind, tmp_path):
    def dump():
        if kind == "redis":
            server.client.save()
        return b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())

    who = {"tenant": "tenant-zebra", "subject": "subject-walrus", "voice": "voice-heron"}
    with RedisServer(tmp_path, "--rdbcompression", "no") as server:
        url = server.url if kind == "redis" else f"sqlite:///{tmp_path}/cache.db"
        async with real_cache(url) as cache:
            tts = FakeSynthesizer(delay=0)
            _, frames = await speak(cache, context(**who), tts, "Diagnosis pelican.")
            await step(cache, "Reply ocelot.", question=Question("Ask gecko"), **who)
            await read(cache, "Result narwhal", name="tool-ibex", **who)
            owner = cache._core.keys.owner(who["tenant"], who["subject"]).encode()
            words = b"zebra walrus heron pelican ocelot gecko narwhal ibex synthetic".split()
            assert [it for it in [*words, *frames] if it in dump()] == [] and owner in dump()
            await cache.purge(who["tenant"], subject=who["subject"])
            assert owner not in dump()


async def test_the_switch_reaches_another_process(shared_url):
    async with (
        real_cache(shared_url, purge_bound=BOUND) as cache,
        real_cache(shared_url) as operator,
    ):
        await source(cache, sharing="tenant")
        await operator.set_sharing(False)
        await operator.purge("other")
        await asyncio.sleep(BOUND)
        assert await source(cache, subject="b") == "computed"


async def test_a_purge_refuses_what_it_cannot_mean():
    async with real_cache("memory://") as cache:
        for scope in [
            {"subject": ""},
            {"text": " "},
            {"tool": "a", "text": "b"},
            {"text": "?!"},
        ]:
            with pytest.raises(InputError):
                await cache.purge("acme", **scope)


@pytest.fixture(params=["redis", "cluster"])
def scanned_url(request):
    return request.getfixturevalue(f"{request.param}_url")


async def stopped_before_its_scan(store, selector):
    """A purge that has raised its fence, and the event that lets it go on."""
    arrived, go_on, matches = asyncio.Event(), asyncio.Event(), store._matches

    async def held(doomed):
        arrived.set()
        await go_on.wait()
        async for keys in matches(doomed):
            yield keys

    store._matches = held
    purge = asyncio.create_task(store.purge(selector))
    await arrived.wait()
    return purge, go_on


async def test_during_a_scan_doomed_entries_are_hidden_and_nothing_is_stored(scanned_url):
    doomed, spared = key(1, owner="bb"), key(2)
    async with bare_store(scanned_url) as store, bare_store(scanned_url) as purger:
        await fill(store, doomed)
        await fill(store, spared)
        before = await store.touch(doomed)
        purge, go_on = await stopped_before_its_scan(purger, Selector("aa", owner="bb"))
        values, during = await store.get([doomed, spared])
        assert values == [None, b"value"]
        for fence in (before, during):
            assert not await store.put(key(3), b"a copy", ttl=600, fence=fence)
        go_on.set()
        assert await purge == 1
        assert len({before, during, await store.touch(doomed)}) == 3
        await fill(store, doomed)


async def test_a_purge_that_ends_does_not_uncover_one_that_goes_on(scanned_url):
    slow, quick = key(1, owner="bb"), key(2, owner="dd")
    async with bare_store(scanned_url) as store, bare_store(scanned_url) as purger:
        await fill(store, slow)
        await fill(store, quick)
        purge, go_on = await stopped_before_its_scan(purger, Selector("aa", owner="bb"))
        fence = await store.touch(quick)
        assert await store.purge(Selector("aa", owner="dd")) == 1
        assert await value(store, slow) is None and await store.touch(quick) != fence
        go_on.set()
        assert await purge == 1


async def test_a_purger_that_stops_frees_the_tenant_and_starts_again_if_it_wakes(
    redis_url, monkeypatch
):
    async def storable():
        return await store.put(key(2), b"a copy", ttl=600, fence=await store.touch(key(2)))

    async with bare_store(redis_url) as store, bare_store(redis_url) as purger:
        await fill(store, key(1))
        with monkeypatch.context() as patch:
            patch.setattr(redis_store, "PURGE_LEASE", 0.1)
            purge, go_on = await stopped_before_its_scan(purger, Selector("aa"))
        await eventually(storable)
        steps, mark = [], purger._mark
        purger._mark = lambda tenant, step, line: steps.append(step) or mark(tenant, step, line)
        go_on.set()
        assert await purge == 2 and steps == ["end", "begin", "end"]


async def test_a_full_redis_is_still_read_and_purged(redis_server):
    async with real_cache(redis_server.url, memory_bytes=0) as cache:
        await step(cache, "Old.")
        redis_server.client.delete(*redis_server.client.keys("*:fence"))
        redis_server.client.config_set("maxmemory", 1)
        assert await step(cache) == ("hit", "Old.")
        assert [(await step(cache, request="new"))[0] for _ in range(2)] == ["computed"] * 2
        assert await cache.purge("acme") == 1


async def test_a_full_redis_still_takes_invalidations_and_the_switch(redis_server):
    async with real_cache(redis_server.url) as one, real_cache(redis_server.url) as other:
        await read(other, "old")
        await source(one, sharing="tenant")
        redis_server.client.config_set("maxmemory", 1)
        await one.tools.invalidate(context(), "balance")
        assert (await read(other, "new")).value == "new"
        await one.set_sharing(False)
    async with real_cache(redis_server.url) as started:
        assert await source(started, subject="b") == "computed"


async def test_a_purge_that_fails_says_so(redis_server):
    async with real_cache(redis_server.url) as cache:
        redis_server.kill()
        with pytest.raises(StoreError, match="Redis"):
            await cache.purge("acme")
