"""Commands to one server, over a few of redis-py's connections.

The client's own `execute_command` takes a connection for each command and retries. Neither suits
us: a burst of lookups would open hundreds of connections inside their deadline, and a replayed
write could bring back an invalidation token that has since been replaced. Here a command is sent
at most once, those that find every lane busy go out together, and the check for a restart is made
once for each connection. `benchmarks/fleet.py transport` compares this with the plain client.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError, ReadOnlyError, ResponseError

from voicecache._storage.redis.restarts import Restarts

#: Its words, or what `packed_words` made of them.
Command = tuple[str | bytes | int, ...] | bytes
_Call = tuple[Command, asyncio.Future[Any]]

LANES = 2
MAX_BATCH = 256
BATCH_TIMEOUT = 5.0


def packed_words(words: Sequence[str]) -> bytes:
    """A command of ASCII words, in a fraction of the time of the client's general packer."""
    parts = [f"${len(word)}\r\n{word}\r\n" for word in words]
    return f"*{len(words)}\r\n{''.join(parts)}".encode("ascii")


class Line:
    def __init__(
        self,
        acquire: Callable[[], Awaitable[AbstractConnection]],
        release: Callable[[Any], Awaitable[None]],
        restarts: Restarts,
    ) -> None:
        self._restarts = restarts
        self._acquire = acquire
        self._release = release
        self._busy = 0
        self._waiting: list[_Call] = []
        self._batches: dict[asyncio.Task[None], list[_Call]] = {}

    async def call(self, command: Command) -> Any:
        reply = asyncio.get_running_loop().create_future()
        if self._busy < LANES:
            self._busy += 1
            try:
                await self._exchange([(command, reply)])
            finally:
                self._pass_lane_on()
        else:
            self._waiting.append((command, reply))
        result = await reply
        if isinstance(result, Exception):
            raise result
        return result

    async def aclose(self) -> None:
        _fail(self._waiting, ConnectionError("the store was closed"))
        for batch in self._batches:
            batch.cancel()
        if self._batches:
            await asyncio.wait(list(self._batches))

    def _pass_lane_on(self) -> None:
        if self._waiting:
            self._waiting = [call for call in self._waiting if not call[1].done()]
        if not self._waiting:
            self._busy -= 1
            return
        batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
        task = asyncio.create_task(self._send(batch))
        self._batches[task] = batch
        task.add_done_callback(self._sent)

    async def _send(self, batch: Sequence[_Call]) -> None:
        async with asyncio.timeout(BATCH_TIMEOUT):
            await self._exchange(batch)

    def _sent(self, task: asyncio.Task[None]) -> None:
        batch = self._batches.pop(task)
        error = ConnectionError("the store was closed") if task.cancelled() else task.exception()
        if error is not None:
            _fail(batch, error)
        self._pass_lane_on()

    async def _exchange(self, calls: Sequence[_Call]) -> None:
        """Give each call its reply as it arrives, or the error that came in its place."""
        connection = await self._acquire()
        reusable = demoted = False
        try:
            try:
                stale = connection.is_connected and await connection.can_read()
            except ConnectionError:  # the server hung up while it was idle
                stale = True
            if stale:
                await connection.disconnect(nowait=True)
            if not self._restarts.is_checked(connection):
                await self._restarts.check(connection, self._borrowed)
            chunks: list[bytes] = []
            for command, _ in calls:
                chunks += (
                    [command] if isinstance(command, bytes) else connection.pack_command(*command)
                )
            # A health check could reconnect, to a server that has not been checked.
            await connection.send_packed_command(chunks, check_health=False)
            for _, reply in calls:
                try:
                    result = await connection.read_response(disable_decoding=True)
                except ResponseError as error:
                    # A failover made this server a replica; its name may now lead elsewhere.
                    demoted |= isinstance(error, ReadOnlyError)
                    result = error
                if not reply.done():
                    reply.set_result(result)
            if demoted:
                self._restarts.doubt_all()
            reusable = not demoted
        finally:
            await self._give_back(connection, reusable)

    @contextlib.asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[AbstractConnection]:
        connection = await self._acquire()
        try:
            await connection.disconnect(nowait=True)  # it may lead to the server's previous run
            yield connection
        finally:
            await self._give_back(connection, False)

    async def _give_back(self, connection: AbstractConnection, reusable: bool) -> None:
        try:
            if not reusable:
                await connection.disconnect(nowait=True)
        finally:
            await self._release(connection)


def _fail(calls: Sequence[_Call], error: BaseException) -> None:
    for _, reply in calls:
        if not reply.done():
            reply.set_result(error)
