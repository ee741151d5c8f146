"""The cache as the commands of an operator open it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._model.errors import InputError, StoreError
from voicecache._model.events import Event, logger
from voicecache._model.outcomes import Lookup
from voicecache._responses import withdrawals
from voicecache._storage import MEMORY, SQLITE, switch
from voicecache._storage.envelope import Envelope

#: No caller is waiting, and the store may be far away.
LOOKUP_TIMEOUT = 5.0
#: The entries that are tried, to see whether any was written under this secret.
SAMPLE = 500


@asynccontextmanager
async def administered(
    config: Config, *, create: bool = False, on_event: Callable[[Event], None] | None = None
) -> AsyncIterator[VoiceCache]:
    if config.store == MEMORY:
        raise InputError("store: memory:// lives inside one process, where no command can reach it")
    file = Path(config.store.removeprefix(SQLITE))
    if config.store.startswith(SQLITE) and not create and not file.exists():  # noqa: ASYNC240
        raise StoreError(f"{file}: no such cache; name the store in --config or VOICECACHE_STORE")
    patient = config.with_settings(lookup_timeout=LOOKUP_TIMEOUT, memory_bytes=0, head_start=False)
    async with AsyncExitStack() as stack:
        # A call goes on without its store, and logs that. A command stops, and says why once.
        logger.disabled = True
        try:
            cache = await stack.enter_async_context(patient.open_cache(on_event, answers=False))
        finally:
            logger.disabled = False
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                await cache._open.opened.store.get([cache._core.switch._key])
        except TimeoutError:
            raise StoreError("the store does not answer") from None
        yield cache


async def check_secret(cache: VoiceCache) -> None:
    """Under another secret, a command reaches no process and no entry, and would seem to succeed.

    Call this after acting: a sample is no proof, and must not stand in the way during an incident.
    """
    opened = cache._open.opened
    envelope, foreign = Envelope(opened.secret), False
    for key in await opened.sample(SAMPLE) if opened.sample else ():
        if key.kind in (switch.KIND, withdrawals.KIND):
            continue  # written by commands, so perhaps by this one
        [sealed], _ = await opened.store.get([key])
        if sealed is not None:
            if envelope.open(key, sealed) is not Lookup.CORRUPT:
                return
            foreign = True
    if foreign:
        raise InputError(
            "the entries in this store were written under another secret, so this probably "
            "changed nothing; run it again with the application's VOICECACHE_SECRET"
        )


async def sharing_is_on(cache: VoiceCache) -> bool:
    on = await cache._core.switch.confirm(asyncio.get_running_loop().time())
    if on is None:
        raise StoreError("the store does not answer")
    return on


def entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"
