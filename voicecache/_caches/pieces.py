"""Pieces of speech as a caller receives them: stored or still arriving, in 20 ms frames."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence

from voicecache._caches.fills import Reader
from voicecache._errors import ProviderError
from voicecache._events import Events
from voicecache._outcomes import Lookup, Source
from voicecache._speech.clip import Aligner, Clip, Mark
from voicecache._speech.converter import Converter
from voicecache.ports import Audio, AudioFormat, Done, SpeechRequest, Synthesizer, Word

FRAMES_PER_SECOND = 50
#: A large chunk is converted in slices, so that its first frame does not wait for its last.
_SLICE = 16_384


def frame_bytes(format: AudioFormat) -> int:
    return format.rate // FRAMES_PER_SECOND * format.sample_bytes


class Piece:
    """A clause or a run of clauses. Iterate over it once, for frames of at most 20 ms.

    Taking the last frame tells the cache that the caller was told the piece.
    """

    __slots__ = (
        "_events",
        "_marks",
        "_origin",
        "_size",
        "_told",
        "expires",
        "lookup",
        "source",
        "text",
    )

    def __init__(
        self,
        text: str,
        origin: Clip | Reader[bytes | Mark],
        format: AudioFormat,
        events: Events,
        *,
        source: Source,
        lookup: Lookup | None = None,
        expires: float = math.inf,
        told: Callable[[], None] | None = None,
    ) -> None:
        self.text = text
        self.source = source
        #: What the store said, or None if it was not asked.
        self.lookup = lookup
        #: Unix time from which the piece must not be played.
        self.expires = expires
        self._origin: Clip | Reader[bytes | Mark] | None = origin
        self._marks: Sequence[Mark] = origin.marks if isinstance(origin, Clip) else ()
        self._size = frame_bytes(format)
        self._events = events
        self._told = told

    @property
    def words(self) -> list[Word]:
        """The word times known so far, in seconds from the start of the piece."""
        origin, marks = self._origin, self._marks
        if isinstance(origin, Reader):
            marks = [item for item in origin.fill.items if isinstance(item, Mark)]
        begins = [0, *(mark.offset for mark in marks)]
        return [
            Word(self.text[begin : mark.offset].strip(), mark.start, mark.end)
            for begin, mark in zip(begins, marks, strict=False)
        ]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        origin, size = self._origin, self._size
        if origin is None:
            raise ProviderError("a piece can be read once, and only while its utterance is open")
        reader = origin if isinstance(origin, Reader) else None
        audio, at, used = origin.audio if isinstance(origin, Clip) else b"", 0, False
        while True:
            while reader is not None and len(audio) - at < size:
                item = await reader.next()
                if item is None:
                    reader = None
                elif isinstance(item, bytes):
                    audio, at = audio[at:] + item, 0
            if at >= len(audio):
                break
            yield audio[at : at + size]
            at += size
            if not used:  # the consumer came back for more, so the first frame passed its gate
                used = True
                self._events.emit("use", kind="speech", outcome=self.source, amount=len(self.text))
        if self._told is not None:
            self._told()
        self._release()

    def _release(self) -> None:
        """Let go of the audio and the fill. The text and its word times stay."""
        origin, self._origin, self._told = self._origin, None, None
        if isinstance(origin, Reader):
            self._marks = [item for item in origin.fill.items if isinstance(item, Mark)]
            origin.close()


async def render(
    synthesizer: Synthesizer, request: SpeechRequest
) -> AsyncIterator[bytes | Mark | Done]:
    """A synthesizer's stream as whole samples in the wanted format, and words placed in text."""
    converter, aligner, heard = Converter(request.format), Aligner(request.text), False
    stream = synthesizer.synthesize(request)
    try:
        async for item in stream:
            if isinstance(item, Audio):
                for at in range(0, len(item.data), _SLICE):
                    if at:
                        await asyncio.sleep(0)
                    if audio := converter.feed(Audio(item.data[at : at + _SLICE], item.format)):
                        heard = True
                        yield audio
            elif isinstance(item, Word):
                if mark := aligner.place(item):
                    yield mark
            elif isinstance(item, Done):
                if audio := converter.finish():
                    yield audio
                elif not heard:
                    raise ProviderError("the synthesizer returned no audio")
                if item.truncated:
                    raise ProviderError("the synthesizer cut its audio short")
                yield item
            else:
                kind = type(item).__name__
                raise ProviderError(f"a synthesizer yields Audio, Word and Done, not {kind}")
    finally:
        if aclose := getattr(stream, "aclose", None):
            await aclose()


def as_clip(items: Sequence[bytes | Mark]) -> Clip:
    audio = b"".join(item for item in items if isinstance(item, bytes))
    return Clip(audio, tuple(item for item in items if isinstance(item, Mark)))
