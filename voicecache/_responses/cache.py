"""The response cache. An entry is one complete model step: its text and its proposals to read."""

import asyncio
import json
import math
import secrets
import string
import uuid
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from pydantic_core import from_json

from voicecache._fills.core import Core
from voicecache._fills.fills import Admission, Reader
from voicecache._fills.requests import model_parts
from voicecache._fills.slot import Slot
from voicecache._model.context import Context, checked_context, checked_name, checked_names
from voicecache._model.errors import ProviderError
from voicecache._model.events import Events
from voicecache._model.keys import encode
from voicecache._model.outcomes import Lookup, Sharing, Source
from voicecache._model.tally import REUSED, output_tokens
from voicecache._responses import withdrawals
from voicecache._speech.text.normalisation import MAX_TEXT, checked_text, normalise
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Done, Key, ToolCall

MAX_STEP = 4 * MAX_TEXT

Produce = Callable[[], AsyncIterator[str | ToolCall | Done]]


@dataclass(frozen=True, slots=True)
class Question:
    """The caller's words, given apart from the rest of the request.

    Naming a `dialogue_state` declares that, in that state, an answer to a question that means the
    same is acceptable. It has an effect only where the semantic tier is configured.
    """

    text: str = field(repr=False)
    dialogue_state: str | None = None

    def __post_init__(self) -> None:
        checked_text(self.text)
        if self.dialogue_state is not None:
            checked_name("dialogue_state", self.dialogue_state)


@dataclass(frozen=True, slots=True, repr=False)
class StoredStep:
    """A step as it is stored. Call ids are left out."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0
    #: For a step that may answer other questions: its own question, and a random name by which
    #: an alias tells it from a later step under the same key.
    question: str = ""
    mark: str = ""

    def only_proposes(self, reads: Collection[str]) -> bool:
        return all(call.name in reads and is_json_object(call.arguments) for call in self.calls)

    def to_bytes(self) -> bytes:
        calls = [(call.name, call.arguments) for call in self.calls]
        fields = {"text": self.text, "calls": calls, "tokens": self.tokens}
        if any(extras := [call.extra_content for call in self.calls]):
            fields["extras"] = extras
        return encode(fields | {"question": self.question, "mark": self.mark})

    @classmethod
    def from_bytes(cls, data: bytes) -> "StoredStep":
        fields = json.loads(data)
        extras = fields.get("extras") or [""] * len(fields["calls"])
        calls = tuple(
            ToolCall(name=name, arguments=given, extra_content=extra)
            for (name, given), extra in zip(fields["calls"], extras, strict=True)
        )
        return cls(fields["text"], calls, fields["tokens"], fields["question"], fields["mark"])


REPLY = Codec(StoredStep.to_bytes, StoredStep.from_bytes)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Asked:
    """A question that the application declared eligible, and that missed under `key`."""

    context: Context
    sharing: Sharing
    key: Key
    text: str
    dialogue_state: str
    #: A digest of all that the model sees but the question.
    setting: str
    reads: frozenset[str]
    events: Events


@dataclass(frozen=True, slots=True, repr=False)
class Substitute:
    """The answer to another question that means the same."""

    reply: StoredStep
    source: Source
    #: `HIT` where an alias led to it.
    lookup: Lookup
    expires: float


class SemanticTier(Protocol):
    async def find(self, asked: Asked) -> Substitute | None:
        """Never raises: trouble is a miss."""

    async def learn(self, asked: Asked, entry: Entry[StoredStep]) -> None:
        """The model's own answer to `asked` has been stored."""


class Step:
    """One model step. Iterate over it once, for text and `ToolCall`s. It permits nothing."""

    def __init__(
        self,
        origin: StoredStep | Reader[str | ToolCall],
        source: Source,
        lookup: Lookup | None,
        expires: float,
        events: Events,
    ) -> None:
        self._origin = origin
        self._events = events
        self.source = source
        #: What the store said, or None if it was not asked.
        self.lookup = lookup
        #: Unix time from which the step must not be spoken.
        self.expires = expires
        #: Known at the end: the model was cut off, so its proposals must not be acted on.
        self.truncated = False
        self._dropped: tuple[ToolCall, ...] = ()

    async def __aiter__(self) -> AsyncIterator[str | ToolCall]:
        origin = self._origin
        items: list[str | ToolCall]
        if isinstance(origin, StoredStep):
            if origin.text:
                yield origin.text
            for call in origin.calls:
                yield _renamed(call)
            tokens, items = origin.tokens, [origin.text, *origin.calls]
        else:
            while (item := await origin.next()) is not None:
                self.source = origin.source  # it changes if a joined fill dies
                if isinstance(item, ToolCall) and (self.source is Source.JOINED or not item.id):
                    item = _renamed(item)
                yield item
            done, items = origin.fill.done or Done(), origin.fill.items
            self.truncated, tokens = done.truncated, done.tokens
            self._dropped = tuple(call if call.id else _renamed(call) for call in done.dropped)
        if tokens and self.source in REUSED:
            self._events.count("saved", "output", output_tokens(sum(map(_size, items)), tokens))
        self._events.used("response", self.source, tokens)


class ResponseCache:
    def __init__(self, core: Core, tier: SemanticTier | None = None) -> None:
        self._core = core
        self._tier = tier

    @asynccontextmanager
    async def step(
        self,
        context: Context,
        produce: Produce,
        *,
        revision: str,
        request: object,
        question: Question | None = None,
        reads: Collection[str] = (),
        offers_writes: bool = False,
        sharing: Sharing = Sharing.SUBJECT,
        gate: Admission | None = None,
        per_call: bool = False,
        compared: Callable[[], object] | None = None,
    ) -> AsyncIterator[Step]:
        """A stored step, or the one that `produce` streams.

        `request` is plain JSON holding everything that the model will see, apart from `question`
        if that is given. A step is stored only if each tool that it proposes is named in `reads`.
        One that `offers_writes` is not shared in flight. A `per_call` provider keeps the caller's
        context variables, and a call that joins it carries on alone if it fails. Where
        `request` is a digest, `compared` may give the request itself, by which a miss is explained.
        """
        core = self._core
        events = core.events_for(checked_context(context), gate)
        checked_name("revision", revision)
        readable = frozenset(checked_names("reads", reads))
        sharing = core.effective(sharing)
        slot, asked = Slot(core, context, gate, REPLY), None
        if sharing is not Sharing.NONE:
            text = question.text if question else None
            key = core.keys.response(
                context, sharing, revision=revision, request=request, question=text
            )
            await slot.look_up([key])
            slot.describe = lambda: model_parts(
                context, revision, compared() if compared else request, text
            )
            if slot.entry and not slot.entry.value.only_proposes(readable):
                slot.reject(Lookup.INCOMPATIBLE)  # a tool that was a read no longer is
            # Without a live fence the store is down, or sharing has just been switched off.
            live = slot.entry is None and slot.fence is not None and not slot.fence.void
            # The tier stores aliases and may pay a judge, which words that nobody said must not.
            real = gate is None or not gate._lineage.ahead
            if self._tier and question and question.dialogue_state and live and real:
                asked = Asked(
                    context=context,
                    sharing=sharing,
                    key=key,
                    text=question.text,
                    dialogue_state=question.dialogue_state,
                    setting=core.keys.digest((revision, request)),
                    reads=readable,
                    events=events,
                )
                if other := await _substitute(self._tier, asked, gate):
                    yield Step(other.reply, other.source, other.lookup, other.expires, events)
                    return
                # The same question may have been answered while the tier was looking.
                late = core.vault.peek(key)
                if late and late.entry and late.entry.value.only_proposes(readable):
                    slot.outcome, slot.entry = late.outcome, late.entry
        if slot.entry is not None:
            yield Step(slot.entry.value, Source.HIT, slot.outcome, slot.entry.expires, events)
            return

        async def commit(items: list[str | ToolCall], done: Done) -> None:
            reply = _reply(items, done, asked)
            if not reply.only_proposes(readable):
                slot.not_stored("it proposed a tool that is not declared as a read")
            elif slot.key and (reply.text.strip() or reply.calls):
                entry = core.vault.entry(slot.key, reply, core.settings.response_ttl)
                # The end of a reply often completes a sentence, which should reach the voice first.
                await asyncio.sleep(0.002)
                words = [question.text if question else "", reply.text]
                words += [call.arguments for call in reply.calls]
                if await slot.store(entry, "\n".join(words)) and self._tier and asked:
                    await self._tier.learn(asked, entry)

        job = slot.job(
            kind="response",
            provider=revision,
            produce=produce,
            commit=commit,
            size=_size,
            max_size=MAX_STEP,
            joinable=not offers_writes,
            max_age=core.settings.response_ttl,
            per_call=per_call,
        )
        reader = core.fills.open(job, gate)
        slot.missed()
        try:
            yield Step(reader, reader.source, slot.outcome, math.inf, events)
        finally:
            reader.close()

    async def withdraw(self, tenant: str, question: str) -> int:
        """Stop the semantic tier from answering this question, and count the aliases deleted.

        What they pointed to stays. Raises `StoreError` if the store fails.
        """
        text = normalise(checked_text(question))
        return await withdrawals.withdraw(self._core, checked_name("tenant", tenant), text)


async def _substitute(
    tier: SemanticTier, asked: Asked, gate: Admission | None
) -> Substitute | None:
    loop = asyncio.get_running_loop()
    started = loop.time()
    substitute = await tier.find(asked)
    if gate is not None:
        gate._spend("lookup", loop.time() - started)
        await gate.admit("speak")
    return substitute


def _reply(items: list[str | ToolCall], done: Done, asked: Asked | None) -> StoredStep:
    text = "".join(item for item in items if isinstance(item, str))
    calls = tuple(replace(item, id="") for item in items if isinstance(item, ToolCall))
    reply = StoredStep(text, calls, done.tokens)
    return replace(reply, question=asked.text, mark=uuid.uuid4().hex) if asked else reply


def _renamed(call: ToolCall) -> ToolCall:
    """With a new id of nine letters or digits. Mistral takes no other, and the rest take these."""
    alphabet = string.ascii_letters + string.digits
    return replace(call, id="".join(secrets.choice(alphabet) for _ in range(9)))


def is_json_object(arguments: str) -> bool:
    try:
        return isinstance(from_json(arguments.strip() or "{}", allow_inf_nan=False), dict)
    except ValueError:
        return False


def _size(item: object) -> int:
    if isinstance(item, str):
        return len(item) or 1
    if isinstance(item, ToolCall):
        return len(item.name) + len(item.arguments) + len(item.extra_content) + 1
    raise ProviderError(f"a responder yields str, ToolCall and Done, not {type(item).__name__}")
