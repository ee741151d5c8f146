"""The audio behind a piece: a stored clip, or a rendering that is still arriving."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from voicecache._fills.fills import Reader
from voicecache._model.outcomes import Source
from voicecache._speech.audio.clip import Clip, Mark
from voicecache.ports import AudioFormat

#: Two renderings differ in pace, so a second one repeats this many seconds rather than lose a word.
_OVERLAP = 0.5


class Pace:
    """When the audio that an utterance has handed out ends, if each frame plays at once."""

    __slots__ = ("now", "runs_out")

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.runs_out = 0.0

    def spend(self, seconds: float) -> None:
        now = self.now()
        self.runs_out = (self.runs_out if self.runs_out > now else now) + seconds


class Sound(Protocol):
    """What a piece needs of its audio."""

    def marks(self) -> Sequence[Mark]:
        """The word times known so far, for the audio that `read` gives."""

    async def read(self) -> bytes:
        """The next audio, of any length. Empty at the end."""

    def close(self) -> None: ...


class Recording:
    """Plays its origin as it is. Subclasses change how it begins."""

    __slots__ = ("_format", "_held", "_origin", "_reader", "_resumed", "_skip")

    #: The factor by which the audio is amplified.
    gain = 1.0

    def __init__(self, origin: Clip | Reader[bytes | Mark], format: AudioFormat) -> None:
        self._format = format
        self._origin = origin
        #: After a joined fill died: its marks, and what to add to the times of the next one.
        self._resumed: tuple[list[Mark], float] | None = None
        self._skip = 0
        #: Audio that has arrived and has not been read.
        self._held: bytes | bytearray
        #: None once nothing more will arrive.
        self._reader: Reader[bytes | Mark] | None
        if isinstance(origin, Clip):
            self._held, self._reader = origin.audio, None
        else:
            self._held, self._reader = b"", origin

    def marks(self) -> Sequence[Mark]:
        origin = self._origin
        if isinstance(origin, Clip):
            return origin.marks
        marks = [item for item in origin.fill.items if isinstance(item, Mark)]
        if self._resumed is None:
            return marks
        earlier, shift = self._resumed
        said = earlier[-1].offset if earlier else 0
        return earlier + [mark.shifted(shift) for mark in marks if mark.offset > said]

    def arrived(self) -> Clip:
        """All of the origin so far, read or not."""
        origin = self._origin
        return origin if isinstance(origin, Clip) else as_clip(origin.fill.items)

    async def read(self) -> bytes:
        while not self._held and self._reader is not None:
            await self._receive(self._reader)
        audio, self._held = bytes(self._held), b""
        return audio

    async def wait(self, deadline: float) -> None:
        """Until some audio has arrived."""
        if deadline > asyncio.get_running_loop().time():
            await self._gather(lambda: bool(self._held), deadline)

    def close(self) -> None:
        if isinstance(self._origin, Reader):
            self._origin.close()

    async def _gather(self, enough: Callable[[], bool], deadline: float | None) -> bool:
        """Receive until there is enough, or all there will be. False if the deadline came first."""
        now = asyncio.get_running_loop().time
        limit = asyncio.timeout_at(deadline)
        try:
            async with limit:
                while (reader := self._reader) is not None and not enough():
                    started = now()
                    await self._receive(reader)
        except TimeoutError:
            if not limit.expired():  # the provider's own
                raise
            if reader is not None and reader.gate is not None:
                reader.gate._spend("speech", now() - started)
            return False
        return True

    async def _receive(self, reader: Reader[bytes | Mark]) -> None:
        try:
            item = await reader.next()
        except Exception:
            given = reader.fill.items
            # Its own voice failed in mid-sentence, which ends a reply as it does with no cache.
            if reader.source is Source.PREPARED or not reader.start_over():
                raise
            self._resume_after(as_clip(given))
            return
        if isinstance(item, bytes) and self._skip:
            item, self._skip = item[self._skip :], max(0, self._skip - len(item))
        if item is None:
            self._reader = None
        elif isinstance(item, bytes):
            if not self._held:
                self._held = item
            elif isinstance(self._held, bytearray):
                self._held += item
            else:
                self._held = bytearray(self._held) + item

    def _resume_after(self, given: Clip) -> None:
        """The call whose fill this joined has ended. Go on in a rendering of our own."""
        format = self._format
        overlap = min(len(given.audio), round(_OVERLAP * format.rate) * format.sample_bytes)
        self._skip = len(given.audio) - overlap
        self._resumed = list(given.marks), overlap / format.bytes_per_second


def as_clip(items: Sequence[bytes | Mark]) -> Clip:
    audio = b"".join(item for item in items if isinstance(item, bytes))
    return Clip(audio, tuple(item for item in items if isinstance(item, Mark)))
