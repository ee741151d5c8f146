"""What Redis, its outages, a miss storm and a large store cost. See docs/benchmarks.md.

The store is real. The model, the voice and the sinks are fakes with fixed delays.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import resource
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from typing import Any
from unittest import mock

import numpy as np
import redis.asyncio
from redis_process import redis_process

from voicecache import (
    Agent,
    AllowAll,
    AudioFormat,
    Context,
    Event,
    Outcome,
    Refused,
    Settings,
    Sharing,
    Source,
    TurnResult,
    VoiceCache,
)
from voicecache.ports import Audio, Done, SpeechRequest, Synthesizer
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer

SECRET = "a synthetic secret, for benchmarks only"
TURN_SECONDS = 4
PHONE = AudioFormat(8000, "mulaw")


def caller(subject: object = "caller", tenant: str = "acme") -> Context:
    revisions: dict[str, Any] = {"policy_revision": "1", "source_revision": "1", "permissions": ()}
    return Context(tenant=tenant, subject=str(subject), locale="en-US", voice="ada", **revisions)


def open_cache(url: str, **settings: Any) -> VoiceCache:
    return VoiceCache(url, secret=SECRET, settings=Settings(**settings))


def ms(seconds: Sequence[float], percentile: int) -> float:
    return 1000 * sorted(seconds)[min(len(seconds) * percentile // 100, len(seconds) - 1)]


class Noise:
    """Three seconds of audio for any text."""

    revision, word_times = "1", False

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Done]:
        yield Audio(os.urandom(3 * request.format.bytes_per_second), request.format)
        yield Done()


async def first_frame(
    cache: VoiceCache, who: Context, voice: Synthesizer, text: str, format: AudioFormat = PHONE
) -> tuple[float, Source]:
    started = time.perf_counter()
    async with cache.speech.speak(
        who, voice, text, format=format, sharing=Sharing.TENANT
    ) as speech:
        piece = await anext(speech)
        frames = aiter(piece)
        await anext(frames)
        seconds = time.perf_counter() - started
        async for _ in frames:
            pass
    return seconds, piece.source


class PlainClient:
    """Stands in for the store's transport, with redis-py's own commands."""

    def __init__(self, client: redis.asyncio.Redis, checked: bool) -> None:
        self._client: Any = client
        self._checked = checked

    async def call(self, tag: str, command: Any, write: bool = False) -> Any:
        words = command.decode().split("\r\n")[2::2] if isinstance(command, bytes) else command
        if not self._checked:
            return await self._client.execute_command(*words)
        # The client hides its connections, so each read must ask whether the server restarted.
        pipeline = self._client.pipeline(transaction=False).script_exists("0" * 40)
        return (await pipeline.execute_command(*words).execute())[1]


async def transport() -> None:
    """Hits through redis-py's own commands over hits through our transport, taken in turns."""
    texts, who = [f"Your order is waiting at desk {number}." for number in range(20)], caller()

    async def burst(cache: VoiceCache, size: int, format: AudioFormat) -> tuple[float, float]:
        async def first(text: str) -> None:
            speaking = cache.speech.speak(who, Noise(), text, format=format, sharing=Sharing.TENANT)
            async with speaking as speech:
                piece = await anext(speech)
                await anext(aiter(piece))
                assert piece.source is Source.HIT

        cpu, wall = time.thread_time(), time.perf_counter()
        await asyncio.gather(*map(first, texts[:size]))
        return time.thread_time() - cpu, time.perf_counter() - wall

    with redis_process() as (url, _), ExitStack() as patches:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(redis.asyncio.Redis.from_url(url))
            names, caches = ("ours", "redis-py", "redis-py with the restart check"), []
            for name in names:
                cache = open_cache(url, memory_bytes=0, lookup_timeout=5)
                caches.append(await stack.enter_async_context(cache))
                if name != "ours":
                    servers = cache._open.opened.store._servers  # type: ignore[attr-defined]
                    plain = PlainClient(client, checked="check" in name)
                    patches.enter_context(mock.patch.object(servers, "call", plain.call))
            for format in (PHONE, AudioFormat(24000)):
                for text in texts:
                    await first_frame(caches[0], who, Noise(), text, format)
                await caches[0].flush()
                for size in (1, 20):
                    rounds = range(2000 // size)
                    runs = [[await burst(it, size, format) for it in caches] for _ in rounds]
                    (cpu, wall), *others = np.median(runs, axis=0)
                    for name, (its_cpu, its_wall) in zip(names[1:], others, strict=True):
                        print(
                            f"{3 * format.bytes_per_second // 1000} kB, {size} at once, {name}: "
                            f"CPU {its_cpu / cpu:.2f} times ours, wall {its_wall / wall:.2f}"
                        )


async def hit() -> None:
    """A hit that is read from Redis each time, in turns with a GET of as many bytes."""
    texts, who = [f"Your order is waiting at desk {number}." for number in range(20)], caller()
    with redis_process() as (url, _):
        raw = redis.asyncio.Redis.from_url(url)
        async with raw, open_cache(url, memory_bytes=0, lookup_timeout=5) as cache:
            for format in (PHONE, AudioFormat(16000), AudioFormat(24000)):
                for text in texts:
                    await raw.set(text, os.urandom(3 * format.bytes_per_second))
                    await first_frame(cache, who, Noise(), text, format)
                await cache.flush()
                gets, hits = [], []
                for text in texts * 100:
                    await asyncio.sleep(0)
                    started = time.perf_counter()
                    await raw.get(text)
                    gets.append(time.perf_counter() - started)
                    await asyncio.sleep(0)
                    seconds, source = await first_frame(cache, who, Noise(), text, format)
                    assert source is Source.HIT
                    hits.append(seconds)
                get, ours = ms(gets, 50), ms(hits, 50)
                print(
                    f"hit, {3 * format.bytes_per_second // 1000} kB: GET {get:.3f} ms, "
                    f"first frame {ours:.3f} ms, ratio {ours / get:.2f}"
                )


async def outage(fault: str, calls: int = 200, healthy: float = 4) -> None:
    """A turn every four seconds in each call, which looks up a reply and three clauses."""
    loop, opened = asyncio.get_running_loop(), []
    turns: list[tuple[float, TurnResult]] = []

    def watch(event: Event) -> None:
        if event.name == "breaker":
            opened.append(loop.time())

    async def call(number: int) -> None:
        async with agent.conversation(caller(number), FakeSink(PHONE)) as conversation:
            for due in (struck - healthy + TURN_SECONDS * (number / calls + it) for it in (0, 1)):
                await asyncio.sleep(due - loop.time())
                started = loop.time()
                turns.append((started, await conversation.ask(f"{number}-{len(turns)}")))

    with redis_process() as (url, server):
        async with VoiceCache(url, secret=SECRET, on_event=watch) as cache:
            model = FakeResponder(lambda it: f"{it.messages[-1].content}, well, thanks.")
            agent = Agent(
                cache, responder=model, synthesizer=FakeSynthesizer(), authority=AllowAll()
            )
            struck = loop.time() + healthy
            running = asyncio.gather(*map(call, range(calls)))
            await asyncio.sleep(healthy)
            if fault == "flush":
                async with redis.asyncio.Redis.from_url(url) as client:
                    await client.flushall()
            else:
                server.send_signal(signal.SIGSTOP if fault == "pause" else signal.SIGKILL)
            await running
            server.send_signal(signal.SIGCONT)
    spoken = sum(turn.outcome is Outcome.COMPLETED for _, turn in turns)
    print(f"{fault}: {spoken} of {len(turns)} turns spoken, {len(opened)} breaker events")
    settled = opened[0] if opened and opened[0] > struck else struck + 0.05
    for name, start, end in (
        ("before", 0, struck - 0.7),
        ("across the fault", struck - 0.7, settled),
        ("begun afterwards", settled, loop.time()),
    ):
        some = [turn for started, turn in turns if start <= started < end]
        waits = [turn.phases.get("lookup", 0.0) for turn in some]
        audio = [turn.first_audio or 0.0 for turn in some]
        print(
            f"  {name}, {len(some)} turns: wait for the store p50 {ms(waits, 50):.1f} ms, "
            f"worst {ms(waits, 100):.1f}; "
            f"first audio p50 {ms(audio, 50):.0f}, worst {ms(audio, 100):.0f}"
        )


async def storm(rate: int, seconds: float = 4) -> None:
    """One tenant sends 25 misses a second to a 200 ms voice with 32 slots, and another `rate`."""

    async def miss(tenant: str) -> float | None:
        try:
            return (await first_frame(cache, caller(tenant=tenant), voice, f"{time.time_ns()}."))[0]
        except Refused:
            return None

    async def offer(tenant: str, rate: int) -> list[float | None]:
        started, tasks = time.monotonic(), []
        for number in range(round(rate * seconds)):
            if (early := started + number / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            tasks.append(asyncio.create_task(miss(tenant)))
        return await asyncio.gather(*tasks)

    voice = FakeSynthesizer(delay=0.2)
    with redis_process() as (url, _):
        async with open_cache(url, provider_concurrency=32) as cache:
            quiet = await offer("quiet", 25)
            cpu = time.process_time()
            beside, raging = await asyncio.gather(offer("quiet", 25), offer("storm", rate))
            cpu = (time.process_time() - cpu) / seconds
    before, after = (ms([it for it in waits if it], 95) for waits in (quiet, beside))
    print(
        f"storm of {rate}/s: p95 {before:.0f} ms alone, {after:.0f} ms beside it, "
        f"ratio {after / before:.2f}; refused {beside.count(None)} of {len(beside)}, "
        f"and {raging.count(None)} of the storm's {len(raging)}; CPU {cpu:.0%}"
    )


async def reply(cache: VoiceCache, number: int) -> tuple[float, Source]:
    async def produce() -> AsyncIterator[str | Done]:
        yield "word " * 200
        yield Done()

    who, started = caller(number % 1000), time.perf_counter()
    async with cache.responses.step(who, produce, revision="1", request=[number]) as step:
        seconds = time.perf_counter() - started
        async for _ in step:
            pass
    return seconds, step.source


def peak_memory(url: str, entries: int) -> float:
    """Megabytes of a new process that reads 10,000 entries at random, with 4 MB in front."""

    async def run() -> None:
        async with open_cache(url, memory_bytes=4 * 2**20, lookup_timeout=5) as cache:
            for _ in range(10_000):
                await reply(cache, random.randrange(entries))

    asyncio.run(run())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def scale(kind: str, sizes: Sequence[int] = (10_000, 100_000)) -> None:
    """Two stores of 1 kB replies, read in turns."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # Made first: a child's peak starts at its parent's.
        context = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in sizes]
        for pool in pools:
            pool.submit(int).result()
        urls = [
            stack.enter_context(redis_process())[0]
            if kind == "redis"
            else f"sqlite:///{folder}/{it}"
            for it in sizes
        ]
        caches = [
            await stack.enter_async_context(open_cache(url, memory_bytes=0, lookup_timeout=30))
            for url in urls
        ]
        for cache, size in zip(caches, sizes, strict=True):
            for start in range(0, size, 100):
                await asyncio.gather(*(reply(cache, it) for it in range(start, start + 100)))
                await cache.flush()
        times: list[list[float]] = [[] for _ in sizes]
        for _ in range(3000):
            for cache, size, each in zip(caches, sizes, times, strict=True):
                seconds, source = await reply(cache, random.randrange(size))
                assert source is Source.HIT
                each.append(seconds)
        for cache, size, each, url, pool in zip(caches, sizes, times, urls, pools, strict=True):
            memory, started = pool.submit(peak_memory, url, size).result(), time.perf_counter()
            await cache.purge("acme", subject="7")
            print(
                f"{kind}, {size:,} entries: lookup {ms(each, 50):.3f} ms, process "
                f"{memory:.0f} MB, erasing a subject {time.perf_counter() - started:.2f} s"
            )


PARTS: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {
    "hit": hit,
    "transport": transport,
    "pause": lambda: outage("pause"),
    "kill": lambda: outage("kill"),
    "flush": lambda: outage("flush"),
    "storm-250": lambda: storm(250),
    "storm-500": lambda: storm(500),
    "storm-1000": lambda: storm(1000),
    "scale-redis": lambda: scale("redis"),
    "scale-sqlite": lambda: scale("sqlite"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for part in parser.parse_args().parts:
        asyncio.run(PARTS[part]())
