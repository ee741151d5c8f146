"""`POST /v1/chat/completions`. An entry is one whole reply, whether or not it was streamed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.exchange import Exchange, UpstreamAnswer
from voicecache._gateway.replies import ReplyScope, last_question, offers_tools
from voicecache._model.outcomes import Sharing
from voicecache._openai.assembly import Assembly
from voicecache._openai.completions import as_stream, total_tokens
from voicecache._openai.events import EVENT_STREAM, EventReader, parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.requests import FORM, without_call_ids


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


def chat_exchange(scope: ReplyScope, fields: dict[str, Any]) -> Exchange:
    streaming, include_usage = bool(fields.get("stream")), wants_usage(fields)
    storable = partial(scope.may_store, ExpectedReply(fields))
    question, keys = last_question(fields["messages"]), []
    if scope.sharing is not Sharing.NONE:
        forms = [fields.get("stream_options")] if streaming else []
        keys = scope.keys(question, chat_fingerprint(fields, scope.sharing), forms)

    def replay(answer: UpstreamAnswer) -> UpstreamAnswer:
        if not streaming or answer.is_stream:
            return answer
        body = as_stream(parsed(answer.body), include_usage)
        return replace(answer, headers={"Content-Type": EVENT_STREAM}, body=body)

    return Exchange(
        kind="response",
        upstream=scope.upstream,
        path="chat/completions",
        body=to_json(fields),
        keys=keys,
        ttl=scope.core.settings.response_ttl,
        text=question,
        inspect=lambda kind: (
            _Streamed(storable, streaming) if kind == EVENT_STREAM else _Whole(storable)
        ),
        replay=replay,
        shared_in_flight=not offers_tools(fields),
    )


def wants_usage(fields: dict[str, Any]) -> bool:
    return bool((fields.get("stream_options") or {}).get("include_usage"))


def chat_fingerprint(fields: dict[str, Any], sharing: Sharing) -> str:
    return fingerprint(fields | {"messages": without_call_ids(fields["messages"])}, sharing, FORM)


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
