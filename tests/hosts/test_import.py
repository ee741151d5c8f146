"""An archive, made by calls in a host and heard by the first call on another store."""

from tests.archive.support import OTHER_SECRET
from tests.hosts.drivers import Host
from tests.stores.support import real_cache

TEXT = "Thanks for calling. We are open from nine until five today."


async def test_the_first_call_after_an_import_asks_the_vendor_for_nothing(
    host, rig, tmp_path, redis_url
):
    async def heard(subject):
        async with Host(host.name, rig).call(subject=subject) as call:
            await call.say(TEXT)
            words = call.heard
        await rig.cache.flush()
        return words

    async with real_cache(f"sqlite:///{tmp_path}/cache.db") as rig.cache:
        before = [await heard(subject) for subject in ("ann", "bob", "cyd")]
        await rig.cache.export_archive("acme", tmp_path / "acme.zip")
    async with real_cache(redis_url, secret=OTHER_SECRET) as operator:
        await operator.import_archive(tmp_path / "acme.zip")
    requests = len(host.vendors.spoken)
    async with real_cache(redis_url, secret=OTHER_SECRET) as rig.cache:
        assert await heard("dee") == before[0] != []
    assert len(host.vendors.spoken) == requests
