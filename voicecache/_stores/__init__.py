"""Stores of sealed bytes, and the choice of one by URL."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread

from voicecache._errors import InputError
from voicecache._settings import Settings
from voicecache._stores.memory import MemoryStore
from voicecache._stores.sqlite import SqliteStore, secret_beside
from voicecache.ports import Store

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


async def open_store(
    store: str | Store, secret: str | None, settings: Settings, clock: Callable[[], float]
) -> Opened:
    given = _given_secret(secret)
    if not isinstance(store, str):
        if not callable(getattr(store, "purge", None)):
            raise InputError(f"store must be a URL or a Store, not {type(store).__name__}")
        return Opened(store=store, secret=_required(given), lookup_timeout=0.04, owned=False)
    if store == "memory://":
        memory = MemoryStore(settings.store_bytes, clock)
        made = given or secrets.token_bytes(32)
        return Opened(store=memory, secret=made, lookup_timeout=1.0, exclusive=True)
    if store.startswith("sqlite:///") and (name := store.removeprefix("sqlite:///")):
        path = Path(name)
        sqlite = await SqliteStore.open(path, settings.store_bytes, clock)
        try:
            made = given or await anyio.to_thread.run_sync(secret_beside, path)
        except BaseException:
            await sqlite.aclose()
            raise
        return Opened(store=sqlite, secret=made, lookup_timeout=0.25)
    # The URL is left out of the message: it may hold a password.
    raise InputError("store must be memory://, sqlite:///FILE or redis://HOST")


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
