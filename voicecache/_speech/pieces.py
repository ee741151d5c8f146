"""Pieces of speech as a caller receives them: stored or still arriving, in 20 ms frames."""

import math
from collections.abc import AsyncIterator, Callable, Sequence

from voicecache._model.errors import ProviderError
from voicecache._model.events import Events
from voicecache._model.outcomes import Lookup, Source
from voicecache._speech.audio.clip import Mark
from voicecache._speech.recording import Pace, Sound
from voicecache.ports import AudioFormat, Word

FRAMES_PER_SECOND = 50


def frame_bytes(format: AudioFormat) -> int:
    return format.rate // FRAMES_PER_SECOND * format.sample_bytes


class Piece:
    """A clause or a run of clauses. Iterate over it once, for frames of at most 20 ms.

    Taking the last frame tells the cache that the caller was told the piece. The `text` of a
    streaming voice's piece grows while it plays, and is final once it has ended.
    """

    __slots__ = (
        "_added",
        "_characters",
        "_events",
        "_first",
        "_format",
        "_growing",
        "_marks",
        "_on_growth",
        "_pace",
        "_recording",
        "_told",
        "_used",
        "expires",
        "lookup",
        "source",
        "text",
    )

    def __init__(
        self,
        text: str,
        recording: Sound,
        format: AudioFormat,
        events: Events,
        pace: Pace,
        source: Source,
        lookup: Lookup | None = None,
        expires: float = math.inf,
        told: Callable[[], None] | None = None,
    ) -> None:
        self.text = text
        self.source = source
        #: What the store said, or None if it was not asked.
        self.lookup = lookup
        #: Unix time from which the piece must not begin. It is infinite while the piece plays.
        self.expires = expires
        self._recording: Sound | None = recording
        self._marks: Sequence[Mark] = ()
        self._format = format
        self._events = events
        self._pace = pace
        self._told = told
        #: What its `use` event counts.
        self._characters = len(text)
        #: How far into the text that was sent `text` begins.
        self._added = 0
        #: Whether the caller waits for it in silence, as it begins the reply.
        self._first = False
        self._growing = self._used = False
        self._on_growth: Callable[[str], None] | None = None

    @property
    def words(self) -> list[Word]:
        """The word times known so far, in seconds from the piece's first frame.

        A join can move them until that frame has been taken. From then on the list only grows.
        """
        marks = self._marks if self._recording is None else self._recording.marks()
        if added := self._added:
            marks = [it._replace(offset=it.offset - added) for it in marks if it.offset > added]
        begins = [0, *(mark.offset for mark in marks)]
        return [
            Word(self.text[begin : mark.offset].strip(), mark.start, mark.end)
            for begin, mark in zip(begins, marks, strict=False)
        ]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        recording, size = self._recording, frame_bytes(self._format)
        if recording is None:
            raise ProviderError("a piece can be read once, and only while its utterance is open")
        audio, at, ended, expires = b"", 0, False, self.expires
        while True:
            while len(audio) - at < size and not ended:
                more = await recording.read()
                audio, at, ended = audio[at:] + more, 0, not more
            if at >= len(audio):
                break
            frame = audio[at : at + size]
            yield frame
            at += size
            self._pace.spend(len(frame) / size / FRAMES_PER_SECOND)
            if not self._used:
                # The consumer came back for more, so the first frame passed its gate.
                self._used, self.expires = True, math.inf
                if self._growing:
                    self._events.note("speaking", self.text)
                else:
                    self._report_use()
        self.expires = expires
        if self._told is not None:
            self._told()
        self._release()

    def _grow(self, text: str) -> None:
        self._characters += len(text) - len(self.text)
        self.text = text
        if self._on_growth is not None:
            self._on_growth(text)

    def _report_use(self) -> None:
        self._events.used("speech", self.source, self._characters, self.text, awaited=self._first)

    def _drop_added_tags(self, before: int, after: int) -> None:
        """Leave the text as it was written, without the tags that made it stand alone."""
        self.text, self._added = self.text[before : len(self.text) - after], before

    def _release(self) -> None:
        """Let go of the audio and the fill. The text and its word times stay."""
        recording, self._recording, self._told = self._recording, None, None
        if recording is not None:
            self._marks = recording.marks()
            recording.close()
            if self._used and self._growing:
                self._report_use()
