"""The ports around a replayed call: a modelled model and ear, and a timed synthesizer and store."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeVar

from voicecache._measure.plan import FIRST_TOKEN_SECONDS, FORMAT
from voicecache._model.errors import StoreError
from voicecache._virtual.loop import real_time
from voicecache.ports import (
    Audio,
    Done,
    Key,
    ModelRequest,
    Receipts,
    Selector,
    SpeechRequest,
    Store,
    Synthesizer,
    Usage,
    Word,
)

T = TypeVar("T")

# Close to a byte-pair vocabulary: a short word with its space, three digits, or one other sign.
_TOKEN = re.compile(r"\s*(?:[A-Za-z]{1,8}|\d{1,3}|\S)")


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


@dataclass(slots=True, repr=False)
class TurnTimes:
    """When things happened in one turn, on the loop's clock."""

    reply: str = ""
    #: When each token was sent. The last time is that of the end of the stream.
    token_times: list[float] = field(default_factory=list)
    first_frame: float | None = None
    #: The synthesizer's own time to its first audio, for the first request.
    provider_seconds: float | None = None
    #: Each time that the ear ran dry: seconds of audio before it, and its length.
    gaps: list[tuple[float, float]] = field(default_factory=list)
    audio_seconds: float = 0.0
    #: Keeps the clock from skipping between the first token and the first frame.
    hold: ExitStack = field(default_factory=ExitStack)


@dataclass(slots=True)
class Work:
    """What the providers were asked to do."""

    model_steps: int = 0
    speech_requests: int = 0
    speech_characters: int = 0


class TimedPorts:
    """The synthesizer and sink of one call. They write to the current `times`."""

    format = FORMAT
    writable = True

    def __init__(self, synthesizer: Synthesizer, work: Work) -> None:
        self.revision = synthesizer.revision
        self.word_times = synthesizer.word_times
        self.times = TurnTimes()
        self._synthesizer = synthesizer
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._runs_out = 0.0
        self._acknowledgement: asyncio.TimerHandle | None = None

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        times, started = self.times, self._loop.time()
        self._work.speech_requests += 1
        self._work.speech_characters += len(request.text)
        with real_time():
            async for item in self._synthesizer.synthesize(request):
                if times.provider_seconds is None and isinstance(item, Audio):
                    times.provider_seconds = self._loop.time() - started
                yield item

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        now, times = self._loop.time(), self.times
        if times.first_frame is None:
            times.first_frame = now
            times.hold.close()
        elif now > self._runs_out:
            times.gaps.append((times.audio_seconds, now - self._runs_out))
        seconds = len(audio) / FORMAT.bytes_per_second
        times.audio_seconds += seconds
        self._runs_out = max(self._runs_out, now) + seconds
        self._acknowledge(self._runs_out, self._receipts.played, frame)

    def clear(self, clear: int) -> None:
        self._runs_out = 0.0
        self._acknowledge(self._loop.time(), self._receipts.cleared, clear)

    async def wait_writable(self) -> None:
        """There is always room."""

    def _acknowledge(self, when: float, report: Callable[[int], None], number: int) -> None:
        if self._acknowledgement is not None:
            self._acknowledgement.cancel()
        self._acknowledgement = self._loop.call_at(when, report, number)


class RecordedModel:
    """Streams the recorded reply of the current turn."""

    def __init__(self, ports: TimedPorts, token_rate: float, work: Work) -> None:
        self._ports = ports
        self._token_rate = token_rate
        self._work = work

    @property
    def revision(self) -> str:
        """A caller who asks again may have had another answer, which a hit must not replace."""
        return hashlib.sha256(self._ports.times.reply.encode()).hexdigest()

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | Done]:
        times, now = self._ports.times, asyncio.get_running_loop().time
        stream = tokens(times.reply)
        self._work.model_steps += 1
        await asyncio.sleep(FIRST_TOKEN_SECONDS)
        times.hold.enter_context(real_time())
        started = now()
        items: list[str | Done] = [*stream, Done(tokens=len(stream))]
        for place, item in enumerate(items):
            if place:
                await asyncio.sleep(started + place / self._token_rate - now())
            times.token_times.append(now())
            yield item


class WatchedStore:
    """A store whose every operation takes real time, and which can be made to fail."""

    def __init__(self, store: Store) -> None:
        self.lost = False
        self._store = store

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        return await self._run(lambda: self._store.get(keys))

    async def touch(self, key: Key) -> bytes:
        return await self._run(lambda: self._store.touch(key))

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        return await self._run(lambda: self._store.put(key, value, ttl=ttl, fence=fence))

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        return await self._run(lambda: self._store.purge(*selectors, dry_run=dry_run))

    async def usage(self) -> Mapping[str, Usage]:
        return await self._run(self._store.usage)

    async def aclose(self) -> None:
        await self._store.aclose()

    async def _run(self, operation: Callable[[], Awaitable[T]]) -> T:
        if self.lost:
            raise StoreError("the benchmark has cut the store off, on purpose")
        with real_time():
            return await operation()
