"""A cache for the length of a call, in runtimes that leave no place for `async with`.

The caller is already on the line, so nothing waits long for a store to open. Until it has, the
call uses a stand-in that stores nothing: a private cache would miss other workers' invalidations.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import ClassVar

from voicecache._cache.voice_cache import VoiceCache
from voicecache._fills.traces import Explanation
from voicecache._model.context import Context
from voicecache._model.errors import InputError, StoreError, VoiceCacheError
from voicecache._model.events import logger
from voicecache._model.outcomes import Cause

#: Seconds from the start of the opening after which nobody waits for it.
LOCAL_PATIENCE = 1.0
REMOTE_PATIENCE = 0.1
RETRY_SECONDS = 2.0
_NOT_OPEN = Explanation(Cause.UNAVAILABLE, "the store is not open")


class _Opener:
    """Opens one cache for the calls that share it, and tries again while they last."""

    def __init__(self, cache: VoiceCache) -> None:
        self.cache = cache
        self.calls = 0
        self.loop = asyncio.get_running_loop()
        self.opened = False
        #: Invalidations that the store has yet to hear of.
        self.owed: list[tuple[Context, Collection[str]]] = []
        #: A call of each tenant that began before the cache was open.
        self.expected: dict[str, Context] = {}
        embedded = isinstance(cache._store, str) and cache._store.startswith(("memory", "sqlite"))
        self._deadline = self.loop.time() + (LOCAL_PATIENCE if embedded else REMOTE_PATIENCE)
        nothing = {"store_bytes": 1, "memory_bytes": 0}
        self._stand_in = VoiceCache("memory://", settings=cache.settings.model_copy(update=nothing))
        self._tried = asyncio.Event()
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._open(), context=contextvars.Context())

    async def usable(self) -> VoiceCache:
        if not self.opened:
            await _wait(self._tried, self._deadline - self.loop.time())
        if self.opened:
            return self.cache
        if self._stand_in._state is None:
            await self._stand_in.__aenter__()
            self._stand_in._core.causes.always = _NOT_OPEN
        return self._stand_in

    async def aclose(self) -> None:
        self._ending.set()
        await self._task
        await self.send_owed()
        if self.owed:
            logger.error("the store never heard of a write, so other processes may use old results")
        for cache in (self._stand_in, self.cache):
            if cache._state is not None:
                await cache.__aexit__(None, None, None)

    async def send_owed(self) -> None:
        while self.opened and self.owed:
            context, tools = self.owed.pop()
            try:
                await self.cache.tools.invalidate(context, *tools)
            except StoreError as error:
                logger.error("%s", error)

    async def _open(self) -> None:
        while True:
            try:
                await self.cache.__aenter__()
            except VoiceCacheError as error:
                if not self._tried.is_set():
                    logger.error("the cache did not open, so calls go on without it: %s", error)
                self._tried.set()
                if self._ending.is_set() or not isinstance(error, StoreError):
                    return
                await _wait(self._ending, RETRY_SECONDS)
                if self._ending.is_set() and not self.owed:
                    return
            else:
                self.opened = True
                self._tried.set()
                while self.expected:
                    self.cache.speech._library.pins.expect(self.expected.popitem()[1])
                await self.send_owed()
                return


class CacheHandle:
    """An open cache stays its owner's. Any other is opened by `acquire`, for as long as needed."""

    _openers: ClassVar[dict[VoiceCache, _Opener]] = {}

    def __init__(self, cache: VoiceCache) -> None:
        #: The cache that the application gave, which may not be open.
        self.wanted = cache
        self._opener: _Opener | None = None

    def acquire(self) -> None:
        opener = self._openers.get(self.wanted)
        if opener is None and self.wanted._state is None:
            opener = self._openers[self.wanted] = _Opener(self.wanted)
        if opener is not None:
            if opener.loop is not asyncio.get_running_loop():
                raise InputError("this cache is in use on another event loop: make one per call")
            opener.calls += 1
        self._opener = opener

    async def get(self) -> VoiceCache:
        return self.wanted if self._opener is None else await self._opener.usable()

    def expect(self, context: Context) -> None:
        """Have the cache get ready for a call, as soon as it is open."""
        if self.wanted._state is not None:
            self.wanted.speech._library.pins.expect(context)
        elif self._opener is not None:
            self._opener.expected[context.tenant] = context

    def invalidate_later(self, context: Context, tools: Collection[str]) -> None:
        """A write ran on the stand-in. Tell the real store once it is open."""
        if self._opener is not None and tools:
            self._opener.owed.append((context, tools))
            if self._opener.opened:
                self.wanted._core.background.start(self._opener.send_owed())

    async def release(self) -> None:
        if (opener := self._opener) is not None:
            opener.calls -= 1
            if not opener.calls:
                del self._openers[self.wanted]
                await opener.aclose()


@asynccontextmanager
async def held_open(cache: VoiceCache) -> AsyncIterator[None]:
    """Have a cache open as a call would. No caller is waiting, so nothing stands in for it."""
    if not isinstance(cache, VoiceCache):
        raise InputError(f"cache must be a VoiceCache, not {type(cache).__name__}")
    handle = CacheHandle(cache)
    handle.acquire()
    try:
        if (opener := handle._opener) is not None:
            await opener._tried.wait()
            if not opener.opened:
                raise StoreError("the cache did not open: the log says why")
        yield
    finally:
        await handle.release()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    if seconds > 0:
        try:
            await asyncio.wait_for(event.wait(), seconds)
        except TimeoutError:
            return
