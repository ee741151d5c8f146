"""`POST /v1/chat/completions`. An entry is one whole reply, whether or not it was streamed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from voicecache._fills.core import Core
from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.exchange import Exchange, UpstreamAnswer
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing
from voicecache._openai.assembly import Assembly
from voicecache._openai.completions import as_stream, total_tokens
from voicecache._openai.events import EVENT_STREAM, EventReader, parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.requests import FORM, without_call_ids
from voicecache.ports import Key


def _text_or_parts(content: object) -> object:
    if not isinstance(content, str | list | None):
        raise ValueError("it must be a string or a list of parts")
    return content


# Not a model, which takes several times as long to check, and a request may hold thousands.
class _Message(TypedDict):
    role: Annotated[str, Field(min_length=1)]
    content: NotRequired[Annotated[Any, AfterValidator(_text_or_parts)]]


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
    core: Core,
    upstream: Upstream,
    context: Context,
    sharing: Sharing,
    fields: dict[str, Any],
    reads: frozenset[str],
) -> Exchange:
    streaming, include_usage = bool(fields.get("stream")), wants_usage(fields)
    storable = partial(is_storable, expected=ExpectedReply(fields), reads=reads)
    question, keys = last_question(fields["messages"]), []
    if sharing is not Sharing.NONE:
        digest = chat_fingerprint(fields, sharing)
        request = (digest, sorted(reads)) if reads else digest
        forms = [fields.get("stream_options")] if streaming else []
        keys = reply_keys(core, upstream, context, sharing, question, request, forms)

    def replay(answer: UpstreamAnswer) -> UpstreamAnswer:
        if not streaming or answer.is_stream:
            return answer
        body = as_stream(parsed(answer.body), include_usage)
        return replace(answer, headers={"Content-Type": EVENT_STREAM}, body=body)

    return Exchange(
        kind="response",
        upstream=upstream,
        path="chat/completions",
        body=to_json(fields),
        keys=keys,
        ttl=core.settings.response_ttl,
        text=question,
        inspect=lambda kind: (
            _Streamed(storable, streaming) if kind == EVENT_STREAM else _Whole(storable)
        ),
        replay=replay,
        shared_in_flight=not offers_tools(fields),
    )


def wants_usage(fields: dict[str, Any]) -> bool:
    return bool((fields.get("stream_options") or {}).get("include_usage"))


def offers_tools(fields: dict[str, Any]) -> bool:
    """Any of them may write, and two callers must not be handed the same proposal."""
    return bool(fields.get("tools") or fields.get("functions"))


def last_question(messages: list[dict[str, Any]]) -> str:
    """The text of the user's latest message, by which a purge finds the entry."""
    asked = (each.get("content") for each in reversed(messages) if each.get("role") == "user")
    content = next(asked, None)
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return " ".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def reply_keys(
    core: Core,
    upstream: Upstream,
    context: Context,
    sharing: Sharing,
    question: str,
    request: object,
    forms: Iterable[object],
) -> list[Key]:
    """The key of the reply, and then the key of its exact bytes in each of `forms`."""
    topic = core.keys.text_topic(context.tenant, question)
    access = sorted(context.permissions), context.locale, context.source_revision
    reply = "proxy", access, upstream.identity, request
    contents = [reply, *((*reply, form) for form in forms)]
    return [core.keys.scoped(context, "response", sharing, topic, each) for each in contents]


def chat_fingerprint(fields: dict[str, Any], sharing: Sharing) -> str:
    return fingerprint(fields | {"messages": without_call_ids(fields["messages"])}, sharing, FORM)


def is_storable(completion: Any, expected: ExpectedReply, reads: frozenset[str]) -> bool:
    """A tool that is not declared a read may write, so a reply that proposes one is not stored."""
    return expected.is_met_by(completion) and all(
        _is_read(call, reads)
        for choice in completion["choices"]
        for call in choice["message"].get("tool_calls") or ()
    )


def _is_read(call: object, reads: frozenset[str]) -> bool:
    match call:
        case {"function": {"name": str(name), "arguments": str(arguments)}}:
            return name in reads and isinstance(parsed(arguments or "{}"), dict)
    return False


class _Whole:
    def __init__(self, storable: Callable[[Any], bool]) -> None:
        self._storable = storable

    def feed(self, data: bytes) -> bool:
        return False

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        completion = parsed(answer.body)
        if not self._storable(completion):
            return None
        return replace(answer, amount=total_tokens(completion))


class _Streamed:
    def __init__(self, storable: Callable[[Any], bool], wanted: bool) -> None:
        self._storable = storable
        self._wanted = wanted
        self._reader = EventReader()
        self._assembly = Assembly()

    def feed(self, data: bytes) -> bool:
        for chunk in self._reader.feed(data):
            self._assembly.add(chunk)
        return self._assembly.ended

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        completion = self._assembly.completion()
        if self._assembly.failed or not (self._wanted and self._storable(completion)):
            return None
        tokens = total_tokens(completion)
        if self._assembly.lossless:
            return UpstreamAnswer({"Content-Type": "application/json"}, to_json(completion), tokens)
        # Deltas of a kind that is not known to add up can only be replayed as they came.
        return replace(answer, amount=tokens)
