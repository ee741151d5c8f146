"""The tables that name an upstream, and the providers that they describe."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from voicecache._config.section import ConfigName, Located, Section
from voicecache._model.errors import InputError
from voicecache.ports import Responder, Synthesizer


def _checked_url(url: str) -> str:
    with suppress(ValueError):  # its message would quote a part of the URL
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("must look like http://127.0.0.1:8000/v1")


Url = Annotated[str, AfterValidator(_checked_url)]


class _Server(Section):
    api_key: SecretStr | None = None
    timeout: Annotated[float, Field(gt=0)] = 15.0

    @property
    def key(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None


class ForwardedSection(_Server):
    """An OpenAI-compatible endpoint whose answers the gateway passes on, and never stores."""

    url: Url = Field(repr=False)
    revision: ClassVar[None] = None


class _Upstream(_Server):
    #: Further fields of each request that voicecache itself makes.
    options: dict[str, Any] = Field(default_factory=dict, repr=False)


class SpeechSection(_Upstream):
    """An OpenAI-compatible endpoint, or the Piper voices named in `piper`."""

    url: Url | None = Field(default=None, repr=False)
    revision: ConfigName | None = None
    model: ConfigName = "tts-1"
    response_format: Literal["pcm", "wav"] = "pcm"
    rate: Annotated[int, Field(ge=8000, le=48000)] = 24000
    piper: tuple[ConfigName, ...] = ()
    voice_folder: Located | None = None

    @model_validator(mode="after")
    def _one_engine(self) -> Self:
        if (self.url is None) == (not self.piper):
            raise ValueError("give either url or piper")
        if self.url is not None and self.revision is None:
            raise ValueError("revision is required with url")
        return self

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Synthesizer]:
        from voicecache.providers import OpenAISpeech, Piper

        if self.url is None or self.revision is None:
            yield await Piper.load(*self.piper, folder=self.voice_folder)
            return
        async with OpenAISpeech(
            self.url,
            model=self.model,
            revision=self.revision,
            api_key=self.key,
            options=self.options,
            response_format=self.response_format,
            rate=self.rate,
            timeout=self.timeout,
        ) as synthesizer:
            yield synthesizer


class ChatSection(_Upstream):
    """An OpenAI-compatible endpoint."""

    url: Url = Field(repr=False)
    revision: ConfigName
    model: ConfigName | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Responder]:
        from voicecache.providers import OpenAIChat

        if self.model is None:
            raise InputError("chat.model: required where voicecache itself calls the model")
        async with OpenAIChat(
            self.url,
            model=self.model,
            revision=self.revision,
            api_key=self.key,
            options=self.options,
            timeout=self.timeout,
        ) as responder:
            yield responder
