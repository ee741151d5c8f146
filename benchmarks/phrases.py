"""A search of 100,000 phrases beside a call's hits, and a hit's time beside another checkout's.

Needs redis-server on the PATH. See docs/benchmarks.md.
"""

import argparse
import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from redis_process import redis_process

from voicecache import AudioFormat, Context, Settings, Sharing, VoiceCache
from voicecache.testing import FakeSynthesizer

FORMAT, SECRET = AudioFormat(24000), "a synthetic secret, for benchmarks only"
HIT = "Your order will be waiting for you at the front desk."
CALLER = Context(
    tenant="acme",
    subject="caller",
    permissions=(),
    locale="en-US",
    voice="ada",
    policy_revision="1",
    source_revision="1",
)
WORDS = "order parcel ticket café balance refund table doctor branch number today please".split()  # noqa: SIM905
SEARCHES: dict[str, dict[str, Any]] = {
    "most used": {},
    "one word": {"query": "refund"},
    "one phrase": {"query": "item 77777"},
    "last page, by text": {"order": "text"},
}


async def hit(cache: VoiceCache, voice: FakeSynthesizer) -> float:
    """When its first frame came."""
    async with cache.speech.speak(
        CALLER, voice, HIT, format=FORMAT, sharing=Sharing.TENANT
    ) as speech:
        async for piece in speech:
            async for _ in piece:
                if piece.source == "hit":
                    return time.perf_counter()
    await cache.flush()
    return float("inf")


async def stock(url: str, count: int) -> None:
    """A search reads no audio, so the clips are tiny."""
    from voicecache._speech.audio.clip import Clip
    from voicecache._speech.library.catalog import Row, Voice
    from voicecache._speech.lookup import CLIP

    rng, voice, rows = random.Random(1), Voice.of(CALLER, "1", FORMAT), []
    async with VoiceCache(url, secret=SECRET, settings=Settings(memory_bytes=0)) as cache:
        if (await cache.phrases.search("acme")).total >= count:
            return
        vault, keys = cache._core.vault, cache._core.keys
        [(_, _, fence)] = await vault.read([voice.key(keys, "acme", HIT)], [CLIP])
        for first in range(0, count, 500):
            puts = []
            for number in range(first, min(first + 500, count)):
                text = f"Item {number} is your {' '.join(rng.sample(WORDS, 5))}."
                key = voice.key(keys, "acme", text)
                entry = vault.entry(key, Clip(bytes(64)), 86400)
                puts.append(vault.put(key, CLIP, entry, fence))
                counts = rng.randrange(1000), round(entry.created), round(entry.expires)
                rows.append(Row(key.digest, key.topic, False, text, voice, 2.5, *counts))
            await asyncio.gather(*puts)
        await cache.phrases._of("acme").add_rows(rows)
        await hit(cache, FakeSynthesizer(delay=0))


async def waits_during(work: asyncio.Future[Any], cache: VoiceCache) -> list[float]:
    """For a hit that is due every 2 ms: from when it was due to its first frame."""
    voice, waits = FakeSynthesizer(delay=0), []
    while not work.done():
        due = time.perf_counter() + 0.002
        await asyncio.sleep(0.002)
        waits.append(await hit(cache, voice) - due)
    return waits


async def search(name: str, url: str, count: int, rounds: int) -> None:
    await stock(url, count)
    for source, memory in ("memory", 2**26), ("the store", 0):
        async with VoiceCache(url, secret=SECRET, settings=Settings(memory_bytes=memory)) as cache:
            await hit(cache, FakeSynthesizer(delay=0))
            idle = await waits_during(asyncio.ensure_future(asyncio.sleep(1)), cache)
            print(f"{name}, hits from {source}: {waited(idle)} with no search")
            for what, options in SEARCHES.items():
                offset, times, waits = max(0, count - 50) * ("order" in options), [], []
                for _ in range(rounds):
                    began = time.perf_counter()
                    page = asyncio.ensure_future(
                        cache.phrases.search("acme", offset=offset, **options)
                    )
                    waits += await waits_during(page, cache)
                    times.append(time.perf_counter() - began)
                found = f"{page.result().total:,} found"
                print(f"  {what:20}{found:15}slowest {max(times):.2f} s; {waited(waits)}")


def waited(waits: list[float]) -> str:
    return f"hits p50 {statistics.median(waits) * 1000:.1f} ms, worst {max(waits) * 1000:.1f} ms"


async def time_hits(pins: int) -> None:
    """Print the median time to a hit's first frame for each line that is read."""
    async with VoiceCache("memory://") as cache:
        if pins:
            await cache.phrases.pin("acme", *(f"Press {number}." for number in range(pins)))
        voice = FakeSynthesizer(delay=0)
        await hit(cache, voice)
        while sys.stdin.readline():
            times = []
            for _ in range(2000):
                began = time.perf_counter()
                times.append(await hit(cache, voice) - began)
            print(statistics.median(times), flush=True)


def compare(others: list[Path]) -> None:
    """Each checkout in a process of its own, taking turns."""
    here = Path(__file__).parent.parent
    runs = {str(it): (it, 0) for it in others} | {"here": (here, 0), "1,000 pins": (here, 1000)}
    processes = {
        name: subprocess.Popen(
            [sys.executable, __file__, "--time-hits", str(pins)],
            env=os.environ | {"PYTHONPATH": str(path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        for name, (path, pins) in runs.items()
    }
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(30):
        for name, process in processes.items():
            assert process.stdin and process.stdout
            process.stdin.write(b"\n")
            times[name].append(float(process.stdout.readline()))
    first = statistics.median(next(iter(times.values())))
    for name, process in processes.items():
        process.communicate()
        median = statistics.median(times[name])
        print(f"{name}: {median * 1e6:.1f} µs to a hit's first frame, {median / first:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phrases", type=int, default=100_000, help="0 for no search")
    parser.add_argument("--rounds", type=int, default=3, help="of each search")
    parser.add_argument("--stores", nargs="*", help="URLs of scratch stores that keep the phrases")
    parser.add_argument("--against", type=Path, nargs="*", help="other checkouts to compare with")
    parser.add_argument("--time-hits", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.time_hits is not None:
        asyncio.run(time_hits(given.time_hits))
        return
    if given.against:
        compare(given.against)
    for url in given.stores or ():
        asyncio.run(search(url.partition(":")[0], url, given.phrases, given.rounds))
    if given.phrases and not given.stores:
        with tempfile.TemporaryDirectory() as folder, redis_process() as (redis, _):
            for name, url in ("SQLite", f"sqlite:///{folder}/cache.db"), ("Redis", redis):
                asyncio.run(search(name, url, given.phrases, given.rounds))


if __name__ == "__main__":
    main()
