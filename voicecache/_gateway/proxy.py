"""The OpenAI-compatible routes."""

import math
import sys
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from voicecache._config import Config
from voicecache._gateway.chat import ChatShape, chat_exchange
from voicecache._gateway.delivery import Delivery
from voicecache._gateway.exchange import MAX_ANSWER, Directives, Exchange
from voicecache._gateway.intake import Admitted, Intake, Serve
from voicecache._gateway.principals import single_header
from voicecache._gateway.problems import Problem
from voicecache._gateway.questions import DIALOGUE_STATE, answer_question, plain_question
from voicecache._gateway.relay import Relay
from voicecache._gateway.replies import ReplyScope, offers_tools
from voicecache._gateway.response_ids import check_issued
from voicecache._gateway.responses import ResponsesShape, responses_exchange
from voicecache._gateway.speech import SpeechShape, speech_exchange
from voicecache._gateway.upstream import Upstream, live_headers
from voicecache._model.context import checked_name
from voicecache._model.errors import ProviderError
from voicecache._openai.http import read_body
from voicecache._responses.cache import Question

_TABLES = ("chat", "speech", "transcription", "embeddings")


class Proxy:
    def __init__(self, intake: Intake, session: aiohttp.ClientSession) -> None:
        self._intake = intake
        self._core = intake.cache._core
        self._relay = Relay(self._core, intake.admission.answers)
        self._session = session
        self.configure(intake.admission.config)

    def configure(self, config: Config) -> None:
        self._upstreams = {
            name: Upstream(self._session, section)
            for name in _TABLES
            if (section := getattr(config, name)) is not None and section.url is not None
        }

    def routes(self) -> list[web.RouteDef]:
        handler = self._intake.handler

        def forwarded(*tables: str) -> Handler:
            return handler(partial(self._forward, tables))

        hearing = forwarded("transcription", "speech", "chat")
        return [
            web.post("/v1/audio/speech", handler(self._speech)),
            web.post("/v1/chat/completions", handler(self._chat)),
            web.post("/v1/responses", handler(self._responses)),
            web.post("/v1/audio/transcriptions", hearing),
            web.post("/v1/audio/translations", hearing),
            web.post("/v1/embeddings", forwarded("embeddings", "chat")),
            web.get("/v1/models", forwarded(*_TABLES), allow_head=False),
        ]

    def key_chat(self, admitted: Admitted, fields: dict[str, Any]) -> Serve:
        scope = self._scope(admitted, fields)
        if question := self._question(admitted.request, fields):
            admitted.reservation.hold(admitted.parsed_size)
            asker = self._intake.cache, scope.upstream, scope.context, scope.sharing
            return partial(answer_question, *asker, fields, question)
        return self._relayed(admitted, chat_exchange(scope, fields))

    async def _chat(self, admitted: Admitted) -> Serve:
        async with self._intake.fields(admitted, ChatShape) as fields:
            return self.key_chat(admitted, fields)

    async def _responses(self, admitted: Admitted) -> Serve:
        async with self._intake.fields(admitted, ResponsesShape) as fields:
            exchange = responses_exchange(self._scope(admitted, fields), fields)
            serve, previous = self._relayed(admitted, exchange), fields.get("previous_response_id")
        if previous:
            await check_issued(self._core, admitted.context.tenant, previous)
        return serve

    async def _speech(self, admitted: Admitted) -> Serve:
        upstream, sharing = self._upstream("speech"), self._intake.sharing(admitted)
        async with self._intake.fields(admitted, SpeechShape) as fields:
            exchange = speech_exchange(self._core, upstream, admitted.context, sharing, fields)
            return self._relayed(admitted, exchange)

    async def _forward(self, tables: tuple[str, ...], admitted: Admitted) -> Serve:
        request, upstream = admitted.request, self._upstream(*tables)
        # Of the client's headers only this one goes on, as it has a multipart body's boundary.
        content_type = request.headers.get("Content-Type", "application/json")
        if not (content_type.isascii() and content_type.isprintable()):
            raise Problem(400, "invalid_request", "Content-Type must be plain ASCII")
        body = await self._intake.body(admitted) if request.method == "POST" else None
        return partial(_pass_on, upstream, request.path.removeprefix("/v1/"), body, content_type)

    def _scope(self, admitted: Admitted, fields: dict[str, Any]) -> ReplyScope:
        reads = admitted.principal.section.read_tools if offers_tools(fields) else frozenset()
        upstream, sharing = self._upstream("chat"), self._intake.sharing(admitted)
        return ReplyScope(self._core, upstream, admitted.context, sharing, reads)

    def _relayed(self, admitted: Admitted, exchange: Exchange) -> Serve:
        admitted.reservation.hold(sys.getsizeof(exchange.text))
        max_age = Directives.of(admitted.request).max_age
        return partial(self._relay.serve, admitted.context, exchange, max_age)

    def _question(self, request: web.Request, fields: dict[str, Any]) -> Question | None:
        state, directives = single_header(request, DIALOGUE_STATE), Directives.of(request)
        any_age = not directives.no_store and directives.max_age == math.inf
        if state is None or not self._intake.admission.config.answers or not any_age:
            return None
        return plain_question(fields, checked_name(DIALOGUE_STATE, state))

    def _upstream(self, *tables: str) -> Upstream:
        """That of the first of these tables that has a URL."""
        for name in tables:
            if name in self._upstreams:
                return self._upstreams[name]
        raise Problem(404, "not_configured", f"this gateway has no {tables[0]}.url")


async def _pass_on(
    upstream: Upstream, path: str, body: bytes | None, content_type: str, delivery: Delivery
) -> None:
    """An answer that is never stored. It goes at the client's pace, and none of it is held."""
    delivery.status = "fwd=bypass"
    delivery.reservation.forward()
    async with upstream.send(path, body, content_type) as response:
        delivery.describe(live_headers(response))
        async for data in read_body(response, upstream.silence):
            if response.content.total_bytes > MAX_ANSWER:
                raise ProviderError(f"the upstream's answer is longer than {MAX_ANSWER} bytes")
            await delivery.write(data)
    await delivery.finish()
