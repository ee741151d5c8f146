"""What every HTTP route with a key does around its own work: admission, reading and delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from voicecache._cache.voice_cache import VoiceCache
from voicecache._gateway.admission import AdmissionControl, Reservation
from voicecache._gateway.bodies import Shape, count_values, is_large, parse_fields, read_body
from voicecache._gateway.delivery import Delivery
from voicecache._gateway.exchange import Directives
from voicecache._gateway.principals import Principal
from voicecache._gateway.problems import Problem
from voicecache._gateway.scheduler import Scheduler
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing

#: About what a JSON value takes as a Python object, beyond its text.
PARSED_VALUE_BYTES = 100


@dataclass(slots=True, repr=False)
class Admitted:
    """A request that has a known key and a place."""

    request: web.Request
    principal: Principal
    reservation: Reservation
    #: Whom the answer is for. A route that learns this from the body replaces it.
    context: Context
    #: The memory that its body takes once parsed, for a route that keeps that.
    parsed_size: int = 0


Serve = Callable[[Delivery], Awaitable[None]]
#: Reads and keys a request. Its parsed body is freed on return, before any long wait.
Prepare = Callable[[Admitted], Awaitable[Serve]]


class Intake:
    def __init__(self, admission: AdmissionControl, cache: VoiceCache) -> None:
        self.admission = admission
        self.cache = cache
        self._scheduler = Scheduler()

    def handler(self, prepare: Prepare, key_header: str = "") -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            principal = self.admission.directory.authenticate(request, key_header)
            try:
                response = await self._serve(request, principal, prepare)
            except Problem as problem:
                response = problem.response()
            # A body that is still arriving would fill its connection's buffer during the delay.
            if response.status in (429, 503) and request.content.is_eof():
                request.content.read_nowait()
                await asyncio.sleep(self._scheduler.refusal_delay(principal.section.tenant))
            return response

        return handle

    async def body(self, admitted: Admitted) -> bytes:
        limit = self.admission.config.max_body
        return await read_body(admitted.request, limit, admitted.reservation)

    @asynccontextmanager
    async def fields(self, admitted: Admitted, shape: type[Shape]) -> AsyncIterator[dict[str, Any]]:
        """The parsed body. The block is its tenant's turn on the event loop, to key it in."""
        body = await self.body(admitted)
        async with self._scheduler.slice(admitted.context.tenant, is_large(body)) as running:
            values = 0
            for values in count_values(body):  # noqa: B007
                await running.pause()
            admitted.parsed_size = len(body) + values * PARSED_VALUE_BYTES
            fields = parse_fields(body, shape)
            await running.pause()
            yield fields

    def sharing(self, admitted: Admitted) -> Sharing:
        sharing = admitted.principal.sharing(admitted.request)
        no_store = Directives.of(admitted.request).no_store
        return Sharing.NONE if no_store else self.cache._core.effective(sharing)

    async def _serve(
        self, request: web.Request, principal: Principal, prepare: Prepare
    ) -> web.StreamResponse:
        with self.admission.admit(principal) as reservation:
            admitted = Admitted(request, principal, reservation, principal.context(request))
            serve = await prepare(admitted)
            with Delivery(
                request, self.cache, principal, admitted.context, reservation
            ) as delivery:
                await serve(delivery)
            return delivery.response
