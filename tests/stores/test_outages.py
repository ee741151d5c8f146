"""Real Redis in trouble. What an outage costs in time is measured by benchmarks/fleet.py."""

import asyncio

import pytest
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from tests.redis_servers import RedisCluster, RedisServer, free_port, wait_for
from tests.stores.support import bare_store, eventually, key, real_cache, source, step
from tests.support import FORMAT, context
from voicecache import Agent, AllowAll, StoreError
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words

CALLS = 200
TURNS = 2


async def calls_through(cache, fault):
    """Every call must hear every turn, with `fault` struck while their second turns start."""
    agent = Agent(
        cache,
        responder=FakeResponder(lambda request: f"{request.messages[-1].content}. Bye.", delay=0),
        synthesizer=FakeSynthesizer(delay=0),
        authority=AllowAll(),
    )
    second_turns = 0

    async def call(number):
        nonlocal second_turns
        sink = FakeSink()
        async with agent.conversation(context(subject=f"caller-{number}"), sink) as conversation:
            for turn in range(TURNS):
                second_turns += turn == 1
                if turn == 1 and second_turns == CALLS // 2:
                    fault()
                assert (await conversation.ask(f"{number}-{turn}")).outcome == "completed"
        assert sink.heard == " ".join(f"{number}-{turn}. Bye." for turn in range(TURNS))

    await asyncio.gather(*map(call, range(CALLS)))


async def recovered(cache, phrases=1):
    async def stores_and_finds():
        texts = [f"Back {number}." for number in range(phrases)]
        return {await source(cache, text, tenant="later") for text in texts} == {"hit"}

    await eventually(stores_and_finds)


def outage_cache(store, events):
    settings = {"lookup_timeout": 0.2, "memory_bytes": 0, "sink_timeout": 60, "queue_timeout": 60}
    return real_cache(store, on_event=events.append, **settings)


def breaker(events):
    return [event.outcome for event in events if event.name == "breaker"]


@pytest.mark.parametrize("fault", ["kill", "pause", "flush"])
async def test_every_turn_is_spoken_and_the_cache_comes_back(redis_server, fault):
    strike, mend = {
        "kill": (redis_server.kill, redis_server.start),
        "pause": (redis_server.pause, redis_server.resume),
        "flush": (redis_server.client.flushall, lambda: None),
    }[fault]
    events = []
    async with outage_cache(redis_server.url, events) as cache:
        await calls_through(cache, strike)
        assert fault == "flush" or breaker(events)[-1] == "open"
        mend()
        await recovered(cache)


async def test_a_cluster_loses_a_primary_serves_from_the_rest_and_follows_the_failover(tmp_path):
    async def some_hit():
        return "hit" in {await source(cache, f"Up {number}.") for number in range(12)}

    with RedisCluster(tmp_path, "--cluster-require-full-coverage", "no") as cluster:
        primary, events = cluster.nodes[0], []
        replica = cluster.add_replica(primary)
        async with outage_cache(cluster.url, events) as cache:
            await calls_through(cache, primary.kill)
            await eventually(some_hit)
            replica.cluster_command("FAILOVER", "TAKEOVER")
            await recovered(cache, phrases=20)
            assert replica.client.keys("*:speech:*")
            assert await cache.purge("later") >= 20


async def test_a_slot_that_moves_is_followed(tmp_path):
    with RedisCluster(tmp_path) as cluster:
        async with real_cache(cluster.url, memory_bytes=0) as cache:
            await step(cache, "Kept.")
            [old] = [node for node in cluster.nodes if node.client.keys("*:response:*")]
            new = next(node for node in cluster.nodes if node is not old)
            tag = old.client.keys("*:response:*")[0].split(b":")[1]
            names, identity = old.client.keys(b"*" + tag + b"*"), new.cluster_command("MYID")
            slot = old.cluster_command("KEYSLOT", names[0])
            new.cluster_command("SETSLOT", slot, "IMPORTING", old.cluster_command("MYID"))
            old.cluster_command("SETSLOT", slot, "MIGRATING", identity)
            old.client.migrate("127.0.0.1", new.port, names, 0, 5000)
            assert await step(cache) == ("hit", "Kept.")
            for node in (new, *cluster.nodes):
                node.cluster_command("SETSLOT", slot, "NODE", identity)
            assert await step(cache) == ("hit", "Kept.")
            assert await cache.purge("acme") == 1


async def test_a_sentinel_client_follows_a_demoted_primary(tmp_path):
    with RedisServer(tmp_path / "a") as old, RedisServer(tmp_path / "b") as new:
        address = ["127.0.0.1", old.port]

        class Discovery(redis.asyncio.Sentinel):
            async def discover_master(self, service_name):
                return tuple(address)

        def fail_over():
            new.client.replicaof("NO", "ONE")
            old.client.replicaof("127.0.0.1", new.port)
            address[1] = new.port

        new.client.replicaof(*address)
        wait_for(lambda: new.client.info("replication")["master_link_status"] == "up")
        client = Discovery([]).master_for("voice")
        async with outage_cache(client, []) as cache:
            await calls_through(cache, fail_over)
            await recovered(cache)
        await client.aclose()


async def test_a_process_starts_while_redis_is_down(redis_server, caplog):
    redis_server.kill()
    async with real_cache(redis_server.url, memory_bytes=0) as cache:
        assert await source(cache) == "computed" and "starting without the store" in caplog.text
        redis_server.start()
        await recovered(cache)


async def test_a_write_whose_reply_is_lost_is_not_sent_again(redis_server):
    """A replayed token could undo a later invalidation, whatever the client's retry policy."""

    async def relay(reader, writer):
        replies, commands = await asyncio.open_connection("127.0.0.1", redis_server.port)
        while data := await reader.read(65536):
            commands.write(data)
            reply = await replies.read(65536)
            if b"the token" in data:
                break
            writer.write(reply)
        writer.close()
        commands.close()

    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        client = redis.asyncio.Redis(
            host="127.0.0.1", port=port, protocol=2, retry=Retry(NoBackoff(), 5)
        )
        async with bare_store(client) as store:
            redis_server.client.config_resetstat()
            with pytest.raises(StoreError):
                await store.put(key(1), b"the token", ttl=600, fence=None)
        await client.aclose()
    assert redis_server.client.info("commandstats")["cmdstat_set"]["calls"] == 1


async def crowd(cache, tts, texts):
    async def listen(number, text):
        caller = context(subject=f"caller-{number}")
        async with cache.speech.speak(caller, tts, text, format=FORMAT, sharing="tenant") as speech:
            assert heard_words([frame async for piece in speech async for frame in piece]) == text

    await asyncio.gather(*(listen(*each) for each in enumerate(texts)))


async def test_a_thousand_misses_make_one_call_and_a_thousand_readers_none(redis_server):
    tts = FakeSynthesizer()
    for _ in ("misses", "readers"):
        async with real_cache(redis_server.url) as cache:
            await crowd(cache, tts, ["Thanks for calling."] * 1000)
        assert len(tts.requests) == 1
    # The journal is read on a timer, so a slow run counts more.
    assert redis_server.client.info("commandstats")["cmdstat_mget"]["calls"] < 200


async def test_a_burst_of_distinct_lookups_needs_few_connections(redis_server):
    tts, texts = FakeSynthesizer(delay=0), [f"{number}." for number in range(600)]
    for _ in ("misses", "readers"):
        async with real_cache(redis_server.url, queue_timeout=60) as cache:
            await crowd(cache, tts, texts)
            assert redis_server.client.info("clients")["connected_clients"] <= 5
        assert len(tts.requests) == 600


async def test_connections_that_the_server_closed_while_idle_cost_no_hit(
    redis_url, session_redis, cluster_url, session_cluster
):
    for url, servers in [(redis_url, [session_redis]), (cluster_url, session_cluster.nodes)]:
        async with real_cache(url, memory_bytes=0) as cache:
            await step(cache)
            for server in servers:
                server.client.client_kill_filter(_type="normal", skipme=True)
            await asyncio.sleep(0.01)
            assert (await step(cache))[0] == "hit"


async def test_a_process_starts_while_the_cluster_is_unreachable(session_cluster, cluster_url):
    seed = session_cluster.nodes[0]
    seed.client.config_set("port", free_port())  # the fixture's own connection stays up
    try:
        cache = await real_cache(cluster_url, memory_bytes=0).__aenter__()
        assert await source(cache) == "computed"
    finally:
        seed.client.config_set("port", seed.port)
    await recovered(cache, phrases=10)
    await cache.__aexit__()
