"""What each released format looks like, as fixed bytes. Add new files; never rewrite these."""

import gzip
import json
from pathlib import Path

import redis

from tests.docs_examples import blocks, run_block
from tests.stores.support import read, real_cache, source, step
from tests.support import SECRET, context, speak
from voicecache.ports import Audio, Done, Word

FIXED = Path(__file__).parent / "formats"
WRITTEN = 1_800_000_000.0
AUDIO = bytes(range(160)) * 2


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
        assert await exercise(cache) == [
            ("hit", AUDIO, [Word("Café.", 0.0, 0.015625)]),
            "hit",
            ("hit", "Naïve reply."),
            ("hit", {"cents": 5}),
        ]
        # Neither the words nor the author of such an entry is known, so none can be ruled out.
        assert await cache.purge("acme", text="CAFÉ", dry_run=True) >= 3
        assert await cache.purge("acme", subject="caller-1") == 6
        assert set(await cache.stats()) <= {"epoch"}


async def test_a_sqlite_file_of_format_1_is_read(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((FIXED / "1.sqlite.gz").read_bytes()))
    await check(f"sqlite:///{tmp_path}/old.db")


async def test_redis_entries_of_format_1_are_read(redis_url, cluster_url):
    fixed = json.loads((FIXED / "1.json").read_text())
    for name, url, kind in [
        ("redis", redis_url, redis.Redis),
        ("cluster", cluster_url, redis.RedisCluster),
    ]:
        with kind.from_url(url.replace("+cluster", "")) as client:
            for key, value in fixed[name].items():
                client.set(key, bytes.fromhex(value))
        await check(url)


async def test_the_example_of_the_manual_erases_a_subject(redis_url, monkeypatch):
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    async with real_cache(redis_url) as cache:
        await step(cache, subject="account-7")
    [example] = blocks("docs/operations.md")
    assert (await run_block(example, url=redis_url))["erased"] == 1
