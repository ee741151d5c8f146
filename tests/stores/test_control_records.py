"""A control record that is evicted, rolled back or from another secret gives a miss."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from tests.answers import support as answers
from tests.cli.test_operator import FAKE, run
from tests.redis_servers import RedisCluster, RedisServer, wait_for
from tests.stores.support import eventually, read, real_cache, source, step
from tests.support import SECRET, context
from voicecache import Settings, StoreError
from voicecache._storage.redis import durability

BOUND = 0.05
OTHER_SECRET = "n" * 32
ASKED, REWORDED = "where is the station", "um where's the station please"


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command on a store, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    (tmp_path / "phrases.txt").write_text("Welcome.\nGoodbye.\n")

    async def command(url, *words):
        monkeypatch.setenv("VOICECACHE_STORE", url)
        done = await run(*words, *(("phrases.txt", *FAKE) if words == ("warm",) else ()))
        assert done.exit_code == 0
        return done.stdout

    return command


async def shares(cache):
    request = os.urandom(8).hex()
    for subject in ("ann", "bob"):
        origin, _ = await step(cache, request=request, sharing="tenant", subject=subject)
    return origin == "hit"


async def flood(cache, megabytes):
    for _ in range(megabytes * 25):
        await step(cache, "x" * 40_000, request=os.urandom(8).hex())


@pytest.fixture(params=["sqlite", "volatile-lfu", "allkeys-lfu", "allkeys-lru"])
def small_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/cache.db"
        return
    with RedisServer(tmp_path, "--maxmemory", "5mb", "--maxmemory-policy", request.param) as server:
        yield server.url


async def test_the_switch_outlasts_a_flood_of_private_replies(small_url, command):
    async with real_cache(small_url, store_bytes=2**21, purge_bound=600) as worker:
        await command(small_url, "sharing", "off")
        await flood(worker, 10)
        assert not await shares(worker)
    async with real_cache(small_url) as started:
        assert not await shares(started)


async def test_a_withdrawal_outlasts_a_flood_of_private_replies(small_url, command):
    settings = Settings(store_bytes=2**21, lookup_timeout=5)
    async with real_cache(small_url, store_bytes=2**21) as worker:
        await command(small_url, "answers", "withdraw", REWORDED, "--tenant", "acme")
        await flood(worker, 10)
    async with answers.open_answers(small_url, cache={"settings": settings}) as started:
        await answers.ask(started, ASKED)
        assert await answers.source(started, REWORDED) == "computed"
        assert await answers.source(started, f"hi {ASKED}") == "similar"


def evict(server, *kinds):
    """As an `allkeys` policy may, while another program fills the server."""
    server.client.delete(*(it for kind in kinds for it in server.client.keys(f"*:{kind}:*")))


@pytest.mark.parametrize("then_rolled_back", [False, True])
async def test_orders_that_no_process_remembers_stop_sharing_and_matching(
    redis_server, command, caplog, then_rolled_back
):
    url = redis_server.url
    async with answers.open_answers(url) as earlier:
        await step(earlier, "Erased.", subject="ann")
        assert await shares(earlier)
    await command(url, "answers", "withdraw", REWORDED, "--tenant", "acme")
    await command(url, "sharing", "off")
    evict(redis_server, "switch", "withdrawal")
    if then_rolled_back:
        redis_server.client.save()
        await command(url, "purge", "--tenant", "acme", "--subject", "ann", "--yes")
        redis_server.kill()
        redis_server.start()
    for _ in range(2):
        async with answers.open_answers(url) as started:
            assert not await shares(started)
            await answers.ask(started, ASKED)
            assert await answers.source(started, f"{REWORDED}!") != "similar"
            assert (await step(started, "New.", subject="ann"))[1] == "New."
    assert "run `voicecache sharing on`" in caplog.text
    await command(url, "sharing", "on")
    async with answers.open_answers(url) as started:
        assert await shares(started)
        assert await answers.source(started, f"hi {ASKED}") == "similar"


async def test_a_process_that_remembers_the_journal_restores_it_for_one_that_does_not(redis_server):
    url = redis_server.url
    async with real_cache(url, purge_bound=600) as worker:
        await step(worker)
        evict(redis_server, "switch")
        async with real_cache(url) as started:
            assert not await shares(started)
    async with real_cache(url) as started:
        assert await shares(started)


async def test_workers_that_start_before_a_new_redis_share(redis_server):
    redis_server.kill()
    async with real_cache(redis_server.url) as one, real_cache(redis_server.url) as two:
        redis_server.start()
        await asyncio.gather(*(eventually(lambda it=it: shares(it), 20) for it in (one, two)))


@pytest.mark.parametrize("small_url", ["sqlite", "volatile-lfu"], indirect=True)
async def test_warmed_speech_outlasts_a_flood_of_reused_replies(small_url, command):
    await command(small_url, "warm")
    async with real_cache(small_url, store_bytes=2**21, memory_bytes=0) as worker:
        for number in range(200):
            for _ in range(3):
                await step(worker, "x" * 40_000, request=[number])
        assert await source(worker, "Welcome.") == "hit"


async def test_a_command_evicts_nothing(tmp_path, command, monkeypatch):
    url = f"sqlite:///{tmp_path}/cache.db"
    async with real_cache(url) as cache:
        await flood(cache, 1)
        monkeypatch.setenv("VOICECACHE_CACHE__STORE_BYTES", "100000")
        await command(url, "warm")
        await command(url, "sharing", "off")
        await command(url, "answers", "withdraw", "hello", "--tenant", "acme")
        assert (await cache.stats())["response"].entries == 25


@pytest.fixture(params=["restart", "restart without INFO", "failover", "cluster restart"])
def history(request, tmp_path):
    """A store's URL, a function that marks a moment, and one that takes the store back to it."""

    def restart():
        for server in servers:
            server.kill()
            assert server.start()
        for server in servers if "cluster" in request.param else ():
            wait_for(lambda: b"cluster_state:ok" in server.cluster_command("INFO"))  # noqa: B023

    def save():
        for server in servers:
            server.client.save()

    if "cluster" in request.param:
        with RedisCluster(tmp_path) as cluster:
            servers = cluster.nodes
            yield cluster.url, save, restart
        return
    acl = ("--user", "voice", "on", ">word", "~vc1:*", "+@all", "-@dangerous")
    with RedisServer(tmp_path / "a", *acl) as primary, RedisServer(tmp_path / "b") as replica:
        servers = [primary]

        def lag():
            replica.client.replicaof("127.0.0.1", primary.port)
            wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
            replica.client.replicaof("127.0.0.1", replica.bus_port)  # where nothing listens

        def fail_over():
            primary.kill()
            replica.client.replicaof("NO", "ONE")
            replica.client.config_set("port", primary.port)

        if request.param == "failover":
            yield primary.url, lag, fail_over
        else:
            user = "voice:word@" if "INFO" in request.param else ""
            yield primary.url.replace("//", f"//{user}"), save, restart


async def is_back(cache):
    async def stores():
        return (await step(cache, tenant="later"))[0] == "hit"

    await eventually(stores)


async def test_a_rollback_undoes_no_purge_or_write_and_costs_no_warmed_phrase(history, command):
    url, mark, go_back = history
    await command(url, "warm")
    async with real_cache(url, memory_bytes=0) as worker:
        await step(worker, "Erased.", subject="ann")
        await read(worker, "old balance")
        mark()
        await worker.purge("acme", subject="ann")
        await worker.tools.invalidate(context(), "balance")
    await asyncio.to_thread(go_back)
    async with real_cache(url) as started:
        assert set(await started.stats()) == {"speech"}
        assert await step(started, "New.", subject="ann") == ("computed", "New.")
        assert (await read(started, "new balance")).value == "new balance"
        assert await source(started, "Welcome.") == "hit" and await shares(started)


@pytest.mark.parametrize("history", ["restart", "failover"], indirect=True)
async def test_a_running_process_repeats_the_orders_that_a_rollback_lost(history, command):
    url, mark, go_back = history
    await command(url, "warm")
    async with real_cache(url, purge_bound=BOUND, memory_bytes=0) as worker:
        await step(worker, "Erased.", subject="ann")
        mark()
        await command(url, "purge", "--tenant", "acme", "--subject", "ann", "--yes")
        await command(url, "purge", "--tenant", "acme", "--text", "Goodbye.", "--yes")
        await command(url, "answers", "withdraw", REWORDED, "--tenant", "acme")
        await command(url, "sharing", "off")
        await asyncio.sleep(BOUND)
        assert not await shares(worker)
        await asyncio.to_thread(go_back)

        async def is_off():
            return "Sharing is off" in await command(url, "stats")

        await eventually(is_off)  # although the worker is idle
        await is_back(worker)
        assert await step(worker, "New.", subject="ann") == ("computed", "New.")
    await command(url, "sharing", "on")
    async with answers.open_answers(url) as started:
        assert [await source(started, it) for it in ("Welcome.", "Goodbye.")] == ["hit", "computed"]
        await answers.ask(started, ASKED)
        assert await answers.source(started, REWORDED) == "computed"


@pytest.mark.parametrize("history", ["restart"], indirect=True)
async def test_a_plain_restart_keeps_the_switch_and_withdrawals(history, command):
    url, save, restart = history
    await command(url, "sharing", "off")
    await command(url, "answers", "withdraw", REWORDED, "--tenant", "acme")
    save()
    restart()
    assert "Sharing is off" in await command(url, "stats")
    await command(url, "sharing", "on")
    async with answers.open_answers(url) as started:
        await answers.ask(started, ASKED)
        assert await answers.source(started, REWORDED) == "computed"


async def test_an_order_is_saved_before_it_reports_success(redis_server, command):
    redis_server.client.config_set("save", "3600 1")
    await command(redis_server.url, "sharing", "off")
    redis_server.kill()
    redis_server.start()
    async with real_cache(redis_server.url) as started:
        assert not await shares(started)


async def test_an_order_fails_until_the_replicas_have_it(redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr(durability, "TIMEOUT", 0.3)
    with RedisServer(tmp_path / "replica") as replica:
        replica.client.replicaof("127.0.0.1", redis_server.port)
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
        async with real_cache(redis_server.url) as cache:
            replica.pause()
            with pytest.raises(StoreError, match="in force, but"):
                await cache.set_sharing(False)
            assert not await shares(cache)
            replica.resume()
            monkeypatch.undo()
            await cache.set_sharing(False)
        redis_server.kill()
        replica.client.replicaof("NO", "ONE")
        async with real_cache(replica.url) as started:
            assert not await shares(started)


@pytest.mark.parametrize("off", [True, False])
async def test_after_a_flush_sharing_is_as_it_was(redis_server, off):
    async with real_cache(redis_server.url, purge_bound=BOUND) as worker:
        await worker.set_sharing(not off)
        redis_server.client.flushall()
        await asyncio.to_thread(wait_for, lambda: redis_server.client.keys("*:switch:*"), 10)
        async with real_cache(redis_server.url) as started:
            assert await shares(started) is not off
        if not off:
            await eventually(lambda: shares(worker))


async def test_a_second_secret_is_refused_until_the_store_is_emptied(shared_url):
    async with real_cache(shared_url) as first:
        with pytest.raises(StoreError, match=r"another secret.*VOICECACHE_SECRET"):
            await real_cache(shared_url, secret=OTHER_SECRET).__aenter__()
        assert [(await step(first))[0] for _ in range(2)] == ["computed", "hit"]


async def test_two_deployments_take_a_database_each_and_a_flush_rotates_a_secret(redis_server):
    one, two = f"{redis_server.url}/0", f"{redis_server.url}/1"
    for expected in ("computed", "hit"):
        async with real_cache(one) as first, real_cache(two, secret=OTHER_SECRET) as second:
            assert [(await step(it))[0] for it in (first, second)] == [expected] * 2
    redis_server.client.flushdb()
    async with (
        real_cache(one, secret="r" * 32) as first,
        real_cache(two, secret=OTHER_SECRET) as second,
    ):
        assert [(await step(it))[0] for it in (first, second)] == ["computed", "hit"]


async def test_a_second_secret_that_started_during_an_outage_stops_using_the_store(
    redis_server, caplog
):
    async def noticed():
        await read(second, "old")
        return "another secret" in caplog.text

    async with real_cache(redis_server.url):
        redis_server.client.save()
    redis_server.kill()
    async with real_cache(redis_server.url, secret=OTHER_SECRET) as second:
        redis_server.start()
        await eventually(noticed, 20)
        assert (await read(second, "new")).value == "new"
        with pytest.raises(StoreError, match="another secret"):
            await second.purge("acme")


async def test_a_deleted_key_file_is_not_replaced_by_another_secret(tmp_path):
    url, key_file = f"sqlite:///{tmp_path}/cache.db", tmp_path / "cache.db.key"
    async with real_cache(url, secret=None):
        key_file.unlink()
        with pytest.raises(StoreError, match=r"cache\.db\.key is missing"):
            await real_cache(url, secret=None).__aenter__()
    assert not key_file.exists()


@pytest.mark.parametrize("deleted", ["cache.db", "cache.db*"])
async def test_a_worker_follows_a_deleted_file(tmp_path, deleted):
    url = f"sqlite:///{tmp_path}/cache.db"
    async with real_cache(url, secret=None, purge_bound=BOUND) as worker:
        await read(worker, "old")
        for file in tmp_path.glob(deleted):
            file.unlink()
        if "*" in deleted:
            await read(worker, "old")
        async with real_cache(url, secret=None) as other:
            await other.tools.invalidate(context(), "balance")
            assert (await read(worker, "new")).value == "new"
            await step(worker, subject="ann")
            assert await other.purge("acme", subject="ann") == 1


async def test_a_worker_uses_no_entry_of_an_older_copy_that_replaced_its_file(tmp_path):
    path, copy = tmp_path / "cache.db", tmp_path / "copy.db"
    async with real_cache(f"sqlite:///{path}") as worker:
        await step(worker, "Erased.")
    copy.write_bytes(path.read_bytes())
    async with real_cache(f"sqlite:///{path}") as worker:
        await worker.purge("acme")
        copy.replace(path)
        assert await step(worker, "New.") == ("computed", "New.")
    async with real_cache(f"sqlite:///{path}") as started:
        assert await step(started) == ("hit", "New.")


@pytest.mark.parametrize("damage", ["header", "second half", "an index"])
@pytest.mark.parametrize("off", [True, False])
async def test_a_corrupt_file_is_set_aside_and_rebuilt(tmp_path, command, caplog, damage, off):
    path = tmp_path / "cache.db"
    url = f"sqlite:///{path}"
    await command(url, "warm")
    async with real_cache(url) as cache:
        await flood(cache, 1)
        await cache.set_sharing(not off)
    with closing(sqlite3.connect(path)) as db:
        [[page]] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'entry_use'")
    data = bytearray(path.read_bytes())
    if damage == "second half":
        del data[len(data) // 2 :]
    else:
        start = 0 if damage == "header" else (page - 1) * 4096
        data[start : start + 100] = b"\xff" * 100
    path.write_bytes(data)
    async with real_cache(url, memory_bytes=0) as cache:
        await is_back(cache)
    [aside] = tmp_path.glob("cache.db.corrupt-*")
    error, *advice = [it.getMessage() for it in caplog.records if it.levelname == "ERROR"]
    assert str(aside) in error and len(advice) == (damage != "an index")
    async with real_cache(url) as started:
        salvaged = damage == "an index" and not off
        assert await shares(started) is salvaged
        assert (await source(started, "Welcome.") == "hit") is salvaged
        await started.purge("acme", subject="caller-1")
    assert not aside.exists()
