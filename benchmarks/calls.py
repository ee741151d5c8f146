"""Many calls speaking at once on one core, paced in real time. Linux only.

Each call is a conversation with a leased authority, on SQLite, saying five-second sentences
without a pause. Its sink is a playout clock with no socket, so a transport's cost comes on top.
With --ahead each sentence answers a caller, who speaks three words a second in partial transcripts.
"""

import argparse
import asyncio
import gc
import itertools
import math
import os
import random
import resource
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from contestants import FORMAT, Voice, caller, leased_authority

from voicecache import Agent, Conversation, Settings, Sharing, TurnResult, VoiceCache
from voicecache.ports import Audio, Done, ModelRequest, Receipts, SpeechRequest, Word

BYTES_PER_SECOND = FORMAT.bytes_per_second
SENTENCE_SECONDS = 5
ARRIVAL_SECONDS = 5
SENTENCES = [f"This is announcement number {number}." for number in range(100)]
OPENINGS = ["yes", "what is", "can i have", "i would like to know", "could you please tell me"]
TOPICS = ["the address", "the phone number", "my balance", "the price", "the opening hours"]


class Model:
    """Like a remote provider: 450 ms to its one sentence."""

    revision = "1"

    def __init__(self, sentence: Callable[[], str]) -> None:
        self.requests = 0
        self._sentence = sentence

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | Done]:
        self.requests += 1
        await asyncio.sleep(0.45)
        yield self._sentence()
        yield Done()


class StreamingVoice(Voice):
    """Like a remote provider: 150 ms to its first chunk, then five times faster than speech."""

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        self.requests += 1
        await asyncio.sleep(0.15)
        for _ in range(2 * self.seconds):
            yield Audio(b"\0\x20" * (FORMAT.rate // 2), FORMAT)
            await asyncio.sleep(0.1)
        yield Done()


class Ear:
    """A playout clock. It does little, because its time is counted against the core too."""

    format, writable = FORMAT, True

    def __init__(self) -> None:
        #: The least audio that was left to play when a frame came. Below zero is an underrun.
        self.margin = math.inf
        self.began = self.runs_out = 0.0
        self._frame = 0
        #: The last frame before this turn's.
        self._earlier = 0

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        now = time.monotonic()
        margin = self.runs_out - now
        place = frame - self._earlier
        if place == 1:
            self.began = self.began or now
        elif margin < self.margin and (margin < 0 or place > 10):  # the first build up the lead
            self.margin = margin
        self.runs_out = (self.runs_out if margin > 0 else now) + len(audio) / BYTES_PER_SECOND
        self._frame = frame

    def next_turn(self) -> None:
        self._earlier = self._frame

    def acknowledge(self, now: float) -> None:
        self._receipts.played(self._frame - max(0, math.ceil((self.runs_out - now) * 50)))

    def clear(self, clear: int) -> None:
        self._receipts.cleared(clear)

    async def wait_writable(self) -> None:
        """There is always room."""


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


async def fill(cache: VoiceCache, revision: str) -> None:
    voice = Voice(SENTENCES, SENTENCE_SECONDS, revision=revision)
    text = " ".join(SENTENCES)
    async with cache.speech.speak(
        caller("setup"), voice, text, format=FORMAT, sharing=Sharing.TENANT
    ) as pieces:
        async for piece in pieces:
            async for _ in piece:
                pass
    await cache.flush()


async def speak_to(conversation: Conversation, text: str) -> TurnResult:
    words = text.split()
    for count in range(1, len(words) + 1):
        await asyncio.sleep(1 / 3)
        conversation.hear(" ".join(words[:count]), final=count == len(words))
    await asyncio.sleep(0.25)
    return await conversation.ask(text)


async def load(
    url: str, calls: int, sentences: int, missing: float, freeze: bool, ahead: float | None
) -> None:
    chance, voice = random.Random(1), StreamingVoice(SENTENCES, SENTENCE_SECONDS)
    ears: list[Ear] = []
    results: list[TurnResult] = []
    lines = itertools.count()

    def sentence() -> str:
        is_new = chance.random() < missing
        return f"This is line {next(lines)} for one caller." if is_new else chance.choice(SENTENCES)

    async def call(number: int) -> None:
        await asyncio.sleep(number / calls * ARRIVAL_SECONDS)
        ears.append(ear := Ear())
        async with agent.conversation(caller(f"caller-{number}"), ear) as conversation:
            if ahead is None:
                text = " ".join(sentence() for _ in range(sentences))
                results.append(await conversation.say(text))
                return
            for _ in range(sentences):
                ear.next_turn()
                text = f"{chance.choice(OPENINGS)} {chance.choice(TOPICS)}"
                results.append(await speak_to(conversation, text))

    async def acknowledge() -> None:
        while True:
            await asyncio.sleep(0.2)
            for ear in ears:
                ear.acknowledge(time.monotonic())

    # Just room for the announcements, so that what grows belongs to the calls and not the cache.
    held = (len(SENTENCES) + 10) * SENTENCE_SECONDS * BYTES_PER_SECOND
    settings = Settings(memory_bytes=held, provider_concurrency=2 * calls, ahead=ahead or 0)
    model = Model(sentence)
    async with VoiceCache(url, settings=settings) as cache:
        await fill(cache, voice.revision)
        agent = Agent(cache, synthesizer=voice, responder=model, authority=leased_authority())
        gc.collect()
        if freeze:  # or a full collection walks all that was imported, and stalls every call
            gc.freeze()
        before = peak = resident_bytes()
        started, spent = time.monotonic(), time.process_time()
        acknowledging = asyncio.create_task(acknowledge())
        running, busiest = asyncio.gather(*map(call, range(calls))), 0.0
        while not running.done():
            await asyncio.wait([running], timeout=1)
            now, used = time.monotonic(), time.process_time()
            busiest, started, spent = (
                max(busiest, (used - spent) / max(1, now - started)),
                now,
                used,
            )
            peak = max(peak, resident_bytes())
        acknowledging.cancel()
        running.result()
    together = min(ear.runs_out for ear in ears) - max(ear.began for ear in ears)
    print(f"turns: {dict(Counter(str(result.outcome) for result in results))}")
    print(f"all {calls:,} {'speaking' if ahead is None else 'open'} at once for: {together:.1f} s")
    if ahead is not None:
        waits = [it.first_audio for it in results if it.first_audio is not None]
        print(f"median wait for the first audio: {statistics.median(waits) * 1000:.0f} ms")
        print(f"turns that used a prepared reply: {sum(it.ahead.used for it in results):,}")
        print(f"model requests: {model.requests:,}")
    print(f"sentences synthesized: {voice.requests:,} of {calls * sentences:,}")
    print(f"calls with an underrun: {sum(ear.margin < 0 for ear in ears):,}")
    print(f"least audio in hand: {min(ear.margin for ear in ears) * 1000:.0f} ms")
    print(f"use of the core in the busiest second: {busiest:.0%}")
    print(f"memory for each call: {(peak - before) / calls / 1000:.0f} KB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--sentences", type=int, default=3, help="in each call")
    parser.add_argument("--missing", type=float, default=0, help="the share not in the cache")
    parser.add_argument("--ahead", type=float, help="hold dialogues, with this Settings.ahead")
    parser.add_argument("--no-freeze", action="store_true", help="do not call gc.freeze()")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/calls.db"
        sizes = options.calls, options.sentences, options.missing
        asyncio.run(load(url, *sizes, not options.no_freeze, options.ahead))


if __name__ == "__main__":
    main()
