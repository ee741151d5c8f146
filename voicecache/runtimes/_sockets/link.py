"""One aiohttp WebSocket with its limits. Whatever the peer does costs only this connection."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic_core import from_json

from voicecache._model.events import log_failure
from voicecache.runtimes._sockets.outbox import Outbox

T = TypeVar("T")

MAX_MESSAGE = 32 * 1024
MESSAGES_PER_SECOND = 200
MESSAGE_BURST = 1000
#: What the application has not read yet: 30 s of phone audio. Past it the oldest is dropped.
MAX_UNREAD = 1500
#: A peer that is silent for this long is pinged, and after as long again is given up.
HEARTBEAT = 15.0
CLOSE_TIMEOUT = 2.0

logger = logging.getLogger("voicecache")


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._left = float(burst)
        self._clock = asyncio.get_running_loop().time
        self._counted = self._clock()

    def take(self) -> bool:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted) * self._per_second) - 1
        self._counted = now
        return self._left >= 0


class Link(Generic[T]):
    """Reads in a task of its own, so acknowledgements arrive while the application is busy."""

    def __init__(self, request: web.Request, protocols: Sequence[str] = ()) -> None:
        # Pings are answered here, so that they count toward the limit too.
        self.socket = web.WebSocketResponse(
            protocols=protocols,
            compress=False,
            autoping=False,
            max_msg_size=MAX_MESSAGE,
        )
        self.unread: deque[T] = deque(maxlen=MAX_UNREAD)
        #: Called once, the moment that the call ends for any reason.
        self.on_end: Callable[[], None] = lambda: None
        self._transport = request.transport
        self._allowance = Allowance(MESSAGES_PER_SECOND, MESSAGE_BURST)
        self._arrived = asyncio.Event()
        self._ended = asyncio.Event()
        self._heard = True
        self._closing: tuple[int, str] = WSCloseCode.OK, ""

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def send(self, message: str | bytes) -> Awaitable[None]:
        if isinstance(message, str):
            return self.socket.send_str(message)
        return self.socket.send_bytes(message)

    async def receive(self) -> dict[str, Any] | None:
        """The peer's next message, or None once the call has ended."""
        while not self.ended:
            message = await self.socket.receive()
            self._heard = True
            if not self._allowance.take():
                self.end(WSCloseCode.POLICY_VIOLATION, "too many messages")
            elif message.type is WSMsgType.TEXT:
                try:
                    fields = from_json(message.data)
                except ValueError:
                    fields = None
                if isinstance(fields, dict):
                    return fields
                self.end(WSCloseCode.INVALID_TEXT, "a message must be a JSON object")
            elif message.type is WSMsgType.PING:
                await self.socket.pong(message.data)
            elif message.type is not WSMsgType.PONG:
                self.end(WSCloseCode.UNSUPPORTED_DATA, "a message must be text")
        return None

    def deliver(self, item: T) -> None:
        self.unread.append(item)
        self._arrived.set()

    async def next(self) -> T:
        """What `deliver` was given, in order."""
        while not self.unread:
            if self.ended:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self.unread.popleft()

    def end(self, code: int = WSCloseCode.OK, reason: str = "", *, keep: bool = False) -> None:
        """End the call. What is unread is dropped, unless it is to be kept."""
        if not self.ended:
            if not keep:
                self.unread.clear()
            self._closing = code, reason
            self._ended.set()
            self._arrived.set()
            self.on_end()

    async def run(
        self,
        sink: Outbox,
        take: Callable[[dict[str, Any]], None],
        application: Callable[[], Awaitable[None]],
    ) -> None:
        """Give each message to `take` until either side ends the call, then close."""

        def stop() -> None:
            # At once, and for good: the application may go on to start another turn.
            sink._takes_audio = False
            interrupt()

        interrupt, self.on_end = self.on_end, stop
        sink._on_broken = lambda: self.end(WSCloseCode.POLICY_VIOLATION, "reading too slowly")
        keeper = asyncio.create_task(self._keep(sink, take))
        try:
            await application()
        except Exception as error:
            log_failure("a call's application", error, logging.ERROR)
            self.end(WSCloseCode.INTERNAL_ERROR, "the application failed")
        finally:
            self.end()
            await keeper

    async def close(self) -> None:
        code, reason = self._closing
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self.socket.close(code=code, message=reason.encode())
        except TimeoutError:
            logger.debug("a peer did not answer the closing of its call")
        finally:
            # A transport that is merely closed waits for ever on a peer that does not read.
            if self._transport is not None and self._transport.get_write_buffer_size():
                self._transport.abort()

    async def _keep(self, sink: Outbox, take: Callable[[dict[str, Any]], None]) -> None:
        reader = asyncio.create_task(self._read(take))
        try:
            await self._until_ended()
        finally:
            reader.cancel()
        await asyncio.wait([reader])
        await sink._flush()
        await self.close()

    async def _until_ended(self) -> None:
        # aiohttp's own heartbeat schedules a callback for every acknowledgement that arrives.
        pinged = False
        while not self.ended:
            heard, self._heard = self._heard, False
            if pinged and not heard:
                self.end(WSCloseCode.POLICY_VIOLATION, "no answer to a ping")
                return
            pinged = not heard
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT):
                    with suppress(ConnectionError):
                        if pinged:
                            await self.socket.ping()
                    await self._ended.wait()

    async def _read(self, take: Callable[[dict[str, Any]], None]) -> None:
        try:
            while (message := await self.receive()) is not None:
                take(message)
        except ConnectionError:
            logger.debug("a peer left while it was being answered")
        finally:
            self.end(WSCloseCode.INTERNAL_ERROR)
