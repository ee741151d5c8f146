"""The public face of a call in a runtime, which owns turn-taking, playback and history."""

import asyncio
from typing import Self

from voicecache import Context, InputError, VoiceCache, VoiceCacheError
from voicecache._call.ahead.controls import AheadControls
from voicecache._call.ahead.preparation import Drafting
from voicecache._call.call import Call, Host
from voicecache.ports import Authority


class RuntimeCall(AheadControls):
    """The base of each runtime's `CachedCall`."""

    def __init__(
        self,
        cache: VoiceCache,
        context: Context,
        authority: Authority,
        host: Host,
        drafting: Drafting,
    ) -> None:
        if not isinstance(cache, VoiceCache):
            raise InputError(f"cache must be a VoiceCache, not {type(cache).__name__}")
        if not all(hasattr(authority, member) for member in ("check", "refresh", "watch")):
            raise InputError("authority must be AllowAll(), a LeasedAuthority or an Authority")
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise VoiceCacheError("make a CachedCall inside the call's async function") from None
        self._core = Call(cache, context, authority, host, hosted=True, drafting=drafting)
        self._closing: asyncio.Task[None] | None = None
        self._core.cache.acquire()
        self._core.open()

    @property
    def id(self) -> str:
        """A random name for this call, which its events carry as `call`."""
        return self._core.id

    @property
    def context(self) -> Context:
        """In a tool, the context that its result is keyed on or its write was authorized for."""
        return self._core.visible_context

    def switch(self, context: Context) -> None:
        """Use another context from the next reply on: after a login, or for a language or a voice.

        Any change but one of locale or voice interrupts, except a login by a write tool. History
        does not pass from one known subject to another, and the results of reads do not outlive
        a lost permission.
        """
        self._core.switch(context)

    async def aclose(self) -> None:
        """End the call, once its writes have. The gate does this when the runtime ends it."""
        await asyncio.shield(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _close(self) -> asyncio.Task[None]:
        if self._closing is None:
            self._core.close()
            self._closing = asyncio.create_task(self._release())
        return self._closing

    async def _release(self) -> None:
        await self._core.drain()
        await self._core.cache.release()
