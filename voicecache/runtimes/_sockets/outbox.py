"""A sink on a message socket. Audio, clears and all other messages leave through one queue."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from voicecache import AudioFormat
from voicecache.ports import Receipts

#: Frames that are submitted together travel as one message with one mark, up to this many.
BATCH_FRAMES = 5
#: Queued messages from which the sink has no room for audio, and from which it gives up.
FULL = 16
OVERFLOW = 1024


@dataclass(slots=True)
class _Batch:
    frames: list[bytes]
    last: int


class Outbox(ABC):
    def __init__(self, send: Callable[[Any], Awaitable[object]], format: AudioFormat) -> None:
        self._send = send
        self._format = format
        self._receipts: Receipts | None = None
        self._queue: deque[_Batch | str] = deque()
        self._filled = asyncio.Event()
        self._emptied = asyncio.Event()
        self._emptied.set()
        self._writer: asyncio.Task[None] | None = None
        self._takes_audio = False
        #: Called when messages can no longer be delivered.
        self._on_broken: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Self:
        self._takes_audio = True
        self._writer = asyncio.create_task(self._write())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self._flush()
        finally:
            if writer := self._stop():
                await asyncio.wait([writer])

    @property
    def format(self) -> AudioFormat:
        return self._format

    @property
    def writable(self) -> bool:
        return len(self._queue) < FULL

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        if not self._takes_audio:
            raise ConnectionError("the connection is not open")
        tail = self._queue[-1] if self._queue else None
        if isinstance(tail, _Batch) and len(tail.frames) < BATCH_FRAMES:
            tail.frames.append(audio)
            tail.last = frame
        else:
            self._begin_batch(frame, audio)

    def clear(self, clear: int) -> None:
        self._queue = deque(item for item in self._queue if not isinstance(item, _Batch))
        for message in self._clear_messages(clear):
            self._post(message)

    async def wait_writable(self) -> None:
        if not self.writable:
            await self._emptied.wait()

    @abstractmethod
    def _audio_messages(self, frame: int, audio: bytes) -> Iterable[str | bytes]: ...

    @abstractmethod
    def _clear_messages(self, clear: int) -> Iterable[str]: ...

    def _begin_batch(self, frame: int, audio: bytes) -> None:
        self._post(_Batch([audio], frame))

    def _post(self, item: _Batch | str) -> None:
        if len(self._queue) >= OVERFLOW:
            self._break()
        elif self._writer is not None:
            self._queue.append(item)
            self._emptied.clear()
            self._filled.set()

    async def _flush(self) -> None:
        """Refuse further audio, and give what is queued, such as a last clear, a second to go."""
        self._takes_audio = False
        try:
            async with asyncio.timeout(1.0):
                await self._emptied.wait()
        except TimeoutError:
            self._break()

    async def _write(self) -> None:
        while True:
            await self._filled.wait()
            while self._queue:
                item = self._queue.popleft()
                try:
                    if isinstance(item, str):
                        await self._send(item)
                    else:
                        for message in self._audio_messages(item.last, b"".join(item.frames)):
                            await self._send(message)
                except Exception:  # each socket library has errors of its own
                    self._break()
                    return
            self._filled.clear()
            self._emptied.set()

    def _break(self) -> None:
        self._stop()
        self._on_broken()

    def _stop(self) -> asyncio.Task[None] | None:
        writer, self._writer, self._takes_audio = self._writer, None, False
        self._queue.clear()
        self._emptied.set()
        if writer is not None:
            writer.cancel()
        return writer
