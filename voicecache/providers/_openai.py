"""Streaming clients for servers that speak OpenAI's chat and speech formats."""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal, Self

from voicecache._model.context import checked_name
from voicecache._model.errors import InputError, ProviderError
from voicecache._model.keys import encode
from voicecache.ports import (
    Audio,
    AudioFormat,
    Done,
    Message,
    ModelRequest,
    SpeechRequest,
    ToolCall,
)
from voicecache.providers._http import Endpoint, server_events

MAX_TOOL_CALLS = 2**18
#: The finish reasons of a whole reply. The last two come from other servers than OpenAI's.
NATURAL_ENDS = ("stop", "tool_calls", "eos", "eos_token")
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
        options = {"stream_options": {"include_usage": True}, **(options or {})}
        reserved = ("messages", "tools", "n", "cache_salt")
        super().__init__(
            Endpoint(url, api_key, timeout, retries), revision, fields, options, reserved
        )
        self._salted = cache_salt

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        body = self._fields | {"messages": [_message(each) for each in request.messages]}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters,
                    },
                }
                for tool in request.tools
            ]
        if self._salted:
            body["cache_salt"] = request.cache_salt
        stream = _ChatStream()
        async with self._endpoint.post("chat/completions", body) as response:
            # Read to the end of the body, so that the connection can be used again.
            async for data in server_events(response):
                try:
                    text = "" if data == b"[DONE]" else stream.take(json.loads(data))
                except (ValueError, TypeError, AttributeError, RecursionError):
                    raise ProviderError(f"{self._endpoint.name} sent a malformed chunk") from None
                if text:
                    yield text
        if stream.finish is None:
            raise ProviderError(f"the stream from {self._endpoint.name} ended before the reply did")
        if not stream.truncated:
            for call in stream.calls.values():
                yield ToolCall(**call)
        yield Done(truncated=stream.truncated, tokens=stream.tokens)


class _ChatStream:
    """What the chunks of one reply add up to."""

    def __init__(self) -> None:
        self.calls: dict[int, dict[str, str]] = {}
        self._latest: dict[object, dict[str, str]] = {}
        self.finish: str | None = None
        self.tokens = 0
        self._size = 0

    @property
    def truncated(self) -> bool:
        return self.finish not in NATURAL_ENDS

    def take(self, chunk: Any) -> str:
        if chunk.get("error"):
            raise ProviderError("the model reported an error in the middle of its reply")
        self.tokens = int((chunk.get("usage") or {}).get("total_tokens") or self.tokens)
        text = ""
        for choice in chunk.get("choices") or ():
            self.finish = choice.get("finish_reason") or self.finish
            delta = choice.get("delta") or {}
            text += delta.get("content") or delta.get("refusal") or ""
            for part in delta.get("tool_calls") or ():
                self._add(part)
        return text

    def _add(self, part: Any) -> None:
        function = part.get("function") or {}
        arguments = function.get("arguments") or ""
        self._size += len(arguments) + 1
        if self._size > MAX_TOOL_CALLS:
            raise ProviderError(f"the model's tool calls are over {MAX_TOOL_CALLS} characters")
        index, named, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        call = self._latest.get(index)
        # Some servers give every call the index 0, or none, and tell them apart by id alone.
        if call is None or (name and named and call["id"] not in ("", named)):
            call = {"id": "", "name": "", "arguments": ""}
            self._latest[index] = self.calls[len(self.calls)] = call
        call["id"] = call["id"] or named
        if name != call["name"]:  # others repeat the name in every chunk
            call["name"] += name
        call["arguments"] += arguments


def _message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["content"] = message.content or None
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    return fields


class OpenAISpeech(_Client):
    """A synthesizer on `POST {url}/audio/speech`. Close it, or use it in `async with`.

    Raise `revision` when a voice changes on the server. `rate` is that of its `pcm` audio.
    `options` and a context's `voice_settings` are further request fields, such as `speed`.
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

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Done]:
        spoken = {"input": request.text, "voice": request.voice}
        body = self._fields | dict(request.settings) | self._own | spoken
        async with self._endpoint.post("audio/speech", body) as response:
            kind = response.content_type
            if kind.startswith("text/") or kind.endswith(_NOT_PCM):
                raise ProviderError(f"{self._endpoint.name} sent {kind}, not PCM or WAV audio")
            async for data in response.content.iter_any():
                yield Audio(data, self._format)
            # Without either, a dropped connection looks just like the end of the audio.
            chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            if not chunked and response.content_length is None:
                raise ProviderError(f"{self._endpoint.name} did not mark the end of its audio")
        yield Done()
