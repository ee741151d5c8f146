"""One suite, on every store, and what a user may get wrong in naming one."""

import subprocess

import pytest
import redis.asyncio

from tests.redis_servers import RedisServer, free_port
from tests.stores.support import bare_store, fill, key, real_cache, source, step, value
from voicecache import InputError, StoreError, VoiceCache
from voicecache.ports import Selector
from voicecache.testing import check_store


@pytest.fixture(params=["memory", "sqlite", "redis", "cluster"])
def url(request, tmp_path):
    embedded = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/cache.db"}
    return embedded.get(request.param) or request.getfixturevalue(f"{request.param}_url")


async def test_each_store_keeps_the_contract(url):
    async with bare_store(url) as store:
        await check_store(store)


@pytest.mark.parametrize("idle", [0, 20])
async def test_overlapping_selectors_count_an_entry_once(url, idle):
    keys = [key(0, owner="bb"), key(1, topic="dd"), key(2, kind="tool"), key(3, tenant="ee")]
    selectors = (
        Selector("aa", owner="bb"),
        Selector("aa", "speech", topic="cc"),
        Selector("aa", topic="dd"),
    )
    selectors += tuple(Selector("aa", topic=f"{number:04}") for number in range(idle))
    async with bare_store(url) as store:
        for each in keys:
            await fill(store, each)
        assert await store.purge(*selectors, dry_run=True) == 2
        assert await store.purge(*selectors) == 2
        assert [await value(store, each) for each in keys] == [None, None, b"value", b"value"]


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}])
@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_a_users_own_client_works_and_is_left_open(kind, options, redis_url, cluster_url):
    if kind == "redis":
        client = redis.asyncio.Redis.from_url(redis_url, **options)
    else:
        client = redis.asyncio.RedisCluster.from_url(cluster_url.replace("+cluster", ""), **options)
    for expected in ("computed", "hit"):
        async with real_cache(client) as cache:
            assert await source(cache) == expected
    await client.set("theirs", "1")
    async with real_cache(client) as cache:
        assert await cache.purge("acme") == 3  # a clip, its count, and the voice's speed
    assert await client.exists("theirs")
    await client.aclose()


async def test_tls_with_a_password(tmp_path):
    certificate, private = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(  # noqa: ASYNC221
        [
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=test", "-days", "1"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", private, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    port = free_port()
    tls = ("--tls-port", str(port), "--tls-auth-clients", "no")
    with RedisServer(
        tmp_path, *tls, "--tls-cert-file", certificate, "--tls-key-file", private
    ) as server:
        rules = "~vc1:* +@all -@dangerous +info +config|get +bgsave"
        server.client.execute_command(f"ACL SETUSER voice on >pass/word {rules}")
        url = f"rediss://voice:pass%2Fword@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        for expected in ("computed", "hit"):
            async with real_cache(url) as cache:
                assert await source(cache) == expected
        async with real_cache(url) as cache:
            assert await cache.purge("acme") == 3  # a clip, its count, and the voice's speed
        with pytest.raises(StoreError, match="refused the user name or the password"):
            async with real_cache(url.replace("pass%2Fword", "wrong")):
                pass


async def test_redis_needs_a_secret_and_says_how_to_make_one(redis_url, monkeypatch):
    with pytest.raises(InputError, match=r"VOICECACHE_SECRET.*token_urlsafe"):
        await VoiceCache(redis_url).__aenter__()
    monkeypatch.setenv("VOICECACHE_SECRET", "s" * 31)
    with pytest.raises(InputError, match=r"32 characters.*token_urlsafe"):
        await VoiceCache(redis_url).__aenter__()
    monkeypatch.setenv("VOICECACHE_SECRET", "s" * 32)
    async with VoiceCache(redis_url) as cache:
        assert await cache.stats() == {}


async def test_a_wrong_address_is_named_at_start_up(redis_url, cluster_url):
    for store, error, message in [
        (cluster_url.replace("+cluster", ""), StoreError, r"is a cluster: use a redis\+cluster"),
        (redis_url.replace("redis", "redis+cluster"), StoreError, "is not a cluster"),
        (f"{redis_url}/99", StoreError, "no database"),
        (f"{redis_url}?colour=hunter2", InputError, "wrong port, database or option"),
        ("redis://me:hunter2@127.0.0.1:port", InputError, "wrong port, database or option"),
        ("postgres://me:hunter2@127.0.0.1", InputError, "must be memory://"),
        ("sqlite:///", InputError, "must be memory://"),
        (redis.Redis.from_url(redis_url), InputError, "a redis.asyncio client"),
    ]:
        with pytest.raises(error, match=message) as raised:
            await real_cache(store).__aenter__()
        assert "hunter2" not in str(raised.value)


async def test_a_tenant_spreads_over_the_cluster(cluster_url, session_cluster):
    async with real_cache(cluster_url) as cache:
        for number in range(60):
            await source(cache, f"Phrase {number}.")
            await step(cache, request=[number])
    for kind in ("speech", "response"):
        held = [len(node.client.keys(f"*:{kind}:*")) for node in session_cluster.nodes]
        assert sum(held) == 60 and min(held) >= 8
