"""A fake for each port. The fake voice writes its words into the audio, so tests can read it."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import groupby

from voicecache._virtual.sink import VirtualSink
from voicecache.ports import (
    Audio,
    Done,
    ModelRequest,
    SpeechRequest,
    ToolCall,
    Word,
)

WORD_SECONDS = 0.1


def heard_words(frames: Iterable[bytes]) -> str:
    """The words in a `FakeSynthesizer`'s frames, even those of which only a part is there."""
    labels = re.findall(rb"\x02(\d+ [^\x02\x03]*)\x03", b"".join(frames))
    return " ".join(label.split(b" ", 1)[1].decode() for label, _ in groupby(labels))


class FakeSynthesizer:
    """Says each word for 100 ms, after `delay` seconds, with `gap` seconds between words."""

    def __init__(
        self, *, revision: str = "1", word_times: bool = True, delay: float = 0.2, gap: float = 0.0
    ) -> None:
        self.revision = revision
        self.word_times = word_times
        self.delay = delay
        self.gap = gap
        self.requests: list[SpeechRequest] = []
        self._words = 0

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        format = request.format
        size = format.rate // 50 * format.sample_bytes
        # Clauses are only cut where the sound dips, so a word has 7.5 ms of quiet at each end.
        quiet = b"\xff" if format.encoding == "mulaw" else b"\0\0"
        edge = quiet * (format.rate * 3 // 400)
        for place, word in enumerate(request.text.split()):
            if place and self.gap:
                await asyncio.sleep(self.gap)
            self._words += 1
            label = f"\x02{self._words} {word[: 32 if word.isascii() else 22]}\x03".encode()
            if self.word_times:
                yield Word(word, place * WORD_SECONDS, (place + 1) * WORD_SECONDS)
            short = label.ljust(size - len(edge))
            yield Audio(edge + short + label.ljust(size) * 3 + short + edge, format)
        yield Done()


class FakeResponder:
    """Streams what `script` returns for a request, word by word, after `delay` seconds."""

    def __init__(
        self,
        script: Callable[[ModelRequest], str | Sequence[str | ToolCall]],
        *,
        revision: str = "1",
        delay: float = 0.3,
        gap: float = 0.0,
    ) -> None:
        self.script = script
        self.revision = revision
        self.delay = delay
        self.gap = gap
        self.requests: list[ModelRequest] = []

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        reply = self.script(request)
        for item in [reply] if isinstance(reply, str) else reply:
            for token in re.findall(r"\s*\S+|\s+", item) if isinstance(item, str) else [item]:
                yield token
                if self.gap:
                    await asyncio.sleep(self.gap)
        yield Done()


class FakeSink(VirtualSink):
    """An endpoint that plays in the loop's time, and acknowledges `ack_delay` seconds later."""

    @property
    def heard(self) -> str:
        return heard_words(self.played)
