"""A proxied request and its answer, as the cache sees them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from aiohttp import web

from voicecache._gateway.problems import UpstreamProblem
from voicecache._gateway.upstream import Upstream
from voicecache._openai.events import EVENT_STREAM
from voicecache._storage.vault import Codec
from voicecache.ports import Key

MAX_ANSWER = 64 * 2**20


@dataclass(frozen=True, slots=True, repr=False)
class UpstreamAnswer:
    """An upstream's whole answer. It is stored as one line of JSON and then the body."""

    headers: Mapping[str, str]
    body: bytes
    #: The characters or tokens that each reuse saves.
    amount: int

    @property
    def is_stream(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith(EVENT_STREAM)

    def to_bytes(self) -> bytes:
        return json.dumps([self.headers, self.amount]).encode() + b"\n" + self.body

    @classmethod
    def from_bytes(cls, data: bytes) -> "UpstreamAnswer":
        line, _, body = data.partition(b"\n")
        headers, amount = json.loads(line)
        return cls(headers, body, amount)


ANSWER = Codec(UpstreamAnswer.to_bytes, UpstreamAnswer.from_bytes)


class Inspection(Protocol):
    """Follows a body as it passes, to tell a whole answer from the rest."""

    def feed(self, data: bytes) -> bool:
        """Say whether the body has announced its own end."""

    def verdict(self, answer: UpstreamAnswer, framed: bool) -> UpstreamAnswer | None:
        """What to store, if anything. Raises `ProviderError` if the body broke off.

        `framed` says that HTTP marked the end of the body.
        """


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Exchange:
    """What a route makes of a request."""

    kind: str
    upstream: Upstream
    path: str
    body: bytes
    #: Empty to bypass the cache. An answer that is kept as a stream goes under the last key, and
    #: any other under the first. Requests with the same last key expect the same bytes.
    keys: Sequence[Key]
    ttl: float
    #: What is to be spoken, or the question that is to be answered.
    text: str
    inspect: Callable[[str], Inspection]
    #: A slow check of a whole answer. It runs in a thread, once the client has the answer.
    fit: Callable[[UpstreamAnswer], bool] | None = None
    #: Puts a stored answer into the form that this request expects. None if it will not do.
    replay: Callable[[UpstreamAnswer], UpstreamAnswer | None] = lambda answer: answer
    on_refused: Callable[[UpstreamProblem], None] = lambda problem: None
    shared_in_flight: bool = True


@dataclass(frozen=True, slots=True)
class Directives:
    """A request's `Cache-Control`."""

    no_store: bool
    #: The age in seconds from which a stored answer will not do. `no-cache` is 0.
    max_age: float

    @classmethod
    def of(cls, request: web.Request) -> "Directives":
        words = ",".join(request.headers.getall("Cache-Control", [])).lower().split(",")
        given = {name.strip(): age for name, _, age in (word.partition("=") for word in words)}
        age = "0" if "no-cache" in given else given.get("max-age", "inf").strip(' "')
        return cls("no-store" in given, float(age) if age.isdecimal() or age == "inf" else 0.0)
