"""Writes one answer to one client, with the gate directly before every write."""

import asyncio
import math
import socket
import struct
from collections.abc import Callable, Mapping
from typing import Self

from aiohttp import HttpVersion11, web

from voicecache._cache.voice_cache import VoiceCache
from voicecache._gateway.admission import Reservation
from voicecache._gateway.principals import Principal
from voicecache._gateway.problems import as_problem
from voicecache._model.context import Context
from voicecache._model.errors import Refused, VoiceCacheError
from voicecache._model.outcomes import Lookup, Outcome, Source

SLICE = 64 * 1024
#: The longest that a client may take over one slice.
WRITE_TIMEOUT = 30.0

_FORWARDED = {Lookup.EXPIRED: "fwd=stale", Lookup.MISSING: "fwd=miss", None: "fwd=bypass"}


def cache_status(source: Source, lookup: Lookup | None) -> str:
    """The parameters of `Cache-Status` (RFC 9211)."""
    if source is Source.HIT:
        return "hit"
    if source in (Source.SIMILAR, Source.APPROVED):
        return f"hit; detail={source}"
    if source is Source.HEAD_START:
        return f"fwd=miss; detail={source}"
    forwarded = _FORWARDED.get(lookup, f"fwd=miss; detail={lookup}")
    return f"{forwarded}; collapsed" if source is Source.JOINED else forwarded


class _Response(web.StreamResponse):
    # As aiohttp does for a whole response: the headers share a packet with the first bytes.
    _send_headers_immediately = False


class Delivery:
    """Use it in `with`, then return its `response`.

    The status line waits for the first byte, so an early failure is still a proper error. A later
    one breaks the connection, because a response that merely ended would pass for a whole one.
    """

    def __init__(
        self,
        request: web.Request,
        cache: VoiceCache,
        principal: Principal,
        context: Context,
        reservation: Reservation,
    ) -> None:
        self.reservation = reservation
        self.gate = cache.gate(context, principal)
        self.response: web.StreamResponse = _Response()
        #: Parameters for `Cache-Status`, once they are known.
        self.status = ""
        #: Unix time from which the answer must not begin. Once begun, it is not cut for its age.
        self.expires = math.inf
        #: Ends a wait for the upstream when the key is revoked.
        self.on_revoked: Callable[[Refused], object] = lambda refusal: None
        self._request = request
        self._unwatch = principal.watch(context, self._revoked)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._unwatch()
        if not isinstance(error, Exception):
            return False
        if self.response.prepared or isinstance(error, ConnectionError):
            if not isinstance(error, VoiceCacheError | ConnectionError | TimeoutError):
                as_problem(error)  # for the log
            self._break()
        else:
            self.response = as_problem(error).response()
            self._label()
        return True

    def describe(self, headers: Mapping[str, str]) -> None:
        self.response.headers.update(headers)

    async def write(self, data: bytes) -> None:
        await self._start()
        for at in range(0, len(data), SLICE):
            if at:
                await asyncio.sleep(0)  # a long hit must not hold up other requests
            async with asyncio.timeout(WRITE_TIMEOUT):
                await self.gate.admit()
                await self.response.write(data[at : at + SLICE])

    async def finish(self) -> None:
        await self._start()
        async with asyncio.timeout(WRITE_TIMEOUT):
            await self.response.write_eof()

    async def _start(self) -> None:
        if not self.response.prepared:
            await self.gate.admit(expires=self.expires)
            self._label()
            await self.response.prepare(self._request)

    def _label(self) -> None:
        headers = self.response.headers
        # No cache further out knows whose answer this is, and none should hold back a stream.
        headers["Cache-Control"] = "no-store"
        headers["X-Accel-Buffering"] = "no"
        if self.status:
            headers["Cache-Status"] = f"voicecache; {self.status}"

    def _revoked(self) -> None:
        self.on_revoked(Refused(Outcome.DENIED, "revoked"))
        if self.response.prepared:
            self._break()

    def _break(self) -> None:
        transport = self._request.transport
        if transport is None or transport.is_closing():
            return
        if self._request.version < HttpVersion11:
            # Without chunks, only a reset tells a broken body from a whole one.
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
        transport.abort()
