"""One proxied request through the cache: a lookup, then a shared fill that stores whole answers."""

import asyncio
import re
import weakref
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from voicecache._fills.capacity import Quota
from voicecache._fills.core import Core
from voicecache._fills.fills import Fill, Job, Reader
from voicecache._fills.slot import Slot
from voicecache._gateway.admission import ByteClaim
from voicecache._gateway.comparison import describer
from voicecache._gateway.delivery import Delivery, cache_status
from voicecache._gateway.exchange import ANSWER, MAX_ANSWER, Exchange, UpstreamAnswer
from voicecache._gateway.problems import UpstreamProblem
from voicecache._gateway.upstream import live_headers, passed_on
from voicecache._model.context import Context
from voicecache._model.outcomes import Source
from voicecache._openai.http import is_framed, read_body
from voicecache._storage.vault import Entry
from voicecache.ports import Done, Key

_MAX_SEARCHABLE = 2**17
#: The tokens that the model wrote, which cost more. An answer's usage is near its end.
_OUTPUT, _USAGE_BYTES = re.compile(rb'"(?:completion|output)_tokens": ?(\d{1,9})'), 2048
#: One thread, so that only one answer at a time is held decoded.
_CHECKER = ThreadPoolExecutor(1, "voicecache-check")

#: A fill's first item is the headers, and the rest is the body.
AnswerPart = Mapping[str, str] | bytes
#: The further copies of an answer that are in memory while it is being stored.
STORING_COPIES = 2


class Relay:
    def __init__(self, core: Core, memory: Quota) -> None:
        self._core = core
        self._memory = memory
        self._claims: dict[Fill[AnswerPart], ByteClaim] = {}
        #: The fills that have given their readers everything, and are now storing it.
        self._storing: dict[Key, asyncio.Task[Any]] = {}

    async def serve(
        self, context: Context, exchange: Exchange, max_age: float, delivery: Delivery
    ) -> None:
        core = self._core
        slot, status = Slot(core, context, delivery.gate, ANSWER), None
        if exchange.keys:
            # A client that asks again the moment it has read an answer should get a hit.
            if storing := self._storing.get(exchange.keys[0]):
                await asyncio.wait([storing], timeout=core.vault.store.lookup_timeout)
            await slot.look_up(exchange.keys)
            if slot.entry and max(0, core.clock() - slot.entry.created) < max_age:
                if (answer := exchange.replay(slot.entry.value)) is None:
                    status = "fwd=stale"
                elif delivery.reservation.memory.grow(len(answer.body)):
                    await _send_stored(core, exchange, replace(slot.entry, value=answer), delivery)
                    return
                else:
                    # From the upstream it can be sent in pieces, at the client's pace.
                    slot.fence, status = None, "fwd=miss; detail=memory"
            elif slot.entry or not max_age:
                status = "fwd=request"
            slot.entry = answer = None  # which would stay in memory for as long as the fill
        delivery.reservation.forward()
        slot.describe = describer(context, exchange)
        reader = self._open(slot, exchange, max_age)
        slot.missed(exchange.keys)
        try:
            delivery.on_revoked = reader.close
            delivery.status = status or cache_status(reader.source, slot.outcome)
            await _send_live(reader, delivery)
        except UpstreamProblem as problem:
            exchange.on_refused(problem)
            raise
        finally:
            reader.close()
            self._release_if_unused(reader.fill)
        amount = reader.fill.done.tokens if reader.fill.done else 0
        delivery.gate._events.used(exchange.kind, reader.source, amount)
        await delivery.finish()

    def _open(
        self, slot: Slot[UpstreamAnswer], exchange: Exchange, max_age: float
    ) -> Reader[AnswerPart]:
        claim = ByteClaim(self._memory, slot.context.tenant)
        fetch = _Fetch(slot, exchange, claim, self._storing)
        job = fetch.job(may_join=exchange.shared_in_flight and max_age > 0)
        reader: Reader[AnswerPart] = self._core.fills.open(job, slot.gate)
        fill = reader.fill
        if fill.job is job and fill.task is not None:
            fetch.fill, self._claims[fill] = weakref.proxy(fill), claim
            fill.task.add_done_callback(lambda _: self._release_if_unused(fill))
        return reader

    def _release_if_unused(self, fill: Fill[AnswerPart]) -> None:
        if fill.task and fill.task.done() and not fill.readers and fill in self._claims:
            self._claims.pop(fill).release()
            fill.items.clear()


async def _send_stored(
    core: Core, exchange: Exchange, entry: Entry[UpstreamAnswer], delivery: Delivery
) -> None:
    answer, now = entry.value, core.clock()
    delivery.status = f"hit; ttl={int(entry.expires - now)}"
    delivery.expires = entry.expires
    delivery.describe({**answer.headers, "Age": str(max(0, int(now - entry.created)))})
    delivery.response.content_length = len(answer.body)
    await delivery.write(answer.body)
    delivery.gate._events.used(exchange.kind, Source.HIT, answer.amount)
    if exchange.kind == "response" and (written := _OUTPUT.search(answer.body[-_USAGE_BYTES:])):
        delivery.gate._events.count("saved", "output", min(int(written[1]), answer.amount))
    await delivery.finish()


async def _send_live(reader: Reader[AnswerPart], delivery: Delivery) -> None:
    while (part := await reader.next()) is not None:
        if isinstance(part, bytes):
            await delivery.write(part)
        else:
            delivery.describe(part)


class _Fetch:
    """The upstream's side of a miss.

    The answer is collected while its tenant has memory for it. Past that it is only passed on, at
    its clients' pace, so a shortage costs a later hit and never this answer.
    """

    #: A weak reference, as the fill holds this object through its job.
    fill: Fill[AnswerPart]

    def __init__(
        self,
        slot: Slot[UpstreamAnswer],
        exchange: Exchange,
        claim: ByteClaim,
        storing: dict[Key, asyncio.Task[Any]],
    ) -> None:
        self._slot = slot
        self._exchange = exchange
        self._claim = claim
        self._storing = storing
        self._kept: UpstreamAnswer | None = None

    def job(self, may_join: bool) -> Job[AnswerPart]:
        exchange = self._exchange
        return self._slot.job(
            kind=exchange.kind,
            provider=exchange.upstream.identity[1],
            produce=self._produce,
            commit=self._commit,
            size=len,
            max_size=MAX_ANSWER,
            joinable=may_join,
            timeout=exchange.upstream.patience,
        )

    async def _produce(self) -> AsyncIterator[AnswerPart | Done]:
        exchange, claim, collecting = self._exchange, self._claim, True
        async with exchange.upstream.send(exchange.path, exchange.body) as response:
            inspection = exchange.inspect(response.content_type)
            headers = passed_on(response, "Content-Type", "Content-Disposition")
            yield live_headers(response)
            async for data in read_body(response, exchange.upstream.silence):
                collecting = collecting and claim.grow(len(data))
                yield data
                # Clients leave at a stream's last event, and a fill that nobody reads is
                # abandoned. So nothing may be awaited between that event and `Done`.
                if inspection.feed(data):
                    break
                if not collecting:
                    await self.fill.trim()
                    claim.release()
            framed = is_framed(response)
        collecting = collecting and claim.grow(STORING_COPIES * claim.size)
        body = b"".join(it for it in self.fill.items if collecting and isinstance(it, bytes))
        kept = inspection.verdict(UpstreamAnswer(headers, body, 0), framed)
        self._kept = kept if collecting else None
        yield Done(truncated=self._kept is None, tokens=kept.amount if kept else 0)

    async def _commit(self, parts: list[Any], done: Done) -> None:
        keys, slot = self._exchange.keys, self._slot
        kept, self._kept, task = self._kept, None, asyncio.current_task()
        if not keys or kept is None or task is None:
            return
        key = slot.key = keys[-1] if kept.is_stream else keys[0]
        self._storing[keys[0]] = task
        try:
            fit, loop = self._exchange.fit, asyncio.get_running_loop()
            if fit is not None and not await loop.run_in_executor(_CHECKER, fit, kept):
                return
            await slot.store(
                slot.core.vault.entry(key, kept, self._exchange.ttl), self._words(kept)
            )
        finally:
            if self._storing.get(keys[0]) is task:
                del self._storing[keys[0]]

    def _words(self, answer: UpstreamAnswer) -> str | None:
        """None where its words cannot be searched, so that no purge rules the entry out."""
        text = self._exchange.text
        if self._exchange.kind == "response":
            if answer.is_stream or len(text) + len(answer.body) > _MAX_SEARCHABLE:
                return None
            text += "\n" + answer.body.decode(errors="replace")
        return text
