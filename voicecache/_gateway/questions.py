"""Chat requests that the semantic tier may answer. They go through the response cache itself.

Its entries hold text, so on this path the gateway writes the reply's JSON, on a miss too.
"""

import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import from_json

from voicecache._cache.voice_cache import VoiceCache
from voicecache._gateway.bodies import fingerprint, to_json
from voicecache._gateway.chat import FORM, offers_tools, wants_usage
from voicecache._gateway.completions import LAST_EVENT, NO_USAGE, event
from voicecache._gateway.delivery import Delivery, cache_status
from voicecache._gateway.exchange import EVENT_STREAM
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.errors import ProviderError
from voicecache._model.outcomes import Sharing, Source
from voicecache._responses.cache import Question, Step
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Done, ToolCall
from voicecache.providers._http import server_events
from voicecache.providers._openai import _ChatStream

DIALOGUE_STATE = "VoiceCache-Dialogue-State"
#: A request with one of these expects more than plain text, or something else.
_NOT_PLAIN = ("response_format", "logprobs", "audio", "functions")


def plain_question(fields: dict[str, Any], dialogue_state: str) -> Question | None:
    """The user's words, if they end the request and one reply in plain text would answer it."""
    last = fields["messages"][-1]
    text = last.get("content")
    if last["role"] != "user" or not isinstance(text, str):
        return None
    plain = not any(map(fields.get, _NOT_PLAIN)) and fields.get("n") in (None, 1)
    free = fields.get("tool_choice") in (None, "auto", "none")
    if plain and free and text.strip() and len(text) <= MAX_TEXT:
        return Question(text, dialogue_state)
    return None


async def answer_question(
    cache: VoiceCache,
    upstream: Upstream,
    context: Context,
    sharing: Sharing,
    fields: dict[str, Any],
    question: Question,
    delivery: Delivery,
) -> None:
    *earlier, last = fields["messages"]
    setting = fields | {"messages": [*earlier, last | {"content": None}]}
    body = to_json(fields | {"stream": True, "stream_options": {"include_usage": True}})
    usage = dict(NO_USAGE)
    async with cache.responses.step(
        context,
        lambda: _ask(upstream, body, usage),
        revision=f"proxy-{fingerprint({'upstream': upstream.identity}, sharing)}",
        request=fingerprint(setting, sharing, FORM),
        question=question,
        offers_writes=offers_tools(fields),
        sharing=sharing,
        gate=delivery.gate,
    ) as step:
        delivery.status = cache_status(step.source, step.lookup)
        delivery.expires = step.expires
        if step.source in (Source.COMPUTED, Source.JOINED):
            delivery.reservation.forward()
        top = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": fields["model"],
        }
        if fields.get("stream"):
            await _send_stream(step, top, usage if wants_usage(fields) else None, delivery)
        else:
            await _send_whole(step, top, usage, delivery)
    await delivery.finish()


async def _ask(
    upstream: Upstream, body: bytes, usage: dict[str, Any]
) -> AsyncIterator[str | ToolCall | Done]:
    stream = _ChatStream()
    async with upstream.send("chat/completions", body) as response:
        async for data in server_events(response):
            if data == b"[DONE]":
                break
            try:
                chunk = from_json(data, allow_inf_nan=False)
                text = stream.take(chunk)
                usage.update(chunk.get("usage") or {})
            except (ValueError, TypeError, AttributeError):
                raise ProviderError("the upstream sent a malformed chunk") from None
            if text:
                yield text
    if stream.finish is None:
        raise ProviderError("the upstream's stream ended before its reply did")
    for call in () if stream.truncated else stream.calls.values():
        yield ToolCall(**call)
    yield Done(truncated=stream.truncated, tokens=stream.tokens)


async def _send_whole(
    step: Step, top: dict[str, Any], usage: dict[str, Any], delivery: Delivery
) -> None:
    items = [item async for item in step]
    calls = [_wire_call(item) for item in items if isinstance(item, ToolCall)]
    text = "".join(item for item in items if isinstance(item, str))
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if calls:
        message |= {"content": text or None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": _finish(step, len(calls))}
    delivery.describe({"Content-Type": "application/json"})
    await delivery.write(
        to_json(top | {"object": "chat.completion", "choices": [choice], "usage": usage})
    )


async def _send_stream(
    step: Step, top: dict[str, Any], usage: dict[str, Any] | None, delivery: Delivery
) -> None:
    top = top | {"object": "chat.completion.chunk"}
    role, calls = {"role": "assistant"}, 0

    def chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": role | delta, "finish_reason": finish}
        role.clear()
        return event(top | {"choices": [choice]})

    delivery.describe({"Content-Type": EVENT_STREAM})
    async for item in step:
        if isinstance(item, str):
            await delivery.write(chunk({"content": item}))
        else:
            await delivery.write(chunk({"tool_calls": [{"index": calls, **_wire_call(item)}]}))
            calls += 1
    counted = b"" if usage is None else event(top | {"choices": [], "usage": usage})
    await delivery.write(chunk({}, _finish(step, calls)) + counted + LAST_EVENT)


def _wire_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish(step: Step, calls: int) -> str:
    return "length" if step.truncated else "tool_calls" if calls else "stop"
