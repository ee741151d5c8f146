"""A store that is far away but steady, and servers that could never work."""

import asyncio
import contextlib

import pytest

from tests.redis_servers import RedisServer, wait_for
from tests.stores.support import RemoteStore, read, real_cache, source, step
from tests.support import open_cache, virtual
from voicecache import StoreError


class Distant(RemoteStore):
    """Like Redis, it takes a second round trip to make a tenant's first fence."""

    def __init__(self, latency):
        super().__init__(latency)
        self.tenants = set()

    async def get(self, keys):
        if keys[0].tenant not in self.tenants:
            await asyncio.sleep(self.latency)
            self.tenants.add(keys[0].tenant)
        return await super().get(keys)


async def use(cache, tenant):
    return {
        await source(cache, sharing="tenant", tenant=tenant),
        (await step(cache, tenant=tenant))[0],
        (await read(cache, tenant=tenant)).source,
    }


@pytest.mark.parametrize("round_trip", [0.02, 0.05])
@virtual
async def test_a_steady_distance_is_not_an_outage(round_trip):
    store, events = Distant(round_trip), []
    async with open_cache(store, on_event=events.append, memory_bytes=0) as cache:
        for tenant in "abcde":
            assert [await use(cache, tenant) for _ in range(2)] == [{"computed"}, {"hit"}]
    assert "breaker" not in {event.name for event in events}


@virtual
async def test_a_store_that_moves_away_is_soon_used_again():
    store = Distant(0.001)
    async with open_cache(store, memory_bytes=0) as cache:
        await use(cache, "a")
        store.latency = 0.05
        await use(cache, "a")
        await asyncio.sleep(2)
        assert await use(cache, "a") == {"hit"}


@virtual
async def test_a_late_answer_warms_the_memory_tier():
    store = RemoteStore()
    async with open_cache(store) as writer, open_cache(store) as cache:
        await step(writer, "Stored.")
        store.latency = 0.2
        assert (await step(cache))[0] == "computed"
        await asyncio.sleep(0.2)
        assert await step(cache) == ("hit", "Stored.")


@contextlib.asynccontextmanager
async def relayed(server, change):
    """The URL of a relay that passes each piece of a request through `change`."""

    async def pump(reader, writer, change):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(change(data))

    async def relay(reader, writer):
        replies, commands = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(pump(reader, commands, change), pump(replies, writer, bytes))

    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        yield f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_redis_6_is_refused(session_redis):
    """It takes a script's first line for Lua, as any version does once that is misspelt."""
    async with relayed(session_redis, lambda data: data.replace(b"#!lua", b"#?lua")) as url:
        with pytest.raises(StoreError, match=r"needs Redis 7\.0 or later"):
            await real_cache(url).__aenter__()


async def test_a_replica_is_refused(redis_server, tmp_path):
    with RedisServer(tmp_path / "b", "--replicaof", "127.0.0.1", str(redis_server.port)) as replica:
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
        with pytest.raises(StoreError, match="is a replica"):
            await real_cache(replica.url).__aenter__()


@pytest.mark.parametrize(
    "rules", ["~app:* +@all", "%R~vc1:* +@all", "~* +@all -@scripting", "~* +@all -@write"]
)
async def test_an_acl_that_bars_the_cache_is_refused(redis_server, rules):
    redis_server.client.execute_command(f"ACL SETUSER voice on >word {rules}")
    with pytest.raises(StoreError, match=r"ACL bars the cache.*~vc1:\*"):
        await real_cache(redis_server.url.replace("//", "//voice:word@")).__aenter__()
