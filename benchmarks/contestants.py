"""Each cache, filled with the same sentences, behind one question: how soon is the first frame?

The time runs from handing over a sentence to holding its first audio. For the two Pipecat caches
that is their `run_tts`, in a running pipeline but without its queues.
"""

import asyncio
import importlib
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import redis.asyncio

from voicecache import Agent, AudioFormat, Context, LeasedAuthority, Settings, Verdict, VoiceCache
from voicecache.ports import Audio, Done, Receipts, SpeechRequest, Word

FORMAT = AudioFormat(24000)
FRAME = FORMAT.bytes_per_second // 50
SECRET = uuid.uuid4().hex

#: Gives the seconds to the first frame of a sentence.
Trial = Callable[[str], Awaitable[float]]


@dataclass
class Voice:
    """A provider that says every sentence as the same tone, and counts what it is asked."""

    sentences: Sequence[str]
    seconds: int
    requests: int = 0
    #: Keeps apart the clips of caches that share one Redis.
    revision: str = field(default_factory=lambda: uuid.uuid4().hex)
    word_times = False

    @property
    def speed(self) -> float:
        """A clip that is far too long for its text at the voice's speed would not be stored."""
        return 4 / self.seconds

    def audio(self) -> bytes:
        self.requests += 1
        wave = 8000 * np.sin(np.arange(self.seconds * FORMAT.rate) * 0.05)
        return bytes(wave.astype("<i2").tobytes())

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        yield Audio(self.audio(), FORMAT)
        yield Done()


def caller(subject: str) -> Context:
    return Context(
        tenant="shop",
        subject=subject,
        permissions=["account"],
        locale="en-US",
        voice="tone",
        policy_revision="1",
        source_revision="1",
    )


def leased_authority() -> LeasedAuthority:
    async def check(context: Context, action: str) -> Verdict:
        return Verdict.ALLOWED

    return LeasedAuthority(check)


@asynccontextmanager
async def _filled(voice: Voice, url: str | None) -> AsyncIterator[VoiceCache]:
    """Three subjects have heard each sentence, so a fourth is served the shared entry."""
    settings = Settings(lead=1e6, lookup_timeout=5, **({"memory_bytes": 0} if url else {}))
    async with VoiceCache(url or "memory://", secret=SECRET, settings=settings) as cache:
        for text in voice.sentences:
            for subject in "abc":
                async with cache.speech.speak(caller(subject), voice, text, format=FORMAT) as said:
                    async for piece in said:
                        async for _ in piece:
                            pass
                await cache.flush()
        yield cache


@asynccontextmanager
async def voicecache(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    context, authority = caller("d"), leased_authority()

    async def trial(text: str) -> float:
        started = time.perf_counter()
        gate = cache.gate(context, authority)
        async with cache.speech.speak(context, voice, text, format=FORMAT, gate=gate) as said:
            async for piece in said:
                async for _ in piece:
                    await gate.admit(expires=piece.expires)
                    return time.perf_counter() - started
        raise RuntimeError("no audio")

    async with _filled(voice, url) as cache:
        yield trial


class _Ear:
    format, writable, first_frame = FORMAT, True, 0.0

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        self.first_frame = self.first_frame or time.perf_counter()
        self._receipts.played(frame)

    def clear(self, clear: int) -> None:
        self._receipts.cleared(clear)

    async def wait_writable(self) -> None:
        """There is always room."""


@asynccontextmanager
async def voicecache_turn(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    """A whole turn of the controller, from `say` to the sink. No peer's figure holds as much."""

    async def trial(text: str) -> float:
        ear.first_frame, started = 0.0, time.perf_counter()
        await conversation.say(text)
        return ear.first_frame - started

    async with _filled(voice, url) as cache:
        agent, ear = Agent(cache, synthesizer=voice, authority=leased_authority()), _Ear()
        async with agent.conversation(caller("d"), ear) as conversation:
            yield trial


def _pipecat(module: str) -> Any:
    """The peers' Pipecat is older than the one that this file is type-checked with."""
    return importlib.import_module(f"pipecat.{module}")


def _pipecat_service(voice: Voice) -> Any:
    frames, settings = _pipecat("frames.frames"), _pipecat("services.settings")

    class Service(_pipecat("services.tts_service").TTSService):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(
                sample_rate=FORMAT.rate,
                push_start_frame=True,
                push_stop_frames=True,
                settings=settings.TTSSettings(model="tone", voice="tone", language="en-US"),
                **options,
            )

        async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Any]:
            audio = voice.audio()
            for at in range(0, len(audio), 2 * FRAME):
                chunk = audio[at : at + 2 * FRAME]
                yield frames.TTSAudioRawFrame(chunk, FORMAT.rate, 1, context_id=context_id)

    return Service


@asynccontextmanager
async def _in_pipeline(service: Any, voice: Voice) -> AsyncIterator[Trial]:
    frames, tasks = _pipecat("frames.frames"), _pipecat("pipeline.task")
    task = tasks.PipelineTask(
        _pipecat("pipeline.pipeline").Pipeline([service]),
        idle_timeout_secs=None,
        enable_rtvi=False,
    )
    spoken: asyncio.Queue[object] = asyncio.Queue()
    task.set_reached_downstream_filter((frames.TTSStoppedFrame,))
    task.add_event_handler("on_frame_reached_downstream", lambda _, it: spoken.put_nowait(it))
    runner = _pipecat("pipeline.runner").PipelineRunner(handle_sigint=False)
    await runner.add_workers(task)
    running = asyncio.create_task(runner.run())

    async def trial(text: str) -> float:
        started = time.perf_counter()
        async with aclosing(service.run_tts(text, "benchmark")) as stream:
            async for frame in stream:
                if isinstance(frame, frames.TTSAudioRawFrame):
                    return time.perf_counter() - started
        raise RuntimeError("no audio")

    try:
        async with asyncio.timeout(60):
            for text in list(voice.sentences) * 3:
                await task.queue_frame(frames.TTSSpeakFrame(text))
                await spoken.get()
                await asyncio.sleep(0.01)  # a cache may fill behind the call
        yield trial
    finally:
        await task.cancel()
        await running


@asynccontextmanager
async def memcat(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    peer = importlib.import_module("memcat")
    tier = {"store": peer.RedisStore(url), "l1_max_bytes": 0} if url else {}
    config = peer.MemcatConfig(
        namespace=uuid.uuid4().hex, admit_after_calls=1, codec="pcm16", **tier
    )
    async with _in_pipeline(peer.cached(_pipecat_service(voice))(memcat=config), voice) as trial:
        yield trial


@asynccontextmanager
async def pipecat_tts_cache(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    peer = importlib.import_module("pipecat_tts_cache")
    backend = peer.RedisCacheBackend(url) if url else peer.MemoryCacheBackend()
    cached = type("Cached", (peer.TTSCacheMixin, _pipecat_service(voice)), {})
    service = cached(cache_backend=backend, cache_namespace=uuid.uuid4().hex)
    async with _in_pipeline(service, voice) as trial:
        yield trial
    await backend.close()


@asynccontextmanager
async def tts_cache(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    peer = importlib.import_module("tts_cache")
    cache = peer.TTSCache(
        peer.MemoryStorage(), peer.MemoryIndex(), provider="tone", voice_id="tone"
    )
    for text in voice.sentences:
        await cache.put(text, voice.audio())

    async def trial(text: str) -> float:
        started = time.perf_counter()
        chunks = cache.stream_or_generate(text, generator_fn=voice.audio, chunk_size=FRAME)
        async with aclosing(chunks):
            await anext(chunks)
            return time.perf_counter() - started

    yield trial
    await cache.flush()


@asynccontextmanager
async def redis_get(voice: Voice, url: str | None) -> AsyncIterator[Trial]:
    async def trial(text: str) -> float:
        started = time.perf_counter()
        await client.get(f"{voice.seconds} {text}")
        return time.perf_counter() - started

    async with redis.asyncio.Redis.from_url(url or "") as client:
        for text in voice.sentences:
            await client.set(f"{voice.seconds} {text}", voice.audio())
        yield trial
