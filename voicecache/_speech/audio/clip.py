"""Finished audio with its word times."""

import re
import struct
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from voicecache.ports import Word

_COUNT = struct.Struct("<I")
_MARK = struct.Struct("<Iff")
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


class Mark(NamedTuple):
    """The text up to `offset` has been said by `end`. Its last word began at `start`."""

    offset: int
    start: float
    end: float

    def shifted(self, seconds: float, *, earliest: float = 0.0) -> "Mark":
        start, end = max(earliest, self.start + seconds), max(earliest, self.end + seconds)
        return Mark(self.offset, start, end)


class Edges(NamedTuple):
    """Seconds of quiet before and after the speech in some audio, and of that speech."""

    leading: float
    trailing: float
    speech: float
    #: The root mean square of the speech.
    level: float


@dataclass(frozen=True, slots=True)
class Clip:
    audio: bytes = field(repr=False)
    marks: tuple[Mark, ...] = ()
    #: What joins have measured of its two ends. It stays with a clip in memory, and is not stored.
    ends: dict[str, Edges] = field(default_factory=dict, repr=False, compare=False)

    def words_up_to(self, text: str, offset: int) -> int:
        """How many marks cover `text[:offset]`, or 0 unless one of them ends just there."""
        count = bisect_right(self.marks, offset, key=lambda mark: mark.offset)
        exact = count and not any(map(str.isalnum, text[self.marks[count - 1].offset : offset]))
        return count if exact else 0

    def to_bytes(self) -> bytes:
        marks = (_MARK.pack(*mark) for mark in self.marks)
        return b"".join((_COUNT.pack(len(self.marks)), *marks, self.audio))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> "Clip":
        audio = _COUNT.size + _COUNT.unpack_from(data)[0] * _MARK.size
        if audio >= len(data):
            raise ValueError("a clip holds audio")
        marks = map(Mark._make, _MARK.iter_unpack(data[_COUNT.size : audio]))
        return cls(bytes(data[audio:]), tuple(marks))


class Aligner:
    """Places a synthesizer's words in the text, by their letters and digits.

    At the first word that does not fit, it stops for good: a wrong time could put a private word
    into a shared clip, or an unheard one into history.
    """

    def __init__(self, text: str) -> None:
        self._written = text
        self._text = _TAG.sub(lambda tag: " " * len(tag[0]), text)
        self._offset = 0
        self._start: float | None = None
        self._end = 0.0
        self._lost = False

    def place(self, word: Word) -> Mark | None:
        letters = [letter for letter in word.text if letter.isalnum()]
        if self._lost or not letters:
            return None
        if "<" in word.text:  # most synthesizers leave markup out of their words, but not this one
            self._text = self._written
        text, offset = self._text, self._offset
        self._lost = True
        for letter in letters:
            while offset < len(text) and not text[offset].isalnum():
                offset += 1
            if offset == len(text) or text[offset].casefold() != letter.casefold():
                return None
            offset += 1
        if not 0 <= word.start <= word.end < 1e6 or word.end < self._end:
            return None
        self._lost = False
        while offset < len(text) and not (text[offset].isalnum() or text[offset].isspace()):
            offset += 1
        start = word.start if self._start is None else self._start
        self._offset, self._start, self._end = offset, None, word.end
        if offset < len(text) and text[offset].isascii() and text[offset].isalnum():
            self._start = start  # only part of a written word, such as the "7" of "7:30"
            return None
        return Mark(offset, start, word.end)
