"""The memory and SQLite stores: caps, bad files, a full disk, locks and killed writers."""

import asyncio
import random
import sqlite3
import stat
import sys
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.docs_examples import ROOT
from tests.stores.support import bare_store, fill, key, real_cache, source, step, value
from tests.support import FORMAT, context
from voicecache import StoreError
from voicecache._storage.lru import ENTRY_OVERHEAD, SegmentedLru
from voicecache.testing import FakeSynthesizer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
async def test_one_off_entries_do_not_flush_hot_ones_or_pass_the_cap(kind, url):
    async with bare_store(url if kind == "sqlite" else "memory://", store_bytes=100_000) as store:
        hot = [key(f"hot {number}") for number in range(10)]
        for each in hot:
            await fill(store, each, bytes(4000))
            await value(store, each)
        fence = await store.touch(hot[0])
        for number in range(200):
            assert await store.put(key(number), bytes(4000), ttl=600, fence=fence)
        assert all([await value(store, each) for each in hot])
        assert await value(store, key(199)) and not await value(store, key(0))
        assert 80_000 < (await store.usage())["speech"].bytes <= 100_000
        assert not await store.put(key("huge"), bytes(100_000), ttl=600, fence=fence)


async def test_a_phrase_served_from_memory_stays_in_the_store(url):
    async with real_cache(url, store_bytes=40_000, share_after=0, purge_bound=600) as cache:
        assert [await source(cache, "Hot.") for _ in range(2)] == ["computed", "hit"]
        for number in range(30):
            await source(cache, f"Once {number}.")
    async with real_cache(url) as cache:
        assert [await source(cache, text) for text in ("Hot.", "Once 0.")] == ["hit", "computed"]


@given(st.lists(st.tuples(st.sampled_from("pgd"), st.integers(0, 9), st.integers(0, 6000))))
def test_the_map_accounts_for_every_byte(steps):
    lru = SegmentedLru(10_000)
    for action, name, size in steps:
        if action == "p":
            assert lru.put(name, size, size) and dict(lru.items())[name] == size
        elif action == "g":
            assert dict(lru.items()).get(name) == lru.get(name)
        else:
            lru.discard(name)
        assert lru.bytes == sum(size + ENTRY_OVERHEAD for _, size in lru.items()) <= 10_000


async def test_the_files_are_private_and_the_secret_outlives_the_process(url, tmp_path):
    for expected in ("computed", "hit"):
        async with real_cache(url, secret=None) as cache:
            assert await source(cache) == expected
            assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    (tmp_path / "cache.db.key").write_text("short")
    with pytest.raises(StoreError, match=r"cache\.db\.key: the secret is damaged"):
        await real_cache(url, secret=None).__aenter__()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not a database"),
        ("CREATE TABLE orders (id)", "belongs to another program"),
        ("PRAGMA application_id = 1448040515; PRAGMA user_version = 2", "newer voicecache"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_and_left_alone(path, url, script, message):
    if script is None:
        path.write_text("Dear diary, " * 100)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=rf"cache\.db: .*{message}"):
        await real_cache(url, secret=None).__aenter__()
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["missing/cache.db", "."])
async def test_a_place_where_no_file_can_be_is_named(tmp_path, name):
    with pytest.raises(StoreError, match=str(tmp_path)):
        await real_cache(f"sqlite:///{tmp_path}/{name}").__aenter__()


async def limit_pages(cache, pages):
    """Past the limit, SQLite reports a full disk."""
    store = cache._open.opened.store
    await store._run(
        store._writes, lambda db: db.execute(f"PRAGMA max_page_count = {pages}").close()
    )


async def test_a_full_disk_costs_new_entries_and_nothing_else(url, caplog):
    async with real_cache(url, memory_bytes=0) as cache:
        await source(cache, "Old.")
        await limit_pages(cache, 1)
        new = "A new phrase that needs pages of its own."
        assert [await source(cache, new) for _ in range(4)] == ["computed"] * 4
        assert await source(cache, "Old.") == "hit"
        assert caplog.text.count("disk is full") == 1
        await limit_pages(cache, 100_000)
        assert [await source(cache, new) for _ in range(2)] == ["computed", "hit"]


async def test_a_held_lock_stops_neither_the_loop_nor_a_call(path, url):
    async def heard(text):
        tts = FakeSynthesizer(delay=0)
        async with cache.speech.speak(context(), tts, text, format=FORMAT) as utterance:
            return [piece.source async for piece in utterance if [it async for it in piece]]

    async with real_cache(url, memory_bytes=0) as cache:
        await source(cache, "Old.")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert await heard("New. Old.") == ["computed", "hit"]
            other.execute("ROLLBACK")
        await cache.flush()
        # The write outlived the lock, so the call above cannot have waited for it to give up.
        assert await heard("New.") == ["hit"]


async def test_a_damaged_file_costs_only_hits(path, url):
    async with real_cache(url) as cache:
        for number in range(20):
            await step(cache, f"Reply {number}. " * 500, request=[number])
    data, chance = bytearray(path.read_bytes()), random.Random(1)
    for _ in range(200):
        data[chance.randrange(len(data) // 2, len(data))] ^= 0xFF
    path.write_bytes(data)
    async with real_cache(url) as cache:
        replies = [f"Reply {number}. " * 500 for number in range(20)]
        found = [await step(cache, reply, request=[at]) for at, reply in enumerate(replies)]
    assert [text for _, text in found] == replies
    assert "computed" in {origin for origin, _ in found}


async def test_eight_processes_killed_at_random_leave_nothing_damaged(path, url):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.stores.killed_writers", url, cwd=ROOT, stdout=-1, stderr=-1
    )
    output, errors = await process.communicate()
    said = Counter(output.decode().split())
    assert (process.returncode, errors.decode()) == (0, "")
    assert said["killed"] == 32 and said["hit"] > 20 and said["stored"] > 20
    assert set(said) <= {"killed", "hit", "missing", "stored", "refused"}
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        counted = "SELECT coalesce(sum(size), 0), count(*) FROM entry"
        kept = "SELECT size, (SELECT count(*) FROM value) FROM total"
        assert db.execute(counted).fetchone() == db.execute(kept).fetchone()
