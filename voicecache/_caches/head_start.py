"""A piece that begins with a stored opening, and the latencies that say when to begin it."""

from collections import deque
from collections.abc import Sequence
from statistics import StatisticsError, linear_regression

from voicecache._caches.fills import Reader
from voicecache._caches.pieces import frame_bytes
from voicecache._caches.recording import Pace, Recording
from voicecache._speech import joins
from voicecache._speech.clip import Clip, Mark
from voicecache._speech.samples import size
from voicecache._speech.seam import hand_over
from voicecache.ports import AudioFormat

# In seconds.
#: Live audio past the opening's last word that a handover waits for,
AFTER_SEAM = 0.1
#: and the most that it reads.
_SEAM_REACH = 0.5
#: The end of the opening is kept until the caller has only this much left to hear.
RESERVE = 0.04

_RECENT = 64
_COVERED = 0.95
_MAX_SYNTHESIZERS = 256


class Latencies:
    """How long each synthesizer lately took until it could have taken over from an opening."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[tuple[int, float]]] = {}

    def record(self, revision: str, characters: int, seconds: float) -> None:
        recent = self._recent.pop(revision, None) or deque(maxlen=_RECENT)
        recent.append((characters, seconds))
        self._recent[revision] = recent
        if len(self._recent) > _MAX_SYNTHESIZERS:
            del self._recent[next(iter(self._recent))]

    def clear(self) -> None:
        self._recent.clear()

    def expected(self, revision: str, characters: int) -> float:
        """A time that 19 of 20 recent requests would have met, had they been this long.

        One synthesizer streams and takes the same for any text, and another renders all of it
        first. A line through the recent requests fits both.
        """
        recent = self._recent.get(revision)
        if not recent:
            return 0.0
        try:
            slope = max(0.0, linear_regression(*zip(*recent, strict=True)).slope)
        except StatisticsError:  # all of one length
            slope = 0.0
        times = sorted(seconds + slope * (characters - length) for length, seconds in recent)
        return times[int(_COVERED * len(times))]


class HeadStart(Recording):
    """The opening goes out only `lead` seconds ahead of the ear, to leave a choice of cuts."""

    __slots__ = ("_fill", "_format", "_lead", "_opening", "_pace", "_played", "_seam")

    def __init__(
        self,
        origin: Reader[bytes | Mark],
        opening: Clip,
        format: AudioFormat,
        pace: Pace,
        lead: float,
    ) -> None:
        super().__init__(origin)
        self._fill = origin.fill
        self._opening = opening
        self._format = format
        self._pace = pace
        self._lead = lead
        #: Bytes of the opening that have been read.
        self._played = 0
        #: When the live voice took over, and what to add to its times.
        self._seam: tuple[float, float] | None = None

    async def hold_back(self, deadline: float) -> bool:
        """Wait, and say whether the opening is still of use: not if live audio came first."""
        if deadline > self._pace.now() and await self.begins_by(deadline):
            self._seam = 0.0, 0.0
        return self._seam is None

    def marks(self) -> Sequence[Mark]:
        at = self._seam[0] if self._seam else self._played / self._format.bytes_per_second
        marks = [mark for mark in self._opening.marks if mark.end <= at + 1e-4]
        if self._seam is not None:
            said, end = (marks[-1].offset, marks[-1].end) if marks else (0, 0.0)
            later = (mark for mark in super().marks() if mark.offset > said)
            marks += [mark.shifted(self._seam[1], earliest=end) for mark in later]
        return marks

    async def read(self) -> bytes:
        if self._seam is None and (audio := await self._read_opening()):
            return audio
        return await super().read()

    async def _read_opening(self) -> bytes:
        format, pace, audio = self._format, self._pace, self._opening.audio
        frame, left = frame_bytes(format), len(audio) - self._played
        last = left < frame + size(joins.FADE, format)
        if not left:
            await self._gather(self._can_take_over, None)
            return self._resume()
        lead = RESERVE if last else max(RESERVE, self._lead / 2)
        due = pace.runs_out - lead
        # The first frames wait for nothing, not even for a turn of the loop.
        may_wait = due > pace.now() or bool(self._fill.items)
        if may_wait and await self._gather(self._can_take_over, due):
            reach = size(self._live_end() + _SEAM_REACH, format)
            live = Clip(bytes(self._held[:reach]), tuple(super().marks()))
            if seam := hand_over(self._opening, self._played, live, format):
                self._seam, self._held = (seam.at, seam.shift), self._held[seam.resume :]
                return seam.audio
            last = True
        start = self._played
        self._played = len(audio) if last else start + frame
        if not last:
            return audio[start : self._played]
        # Up to a whole frame, or the end of the word would wait for the live audio.
        return joins.faded(audio[start:], format, end=True) + joins.silence(-left % frame, format)

    def _resume(self) -> bytes:
        """All of the opening is out, so go on from the end of its last word.

        If the live word times do not show that place, an earlier one is taken: words are then
        heard twice, and none is lost.
        """
        format, length = self._format, len(self._opening.audio)
        resume = min(size(self._live_end(), format), len(self._held))
        at = (length + -length % frame_bytes(format)) / format.bytes_per_second
        self._seam = max(at, self._opening.marks[-1].end), at - resume / format.bytes_per_second
        audio, self._held = bytes(self._held[resume:]), b""
        return joins.faded(audio, format, start=True)

    def _can_take_over(self) -> bool:
        if not self._held:
            return False
        marks = super().marks()
        if not marks or marks[-1].offset < self._opening.marks[-1].offset:
            return False
        return len(self._held) >= size(self._live_end() + AFTER_SEAM, self._format)

    def _live_end(self) -> float:
        """When the live rendering has said the opening's words."""
        offset = self._opening.marks[-1].offset
        return max((mark.end for mark in super().marks() if mark.offset <= offset), default=0.0)
