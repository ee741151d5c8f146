"""The OpenAI-compatible routes."""

import math

import aiohttp
from aiohttp import web

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.bodies import read_fields
from voicecache._gateway.chat import ChatShape, chat_exchange
from voicecache._gateway.delivery import Delivery
from voicecache._gateway.exchange import MAX_ANSWER, Directives, Relay
from voicecache._gateway.principals import Principal, single_header
from voicecache._gateway.problems import Problem
from voicecache._gateway.questions import DIALOGUE_STATE, answer_question, plain_question
from voicecache._gateway.speech import SpeechShape, speech_exchange
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import checked_name
from voicecache._model.errors import ProviderError
from voicecache._model.outcomes import Sharing


class Proxy:
    def __init__(
        self, admission: AdmissionControl, cache: VoiceCache, session: aiohttp.ClientSession
    ) -> None:
        self._admission = admission
        self._cache = cache
        self._core = cache._core
        self._relay = Relay(self._core)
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
        with self._admission.admit(request) as principal:
            context, directives = principal.context(request), Directives.of(request)
            upstream = self._upstream("speech")
            fields = await read_fields(request, self._admission.config.max_body, SpeechShape)
            sharing = self._sharing(request, principal, directives)
            exchange = speech_exchange(self._core, upstream, context, sharing, fields)
            with Delivery(request, self._cache, principal, context) as delivery:
                await self._relay.serve(context, exchange, directives.max_age, delivery)
            return delivery.response

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        with self._admission.admit(request) as principal:
            context, directives = principal.context(request), Directives.of(request)
            upstream = self._upstream("chat")
            fields = await read_fields(request, self._admission.config.max_body, ChatShape)
            sharing, question = self._sharing(request, principal, directives), None
            state = single_header(request, DIALOGUE_STATE)
            any_will_do = not directives.no_store and directives.max_age == math.inf
            if state is not None and self._admission.config.answers and any_will_do:
                question = plain_question(fields, checked_name(DIALOGUE_STATE, state))
            with Delivery(request, self._cache, principal, context) as delivery:
                if question is None:
                    exchange = chat_exchange(self._core, upstream, context, sharing, fields)
                    await self._relay.serve(context, exchange, directives.max_age, delivery)
                else:
                    await answer_question(
                        self._cache, upstream, context, sharing, fields, question, delivery
                    )
            return delivery.response

    async def _models(self, request: web.Request) -> web.StreamResponse:
        """Many clients list the models before anything else. The list is never stored."""
        with self._admission.admit(request) as principal:
            upstream = self._upstream(next(iter(self._upstreams), "chat"))
            with Delivery(request, self._cache, principal, principal.context(request)) as delivery:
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
