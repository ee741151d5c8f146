"""A cache for the length of a call, for runtimes that leave no place for `async with`."""

import asyncio
from dataclasses import dataclass
from typing import ClassVar

from voicecache import InputError, VoiceCache, VoiceCacheError
from voicecache._model.events import logger


@dataclass(slots=True)
class _Opening:
    task: asyncio.Task[VoiceCache]
    calls: int = 0


class Loan:
    """An open cache stays its owner's. Any other is opened now, and closed after its last call."""

    _openings: ClassVar[dict[VoiceCache, _Opening]] = {}

    def __init__(self, cache: VoiceCache) -> None:
        self._cache = cache
        opening = self._openings.get(cache)
        if opening is None and not _is_open(cache):
            opening = self._openings[cache] = _Opening(asyncio.create_task(_open(cache)))
        if opening is not None:
            if opening.task.get_loop() is not asyncio.get_running_loop():
                raise InputError("this cache is in use on another event loop: make one per call")
            opening.calls += 1
        self._opening = opening

    async def cache(self) -> VoiceCache:
        return self._cache if self._opening is None else await asyncio.shield(self._opening.task)

    async def end(self) -> None:
        opening = self._opening
        if opening is not None:
            cache = await self.cache()
            opening.calls -= 1
            if not opening.calls:
                del self._openings[self._cache]
                await cache.__aexit__(None, None, None)


def _is_open(cache: VoiceCache) -> bool:
    try:
        return cache.speech is not None
    except VoiceCacheError:
        return False


async def _open(cache: VoiceCache) -> VoiceCache:
    try:
        return await cache.__aenter__()
    except VoiceCacheError as error:
        # The caller is already on the line, and a broken cache must not cost the call.
        logger.error("the cache did not open, so this call caches in memory alone: %s", error)
        return await VoiceCache("memory://", settings=cache.settings).__aenter__()
