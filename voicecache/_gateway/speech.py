"""`POST /v1/audio/speech`. An entry is the upstream's bytes for one exact request."""

import base64
import binascii
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field, field_validator

from voicecache._fills.core import Core
from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.exchange import Exchange, UpstreamAnswer
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.errors import InputError, ProviderError
from voicecache._model.outcomes import Sharing
from voicecache._openai.events import END, EVENT_STREAM, EventReader
from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.converter import Converter
from voicecache._speech.audio.decoder import Container
from voicecache._speech.audio.fitness import fit_to_store, speed_in
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Audio, AudioFormat

# As in OpenAI's API, where "mp3" is the default.
_FILES, _PCM_RATE = ("mp3", "opus", "aac", "flac", "wav"), 24000
_SLICE = 2**16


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
    characters, format = len(fields["input"]), fields.get("response_format") or "mp3"
    rate = given if isinstance(given := fields.get("sample_rate"), int) else _PCM_RATE
    return Exchange(
        kind="speech",
        upstream=upstream,
        path="audio/speech",
        body=to_json(fields),
        keys=keys,
        ttl=core.settings.speech_ttl,
        text=fields["input"],
        inspect=lambda kind: (
            _AudioEvents(characters) if kind == EVENT_STREAM else _Audio(kind, characters)
        ),
        fit=partial(_is_fit, fields["input"], format, rate, speed_in(fields)),
    )


class _Audio:
    def __init__(self, content_type: str, characters: int) -> None:
        self._is_audio = not (content_type.startswith("text/") or content_type.endswith("json"))
        self._characters = characters

    def feed(self, data: bytes) -> bool:
        return False

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        whole = answer.body and framed and self._is_audio
        return replace(answer, amount=self._characters) if whole else None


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

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        if not (self._done or self._ended or self._failed):
            raise ProviderError("the upstream's stream ended before its audio did")
        if not self._heard or not self._done or self._failed:
            return None
        return replace(answer, amount=self._characters)


def _is_fit(text: str, kind: str, rate: int, speed: float, answer: UpstreamAnswer) -> bool:
    """Whether a whole answer is audio of the `kind` asked for, and can be all of the text."""
    narrow = AudioFormat(8000)  # enough to tell speech from silence, in the least memory
    converter = Converter(narrow)
    try:
        stated = AudioFormat(8000, "mulaw") if kind in ("mulaw", "ulaw") else AudioFormat(rate)
        audio = b"".join(converter.feed(Audio(it, stated)) for it in _chunks(answer))
        audio += converter.finish()
    except (InputError, ProviderError, binascii.Error):
        return False
    if converter.container is (Container.BARE if kind in _FILES else Container.OTHER):
        return False
    return fit_to_store(Clip(audio), text, narrow, speed)


def _chunks(answer: UpstreamAnswer) -> Iterator[bytes]:
    reader = EventReader()
    for at in range(0, len(answer.body), _SLICE):
        data = answer.body[at : at + _SLICE]
        if not answer.is_stream:
            yield data
            continue
        for event in reader.feed(data):
            if isinstance(event, dict) and event.get("type") == "speech.audio.delta":
                yield base64.b64decode(str(event.get("audio")).encode())
