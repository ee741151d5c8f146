"""Keeps a server that may have gone back in time from being used until that is harmless.

A restart from a snapshot, or a failover to a replica, can lose a purge or an invalidation, and
nothing in the data shows that. So each new connection asks whether this run of the server has been
cleared. If not, all but the kept records are deleted first. The mark is a script in the server's
script cache, which is neither saved nor replicated, and needs no right to run INFO.
"""

import asyncio
import hashlib
import re
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import groupby
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError, ReadOnlyError, ResponseError

from voicecache._model.events import logger
from voicecache._storage import kept
from voicecache._storage.redis import scripts
from voicecache._storage.redis.names import PREFIX, key_of, pins_beside

SCAN_COUNT = 1000
STEP_TIMEOUT = 5.0


class Restarts:
    def __init__(self, has_journal: Callable[[], Awaitable[Any]]) -> None:
        self._has_journal = has_journal
        #: The store is known to have been marked before, so a missing mark means a restart.
        self.marked = False
        self._checked: weakref.WeakSet[AbstractConnection] = weakref.WeakSet()
        self._clearing: dict[str, asyncio.Task[None]] = {}

    def is_checked(self, connection: AbstractConnection) -> bool:
        return connection.is_connected and connection in self._checked

    async def check(
        self,
        connection: AbstractConnection,
        borrow: Callable[[], AbstractAsyncContextManager[AbstractConnection]],
    ) -> None:
        """Return once the connection's server may be used. `borrow` lends another to the same."""
        connection.register_connect_callback(self._reconnected)  # type: ignore[no-untyped-call]
        if await _missing_mark(connection) is not None:
            address = repr([getattr(connection, it, None) for it in ("host", "port")])
            task = self._clearing.get(address)
            if task is None or task.done():
                # It outlives its callers' deadlines, or a large store would never be cleared.
                task = self._clearing[address] = asyncio.create_task(self._clear(borrow))
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(task)
            if await _missing_mark(connection) is not None:
                raise ConnectionError("the server changed while it was being cleared")
        self._checked.add(connection)

    def doubt_all(self) -> None:
        self._checked.clear()

    async def aclose(self) -> None:
        for task in self._clearing.values():
            task.cancel()
        if self._clearing:
            await asyncio.wait(self._clearing.values())

    def _reconnected(self, connection: AbstractConnection) -> None:
        self._checked.discard(connection)

    async def _clear(
        self, borrow: Callable[[], AbstractAsyncContextManager[AbstractConnection]]
    ) -> None:
        # A store without a journal is new, or was written by a release that left no mark. This is
        # asked before the mark, which another process makes before it writes the journal.
        restarted = self.marked or await self._has_journal()
        async with borrow() as connection:
            if (mark := await _missing_mark(connection)) is None:
                return
            cursor, dropped = None, 0
            while cursor != b"0":
                scan = ("SCAN", cursor or 0, "MATCH", f"{PREFIX}:*", "COUNT", SCAN_COUNT)
                [(cursor, names)] = await _ask(connection, [scan])
                controls = {it for it in names if (key := key_of(it)) and key.kind in kept.KINDS}
                await _ask(connection, [("PERSIST", name) for name in controls])
                if restarted:
                    dropped += sum(await _ask(connection, _drops(names)))
                else:
                    await _ask(connection, _adoptions(names))
            await _ask(connection, [("SCRIPT", "LOAD", mark)])
        if dropped:
            logger.warning("Redis restarted or failed over, so %d keys were dropped", dropped)


def _drops(names: list[bytes]) -> list[tuple[Any, ...]]:
    shards = [(pins, list(shard)) for pins, shard in groupby(sorted(names), pins_beside)]
    return [("EVAL", scripts.DROP, 1 + len(shard), pins, *shard) for pins, shard in shards]


def _adoptions(names: list[bytes]) -> list[tuple[Any, ...]]:
    clip, count = b"}:speech:-:", b"}:audience:-:"
    clips = [name for name in names if clip in name]
    return [
        ("EVAL", scripts.ADOPT, 3, pins_beside(it), it, it.replace(clip, count)) for it in clips
    ]


async def _missing_mark(connection: AbstractConnection) -> str | None:
    """The mark that this server should have, unless it has it. A replica raises."""
    commands = [("EVAL", scripts.WRITABLE, 0), ("INFO", "replication")]
    _, info = await _ask(connection, commands, optional=1)
    # A server that was demoted and promoted again has its script cache, but a new former identity.
    former = re.search(rb"master_replid2:0*(\w*)", bytes(info))
    if b"role:slave" in bytes(info):
        raise ReadOnlyError("this server is a replica")
    mark = f"return '{PREFIX} cleared {connection.db} {former[1].decode() if former else ''}'"
    digest = hashlib.sha1(mark.encode(), usedforsecurity=False).hexdigest()
    [[present]] = await _ask(connection, [("SCRIPT", "EXISTS", digest)])
    return None if present else mark


async def _ask(
    connection: AbstractConnection, commands: Sequence[Any], optional: int | None = None
) -> list[Any]:
    """Each command's reply. The one at `optional` may be refused, and then gives no bytes."""
    replies: list[Any] = []
    if commands:
        async with asyncio.timeout(STEP_TIMEOUT):
            packed = connection.pack_commands(commands)
            await connection.send_packed_command(packed, check_health=False)
            for at in range(len(commands)):
                try:
                    replies.append(await connection.read_response(disable_decoding=True))
                except ResponseError:
                    if at != optional:
                        raise
                    replies.append(b"")
    return replies
