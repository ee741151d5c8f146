"""Streaming clients for servers that speak OpenAI's chat and speech formats."""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Literal, Self

from aiohttp import ClientResponse

from voicecache._model.context import checked_name
from voicecache._model.errors import InputError, ProviderError
from voicecache._model.keys import encode
from voicecache._openai.assembly import Assembly
from voicecache._openai.events import parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.http import is_framed, read_body
from voicecache._openai.steps import (
    UNKNOWN_FIELD,
    WITH_USAGE,
    begun_calls,
    read_step,
    wire_message,
    wire_tool,
)
from voicecache.ports import Audio, AudioFormat, Done, ModelRequest, SpeechRequest, ToolCall
from voicecache.providers._http import Endpoint, StatusError

_NOT_PCM = ("json", "mpeg", "mp3", "mp4", "ogg", "opus", "webm", "flac", "aac")


class _Client:
    def __init__(
        self,
        endpoint: Endpoint,
        revision: str,
        fields: Mapping[str, Any],
        options: Mapping[str, Any] | None,
        reserved: tuple[str, ...],
        *also: object,
    ) -> None:
        if taken := sorted(set(options or ()) & {*fields, *reserved}):
            raise InputError(f"options may not set {', '.join(taken)}")
        self._endpoint = endpoint
        self._fields: dict[str, Any] = json.loads(encode({**(options or {}), **fields}))
        described = encode((endpoint.name, endpoint.url.query_string, self._fields, also))
        digest = hashlib.sha256(described).hexdigest()[:32]
        #: Your revision, and a digest of the address and of every setting.
        self.revision = f"{checked_name('revision', revision)}-{digest}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._endpoint.aclose()


class OpenAIChat(_Client):
    """A responder on `POST {url}/chat/completions`. Close it, or use it in `async with`.

    Raise `revision` when the model behind the name changes. `options` are further request fields,
    such as `temperature`. `cache_salt` sends vLLM's field of that name with a secret per tenant,
    which keeps tenants apart in the server's own prefix cache. `timeout` is the longest silence.
    """

    def __init__(
        self,
        url: str,
        *,
        model: str,
        revision: str,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        cache_salt: bool = False,
        timeout: float = 15.0,
        retries: int = 2,
    ) -> None:
        fields = {"model": checked_name("model", model), "stream": True}
        options = {**WITH_USAGE, **(options or {})}
        reserved = ("messages", "tools", "n", "cache_salt")
        super().__init__(
            Endpoint(url, api_key, timeout, retries), revision, fields, options, reserved
        )
        self._salted = cache_salt
        if not self._fields["stream_options"]:
            del self._fields["stream_options"]

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        body = self._fields | {"messages": [wire_message(each) for each in request.messages]}
        if request.tools:
            body["tools"] = [wire_tool(tool) for tool in request.tools]
        if self._salted:
            body["cache_salt"] = request.cache_salt
        assembly = Assembly()
        try:
            async with AsyncExitStack() as stack:
                response = await self._post(stack, body, retry=not request.ahead)
                stream = read_body(response, self._endpoint.silence)
                async for item in read_step(stream, ExpectedReply(body), assembly):
                    if isinstance(item, Done):
                        # The cache closes this generator at `Done`, which drops the connection.
                        await stack.aclose()
                    yield item
        except ProviderError as error:
            error._dropped = begun_calls(assembly)
            raise

    async def _post(
        self, stack: AsyncExitStack, body: dict[str, Any], retry: bool
    ) -> ClientResponse:
        post = partial(self._endpoint.post, "chat/completions", body, retry=retry)
        try:
            return await stack.enter_async_context(post())
        except StatusError as error:
            if error.status not in UNKNOWN_FIELD or not body.pop("stream_options", None):
                raise
        response = await stack.enter_async_context(post())
        self._fields.pop("stream_options", None)
        return response


class OpenAISpeech(_Client):
    """A synthesizer on `POST {url}/audio/speech`. Close it, or use it in `async with`.

    Raise `revision` when a voice changes on the server. `rate` is that of its `pcm` audio.
    `options` and a context's `voice_settings` are further request fields, such as `speed`.
    A `voice` that is a JSON object, such as `{"id": "voice_1234"}`, is sent as that object.
    """

    word_times = False

    def __init__(
        self,
        url: str,
        *,
        model: str,
        revision: str,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        response_format: Literal["pcm", "wav"] = "pcm",
        rate: int = 24000,
        timeout: float = 15.0,
        retries: int = 2,
    ) -> None:
        if response_format not in ("pcm", "wav"):
            raise InputError("response_format must be 'pcm' or 'wav'")
        self._format = AudioFormat(rate)
        self._own = {"model": checked_name("model", model), "response_format": response_format}
        endpoint = Endpoint(url, api_key, timeout, retries)
        reserved = ("input", "voice", "stream_format")
        super().__init__(endpoint, revision, self._own, options, reserved, rate)
        #: Tells the cache how long its audio should be.
        self.speed = self._fields.get("speed", 1.0)

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Done]:
        custom = parsed(request.voice) if request.voice.startswith("{") else None
        spoken = {"input": request.text, "voice": custom or request.voice}
        body = self._fields | dict(request.settings) | self._own | spoken
        async with self._endpoint.post("audio/speech", body) as response:
            kind = response.content_type
            if kind.startswith("text/") or kind.endswith(_NOT_PCM):
                raise ProviderError(f"{self._endpoint.name} sent {kind}, not PCM or WAV audio")
            async for data in response.content.iter_any():
                yield Audio(data, self._format)
            if not is_framed(response):
                raise ProviderError(f"{self._endpoint.name} did not mark the end of its audio")
        yield Done()
