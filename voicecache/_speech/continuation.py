"""A piece that carries on another's sentence, after a natural pause and at the same loudness."""

from collections.abc import Sequence

from voicecache._fills.fills import Reader
from voicecache._speech.audio import joins
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.samples import size
from voicecache._speech.recording import Pace, Recording
from voicecache.ports import AudioFormat

# In seconds.
#: The least speech that shows a level.
_ENOUGH_SPEECH = 0.15
#: Live audio is awaited for measuring only while the caller has this much left to hear.
_RESERVE = 0.1
#: A faint first sound, such as "f", can pass for quiet, so this much is never trimmed.
_ONSET = 0.08
_SLICE = 0.2


class Continuation(Recording):
    __slots__ = ("_pace", "_previous", "_shift", "_unscaled", "gain")

    def __init__(
        self,
        origin: Clip | Reader[bytes | Mark],
        previous: Recording,
        format: AudioFormat,
        pace: Pace,
    ) -> None:
        super().__init__(origin, format)
        self._previous: Recording | None = previous
        self._pace = pace
        self._shift = 0.0
        self._unscaled = memoryview(b"")
        self.gain = 1.0

    def marks(self) -> Sequence[Mark]:
        return [mark.shifted(self._shift) for mark in super().marks()]

    async def read(self) -> bytes:
        previous, self._previous = self._previous, None
        if previous is not None and (pause := await self._join(previous)):
            return pause
        if self.gain == 1:
            return await super().read()
        # In slices: a scaled copy of the whole would cost each call as much as the clip.
        audio, step = self._unscaled or memoryview(await super().read()), size(_SLICE, self._format)
        self._unscaled = audio[step:]
        return joins.amplified(bytes(audio[:step]), self.gain, self._format)

    async def _join(self, previous: Recording) -> bytes:
        """Set the gain, and trim surplus silence or give what is missing."""
        format, pace, measured = self._format, self._pace, size(joins.MEASURED, self._format)
        before = joins.measure(previous.arrived(), "finish", format)
        if self._reader is not None:
            await self._gather(lambda: len(self._held) >= measured, pace.runs_out - _RESERVE)
            await self._gather(lambda: bool(self._held), None)
        after = joins.measure(self.arrived(), "start", format)
        if not (before.trailing or after.leading):  # a voice that never pauses is left as it is
            return b""
        if min(before.speech, after.speech) >= _ENOUGH_SPEECH:
            self.gain = joins.matching_gain(after.level, before.level * previous.gain)
        # Time that the caller has already waited in silence is part of the pause.
        pause = before.trailing + max(0.0, pace.now() - pace.runs_out) + after.leading
        missing = size(max(0.0, joins.MIN_PAUSE - pause), format)
        surplus = size(max(0.0, min(pause - joins.MAX_PAUSE, after.leading - _ONSET)), format)
        self._shift = (missing - surplus) / format.bytes_per_second
        self._held = self._held[surplus:]
        return joins.silence(missing, format)
