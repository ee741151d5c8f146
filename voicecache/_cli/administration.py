"""The cache as the commands of an operator open it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._model.errors import InputError, StoreError
from voicecache._model.events import Event, logger
from voicecache._storage import MEMORY, SQLITE

#: No caller is waiting, and the store may be far away.
LOOKUP_TIMEOUT = 5.0
#: Only the application knows its cap, so a command evicts nothing.
UNCAPPED = 2**62


@asynccontextmanager
async def administered(
    config: Config, *, create: bool = False, on_event: Callable[[Event], None] | None = None
) -> AsyncIterator[VoiceCache]:
    if config.store == MEMORY:
        raise InputError("store: memory:// lives inside one process, where no command can reach it")
    file = Path(config.store.removeprefix(SQLITE))
    if config.store.startswith(SQLITE) and not create and not file.exists():  # noqa: ASYNC240
        raise StoreError(f"{file}: no such cache; name the store in --config or VOICECACHE_STORE")
    patient = config.with_settings(
        lookup_timeout=LOOKUP_TIMEOUT,
        memory_bytes=0,
        store_bytes=UNCAPPED,
        head_start=False,
        savings=False,
    )
    async with AsyncExitStack() as stack:
        # A call goes on without its store, and logs that. A command stops, and says why once.
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            cache = await stack.enter_async_context(patient.open_cache(on_event, answers=False))
        finally:
            logger.setLevel(level)
        await cache._core.vault.journal.verify()
        yield cache


async def sharing_is_on(cache: VoiceCache) -> bool:
    on = await cache._core.switch.confirm(asyncio.get_running_loop().time())
    if on is None:
        raise StoreError("the store does not answer")
    return on


def entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"
