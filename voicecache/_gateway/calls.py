"""The routes on the conversation controller: WebSocket calls and Twilio's."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from aiohttp import WSCloseCode, web

from voicecache._config.gateway import ConversationSection, PhoneNumber
from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.application import Application
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing
from voicecache.runtimes import websocket
from voicecache.runtimes.twilio import TwilioCall, TwilioHandler
from voicecache.runtimes.websocket._call import answer_everything

REVOKED = 4401


class Calls:
    def __init__(
        self, admission: AdmissionControl, application: Application, section: ConversationSection
    ) -> None:
        self._admission = admission
        self._application = application
        self._section = section
        self._tasks: set[asyncio.Task[web.StreamResponse]] = set()
        self._sockets: set[websocket.WebSocketCall] = set()
        #: Each phone call, with the context that it was admitted under.
        self._phones: dict[TwilioCall, Context] = {}
        # As at the start: their signatures are accepted until a restart, whatever a reload says.
        subaccounts = admission.config.twilio.subaccounts if admission.config.twilio else ()
        self._subaccounts = {each.account_sid: each.secrets for each in subaccounts}

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get("/v1/conversation", self._shielded(self._websocket), allow_head=False)]
        section, converse = self._admission.config.twilio, self._application.on_phone
        if section is None or converse is None:
            return routes
        auth_token, *shared_keys = section.secrets
        twilio = TwilioHandler(
            self._application.agent,
            url=section.url,
            auth_token=auth_token,
            shared_keys=shared_keys,
            subaccounts=self._subaccounts,
            identify=self._identify,
            converse=lambda call: self._phone_call(call, converse),
        )

        async def stream(request: web.Request) -> web.StreamResponse:
            with self._admission.admit(None) as reservation:
                reservation.forward()
                return await twilio.stream(request)

        async def answer(request: web.Request) -> web.StreamResponse:
            with self._admission.admit(None):
                return await twilio.answer(request)

        get = web.get("/twilio", self._shielded(stream), allow_head=False)
        return [*routes, get, web.post("/twilio", answer)]

    def reconfigure(self) -> None:
        self._section = self._admission.config.conversation or self._section
        for call, context in list(self._phones.items()):
            if not self._is_configured(context):
                call.hang_up()

    async def aclose(self, grace: float) -> None:
        for call in list(self._sockets):
            call.hang_up(WSCloseCode.GOING_AWAY, "shutting down")
        for phone in list(self._phones):
            phone.hang_up()
        if self._tasks:
            _, stuck = await asyncio.wait(self._tasks, timeout=grace)
            for task in stuck:
                task.cancel()

    def _shielded(
        self, serve: Callable[[web.Request], Coroutine[Any, Any, web.StreamResponse]]
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        """Run a call in its own task, so that a dropped connection cannot cancel a write tool."""

        async def handler(request: web.Request) -> web.StreamResponse:
            task = asyncio.create_task(serve(request))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await asyncio.shield(task)

        return handler

    async def _websocket(self, request: web.Request) -> web.StreamResponse:
        principal = self._admission.directory.authenticate(request)
        with self._admission.admit(principal) as reservation:
            reservation.forward()
            section = self._section
            context = principal.context(request, section.voice)

            async def converse(call: websocket.WebSocketCall) -> None:
                unwatch = principal.watch(context, lambda: call.hang_up(REVOKED, "revoked"))
                drain = asyncio.create_task(self._drain(call))
                self._sockets.add(call)
                try:
                    if section.greeting:
                        call.say(section.greeting, sharing=Sharing.TENANT)
                    await (self._application.on_websocket or answer_everything)(call)
                finally:
                    self._sockets.remove(call)
                    drain.cancel()
                    unwatch()

            agent = self._application.agent
            return await websocket.handle(
                request, agent, context, converse, origins=section.origins
            )

    async def _drain(self, call: websocket.WebSocketCall) -> None:
        """In a drain, close a WebSocket call at its first pause: its client can reconnect."""
        await self._admission.draining.wait()
        await call.wait_idle()
        call.hang_up(WSCloseCode.GOING_AWAY, "shutting down")

    async def _identify(self, form: Mapping[str, str]) -> Context | None:
        outbound = form.get("Direction", "").startswith("outbound")
        ours = form.get("From" if outbound else "To")
        party = next((each for each in self._numbers() if each.number == ours), None)
        # Whoever holds a subaccount's token can sign a webhook that names any number.
        account = form.get("AccountSid")
        if party is None or (account in self._subaccounts and account != party.account_sid):
            return None
        # A caller's number can be forged, so the subject is the call.
        return party.context(form["CallSid"], self._section.voice, anonymous=True)

    async def _phone_call(
        self, call: TwilioCall, converse: Callable[[TwilioCall], Awaitable[None]]
    ) -> None:
        context = self._phones[call] = call.conversation.context
        try:
            if self._is_configured(context):
                if self._section.greeting:
                    call.conversation.say(self._section.greeting, sharing=Sharing.TENANT)
                await converse(call)
        finally:
            del self._phones[call]

    def _numbers(self) -> tuple[PhoneNumber, ...]:
        twilio = self._admission.config.twilio
        return twilio.numbers if twilio else ()

    def _is_configured(self, context: Context) -> bool:
        rights = context.tenant, context.permissions, context.policy_revision
        return any(
            rights == (each.tenant, frozenset(each.permissions), each.policy_revision)
            for each in self._numbers()
        )
