"""Vapi's custom voice and custom model: its wire around the speech cache and the chat route."""

import asyncio
import math
import re
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any, Literal

from aiohttp import web
from pydantic import Field

from voicecache._config import Config
from voicecache._config.factories import load_synthesizer
from voicecache._gateway.bodies import Shape
from voicecache._gateway.chat import ChatShape
from voicecache._gateway.delivery import Delivery, cache_status
from voicecache._gateway.exchange import Directives
from voicecache._gateway.intake import Admitted, Intake, Serve
from voicecache._gateway.principals import SUBJECT
from voicecache._gateway.problems import Problem
from voicecache._gateway.proxy import Proxy
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Sharing
from voicecache._speech.cache import Utterance
from voicecache._speech.pieces import FRAMES_PER_SECOND
from voicecache.ports import AudioFormat, Synthesizer

#: Where Vapi puts a server's `secret`.
SECRET = "X-Vapi-Secret"
#: Vapi sends about a sentence at a time. This is over four minutes of speech.
MAX_CHUNK = 4096
#: The longest that an answer's end waits for the store, in seconds. Its audio plays for longer.
SHARE_WAIT = 0.1
#: Vapi's own fields in a chat request. Models refuse these, and they can hold credentials.
_ABOUT_THE_CALL = (
    "artifact",
    "assistant",
    "assistantVersion",
    "call",
    "chat",
    "credentials",
    "customer",
    "metadata",
    "phoneNumber",
    "timestamp",
)


class _VoiceRequest(Shape):
    type: Literal["voice-request"]
    text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHUNK)]
    rate: Annotated[float, Field(alias="sampleRate", ge=8000, le=48000, multiple_of=1)]


class _VoiceShape(Shape):
    message: _VoiceRequest


async def open_voice(config: Config, stack: AsyncExitStack) -> Synthesizer | None:
    if (vapi := config.vapi) is None:
        return None
    if vapi.synthesizer is not None:
        return await load_synthesizer("vapi.synthesizer", vapi.synthesizer, vapi.folder, stack)
    if config.speech is None:
        raise InputError("[vapi] needs a [speech] table, or a synthesizer")
    return await stack.enter_async_context(config.speech.open())


class Vapi:
    def __init__(self, intake: Intake, proxy: Proxy, synthesizer: Synthesizer | None) -> None:
        self._intake = intake
        self._proxy = proxy
        self._synthesizer = synthesizer

    def routes(self) -> list[web.RouteDef]:
        handler = partial(self._intake.handler, key_header=SECRET)
        return [
            web.post("/vapi/voice", handler(self._voice)),
            web.post("/vapi/chat/completions", handler(self._chat)),
        ]

    async def _chat(self, admitted: Admitted) -> Serve:
        async with self._intake.fields(admitted, ChatShape) as fields:
            _name_the_caller(admitted, fields)
            plain = {name: value for name, value in fields.items() if name not in _ABOUT_THE_CALL}
            return self._proxy.key_chat(admitted, plain)

    async def _voice(self, admitted: Admitted) -> Serve:
        request, section = admitted.request, self._intake.admission.config.vapi
        if section is None or self._synthesizer is None:
            raise Problem(404, "not_configured", "this gateway has no [vapi] table")
        async with self._intake.fields(admitted, _VoiceShape) as fields:
            message = fields["message"]
        named = request.query.get("voice") or _voice_id(message)
        voice = named or admitted.principal.section.voice or section.voice
        admitted.context = admitted.context.replace(voice=voice)
        _name_the_caller(admitted, message)
        any_age = Directives.of(request).max_age == math.inf
        speak = partial(
            self._intake.cache.speech.speak,
            admitted.context,
            self._synthesizer,
            message["text"],
            format=AudioFormat(int(message["sampleRate"])),
            sharing=self._intake.sharing(admitted) if any_age else Sharing.NONE,
        )
        return lambda delivery: _send_speech(speak(gate=delivery.gate), delivery)


def _name_the_caller(admitted: Admitted, fields: dict[str, Any]) -> None:
    """One who calls three times must not count as three, so a call with no number is anonymous."""
    if not admitted.principal.section.may_name_subject:
        raise Problem(403, "permission_denied", "a key for Vapi needs may_name_subject")
    if SUBJECT in admitted.request.headers:
        return
    call = fields.get("call")
    number = _text_at(fields, "customer", "number") or _text_at(call, "customer", "number")
    # A withheld number comes as a word, and a call from a browser has none.
    if re.fullmatch(r"\+[0-9]+", number):
        admitted.context = admitted.context.replace(subject=number)
    elif name := _text_at(call, "id"):
        name = checked_name("call.id", name)
        admitted.context = admitted.context.replace(subject=name, anonymous=True, call=name)


def _voice_id(message: dict[str, Any]) -> str:
    """Where the gateway is a fallback, the assistant's own voice is another provider's."""
    ours = _text_at(message, "assistant", "voice", "provider") == "custom-voice"
    return _text_at(message, "assistant", "voice", "voiceId") if ours else ""


def _text_at(value: object, *path: str) -> str:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


async def _send_speech(utterance: Utterance, delivery: Delivery) -> None:
    """Frames go out as they are ready, since Vapi does the pacing."""
    delivery.describe({"Content-Type": "application/octet-stream"})
    frames = 0
    async with utterance:
        delivery.reservation.forward()  # like a call, as any later piece may miss
        async for piece in utterance:
            if not frames:
                delivery.status = cache_status(piece.source, piece.lookup)
                delivery.expires = piece.expires
            async for frame in piece:
                await delivery.write(frame)
                if not (frames := frames + 1) % FRAMES_PER_SECOND:
                    await asyncio.sleep(0)  # a long hit must not hold up other requests
    # All of the audio is out. Once this answer has ended, the next caller should get a hit.
    if counting := delivery.gate._lineage.counting:
        await asyncio.wait(counting, timeout=SHARE_WAIT)
    await delivery.finish()
