"""Commands to one server, over a few of redis-py's connections.

The client's own `execute_command` takes a connection for each command and retries. Neither suits
us: a burst of lookups would open hundreds of connections inside their deadline, and a replayed
write could bring back an invalidation token that has since been replaced. Here a command is sent
at most once, and those that find every lane busy go out together.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError, ReadOnlyError, ResponseError

Command = tuple[str | bytes | int, ...]

LANES = 2
MAX_BATCH = 256
BATCH_TIMEOUT = 5.0


class Line:
    def __init__(
        self,
        acquire: Callable[[], Awaitable[AbstractConnection]],
        release: Callable[[Any], Awaitable[None]],
    ) -> None:
        self._acquire = acquire
        self._release = release
        self._busy = 0
        self._waiting: list[tuple[Command, asyncio.Future[Any]]] = []
        self._batches: dict[asyncio.Task[Any], list[asyncio.Future[Any]]] = {}

    async def call(self, command: Command) -> Any:
        if self._busy < LANES:
            self._busy += 1
            try:
                [reply] = await self._exchange([command])
            finally:
                self._pass_lane_on()
        else:
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((command, future))
            reply = await future
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def aclose(self) -> None:
        for _, future in self._waiting:
            if not future.done():
                future.set_result(ConnectionError("the store was closed"))
        for batch in self._batches:
            batch.cancel()
        if self._batches:
            await asyncio.wait(list(self._batches))

    def _pass_lane_on(self) -> None:
        if self._waiting:
            self._waiting = [each for each in self._waiting if not each[1].done()]
        if not self._waiting:
            self._busy -= 1
            return
        batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
        sending = self._send([command for command, _ in batch])
        task = asyncio.create_task(sending)
        self._batches[task] = [future for _, future in batch]
        task.add_done_callback(self._answer)

    def _answer(self, task: asyncio.Task[Any]) -> None:
        futures = self._batches.pop(task)
        error = ConnectionError("the store was closed") if task.cancelled() else task.exception()
        replies = [error] * len(futures) if error else task.result()
        for future, reply in zip(futures, replies, strict=True):
            if not future.done():
                future.set_result(reply)
        self._pass_lane_on()

    async def _send(self, commands: Sequence[Command]) -> Any:
        async with asyncio.timeout(BATCH_TIMEOUT):
            return await self._exchange(commands)

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, or the error that the server gave in its place."""
        connection = await self._acquire()
        replies: list[Any] = []
        reconnect = False
        try:
            await connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                try:
                    replies.append(await connection.read_response(disable_decoding=True))
                except ResponseError as error:
                    # A failover made this server a replica; its name may now lead elsewhere.
                    reconnect |= isinstance(error, ReadOnlyError)
                    replies.append(error)
            return replies
        finally:
            try:
                if reconnect or len(replies) < len(commands):
                    await connection.disconnect(nowait=True)
            finally:
                await self._release(connection)
