"""On SQLite, an invalidation goes ahead of fills and purges, and a purge leaves no bytes."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.stores.support import RemoteStore, bare_store, key, read, real_cache, step
from tests.support import context, open_cache, virtual
from voicecache import AllowAll, StoreError
from voicecache.ports import Selector


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/cache.db"


@pytest.fixture
def other(tmp_path):
    """Another program's connection to the file."""
    with closing(sqlite3.connect(tmp_path / "cache.db", isolation_level=None)) as db:
        yield db


async def test_an_invalidation_goes_ahead_of_queued_fills(url, other):
    async with bare_store(url) as store:
        fence = await store.touch(key(0))
        other.execute("BEGIN IMMEDIATE")
        puts = [store.put(key(it), bytes(50_000), ttl=600, fence=fence) for it in range(370)]
        puts.append(store.put(key("token", kind="epoch"), b"token", ttl=600, fence=None))
        queued = asyncio.gather(*puts)
        await asyncio.sleep(0.1)
        other.execute("ROLLBACK")
        assert all(await queued)
    [[place]] = other.execute("SELECT id FROM entry WHERE kind = 'epoch'")
    assert place < 100


async def test_an_invalidation_lands_in_the_middle_of_a_large_purge(url, other):
    def left():
        return other.execute("SELECT count(*) FROM entry WHERE tenant = 'bb'").fetchone()[0]

    async with bare_store(url) as worker, bare_store(url) as operator:
        other.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
            INSERT INTO entry SELECT NULL, 'bb', 'speech', '-', '-', i, 1, 9e9, 0, 0 FROM n"""
        )
        late = key("late", tenant="bb")
        fence = await worker.touch(late)
        purge = asyncio.create_task(operator.purge(Selector("bb")))
        while left() == 60_000:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        await worker.put(key("token", kind="epoch"), b"token", ttl=600, fence=None)
        assert left() > 0
        stored = await worker.put(late, b"raced the purge", ttl=600, fence=fence)
        assert (await purge, left()) == (60_000 + stored, 0)


@virtual
async def test_a_write_says_that_its_invalidation_was_not_stored_and_it_is_retried():
    async def pay(cache):
        async def run(idempotency_key):
            return "paid"

        gate = cache.gate(context(), AllowAll())
        return await cache.tools.write(
            context(), run, name="pay", invalidates=["balance"], gate=gate
        )

    class FullDisk(RemoteStore):
        full = False

        async def put(self, key, value, **how):
            if self.full:
                raise StoreError("database or disk is full")
            return await super().put(key, value, **how)

    store = FullDisk()
    async with open_cache(store) as one, open_cache(store) as other:
        assert (await pay(one)).invalidated
        await read(other, "old")
        store.full = True
        result = await pay(one)
        assert (result.outcome, result.invalidated) == ("applied", False)
        store.full = False
        await asyncio.sleep(0.6)
        assert (await read(other, "new")).value == "new"


async def test_a_purge_succeeds_only_once_the_bytes_are_gone(url, other, tmp_path, monkeypatch):
    def on_disk():
        return owner in (tmp_path / "cache.db-wal").read_bytes()

    async with real_cache(url) as cache:
        await step(cache, subject="ann")
        owner = cache._core.keys.owner("acme", "ann").encode()
        other.execute("BEGIN")
        other.execute("SELECT * FROM entry").fetchall()
        monkeypatch.setattr("voicecache._storage.database.LOCK_SECONDS", 1)
        with pytest.raises(StoreError, match="bytes stay on the disk"):
            await cache.purge("acme", subject="ann")
        assert on_disk()
        other.execute("ROLLBACK")
        await cache.purge("acme", subject="ann")
        assert not on_disk()
