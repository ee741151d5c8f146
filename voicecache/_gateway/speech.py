"""`POST /v1/audio/speech`. An entry is the upstream's bytes for one exact request."""

import struct
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from voicecache._fills.core import Core
from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.exchange import Answer, Exchange
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.errors import ProviderError
from voicecache._model.outcomes import Sharing
from voicecache._openai.events import END, EVENT_STREAM, EventReader
from voicecache._speech.text.normalisation import MAX_TEXT

# A server that streams a WAV cannot know its length, and writes 0 or something near 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000


class SpeechShape(Shape):
    model: Annotated[str, Field(min_length=1)]
    input: Annotated[str, Field(pattern=r"\S", max_length=MAX_TEXT)]
    voice: Any
    instructions: str | None = None
    speed: float | None = None
    response_format: str | None = None
    stream_format: str | None = None

    @field_validator("voice")
    @classmethod
    def _names_a_voice(cls, voice: object) -> object:
        if not voice or not isinstance(voice, str | dict):
            raise ValueError("it must be a name, or an object with an id")
        return voice


def speech_exchange(
    core: Core, upstream: Upstream, context: Context, sharing: Sharing, fields: dict[str, Any]
) -> Exchange:
    keys = []
    if sharing is not Sharing.NONE:
        topic = core.keys.text_topic(context.tenant, fields["input"])
        content = "proxy", upstream.identity, fingerprint(fields, sharing)
        keys = [core.keys.scoped(context, "speech", sharing, topic, content)]
    characters, pcm = len(fields["input"]), fields.get("response_format") == "pcm"
    return Exchange(
        kind="speech",
        upstream=upstream,
        path="audio/speech",
        body=to_json(fields),
        keys=keys,
        ttl=core.settings.speech_ttl,
        text=fields["input"],
        inspect=lambda kind: (
            _AudioEvents(characters) if kind == EVENT_STREAM else _Audio(kind, characters, pcm)
        ),
    )


class _Audio:
    def __init__(self, content_type: str, characters: int, pcm: bool) -> None:
        self._is_audio = not (content_type.startswith("text/") or content_type.endswith("json"))
        self._characters = characters
        self._pcm = pcm

    def feed(self, data: bytes) -> bool:
        return False

    def verdict(self, answer: Answer, framed: bool) -> Answer | None:
        body = answer.body
        if body.startswith(b"RIFF"):
            whole = _is_whole_wav(body)
        else:
            whole = bool(body) and not (self._pcm and len(body) % 2)
        fit = whole and framed and self._is_audio
        return replace(answer, amount=self._characters) if fit else None


class _AudioEvents:
    """The answer to `stream_format: "sse"`."""

    def __init__(self, characters: int) -> None:
        self._characters = characters
        self._reader = EventReader()
        self._heard = self._done = self._failed = self._ended = False

    def feed(self, data: bytes) -> bool:
        for event in self._reader.feed(data):
            if event is END:
                self._ended = True
            elif not isinstance(event, dict) or event.get("error") or event.get("type") == "error":
                self._failed = True
            else:
                self._heard |= event.get("type") == "speech.audio.delta"
                self._done |= event.get("type") == "speech.audio.done"
        return self._done or self._ended

    def verdict(self, answer: Answer, framed: bool) -> Answer | None:
        if not (self._done or self._ended or self._failed):
            raise ProviderError("the upstream's stream ended before its audio did")
        if not self._heard or not self._done or self._failed:
            return None
        return replace(answer, amount=self._characters)


def _is_whole_wav(body: bytes) -> bool:
    """Whether it has audio, and as much as its header promises. Any codec will do."""
    at = 12
    while at + 8 <= len(body):
        name, size = struct.unpack_from("<4sI", body, at)
        at += 8
        if name == b"data":
            return len(body) > at and (size >= _UNKNOWN_LENGTH or len(body) - at >= size)
        at += size + size % 2
    return False
