"""The audio behind a piece: a stored clip, or a rendering that is still arriving."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from voicecache._fills.fills import Reader
from voicecache._speech.audio.clip import Clip, Mark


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

    __slots__ = ("_held", "_origin", "_reader")

    #: The factor by which the audio is amplified.
    gain = 1.0

    def __init__(self, origin: Clip | Reader[bytes | Mark]) -> None:
        self._origin = origin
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
        return [item for item in origin.fill.items if isinstance(item, Mark)]

    def arrived(self) -> Clip:
        """All of the origin so far, read or not."""
        origin = self._origin
        return origin if isinstance(origin, Clip) else as_clip(origin.fill.items)

    async def read(self) -> bytes:
        while not self._held and self._reader is not None:
            await self._receive(self._reader)
        audio, self._held = bytes(self._held), b""
        return audio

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
        item = await reader.next()
        if item is None:
            self._reader = None
        elif isinstance(item, bytes):
            if not self._held:
                self._held = item
            elif isinstance(self._held, bytearray):
                self._held += item
            else:
                self._held = bytearray(self._held) + item


def as_clip(items: Sequence[bytes | Mark]) -> Clip:
    audio = b"".join(item for item in items if isinstance(item, bytes))
    return Clip(audio, tuple(item for item in items if isinstance(item, Mark)))
