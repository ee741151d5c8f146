"""`POST /v1/chat/completions`. An entry is one whole reply, whether or not it was streamed."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, field_validator
from pydantic_core import from_json

from voicecache._fills.core import Core
from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.completions import Assembly, as_stream, is_reusable, total_tokens
from voicecache._gateway.exchange import EVENT_STREAM, Answer, Exchange
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing
from voicecache.ports import Key

#: Fields that choose the form of a reply and not its words.
FORM = ("stream", "stream_options")


class _Message(Shape):
    role: Annotated[str, Field(min_length=1)]
    content: Any = None

    @field_validator("content")
    @classmethod
    def _is_text_or_parts(cls, content: object) -> object:
        if not isinstance(content, str | list | None):
            raise ValueError("it must be a string or a list of parts")
        return content


class _StreamOptions(Shape):
    include_usage: bool | None = None


class ChatShape(Shape):
    model: Annotated[str, Field(min_length=1)]
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: list[Any] | None = None
    n: Annotated[int, Field(ge=1)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None


def chat_exchange(
    core: Core, upstream: Upstream, context: Context, sharing: Sharing, fields: dict[str, Any]
) -> Exchange:
    streaming, include_usage = bool(fields.get("stream")), wants_usage(fields)

    def replay(answer: Answer) -> Answer:
        if not streaming or answer.is_stream:
            return answer
        body = as_stream(from_json(answer.body), include_usage)
        return replace(answer, headers={"Content-Type": EVENT_STREAM}, body=body)

    return Exchange(
        kind="response",
        upstream=upstream,
        path="chat/completions",
        body=to_json(fields),
        keys=[] if sharing is Sharing.NONE else _keys(core, upstream, context, sharing, fields),
        ttl=core.settings.response_ttl,
        inspect=lambda kind: _Streamed(streaming) if kind == EVENT_STREAM else _Whole(),
        replay=replay,
        shared_in_flight=not offers_tools(fields),
    )


def wants_usage(fields: dict[str, Any]) -> bool:
    return bool((fields.get("stream_options") or {}).get("include_usage"))


def offers_tools(fields: dict[str, Any]) -> bool:
    """Any of them may write, and two callers must not be handed the same proposal."""
    return bool(fields.get("tools") or fields.get("functions"))


def last_question(fields: dict[str, Any]) -> str | None:
    """The text of the user's latest message, by which a purge finds the entry."""
    asked = (each.get("content") for each in reversed(fields["messages"]) if each["role"] == "user")
    content = next(asked, None)
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return " ".join(text for text in texts if isinstance(text, str))
    return content


def _keys(
    core: Core, upstream: Upstream, context: Context, sharing: Sharing, fields: dict[str, Any]
) -> list[Key]:
    """The key of the reply, and for a stream also the key of its exact events."""
    question = last_question(fields)
    topic = core.keys.text_topic(context.tenant, question or "")
    access = sorted(context.permissions), context.locale, context.source_revision
    reply = "proxy", access, upstream.identity, fingerprint(fields, sharing, FORM)
    contents: list[object] = [reply]
    if fields.get("stream"):
        contents.append((*reply, fields.get("stream_options")))
    return [core.keys.scoped(context, "response", sharing, topic, each) for each in contents]


class _Whole:
    def feed(self, data: bytes) -> bool:
        return False

    def verdict(self, answer: Answer, framed: bool) -> Answer | None:
        try:
            completion = from_json(answer.body, allow_inf_nan=False)
        except ValueError:
            return None
        return replace(answer, amount=total_tokens(completion)) if is_reusable(completion) else None


class _Streamed:
    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._assembly = Assembly()

    def feed(self, data: bytes) -> bool:
        self._assembly.feed(data)
        return self._assembly.ended

    def verdict(self, answer: Answer, framed: bool) -> Answer | None:
        completion = self._assembly.completion()
        if self._assembly.failed or not self._wanted or not is_reusable(completion):
            return None
        tokens = total_tokens(completion)
        if self._assembly.lossless:
            return Answer({"Content-Type": "application/json"}, to_json(completion), tokens)
        # Deltas of a kind that is not known to add up can only be replayed as they came.
        return replace(answer, amount=tokens)
