"""What each released format looks like, as fixed bytes. Add new files; never rewrite these."""

import gzip
import json
from pathlib import Path

import pytest
import redis

from tests.answers import support as answers
from tests.docs_examples import blocks, run_block
from tests.stores.support import read, real_cache, source, step
from tests.support import SECRET, context, speak
from voicecache import Settings, StoreError
from voicecache.ports import Audio, Done, Word

FIXED = Path(__file__).parent / "formats"
WRITTEN = 1_800_000_000.0
AUDIO = bytes(range(160)) * 2
STORED = [
    ("hit", AUDIO, [Word("Café.", 0.0, 0.015625)]),
    "hit",
    ("hit", "Naïve reply."),
    ("hit", {"cents": 5}),
]


class Voice:
    revision, word_times = "1", True

    async def synthesize(self, request):
        yield Word(request.text, 0.0, 0.015625)
        yield Audio(AUDIO, request.format)
        yield Done()


async def exercise(cache, writing=False):
    pieces, frames = await speak(cache, context(), Voice(), "Café.")
    result = await read(cache, {"cents": 5} if writing else None)
    return [
        (pieces[0].source, b"".join(frames), pieces[0].words),
        await source(cache, "Welcome.", tts=Voice(), sharing="tenant", subject=str(writing)),
        await step(cache, "Naïve reply." if writing else "Another."),
        (result.source, result.value),
    ]


async def check(url):
    async with real_cache(url, clock=lambda: WRITTEN + 60, share_after=2) as cache:
        assert await exercise(cache) == STORED
        # Neither the words nor the author of such an entry is known, so none can be ruled out.
        assert await cache.purge("acme", text="CAFÉ", dry_run=True) >= 3
        assert await cache.purge("acme", subject="caller-1") == 6
        assert set(await cache.stats()) <= {"epoch"}


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def restore(request, tmp_path):
    """Gives the URL of a store that holds the fixed entries of a name."""

    def restore(name):
        if request.param == "sqlite":
            packed = (FIXED / f"{name}.sqlite.gz").read_bytes()
            (tmp_path / "old.db").write_bytes(gzip.decompress(packed))
            return f"sqlite:///{tmp_path}/old.db"
        url = request.getfixturevalue(f"{request.param}_url")
        kind = redis.Redis if request.param == "redis" else redis.RedisCluster
        fixed = json.loads((FIXED / f"{name}.json").read_text())[request.param]
        with kind.from_url(url.replace("+cluster", "")) as client:
            client.script_flush()  # as on a server that only an older release has used
            for key, value in fixed.items():
                client.set(key, bytes.fromhex(value), ex=3600)
        return url

    return restore


async def test_entries_of_format_1_are_read(restore):
    await check(restore("1"))


async def test_a_switch_and_a_withdrawal_of_format_1_hold(restore):
    url, clock = restore("1-controls"), lambda: WRITTEN + 60
    with pytest.raises(StoreError, match="another secret"):
        await real_cache(url, secret="n" * 32, clock=clock).__aenter__()
    settings = Settings(lookup_timeout=5)
    async with answers.open_answers(url, cache={"clock": clock, "settings": settings}) as cache:
        off = await source(cache, "Welcome.", tts=Voice(), sharing="tenant", subject="other")
        await cache.set_sharing(True)
        assert (off, await exercise(cache)) == ("computed", STORED)
        await answers.ask(cache, "where is the station")
        assert await answers.source(cache, "hi where is the station") == "similar"
        assert await answers.source(cache, "um where's the station please") == "computed"


@pytest.mark.parametrize("restore", ["redis"], indirect=True)
async def test_a_withdrawal_of_format_1_outlasts_its_record(restore, session_redis):
    url, clock = restore("1-controls"), lambda: WRITTEN + 60
    async with real_cache(url, clock=clock) as cache:
        await cache.set_sharing(True)
    session_redis.client.delete(*session_redis.client.keys("*:withdrawal:*"))
    settings = Settings(lookup_timeout=5)
    async with answers.open_answers(url, cache={"clock": clock, "settings": settings}) as cache:
        await answers.ask(cache, "where is the station")
        assert await answers.source(cache, "hi where is the station") == "similar"
        assert await answers.source(cache, "um where's the station please") == "computed"


@pytest.mark.parametrize("restore", ["redis"], indirect=True)
async def test_public_speech_of_format_1_outlasts_a_restart_after_the_upgrade(
    restore, session_redis
):
    url, sources = restore("1"), []
    for _ in range(2):
        async with real_cache(url, clock=lambda: WRITTEN + 60) as cache:
            kinds = {kind: usage.entries for kind, usage in (await cache.stats()).items()}
            sources.append(await source(cache, "Welcome.", tts=Voice(), sharing="tenant"))
        session_redis.client.script_flush()  # which is how a restart shows
    assert sources == ["hit", "hit"] and kinds == {"speech": 1}


async def test_the_example_of_the_manual_erases_a_subject(redis_url, monkeypatch):
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    async with real_cache(redis_url) as cache:
        await step(cache, subject="account-7")
    [example] = blocks("docs/operations.md")
    assert (await run_block(example, url=redis_url))["erased"] == 1
