"""The first frame of a hit: voicecache, its peers and a raw Redis GET, taking turns in one run.

Needs the environment of peers.txt, and redis-server on the PATH. See docs/benchmarks.md.
"""

import argparse
import asyncio
import importlib
import itertools
import statistics
import warnings
from contextlib import AsyncExitStack

import contestants
from redis_process import redis_process

CLIP_SECONDS = (3, 30)
# Each is one clause to every cache, and holds nothing that any of them refuses to store.
SENTENCES = [
    f"Your {thing} will be waiting for you at the {place} desk."
    for thing, place in itertools.product(
        ("order", "parcel", "ticket", "receipt"), ("front", "service", "pickup")
    )
]
ROWS = (
    ("Raw Redis GET", contestants.redis_get, True),
    ("voicecache, memory", contestants.voicecache, False),
    ("memcat, memory", contestants.memcat, False),
    ("pipecat-tts-cache, memory", contestants.pipecat_tts_cache, False),
    ("tts-cache, memory", contestants.tts_cache, False),
    ("voicecache, memory, a whole turn", contestants.voicecache_turn, False),
    ("voicecache, Redis", contestants.voicecache, True),
    ("memcat, Redis", contestants.memcat, True),
    ("pipecat-tts-cache, Redis", contestants.pipecat_tts_cache, True),
)


async def medians(url: str, rounds: int) -> dict[tuple[str, int], float]:
    """By row and length of clip. A cell is left out unless every one of its trials was a hit."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(importlib.import_module("memcat").aclose)
        trials, voices = {}, {}
        for (name, contestant, on_redis), seconds in itertools.product(ROWS, CLIP_SECONDS):
            voice = voices[name, seconds] = contestants.Voice(SENTENCES, seconds)
            opened = contestant(voice, url if on_redis else None)
            trials[name, seconds] = await stack.enter_async_context(opened)
            voice.requests = 0
        times: dict[tuple[str, int], list[float]] = {cell: [] for cell in trials}
        for _, (cell, trial) in itertools.product(range(rounds), trials.items()):
            for text in SENTENCES:
                times[cell].append(await trial(text))
                await asyncio.sleep(0)  # what a hit left for later runs outside the next one's time
    return {cell: statistics.median(times[cell]) for cell in times if not voices[cell].requests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help=f"of {len(SENTENCES)} hits each")
    rounds = parser.parse_args().rounds
    importlib.import_module("loguru").logger.remove()  # the peers' logging would count against them
    warnings.simplefilter("ignore", DeprecationWarning)
    with redis_process() as (url, _):
        found = asyncio.run(medians(url, rounds))
    print("| Median first frame | 3 s clip, µs | 30 s clip, µs | 3 s clip, over a raw GET |")
    print("|---|--:|--:|--:|")
    for name, _, _ in ROWS:
        short, long = (found.get((name, seconds)) for seconds in CLIP_SECONDS)
        cells = [f"{it * 1e6:,.0f}" if it else "not stored" for it in (short, long)]
        ratio = f"{short / found[ROWS[0][0], CLIP_SECONDS[0]]:.2f}" if short else ""
        print(f"| {name} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    main()
