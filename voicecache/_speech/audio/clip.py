"""Finished audio with its word times."""

import struct
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

from voicecache._speech.text.markup import without_tags

_COUNT = struct.Struct("<I")
#: Set in the count of marks of every clip stored since cuts are checked.
_CHECKED = 1 << 31
_MARK = struct.Struct("<Iff")


class Mark(NamedTuple):
    """The text up to `offset` has been said by `end`. Its last word began at `start`."""

    offset: int
    start: float
    end: float
    #: The voice's words did not spell the text, so this is good for history but not for a cut.
    guessed: bool = False

    def shifted(self, seconds: float, *, earliest: float = 0.0) -> "Mark":
        start, end = max(earliest, self.start + seconds), max(earliest, self.end + seconds)
        return self._replace(start=start, end=end)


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
        said = without_tags(text)
        exact = count and not any(map(str.isalnum, said[self.marks[count - 1].offset : offset]))
        return count if exact else 0

    def to_bytes(self) -> bytes:
        marks = (_MARK.pack(*mark[:3]) for mark in self.marks)
        return b"".join((_COUNT.pack(len(self.marks) | _CHECKED), *marks, self.audio))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> "Clip":
        audio = _COUNT.size + (_COUNT.unpack_from(data)[0] & ~_CHECKED) * _MARK.size
        if audio >= len(data):
            raise ValueError("a clip holds audio")
        marks = starmap(Mark, _MARK.iter_unpack(data[_COUNT.size : audio]))
        return cls(bytes(data[audio:]), tuple(marks))


def is_checked(data: bytes | memoryview) -> bool:
    return bool(_COUNT.unpack_from(data)[0] & _CHECKED)
