"""The OpenAI-compatible routes."""

import asyncio
import math
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._gateway.admission import AdmissionControl, Reservation
from voicecache._gateway.bodies import Shape, count_values, is_large, parse_fields, read_body
from voicecache._gateway.chat import ChatShape, chat_exchange
from voicecache._gateway.delivery import Delivery
from voicecache._gateway.exchange import MAX_ANSWER, Directives
from voicecache._gateway.principals import Principal, single_header
from voicecache._gateway.problems import Problem
from voicecache._gateway.questions import DIALOGUE_STATE, answer_question, plain_question
from voicecache._gateway.relay import Relay
from voicecache._gateway.scheduler import Scheduler
from voicecache._gateway.speech import SpeechShape, speech_exchange
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context, checked_name
from voicecache._model.errors import ProviderError
from voicecache._model.outcomes import Sharing
from voicecache._responses.cache import Question

#: About what a JSON value takes as a Python object, beyond its text.
PARSED_VALUE_BYTES = 100
_SHAPES: dict[str, type[Shape]] = {"speech": SpeechShape, "chat": ChatShape}
_EXCHANGES = {"speech": speech_exchange, "chat": chat_exchange}


class Proxy:
    def __init__(
        self, admission: AdmissionControl, cache: VoiceCache, session: aiohttp.ClientSession
    ) -> None:
        self._admission = admission
        self._cache = cache
        self._core = cache._core
        self._relay = Relay(self._core, admission.answers)
        self._scheduler = Scheduler()
        self._session = session
        self.configure(admission.config)

    def configure(self, config: Config) -> None:
        sections = {"chat": config.chat, "speech": config.speech}
        self._upstreams = {
            name: Upstream(self._session, section)
            for name, section in sections.items()
            if section is not None and section.url is not None
        }

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/audio/speech", self._speech),
            web.post("/v1/chat/completions", self._chat),
            web.get("/v1/models", self._models, allow_head=False),
        ]

    async def _speech(self, request: web.Request) -> web.StreamResponse:
        return await self._post(request, "speech")

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        return await self._post(request, "chat")

    async def _post(self, request: web.Request, route: str) -> web.StreamResponse:
        principal = self._admission.directory.authenticate(request)
        try:
            response = await self._serve(request, route, principal)
        except Problem as problem:
            response = problem.response()
        # A body that is still arriving would fill its connection's buffer during the delay.
        if response.status in (429, 503) and request.content.is_eof():
            request.content.read_nowait()
            await asyncio.sleep(self._scheduler.refusal_delay(principal.section.tenant))
        return response

    async def _serve(
        self, request: web.Request, route: str, principal: Principal
    ) -> web.StreamResponse:
        with self._admission.admit(principal) as reservation:
            context = principal.context(request)
            serve = await self._prepare(request, route, principal, context, reservation)
            with Delivery(request, self._cache, principal, context, reservation) as delivery:
                await serve(delivery)
            return delivery.response

    async def _prepare(
        self,
        request: web.Request,
        route: str,
        principal: Principal,
        context: Context,
        reservation: Reservation,
    ) -> Callable[[Delivery], Awaitable[None]]:
        """Read and key the request. Its parsed body is freed on return, before any long wait."""
        upstream, directives = self._upstream(route), Directives.of(request)
        body = await read_body(request, self._admission.config.max_body, reservation)
        async with self._scheduler.slice(context.tenant, is_large(body)) as running:
            values = 0
            for values in count_values(body):  # noqa: B007
                await running.pause()
            fields = parse_fields(body, _SHAPES[route])
            await running.pause()
            sharing = self._sharing(request, principal, directives)
            if route == "chat" and (question := self._question(request, fields, directives)):
                # This path keeps the parsed body.
                reservation.hold(len(body) + values * PARSED_VALUE_BYTES)
                return partial(
                    answer_question, self._cache, upstream, context, sharing, fields, question
                )
            exchange = _EXCHANGES[route](self._core, upstream, context, sharing, fields)
            reservation.hold(sys.getsizeof(exchange.text))
            return partial(self._relay.serve, context, exchange, directives.max_age)

    def _question(
        self, request: web.Request, fields: dict[str, Any], directives: Directives
    ) -> Question | None:
        state = single_header(request, DIALOGUE_STATE)
        any_age = not directives.no_store and directives.max_age == math.inf
        if state is None or not self._admission.config.answers or not any_age:
            return None
        return plain_question(fields, checked_name(DIALOGUE_STATE, state))

    async def _models(self, request: web.Request) -> web.StreamResponse:
        """Many clients list the models before anything else. The list is never stored."""
        principal = self._admission.directory.authenticate(request)
        with self._admission.admit(principal) as reservation:
            upstream = self._upstream(next(iter(self._upstreams), "chat"))
            context = principal.context(request)
            reservation.forward()
            with Delivery(request, self._cache, principal, context, reservation) as delivery:
                async with upstream.send("models", None) as response:
                    delivery.describe({"Content-Type": response.content_type})
                    async for data in response.content.iter_any():
                        if response.content.total_bytes > MAX_ANSWER:
                            raise ProviderError("the upstream's list of models is too long")
                        await delivery.write(data)
                await delivery.finish()
            return delivery.response

    def _upstream(self, name: str) -> Upstream:
        if name not in self._upstreams:
            raise Problem(404, "not_configured", f"this gateway has no {name}.url")
        return self._upstreams[name]

    def _sharing(
        self, request: web.Request, principal: Principal, directives: Directives
    ) -> Sharing:
        sharing = principal.sharing(request)
        return Sharing.NONE if directives.no_store else self._core.effective(sharing)
