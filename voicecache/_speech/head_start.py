"""Audio that begins with a stored opening, and goes on with a rendering of the whole sentence."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from voicecache._fills.fills import Reader
from voicecache._speech.audio import joins
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.samples import size
from voicecache._speech.audio.seam import hand_over, runs_late
from voicecache._speech.latencies import Latency
from voicecache._speech.pieces import frame_bytes
from voicecache._speech.recording import Pace, Recording
from voicecache._speech.text.opening import LENGTHS
from voicecache.ports import AudioFormat

# In seconds.
#: Live audio past the opening's last word that a handover waits for,
AFTER_SEAM = 0.1
#: and the most that it reads.
_SEAM_REACH = 0.5
#: The end of the opening is kept until the caller has only this much left to hear.
_RESERVE = 0.04
#: What has gone out cannot hold the cut, so the opening does not follow a long lead.
_MAX_LEAD = 0.1


def covered(opening: Clip, format: AudioFormat, latency: Latency) -> float:
    """The seconds of waiting for live audio that an opening hides.

    That wait is timed to the third word, and live audio takes over sooner from a shorter opening.
    """
    rendering = max(0.0, latency.voice() - latency.voice(at_pause=True))
    spared = max(0, LENGTHS[0] - len(opening.marks)) / (LENGTHS[0] + 1)
    return len(opening.audio) / format.bytes_per_second - _RESERVE + rendering * spared


class HeadStart(Recording):
    """The opening goes out only a little ahead of the ear, to leave a choice of cuts."""

    __slots__ = ("_attached", "_lead", "_opening", "_pace", "_played", "_seam", "split")

    def __init__(self, opening: Clip, format: AudioFormat, pace: Pace, lead: float) -> None:
        super().__init__(Clip(b""), format)
        self._opening = opening
        self._pace = pace
        self._lead = max(_RESERVE, min(lead / 2, _MAX_LEAD))
        self._attached = asyncio.Event()
        #: Bytes of the opening that have been read.
        self._played = 0
        #: When the live voice took over, and what to add to its times.
        self._seam: tuple[float, float] | None = None
        #: When the opening's words have been said, by either voice. Known once they have been read.
        self.split: float | None = None

    @property
    def characters(self) -> int:
        """The length of the opening's text."""
        return self._opening.marks[-1].offset

    def skip_opening(self) -> None:
        """All of the opening has played, as a piece of its own."""
        self._played = len(self._opening.audio)
        self.split = self._played / self._format.bytes_per_second

    def attach(self, origin: Clip | Reader[bytes | Mark]) -> None:
        """Give it the rendering to hand over to. The opening may be playing already."""
        super().__init__(origin, self._format)
        self._attached.set()

    async def hold_back(self, deadline: float) -> bool:
        """Wait, and say whether the opening is still of use: not if live audio came first."""
        if deadline > self._pace.now() and await self._gather(lambda: bool(self._held), deadline):
            self._seam, self.split = (0.0, 0.0), 0.0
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
        if audio := await self.read_opening():
            return audio
        if self._seam is None:
            await self._gather(self._can_take_over, None)
            self._resume()
        return await super().read()

    async def read_opening(self) -> bytes:
        """Like `read`, up to the end of the opening's words. It never lets the caller run dry."""
        if self.split is not None:
            return b""
        format, audio, start = self._format, self._opening.audio, self._played
        frame, left = frame_bytes(format), len(audio) - start
        last = left < frame + size(joins.FADE, format)
        if await self._live_by(self._pace.runs_out - (_RESERVE if last else self._lead)):
            if bridge := self._hand_over():
                return bridge
        elif not last:
            self._played += frame
            return audio[start : self._played]
        # Up to a whole frame, or the end of the word would wait for the live audio.
        self._played = len(audio) + -left % frame
        self.split = self._played / format.bytes_per_second
        return joins.faded(audio[start:], format, end=True) + joins.silence(-left % frame, format)

    async def _live_by(self, deadline: float) -> bool:
        # The first frames wait for nothing, not even for a turn of the loop.
        waits = deadline > self._pace.now()
        if waits and not self._attached.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._attached.wait()
        if not self._attached.is_set():
            return False
        begun = self._reader is None or bool(self._reader.fill.items)
        return (waits or begun) and await self._gather(self._can_take_over, deadline)

    def _hand_over(self) -> bytes:
        format, live_end = self._format, self._live_end()
        live = Clip(
            bytes(self._held[: size(live_end + _SEAM_REACH, format)]), tuple(super().marks())
        )
        seam = hand_over(self._opening, self._played, live, format)
        if seam is None:
            return b""
        self._seam, self.split = (seam.at, seam.shift), max(seam.at, live_end + seam.shift)
        audio, end = seam.audio + self._held[seam.resume :], size(self.split, format) - self._played
        self._held = audio[end:]
        return audio[:end]

    def _resume(self) -> None:
        """All of the opening is out, so go on from the end of its last word.

        If the live word times do not show that place, or run late, an earlier one is taken: words
        are then heard twice, and none is lost.
        """
        format, at = self._format, self._played / self._format.bytes_per_second
        resume = min(size(self._live_end(), format), len(self._held))
        skipped = Clip(bytes(self._held[:resume]), tuple(super().marks()))
        if runs_late(self._opening, skipped, format):
            resume = 0
        self._seam = max(at, self._opening.marks[-1].end), at - resume / format.bytes_per_second
        self._held = joins.faded(bytes(self._held[resume:]), format, start=True)

    def _can_take_over(self) -> bool:
        marks = super().marks() if self._held else ()
        if not marks or marks[-1].offset < self.characters:
            return False
        return len(self._held) >= size(self._live_end() + AFTER_SEAM, self._format)

    def _live_end(self) -> float:
        """When the live rendering has said the opening's words."""
        ends = (mark.end for mark in super().marks() if mark.offset <= self.characters)
        return max(ends, default=0.0)


class Opening:
    """The first words of a head start as a piece of their own, while the rest is not yet known."""

    def __init__(self, whole: HeadStart) -> None:
        self._whole = whole

    def marks(self) -> Sequence[Mark]:
        return [mark for mark in self._whole.marks() if mark.offset <= self._whole.characters]

    async def read(self) -> bytes:
        return await self._whole.read_opening()

    def close(self) -> None:
        """The remainder holds the rendering."""


class Remainder:
    """What follows an `Opening`. Its text begins `offset` characters into that of the whole."""

    def __init__(self, whole: HeadStart, offset: int) -> None:
        self._whole = whole
        self._offset = offset

    def marks(self) -> Sequence[Mark]:
        split = self._whole.split or 0.0
        later = (mark for mark in self._whole.marks() if mark.offset > self._offset)
        return [mark._replace(offset=mark.offset - self._offset).shifted(-split) for mark in later]

    async def read(self) -> bytes:
        return await self._whole.read()

    def close(self) -> None:
        self._whole.close()
