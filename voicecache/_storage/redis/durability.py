"""Waits until a restart or a failover could no longer undo what a server has been told.

Only operators' orders pay for this. A user whose ACL bars INFO, CONFIG or BGSAVE goes without.
"""

import asyncio
import contextlib
import re

from redis.exceptions import ResponseError

from voicecache._model.errors import StoreError
from voicecache._storage.redis.line import Line

TIMEOUT = 30.0
POLL_SECONDS = 0.05


async def make_durable(line: Line) -> bool:
    """False if the server says that it has no snapshots, no append-only file and no replica."""
    try:
        async with asyncio.timeout(TIMEOUT):
            with contextlib.suppress(ResponseError):
                await _replicate(line)
            with contextlib.suppress(ResponseError):
                return await _snapshot(line) or b"connected_slaves:0" not in await _info(line)
            return True
    except TimeoutError:
        raise StoreError(
            "the order is in force, but Redis has not yet saved or replicated it: give it again"
        ) from None


async def _replicate(line: Line) -> None:
    written = max(_numbers(await _info(line), b"master_repl_offset:"), default=0)
    while any(it < written for it in _numbers(await _info(line), b",offset=")):  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)


async def _snapshot(line: Line) -> bool:
    """Only a server that restarts from snapshots is asked for one. False if it saves nothing."""
    setting = await line.call(("CONFIG", "GET", "save"))
    schedule = list(setting.values() if isinstance(setting, dict) else setting[1:])
    if (logged := b"aof_enabled:1" in await _info(line)) or not any(schedule):
        return logged
    await _saved(line)  # a snapshot that is under way may have begun before the order
    with contextlib.suppress(ResponseError):  # another client has just begun one
        await line.call(("BGSAVE",))
    await _saved(line)
    return True


async def _saved(line: Line) -> None:
    while b"rdb_bgsave_in_progress:1" in await _info(line):  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)


async def _info(line: Line) -> bytes:
    return bytes(await line.call(("INFO", "persistence", "replication")))


def _numbers(info: bytes, label: bytes) -> list[int]:
    return [int(it) for it in re.findall(label + rb"(\d+)", info)]
