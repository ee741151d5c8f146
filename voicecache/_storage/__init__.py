"""Stores of sealed bytes, and the choice of one by URL."""

import os
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from voicecache._model.errors import InputError
from voicecache._model.settings import Settings
from voicecache._storage.memory import MemoryStore
from voicecache._storage.sqlite import SqliteStore
from voicecache.ports import Key, Store

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

MEMORY = "memory://"
SQLITE = "sqlite:///"
_REDIS = ("redis://", "rediss://", "redis+cluster://", "rediss+cluster://")
#: With the lookups before it and a timer that fires late, a pause costs a turn under 50 ms.
REMOTE_TIMEOUT = 0.035
MIN_SECRET = 32
_MAKE_SECRET = "python -c 'import secrets; print(secrets.token_urlsafe(32))'"


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Opened:
    store: Store
    secret: bytes
    lookup_timeout: float
    #: No other process or cache can purge this store.
    exclusive: bool = False
    #: It was opened here, so it is closed here.
    owned: bool = True
    #: False if it did not answer while it was opened.
    reachable: bool = True
    #: Names the part of the store that holds a key, where parts fail on their own.
    node: Callable[[Key], str] = lambda key: ""
    #: Gives up to so many of the keys in the store, of one kind or of any, whoever wrote them.
    sample: Callable[[int, str | None], Awaitable[list[Key]]] | None = None
    #: Waits until a crash could no longer undo what has been written.
    make_durable: Callable[[], Awaitable[bool]] | None = None


def checked_url(url: str) -> str:
    if url == MEMORY or url.startswith(_REDIS) or (url.startswith(SQLITE) and url != SQLITE):
        return url
    # The URL is left out of the message: it may hold a password.
    raise InputError(
        "the store must be memory://, sqlite:///FILE, redis://HOST or redis+cluster://HOST "
        "(rediss for TLS)"
    )


async def open_store(
    store: "str | Store | Redis | RedisCluster",
    secret: str | None,
    settings: Settings,
    clock: Callable[[], float],
) -> Opened:
    given = _given_secret(secret)
    if not isinstance(store, str) and callable(getattr(store, "purge", None)):
        own = cast(Store, store)
        return Opened(
            store=own, secret=_required(given), lookup_timeout=REMOTE_TIMEOUT, owned=False
        )
    if not isinstance(store, str) or checked_url(store).startswith(_REDIS):
        return await _open_redis(store, given)
    if store == MEMORY:
        memory = MemoryStore(settings.store_bytes, clock)
        made = given or secrets.token_bytes(32)
        return Opened(store=memory, secret=made, lookup_timeout=1.0, exclusive=True)
    path = Path(store.removeprefix(SQLITE))
    sqlite = await SqliteStore.open(path, settings.store_bytes, clock)
    try:
        made = given or await sqlite.secret()
    except BaseException:
        await sqlite.aclose()
        raise
    return Opened(store=sqlite, secret=made, lookup_timeout=0.25, sample=sqlite.sample)


async def _open_redis(store: object, secret: bytes | None) -> Opened:
    # Imported here because redis-py is slow to import.
    from voicecache._storage.redis.servers import servers_at, servers_of
    from voicecache._storage.redis.store import RedisStore

    servers = servers_at(store) if isinstance(store, str) else servers_of(store)
    if servers is None:
        raise InputError(
            f"store must be a URL, a redis.asyncio client or a Store, not {type(store).__name__}"
        )
    redis = RedisStore(servers)
    try:
        secret = _required(secret)
        reachable = await redis.connect()
    except BaseException:
        await redis.aclose()
        raise
    return Opened(
        store=redis,
        secret=secret,
        lookup_timeout=REMOTE_TIMEOUT,
        reachable=reachable,
        node=redis.node,
        sample=redis.sample,
        make_durable=redis.make_durable,
    )


def _given_secret(secret: str | None) -> bytes | None:
    secret = os.environ.get("VOICECACHE_SECRET") if secret is None else secret
    if secret is None:
        return None
    if not isinstance(secret, str) or len(secret) < MIN_SECRET:
        raise InputError(
            f"the secret (VOICECACHE_SECRET) needs {MIN_SECRET} characters or more. "
            f"Make one with: {_MAKE_SECRET}"
        )
    return secret.encode()


def _required(secret: bytes | None) -> bytes:
    if secret is None:
        raise InputError(
            "this store needs a deployment secret in VOICECACHE_SECRET, the same in every "
            f"process. Make one with: {_MAKE_SECRET}"
        )
    return secret
