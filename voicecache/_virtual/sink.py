"""A sink with no device behind it."""

import asyncio
from collections import deque

from voicecache.ports import AudioFormat, Receipts


class VirtualSink:
    """An endpoint that plays in the loop's time, and acknowledges `ack_delay` seconds later."""

    writable = True

    def __init__(self, format: AudioFormat | None = None, *, ack_delay: float = 0.0) -> None:
        self.format = format or AudioFormat(8000)
        self.ack_delay = ack_delay
        self.submitted: list[bytes] = []
        self.played: list[bytes] = []
        self.clears: list[int] = []
        self._buffer: deque[tuple[int, bytes]] = deque()
        self._playing: asyncio.TimerHandle | None = None

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        self.submitted.append(audio)
        self._buffer.append((frame, audio))
        if self._playing is None:
            self._play(asyncio.get_running_loop().time())

    def clear(self, clear: int) -> None:
        self.clears.append(clear)
        self._buffer.clear()
        if self._playing is not None:
            self._playing.cancel()
            self._playing = None
        asyncio.get_running_loop().call_later(self.ack_delay, self._receipts.cleared, clear)

    async def wait_writable(self) -> None:
        """There is always room."""

    def _play(self, start: float) -> None:
        # From the last frame's end and not from now, or in real time each late timer would add up.
        end = start + len(self._buffer[0][1]) / self.format.bytes_per_second
        self._playing = asyncio.get_running_loop().call_at(end, self._finish, end)

    def _finish(self, end: float) -> None:
        frame, audio = self._buffer.popleft()
        self.played.append(audio)
        self._playing = None
        asyncio.get_running_loop().call_later(self.ack_delay, self._receipts.played, frame)
        if self._buffer:
            self._play(end)
