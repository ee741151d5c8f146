"""A whole phone call on aiohttp: the signed webhook, the stream, and what the caller sends."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import WSCloseCode, web
from yarl import URL

from voicecache import Agent, Context, Conversation, InputError
from voicecache.ports import Audio
from voicecache.runtimes._sockets.link import Link
from voicecache.runtimes.twilio._signatures import Signatures
from voicecache.runtimes.twilio._sink import FORMAT, TwilioSink
from voicecache.runtimes.twilio._tokens import Tokens

START_TIMEOUT = 5.0
MAX_FORM = 64 * 1024


@dataclass(frozen=True, slots=True)
class KeyPress:
    digit: str = field(repr=False)


class TwilioCall:
    """One phone call. Iterate over it for the caller's mu-law `Audio` and each `KeyPress`.

    The iteration ends with the call. `sid` is Twilio's `CallSid`.
    """

    def __init__(
        self,
        _link: Link[Audio | KeyPress],
        _sink: TwilioSink,
        _conversation: Conversation,
        _sid: str,
    ) -> None:
        self.conversation = _conversation
        self.sid = _sid
        self._link = _link
        self._sink = _sink
        _link.on_end = _conversation.interrupt

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Audio | KeyPress:
        return await self._link.next()

    def hang_up(self) -> None:
        """Stop the speech now, and end the stream and with it the call."""
        self._link.end()

    def _take(self, message: dict[str, Any]) -> None:
        match message:
            case {"event": "media", "media": {"track": "outbound"}}:
                pass
            case {"event": "media", "media": {"payload": str(payload)}}:
                try:
                    self._link.deliver(Audio(base64.b64decode(payload, validate=True), FORMAT))
                except ValueError:
                    self._link.end(WSCloseCode.INVALID_TEXT, "a payload must be base64")
            case {"event": "dtmf", "dtmf": {"digit": str(digit)}}:
                self._link.deliver(KeyPress(digit))
            case {"event": "stop"}:
                self._link.end(keep=True)  # a key pressed just before hanging up still counts
            case _:
                self._sink.receive(message)


class TwilioHandler:
    """Serves a number's voice webhook (POST) and its stream (GET) at one `url`, as Twilio sees it.

    `identify` gets the webhook's fields once its signature is checked, and returns the caller's
    context, or None to reject the call. The call then lasts until `converse` returns.

    `shared_keys` are the secrets of the account's SharedKeys. `subaccounts` gives each `AccountSid`
    its auth token, or a list of that and its shared keys. A subaccount can sign for any `To`, so
    `identify` must check that the number belongs to the `AccountSid`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        url: str,
        auth_token: str,
        identify: Callable[[Mapping[str, str]], Awaitable[Context | None]],
        converse: Callable[[TwilioCall], Awaitable[None]],
        shared_keys: Sequence[str] = (),
        subaccounts: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        if not isinstance(auth_token, str) or not auth_token.strip():
            raise InputError("auth_token must be the Twilio account's auth token")
        if not _is_plain_https(url):
            raise InputError("url must look like https://agent.example.com/twilio, without a query")
        self._agent = agent
        self._url = url
        self._stream_url = "wss" + url.removeprefix("https")
        self._identify = identify
        self._converse = converse
        self._signatures = Signatures(auth_token, shared_keys, subaccounts or {}, self._stream_url)
        self._tokens = Tokens(auth_token, agent._cache)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        """The webhook: TwiML that connects the call to `stream`."""
        from twilio.twiml.voice_response import VoiceResponse

        if request.content_type != "application/x-www-form-urlencoded":
            raise web.HTTPForbidden(text="this is not a request from Twilio")
        try:
            form = await request.clone(client_max_size=MAX_FORM).post()
        except (ValueError, LookupError):
            raise web.HTTPBadRequest(text="the form is not UTF-8 text") from None
        query = request.rel_url.raw_query_string
        url = f"{self._url}?{query}" if query else self._url
        fields = {name: str(value) for name, value in form.items()}
        self._signatures.check_webhook(request, url, form, fields.get("AccountSid", ""))
        if "CallSid" not in fields:
            raise web.HTTPBadRequest(text="this is not a voice webhook: it has no CallSid")
        twiml = VoiceResponse()
        context = await self._identify(fields)
        if context is None:
            twiml.reject()
        else:
            stream = twiml.connect().stream(url=self._stream_url)
            for name, value in self._tokens.issue(fields["CallSid"], context).items():
                stream.parameter(name=name, value=value)
        return web.Response(text=str(twiml), content_type="text/xml")

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """The call's WebSocket."""
        self._signatures.check_stream(request)
        link: Link[Audio | KeyPress] = Link(request)
        await link.socket.prepare(request)
        match await _start_message(link):
            case {"callSid": str(sid), "streamSid": str(stream), "customParameters": dict(given)}:
                if context := await self._tokens.redeem(sid, given):
                    async with TwilioSink(link.send, stream) as sink:
                        async with self._agent.conversation(context, sink) as conversation:
                            call = TwilioCall(link, sink, conversation, sid)
                            await link.run(sink, call._take, lambda: self._converse(call))
                    return link.socket
        link.end(WSCloseCode.POLICY_VIOLATION, "no valid token for this call")
        await link.close()
        return link.socket


async def _start_message(link: Link[Any]) -> object:
    try:
        async with asyncio.timeout(START_TIMEOUT):
            while (message := await link.receive()) is not None:
                if message.get("event") != "connected":
                    return message.get("start")
    except TimeoutError:
        pass
    return None


def _is_plain_https(url: str) -> bool:
    try:
        parsed = URL(url)
    except (TypeError, ValueError):
        return False
    return url.startswith("https://") and bool(parsed.host) and not set(url) & set("?#@ ")
