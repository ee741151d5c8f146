"""`POST /v1/responses`, under chat's rules. An entry is one whole response, streamed or not.

A hit repeats the stored `id`, which a client may go on from with `previous_response_id`. The vendor
holds an equal request under that id, provided that it was told to store it, under the same account,
and has not forgotten it since. So the first two are keyed, and the third is learnt from a refusal.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from voicecache._gateway.bodies import Shape, fingerprint, to_json
from voicecache._gateway.exchange import Exchange, UpstreamAnswer
from voicecache._gateway.problems import UpstreamProblem
from voicecache._gateway.replies import ReplyScope, last_question, offers_tools
from voicecache._gateway.response_ids import note_issued
from voicecache._model.outcomes import Sharing
from voicecache._openai.completions import total_tokens
from voicecache._openai.events import EVENT_STREAM, EventReader, parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.requests import FORM, is_echoed, without_call_ids
from voicecache._openai.responses import (
    RETENTION,
    ResponseAssembly,
    as_chat_request,
    as_completion,
    as_events,
    input_items,
    is_self_contained,
)

_Objects = Annotated[list[dict[str, Any]], Field(fail_fast=True)]
_JSON = {"Content-Type": "application/json"}


class ResponsesShape(Shape):
    model: str | None = None
    input: str | _Objects | None = None
    previous_response_id: str | None = None
    stream: bool | None = None
    store: bool | None = None
    tools: _Objects | None = None
    text: dict[str, Any] | None = None


def responses_exchange(scope: ReplyScope, fields: dict[str, Any]) -> Exchange:
    upstream, sharing = scope.upstream, scope.sharing
    streaming, items = bool(fields.get("stream")), input_items(fields)
    previous, question = fields.get("previous_response_id"), last_question(items)
    echoed = to_json({name: value for name, value in fields.items() if is_echoed(name)})
    storable = partial(scope.may_store, ExpectedReply(as_chat_request(fields)))
    keys, stored_there = [], fields.get("store") is not False
    if sharing is not Sharing.NONE and is_self_contained(fields):
        keyed = fields | {"input": without_call_ids(items, ("id", "call_id"))}
        kept_by = upstream.account, stored_there
        request = "responses", kept_by, fingerprint(keyed, sharing, FORM)
        # Requests in flight share the upstream's very bytes, and those repeat these fields.
        form = streaming, fields.get("stream_options"), echoed.decode()
        keys = scope.keys(question, request, [form])

    def replay(answer: UpstreamAnswer) -> UpstreamAnswer | None:
        response = parsed(answer.body) | parsed(echoed)
        if upstream.has_forgotten(str(response.get("id"))):
            return None
        if streaming:
            return replace(answer, headers={"Content-Type": EVENT_STREAM}, body=as_events(response))
        return replace(answer, body=to_json(response))

    def issued(response_id: str) -> None:
        if stored_there:
            note_issued(scope.core, scope.context.tenant, response_id)

    def refused(problem: UpstreamProblem) -> None:
        if previous and problem.status in (400, 404) and problem.mentions(previous):
            upstream.note_forgotten(previous)

    return Exchange(
        kind="response",
        upstream=upstream,
        path="responses",
        body=to_json(fields),
        keys=keys,
        ttl=min(scope.core.settings.response_ttl, RETENTION / 2),
        text=question,
        inspect=lambda kind: _Response(storable, issued, streamed=kind == EVENT_STREAM),
        replay=replay,
        on_refused=refused,
        shared_in_flight=not offers_tools(fields),
    )


@dataclass(slots=True, repr=False)
class _Response:
    storable: Callable[[Any], bool]
    #: Is told the response's id, once.
    issued: Callable[[str], None] | None
    streamed: bool
    _reader: EventReader = field(default_factory=EventReader)
    _assembly: ResponseAssembly = field(default_factory=ResponseAssembly)

    def feed(self, data: bytes) -> bool:
        for chunk in self._reader.feed(data) if self.streamed else ():
            self._assembly.add(chunk)
            self._note_id(chunk.get("response") if isinstance(chunk, dict) else None)
        return self._assembly.ended

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        response = self._assembly.response() if self.streamed else parsed(answer.body)
        self._note_id(response)
        if not self.storable(as_completion(response)):
            return None
        # What the first client said of itself and its end user must not reach the next one.
        blanks: dict[str, Any] = dict.fromkeys(filter(is_echoed, response))
        blanks["metadata"] = {}
        return UpstreamAnswer(_JSON, to_json(response | blanks), total_tokens(response))

    def _note_id(self, response: object) -> None:
        if self.issued and isinstance(response, dict) and isinstance(response.get("id"), str):
            issued, self.issued = self.issued, None
            issued(response["id"])
