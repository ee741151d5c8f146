"""Chat requests that the semantic tier may answer. They go through the response cache itself.

Its entries hold text, so on this path the gateway writes the reply's JSON, on a miss too.
"""

import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from voicecache._cache.voice_cache import VoiceCache
from voicecache._gateway.bodies import fingerprint, to_json
from voicecache._gateway.chat import chat_fingerprint, wants_usage
from voicecache._gateway.comparison import MAX_COMPARED, as_chat
from voicecache._gateway.delivery import Delivery, cache_status
from voicecache._gateway.problems import UpstreamProblem
from voicecache._gateway.replies import offers_tools
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing, Source
from voicecache._openai.assembly import Assembly
from voicecache._openai.completions import NO_USAGE, chunk_event, last_events
from voicecache._openai.events import EVENT_STREAM, parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.http import read_body
from voicecache._openai.steps import UNKNOWN_FIELD, WITH_USAGE, read_step, wire_call, wire_message
from voicecache._responses.cache import Question, Step
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Done, Message, ToolCall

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
    body = to_json(fields | {"stream": True} | WITH_USAGE)
    expected, usage = ExpectedReply(fields), dict(NO_USAGE)
    async with cache.responses.step(
        context,
        lambda: _ask(upstream, body, expected, usage),
        revision=f"proxy-{fingerprint({'upstream': upstream.identity}, sharing)}",
        request=chat_fingerprint(setting, sharing),
        question=question,
        offers_writes=offers_tools(fields),
        sharing=sharing,
        gate=delivery.gate,
        compared=partial(as_chat, setting) if len(body) <= MAX_COMPARED else None,
    ) as step:
        delivery.status = cache_status(step.source, step.lookup)
        delivery.expires = step.expires
        if step.source in (Source.COMPUTED, Source.JOINED):
            delivery.reservation.forward()
        top = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": fields["model"],
            "object": "chat.completion",
            "usage": usage,
        }
        if fields.get("stream"):
            await _send_stream(step, top, wants_usage(fields), delivery)
        else:
            await _send_whole(step, top, delivery)
    await delivery.finish()


async def _ask(
    upstream: Upstream, body: bytes, expected: ExpectedReply, usage: dict[str, Any]
) -> AsyncIterator[str | ToolCall | Done]:
    async with AsyncExitStack() as stack:
        send = partial(upstream.send, "chat/completions")
        try:
            response = await stack.enter_async_context(send(body))
        except UpstreamProblem as problem:
            if problem.status not in UNKNOWN_FIELD:
                raise
            body = to_json({k: v for k, v in parsed(body).items() if k not in WITH_USAGE})
            response = await stack.enter_async_context(send(body))
        assembly = Assembly()
        async for item in read_step(read_body(response, upstream.silence), expected, assembly):
            if isinstance(item, Done):
                if isinstance(counted := assembly.completion()["usage"], dict):
                    usage.update(counted)
                await stack.aclose()  # keeps the connection
            yield item


async def _send_whole(step: Step, top: dict[str, Any], delivery: Delivery) -> None:
    items = [item async for item in step]
    calls = tuple(item for item in items if isinstance(item, ToolCall))
    text = "".join(item for item in items if isinstance(item, str))
    message = wire_message(Message(role="assistant", content=text, tool_calls=calls))
    choice = {"index": 0, "message": message, "finish_reason": _finish(step, len(calls))}
    delivery.describe({"Content-Type": "application/json"})
    await delivery.write(to_json(top | {"choices": [choice]}))


async def _send_stream(
    step: Step, top: dict[str, Any], include_usage: bool, delivery: Delivery
) -> None:
    role: dict[str, Any] = {"role": "assistant"}
    calls = 0
    delivery.describe({"Content-Type": EVENT_STREAM})
    async for item in step:
        if isinstance(item, str):
            await delivery.write(chunk_event(top, role | {"content": item}))
        else:
            call = {"index": calls, **wire_call(item)}
            await delivery.write(chunk_event(top, role | {"tool_calls": [call]}))
            calls += 1
        role = {}
    ending = chunk_event(top, role, {"finish_reason": _finish(step, calls)})
    await delivery.write(ending + last_events(top, include_usage))


def _finish(step: Step, calls: int) -> str:
    return "length" if step.truncated else "tool_calls" if calls else "stop"
