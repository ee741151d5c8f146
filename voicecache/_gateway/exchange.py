"""One proxied request through the cache: a lookup, then a shared fill that stores whole answers."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from aiohttp import ClientResponse, web

from voicecache._fills.core import Core
from voicecache._fills.fills import Job, Reader
from voicecache._gateway.delivery import Delivery, cache_status
from voicecache._gateway.upstream import Upstream
from voicecache._model.context import Context
from voicecache._model.outcomes import Source
from voicecache._storage.vault import Codec, Entry, Fence, Found
from voicecache.ports import Done, Key

MAX_ANSWER = 64 * 2**20
EVENT_STREAM = "text/event-stream"

#: A fill's first item is the headers, and the rest is the body.
Part = Mapping[str, str] | bytes


@dataclass(frozen=True, slots=True, repr=False)
class Answer:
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
    def from_bytes(cls, data: bytes) -> "Answer":
        line, _, body = data.partition(b"\n")
        headers, amount = json.loads(line)
        return cls(headers, body, amount)


ANSWER = Codec(Answer.to_bytes, Answer.from_bytes)


class Inspection(Protocol):
    """Follows a body as it passes, to tell a whole answer from the rest."""

    def feed(self, data: bytes) -> bool:
        """Say whether the body has announced its own end."""

    def verdict(self, answer: Answer, framed: bool) -> Answer | None:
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
    inspect: Callable[[str], Inspection]
    #: Puts a stored answer into the form that this request expects.
    replay: Callable[[Answer], Answer] = lambda answer: answer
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


class Relay:
    def __init__(self, core: Core) -> None:
        self._core = core
        #: The fills that have given their readers everything, and are now storing it.
        self._storing: dict[Key, asyncio.Task[Any]] = {}

    async def serve(
        self, context: Context, exchange: Exchange, max_age: float, delivery: Delivery
    ) -> None:
        core = self._core
        found: Found[Answer] | None = None
        if exchange.keys:
            # A client that asks again the moment it has read an answer should get a hit.
            if storing := self._storing.get(exchange.keys[0]):
                await asyncio.wait([storing], timeout=core.vault.store.lookup_timeout)
            _, found = await core.lookup(context, exchange.keys, ANSWER, delivery.gate)
            if found.entry and max(0, core.clock() - found.entry.created) < max_age:
                await _send_stored(core, exchange, found.entry, delivery)
                return
        call = _Call(core, exchange, found.fence if found else None, self._storing)
        may_join = exchange.shared_in_flight and max_age > 0
        reader = core.fills.open(call.job(context, may_join), delivery.gate)
        try:
            delivery.on_revoked = reader.close
            if found is not None and (found.entry or not max_age):
                delivery.status = "fwd=request"
            else:
                delivery.status = cache_status(reader.source, found.outcome if found else None)
            await _send_live(reader, delivery)
        finally:
            reader.close()
        amount = reader.fill.done.tokens if reader.fill.done else 0
        core.events.emit("use", kind=exchange.kind, outcome=reader.source, amount=amount)
        await delivery.finish()


async def _send_stored(
    core: Core, exchange: Exchange, entry: Entry[Answer], delivery: Delivery
) -> None:
    answer, now = exchange.replay(entry.value), core.clock()
    delivery.status = f"hit; ttl={int(entry.expires - now)}"
    delivery.expires = entry.expires
    delivery.describe({**answer.headers, "Age": str(max(0, int(now - entry.created)))})
    delivery.response.content_length = len(answer.body)
    await delivery.write(answer.body)
    core.events.emit("use", kind=exchange.kind, outcome=Source.HIT, amount=answer.amount)
    await delivery.finish()


async def _send_live(reader: Reader[Part], delivery: Delivery) -> None:
    while (part := await reader.next()) is not None:
        if isinstance(part, bytes):
            await delivery.write(part)
        else:
            delivery.describe(part)


class _Call:
    """The upstream's side of a miss."""

    def __init__(
        self,
        core: Core,
        exchange: Exchange,
        fence: Fence | None,
        storing: dict[Key, asyncio.Task[Any]],
    ) -> None:
        self._core = core
        self._exchange = exchange
        self._fence = fence
        self._storing = storing
        self._kept: Answer | None = None

    def job(self, context: Context, may_join: bool) -> Job[Part]:
        exchange = self._exchange
        return Job(
            kind=exchange.kind,
            tenant=context.tenant,
            provider=exchange.upstream.identity[1],
            produce=self._produce,
            commit=self._commit,
            size=len,
            max_size=MAX_ANSWER,
            identity=(exchange.keys[-1], self._fence) if exchange.keys and may_join else None,
            timeout=exchange.upstream.patience,
        )

    async def _produce(self) -> AsyncIterator[Part | Done]:
        exchange, chunks = self._exchange, []
        async with exchange.upstream.send(exchange.path, exchange.body) as response:
            inspection = exchange.inspect(response.content_type)
            headers = _passed_on(response, "Content-Type", "Content-Disposition")
            live = headers | _passed_on(response, "X-Request-Id")
            if response.content_type != EVENT_STREAM and "Content-Encoding" not in response.headers:
                live |= _passed_on(response, "Content-Length")
            yield live
            async for data in response.content.iter_any():
                chunks.append(data)
                yield data
                # Clients leave at a stream's last event, and a fill that nobody reads is
                # abandoned. So nothing may be awaited between that event and `Done`.
                if inspection.feed(data):
                    break
            chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            framed = chunked or response.content_length is not None
        self._kept = inspection.verdict(Answer(headers, b"".join(chunks), 0), framed)
        yield Done(truncated=self._kept is None, tokens=self._kept.amount if self._kept else 0)

    async def _commit(self, parts: list[Any], done: Done) -> None:
        keys, vault = self._exchange.keys, self._core.vault
        task = asyncio.current_task()
        if not keys or self._kept is None or task is None:
            return
        key = keys[-1] if self._kept.is_stream else keys[0]
        self._storing[keys[0]] = task
        try:
            await vault.put(
                key, ANSWER, vault.entry(key, self._kept, self._exchange.ttl), self._fence
            )
        finally:
            if self._storing.get(keys[0]) is task:
                del self._storing[keys[0]]


def _passed_on(response: ClientResponse, *names: str) -> dict[str, str]:
    return {name: response.headers[name] for name in names if name in response.headers}
