"""Where a key's commands go: to the one server, or to its node in a cluster."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import (
    AskError,
    ClusterDownError,
    RedisClusterException,
    RedisError,
    ResponseError,
    TryAgainError,
)
from redis.maint_notifications import MaintNotificationsConfig

from voicecache._model.errors import InputError
from voicecache._storage import kept
from voicecache._storage.redis.line import Command, Line
from voicecache._storage.redis.names import name_of, tag_of
from voicecache._storage.redis.restarts import Restarts

CONNECT_TIMEOUT = 2.0
REFRESH_SECONDS = 0.25


class Server:
    """Reads and writes have a line each, so that no lookup waits behind an upload."""

    shards = 1

    def __init__(self, client: Redis, owned: bool) -> None:
        self._client = client
        self._owned = owned
        self.restarts = _restarts(client, self.shards)
        pool = client.connection_pool
        self._borrow: Callable[[], Awaitable[AbstractConnection]] = pool.get_connection
        # Borrowing from the pool takes a tenth of a hit, so our own reads keep their connections.
        # A user's pool may renew credentials or follow a Sentinel as it lends.
        self._idle: list[AbstractConnection] = []
        writes = Line(pool.get_connection, pool.release, self.restarts)
        take, keep = (self._take, self._keep) if owned else (pool.get_connection, pool.release)
        self._lines = [Line(take, keep, self.restarts), writes]

    def node(self, tag: str) -> str:
        return ""

    def call(self, tag: str, command: Command, *, write: bool = False) -> Awaitable[Any]:
        return self._lines[write].call(command)

    async def primaries(self) -> Sequence[Line]:
        return [self._lines[True]]

    async def aclose(self) -> None:
        for line in self._lines:
            await line.aclose()
        await self.restarts.aclose()
        if self._owned:
            await self._client.aclose()

    async def _take(self) -> AbstractConnection:
        return self._idle.pop() if self._idle else await self._borrow()

    async def _keep(self, connection: AbstractConnection) -> None:
        self._idle.append(connection)


class Cluster:
    """Commands go to primaries only: a replica may not have seen a purge yet."""

    #: The slots that one tenant spreads over. Changing it strands every stored entry.
    shards = 64

    def __init__(self, client: RedisCluster, owned: bool) -> None:
        self._client = client
        self._owned = owned
        self.restarts = _restarts(client, self.shards)
        self._lines: dict[tuple[str, bool], Line] = {}
        self._refreshing: asyncio.Task[None] | None = None

    def node(self, tag: str) -> str:
        nodes = self._client.nodes_manager.slots_cache.get(_slot(tag))
        return nodes[0].name if nodes else ""

    async def call(self, tag: str, command: Command, *, write: bool = False) -> Any:
        if not self.node(tag):
            await self._client.initialize()
        node = self._client.nodes_manager.get_node_from_slot(_slot(tag))
        try:
            return await self._line(node, write).call(command)
        except (AskError, TryAgainError):  # MovedError is an AskError
            words = command.decode().split("\r\n")[2::2] if isinstance(command, bytes) else command
            # The command did not run. Given a node, the client follows redirects and never retries.
            return await self._client.execute_command(*words, target_nodes=node, NEVER_DECODE=True)
        except BaseException as error:
            if isinstance(error, ClusterDownError) or not isinstance(error, ResponseError):
                self._refresh_soon()
            raise

    async def primaries(self) -> Sequence[Line]:
        if self._client.get_primaries():
            await self._client.nodes_manager.initialize()
        else:
            await self._client.initialize()
        return [self._line(node, True) for node in self._client.get_primaries()]

    async def aclose(self) -> None:
        for line in self._lines.values():
            await line.aclose()
        await self.restarts.aclose()
        if self._refreshing is not None:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])
        if self._owned:
            await self._client.aclose()

    def _line(self, node: ClusterNode, write: bool) -> Line:
        if (node.name, write) not in self._lines:
            self._lines[node.name, write] = self._new_line(node)
        return self._lines[node.name, write]

    def _new_line(self, first: ClusterNode) -> Line:
        # A refresh of the topology may replace the object that stands for a node.
        lenders: dict[AbstractConnection, ClusterNode] = {}

        async def acquire() -> AbstractConnection:
            node = self._client.get_node(node_name=first.name) or first
            connection = node.acquire_connection()
            lenders[connection] = node
            return connection

        async def release(connection: Any) -> None:
            node = lenders.pop(connection)
            try:
                await node.disconnect_if_needed(connection)
            finally:
                node.release(connection)

        return Line(acquire, release, self.restarts)

    def _refresh_soon(self) -> None:
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())

    async def _refresh(self) -> None:
        with contextlib.suppress(RedisError, RedisClusterException, OSError):
            await self._client.nodes_manager.initialize()
        await asyncio.sleep(REFRESH_SECONDS)


def _restarts(client: Redis | RedisCluster, shards: int) -> Restarts:
    return Restarts(lambda: client.exists(name_of(tag_of(kept.JOURNAL, shards), kept.JOURNAL)))


@lru_cache(maxsize=16384)
def _slot(tag: str) -> int:
    return key_slot(tag.encode())


def servers_at(url: str) -> Server | Cluster:
    scheme, _, rest = url.partition("://")
    options: dict[str, Any] = {
        "retry": Retry(NoBackoff(), 0),
        "socket_connect_timeout": CONNECT_TIMEOUT,
        # These would relax the timeouts, and cost each new connection a round trip.
        "maint_notifications_config": MaintNotificationsConfig(enabled=False),
    }
    try:
        if scheme.endswith("+cluster"):
            cluster = RedisCluster.from_url(
                f"{scheme.removesuffix('+cluster')}://{rest}",
                socket_timeout=CONNECT_TIMEOUT,
                require_full_coverage=False,
                # A name that outlives the nodes is the way back after all of them were replaced.
                dynamic_startup_nodes=False,
                **options,
            )
            return Cluster(cluster, owned=True)
        client = Redis.from_url(url, socket_timeout=None, **options)
        pool = client.connection_pool
        pool.connection_class(
            **pool.connection_kwargs
        )  # an unknown option fails here, not in a call
        return Server(client, owned=True)
    except (ValueError, TypeError, RedisError, RedisClusterException):
        # The cause is left out: it may quote a password.
        raise InputError(
            "the Redis URL has a wrong port, database or option; it must look like "
            "redis://USER:PASSWORD@HOST:6379/0, with special characters percent-encoded"
        ) from None


def servers_of(client: object) -> Server | Cluster | None:
    if isinstance(client, RedisCluster):
        return Cluster(client, owned=False)
    return Server(client, owned=False) if isinstance(client, Redis) else None
