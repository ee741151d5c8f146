"""Finished audio with its word times, and cutting it where clauses meet."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from voicecache.ports import AudioFormat, Word

_COUNT = struct.Struct("<I")
_MARK = struct.Struct("<Iff")


class Mark(NamedTuple):
    """The text up to `offset` has been said by `end`. Its last word began at `start`."""

    offset: int
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Clip:
    audio: bytes = field(repr=False)
    marks: tuple[Mark, ...] = ()

    def to_bytes(self) -> bytes:
        marks = (_MARK.pack(*mark) for mark in self.marks)
        return b"".join((_COUNT.pack(len(self.marks)), *marks, self.audio))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Clip":
        audio = _COUNT.size + _COUNT.unpack_from(data)[0] * _MARK.size
        if audio >= len(data):
            raise ValueError("a clip holds audio")
        marks = map(Mark._make, _MARK.iter_unpack(data[_COUNT.size : audio]))
        return cls(data[audio:], tuple(marks))


class Aligner:
    """Places a synthesizer's words in the text, by their letters and digits.

    At the first word that does not fit, it stops for good: a wrong time could put a private word
    into a shared clip, or an unheard one into history.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._offset = 0
        self._start: float | None = None
        self._end = 0.0
        self._lost = False

    def place(self, word: Word) -> Mark | None:
        letters = [letter for letter in word.text if letter.isalnum()]
        if self._lost or not letters:
            return None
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


def cut(clip: Clip, text: str, clauses: Sequence[str], format: AudioFormat) -> list[Clip] | None:
    """One clip for each clause of `text`, or None unless the word times show every boundary.

    A cut falls in the middle of the pause, as far as it can be from both neighbours' words.
    """
    clips = []
    offset = first = begin = 0
    for clause in clauses:
        offset = text.index(clause, offset)
        limit = offset + len(clause)
        last = first
        while last < len(clip.marks) and clip.marks[last].offset <= limit:
            last += 1
        if last == first or any(map(str.isalnum, text[clip.marks[last - 1].offset : limit])):
            return None
        if last == len(clip.marks):
            end = len(clip.audio)
        else:
            middle = (clip.marks[last - 1].end + clip.marks[last].start) / 2
            end = round(middle * format.rate) * format.sample_bytes
        if not begin < end <= len(clip.audio):
            return None
        shift = begin / format.bytes_per_second
        marks = tuple(
            Mark(mark.offset - offset, max(0.0, mark.start - shift), mark.end - shift)
            for mark in clip.marks[first:last]
        )
        clips.append(Clip(clip.audio[begin:end], marks))
        offset, first, begin = limit, last, end
    return clips
