"""OpenAI: /v1/chat/completions, streamed or whole."""

import itertools
import json
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp import web

from voicecache._emulators.wire import FAILURE, Fault, Json, event, failure, stream

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


@dataclass
class FunctionCall:
    name: str
    arguments: Json = field(default_factory=dict)


class Broken(str):
    """Text of a stream that fails after its tool calls, in place of its end."""


class Truncated(str):
    """Text that the token limit cut short."""


class ModelBackend(Protocol):
    def answer(self, body: Json) -> Sequence[str | FunctionCall]:
        """The text and the tool calls that answer a request."""

    def tokens(self, text: str, calls: Sequence[FunctionCall]) -> AsyncIterator[str]:
        """The text's tokens, each when it is ready. The calls are sent once this has ended."""


def routes(backend_of: Callable[[str], ModelBackend]) -> list[web.RouteDef]:
    """`backend_of` gives the backend for a request's API key."""
    numbers = itertools.count(1)

    async def chat(request: web.Request) -> web.StreamResponse:
        backend = backend_of(request.headers.get("Authorization", "").removeprefix("Bearer "))
        body = await request.json()
        parts = backend.answer(body)
        proposed = [part for part in parts if isinstance(part, FunctionCall)]
        tokens = backend.tokens("".join(it for it in parts if isinstance(it, str)), proposed)
        calls = [
            {
                "id": f"call_{next(numbers)}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in proposed
        ]
        cut = any(isinstance(part, Truncated) for part in parts)
        finish = "length" if cut else "tool_calls" if calls else "stop"
        finish = "error" if any(isinstance(part, Broken) for part in parts) else finish
        head = {"id": f"chatcmpl-{next(numbers)}", "created": 1, "model": body["model"]}
        if not body.get("stream"):
            return await _whole(head, tokens, calls, finish)
        chunks = _chunks(head | {"object": "chat.completion.chunk"}, tokens, calls, finish, body)
        return await stream(request, "text/event-stream", chunks, error=event(FAILURE))

    return [web.post("/v1/chat/completions", chat)]


def _usage(body: Json, finish: str) -> Json:
    limit = body.get("max_completion_tokens") if finish == "length" else None
    return USAGE | {"completion_tokens": limit} if limit else USAGE


async def _whole(
    head: Json, tokens: AsyncIterator[str], calls: Sequence[Json], finish: str
) -> web.Response:
    try:
        content = "".join([token async for token in tokens])
    except Fault:
        return failure()
    message: Json = {"role": "assistant", "content": content or None}
    message |= {"tool_calls": calls} if calls else {}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = {"object": "chat.completion", "choices": [choice], "usage": USAGE}
    return web.json_response(head | whole)


async def _chunks(
    head: Json, tokens: AsyncIterator[str], calls: Sequence[Json], finish: str, body: Json
) -> AsyncIterator[bytes]:
    def chunk(finish: str | None = None, **delta: object) -> bytes:
        return event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    role = {"role": "assistant"}
    async for token in tokens:
        yield chunk(content=token, **role)
        role = {}
    for index, call in enumerate(calls):
        name, arguments = call["function"].values()
        opening = call | {"index": index, "function": {"name": name, "arguments": ""}}
        yield chunk(tool_calls=[opening], **role)
        role = {}
        for half in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    if finish == "error":
        raise Fault("error")
    yield chunk(finish)
    if (body.get("stream_options") or {}).get("include_usage"):
        yield event(head | {"choices": [], "usage": _usage(body, finish)})
    yield b"data: [DONE]\n\n"
