"""Entries in Redis, each beside its shard's fence.

A purge cannot be atomic here, as it has to scan. Replacing the fence only before the scan would
let another process read a doomed entry under the new fence, and then keep it in memory or copy it
to a key that the scan has passed. So for the length of the scan the fence names what is doomed:
readers hide those entries, nothing can be stored, and the fence is replaced again at the end.
That state is leased. If the purging process dies it lapses, and the purge must be run again.
"""

import asyncio
import contextlib
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from functools import partial
from typing import Any

from redis.exceptions import NoPermissionError

from voicecache._model.errors import StoreError
from voicecache._model.events import logger
from voicecache._storage import kept
from voicecache._storage.redis import scripts
from voicecache._storage.redis.durability import make_durable
from voicecache._storage.redis.headroom import Headroom
from voicecache._storage.redis.line import LANES, Command, Line, packed_words
from voicecache._storage.redis.names import PREFIX, key_of, name_of, shard_name, tag_of
from voicecache._storage.redis.problems import FAILURES, IS_CLUSTER, mistake, problem, store_errors
from voicecache._storage.redis.restarts import SCAN_COUNT, STEP_TIMEOUT
from voicecache._storage.redis.servers import Cluster, Server
from voicecache._storage.selection import Selection
from voicecache.ports import Key, Selector, Usage

#: Losing a fence only costs the fills in flight, so an idle tenant's may expire.
FENCE_SECONDS = 30 * 86400
PURGE_LEASE = 15.0
PURGE_ATTEMPTS = 3
SCAN_BATCH = 64
#: A scan that the server filters costs about a tenth of one whose keys all come here.
MAX_SCANS = 8
_PURGING = b"!"


class RedisStore:
    def __init__(self, servers: Server | Cluster) -> None:
        self._servers = servers
        self._headroom = Headroom()

    async def connect(self) -> bool:
        """Open connections ahead of the first call. A mistake raises; an outage gives False."""
        try:
            async with asyncio.timeout(STEP_TIMEOUT):
                servers, journal = self._servers, kept.JOURNAL
                checks = [self._check_server(line) for line in await servers.primaries()]
                tags = {servers.node(tag): tag for tag in self._tags(journal.tenant)}
                openings = [
                    servers.call(tag, ("EXISTS", _fence_name(tag)), write=write)
                    for tag in tags.values()
                    for write in [True, False] * LANES
                ]
                # The touch writes, which an ACL may bar.
                await _all([*checks, *openings, self._touch(journal)])
                servers.restarts.marked = True
        except FAILURES as error:
            if cause := mistake(error):
                raise StoreError(cause) from None
            logger.warning("starting without the store: %s", problem(error))
            return False
        return True

    def node(self, key: Key) -> str:
        """Names the server that holds a key, because the nodes of a cluster fail one by one."""
        return self._servers.node(self._tag(key)) if self._servers.shards > 1 else ""

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        tag = self._tag(keys[0])
        names = [_fence_name(tag), *[name_of(tag, key) for key in keys]]
        try:
            fence, *values = await self._servers.call(tag, packed_words(["MGET", *names]))
            if fence is None:
                fence, *values = await self._servers.call(tag, _read(keys[0], names, "read"))
        except FAILURES as error:
            raise StoreError(problem(error)) from None
        if fence.startswith(_PURGING):
            doomed = _doomed(keys[0].tenant, fence)
            values = [None if key in doomed else it for key, it in zip(keys, values, strict=True)]
        return values, fence

    async def touch(self, key: Key) -> bytes:
        with store_errors():
            return await self._touch(key)

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        tag = self._tag(key)
        if kept.is_private_speech(key) and fence is not None:
            ask = partial(self._servers.call, tag, ("EVAL", scripts.MEMORY, 1, _fence_name(tag)))
            with store_errors():
                ttl = await self._headroom.life(self.node(key), len(value), ttl, ask)
            if not ttl:
                return False
        expiry = _expiry(key, ttl)
        command: Command
        if fence is None:
            command = ("EVAL", scripts.MARK, 1, name_of(tag, key), value, *expiry)
        elif fence.startswith(_PURGING):
            return False
        else:
            names = _fence_name(tag), name_of(tag, key)
            command = ("EVAL", scripts.PUT, 2, *names, fence, value, *expiry)
        with store_errors():
            # A marker goes with the reads, ahead of any uploads and purges.
            return bool(await self._servers.call(tag, command, write=fence is not None))

    async def swap(self, key: Key, stamp: bytes, value: bytes, *, ttl: float, fence: bytes) -> bool:
        if fence.startswith(_PURGING):
            return False
        tag = self._tag(key)
        given = _fence_name(tag), name_of(tag, key), fence, stamp, value, *_expiry(key, ttl)
        with store_errors():
            return bool(
                await self._servers.call(tag, ("EVAL", scripts.SWAP, 2, *given), write=True)
            )

    async def present(self, keys: Sequence[Key]) -> Sequence[bool]:
        with store_errors():
            return [bool(it) for it in await self._for_each("STRLEN", keys)]

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        doomed = Selection(selectors)
        with store_errors():
            if dry_run:
                found = {key async for keys in self._matches(doomed) for key in keys}
                return sum(key.kind not in kept.UNCOUNTED for key in found)
            count = 0
            for _ in range(PURGE_ATTEMPTS):
                deleted, complete = await self._purge_once(doomed)
                count += deleted
                if complete:
                    return count
        raise StoreError("Redis kept losing the purge's fence; run the purge again")

    async def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        with store_errors():
            async for keys in self._scan(selector.tenant, selector[1:]):
                for at in range(0, len(keys), SCAN_BATCH):
                    batch = keys[at : at + SCAN_BATCH]
                    values = await self._for_each("GET", batch)
                    yield [it for it in zip(batch, values, strict=True) if it[1] is not None]

    async def delete(self, keys: Sequence[Key]) -> None:
        with store_errors():
            await self._for_each("UNLINK", keys)

    async def pin(self, keys: Sequence[Key]) -> None:
        def call(tag: str, key: Key) -> Awaitable[Any]:
            command = "EVAL", scripts.PIN, 2, shard_name(tag, "pins"), name_of(tag, key)
            return self._servers.call(tag, command, write=True)

        with store_errors():
            for at in range(0, len(keys), SCAN_COUNT):
                await _all([call(self._tag(key), key) for key in keys[at : at + SCAN_COUNT]])

    async def is_pinned(self, key: Key) -> bool:
        tag = self._tag(key)
        command = "ZSCORE", shard_name(tag, "pins"), name_of(tag, key)
        with store_errors():
            return await self._servers.call(tag, command, write=True) is not None

    async def pinned(self, tenant: str) -> Sequence[Key]:
        reads = [(tag, ("ZRANGE", shard_name(tag, "pins"), 0, -1)) for tag in self._tags(tenant)]
        with store_errors():
            shards = await _all([self._servers.call(*read, write=True) for read in reads])
        return [key for names in shards for name in names if (key := key_of(name))]

    async def usage(self) -> Mapping[str, Usage]:
        usage: dict[str, Usage] = {}
        with store_errors():
            async for keys in self._scan("*"):
                for key, size in zip(keys, await self._for_each("STRLEN", keys), strict=True):
                    if size:
                        entries, total = usage.get(key.kind, (0, 0))
                        usage[key.kind] = Usage(entries + 1, total + size)
        return usage

    async def sample(self, count: int, kind: str | None) -> list[Key]:
        found: list[Key] = []
        with store_errors():
            async for keys in self._scan("*", (kind, None, None)):
                found += keys
                if len(found) >= count:
                    break
        return found[:count]

    async def make_durable(self) -> bool:
        with store_errors():
            [primaries] = await _all([self._servers.primaries()])
            lasting = [await make_durable(line) for line in primaries]
        return all(lasting)

    async def aclose(self) -> None:
        await self._servers.aclose()

    async def _touch(self, key: Key) -> bytes:
        tag = self._tag(key)
        [fence] = await self._servers.call(
            tag, _read(key, [_fence_name(tag), name_of(tag, key)], "use")
        )
        return bytes(fence)

    async def _check_server(self, line: Line) -> None:
        with contextlib.suppress(NoPermissionError):
            info = bytes(await line.call(("INFO", "cluster", "memory")))
            if b"cluster_enabled:1" in info and isinstance(self._servers, Server):
                raise StoreError(IS_CLUSTER)
            if b"maxmemory_policy:allkeys" in info:
                logger.warning("Redis may evict kept records: set maxmemory-policy volatile-lfu")

    async def _purge_once(self, doomed: Selection) -> tuple[int, bool]:
        """The number deleted, and whether the doomed entries were hidden throughout."""
        patterns = (":".join(part or "*" for part in selector[1:]) for selector in doomed.selectors)
        line = " ".join([secrets.token_hex(16), *patterns])
        loop, count, held = asyncio.get_running_loop(), 0, True
        try:
            await self._mark(doomed.tenant, "begin", line)
            renewed = loop.time()
            # A slot that moves from a node not yet scanned to one already scanned is missed once.
            for _ in range(2 if isinstance(self._servers, Cluster) else 1):
                async for keys in self._matches(doomed):
                    gone = zip(keys, await self._for_each("UNLINK", keys), strict=True)
                    count += sum(it for key, it in gone if key.kind not in kept.UNCOUNTED)
                    if loop.time() - renewed > PURGE_LEASE / 3:
                        held &= await self._mark(doomed.tenant, "renew", line)
                        renewed = loop.time()
        except BaseException:
            with contextlib.suppress(*FAILURES):
                await self._mark(doomed.tenant, "end", line)
            raise
        return count, await self._mark(doomed.tenant, "end", line) and held

    async def _mark(self, tenant: str, step: str, line: str) -> bool:
        def command(tag: str) -> Command:
            keys = _fence_name(tag), shard_name(tag, "purges")
            lease = round(PURGE_LEASE * 1000)
            return "EVAL", scripts.PURGE, 2, *keys, step, line, secrets.token_hex(16), lease

        tags = self._tags(tenant)
        return all(await _all([self._servers.call(it, command(it), write=True) for it in tags]))

    async def _for_each(self, command: str, keys: Sequence[Key]) -> list[Any]:
        tags = [self._tag(key) for key in keys]
        return await _all(
            [
                self._servers.call(tag, (command, name_of(tag, key)), write=True)
                for tag, key in zip(tags, keys, strict=True)
            ]
        )

    async def _matches(self, doomed: Selection) -> AsyncIterator[list[Key]]:
        few = len(doomed.selectors) <= MAX_SCANS
        for parts in [each[1:] for each in doomed.selectors] if few else [doomed.common]:
            async for keys in self._scan(doomed.tenant, parts):
                yield [key for key in keys if key in doomed]

    async def _scan(
        self, tenant: str, parts: Sequence[str | None] = (None, None, None)
    ) -> AsyncIterator[list[Key]]:
        pattern = ":".join([PREFIX, f"{{{tenant}.*}}", *(part or "*" for part in parts), "*"])
        [primaries] = await _all([self._servers.primaries()])
        for line in primaries:
            cursor = None
            while cursor != b"0":
                scan = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", SCAN_COUNT)
                [(cursor, names)] = await _all([line.call(scan)])
                yield [key for name in names if (key := key_of(name))]

    def _tag(self, key: Key) -> str:
        return tag_of(key, self._servers.shards)

    def _tags(self, tenant: str) -> list[str]:
        return [f"{tenant}.{shard}" for shard in range(self._servers.shards)]


def _fence_name(tag: str) -> str:
    return shard_name(tag, "fence")


def _expiry(key: Key, ttl: float) -> tuple[str | int, ...]:
    return () if key.kind in kept.KINDS else ("PX", max(1, math.ceil(ttl * 1000)))


def _read(key: Key, names: Sequence[str], mode: str) -> Command:
    # A change of the journal's fence pauses sharing, so that one must not be evicted.
    expiry = () if key == kept.JOURNAL else ("PX", FENCE_SECONDS * 1000)
    return "EVAL", scripts.READ, len(names), *names, mode, secrets.token_hex(16), *expiry


def _doomed(tenant: str, fence: bytes) -> Selection:
    patterns = [it for line in fence.decode().split("\n")[1:] for it in line.split(" ")[1:]]
    return Selection(
        [
            Selector(tenant, *(None if part == "*" else part for part in pattern.split(":")))
            for pattern in patterns
        ]
    )


async def _all(calls: Sequence[Any]) -> list[Any]:
    """Every result, or the first failure once nothing is left running."""
    async with asyncio.timeout(STEP_TIMEOUT):
        results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
