"""One reply in any host: its model steps, its speech, its gate, and what it tells the caller."""

import math
import re
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from voicecache._call.ahead.report import Tally
from voicecache._call.dispatch import CUT_SHORT, NO_SUCH_TOOL, HistorySource
from voicecache._call.prompt import Model, NotPreparable, Prompt
from voicecache._call.tools import Reading, Writing
from voicecache._model.context import Context
from voicecache._model.errors import ProviderError, Refused
from voicecache._model.gate import Gate
from voicecache._model.outcomes import Outcome, Sharing, Source
from voicecache._responses.cache import is_json_object
from voicecache._speech.cache import Utterance
from voicecache._speech.pieces import Piece
from voicecache._speech.text.normalisation import speakable
from voicecache._tools.cache import Write
from voicecache.ports import AudioFormat, Done, Synthesizer, ToolCall

if TYPE_CHECKING:
    from voicecache._call.call import Call

# A letter, a digit or a pause, with nothing after it.
_OPEN_END = re.compile(r"[\w,;:，、-]\s*\Z")


def looks_cut_short(text: str) -> bool:
    """For a model that does not say why it stopped."""
    return _OPEN_END.search(text[-80:]) is not None


async def _unstored(prompt: Prompt) -> AsyncIterator[str | ToolCall | Done]:
    items = prompt.send()
    try:
        async for item in items:
            yield replace(item, storable=False) if isinstance(item, Done) else item
    finally:
        if aclose := getattr(items, "aclose", None):
            await aclose()


def _well_formed(call: ToolCall) -> ToolCall:
    """Servers refuse a history that holds half-written arguments."""
    return call if is_json_object(call.arguments) else replace(call, arguments="{}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """Where one part of a turn came from. `kind` is "response", "tool" or "speech"."""

    kind: str
    source: Source
    #: The words of a piece of speech, or the name of a tool.
    text: str = field(default="", repr=False)


class Reply:
    """Everything about one turn of the agent's. Get it from `Call.begin`, and drop it after."""

    def __init__(
        self,
        call: "Call",
        current: Callable[[], bool] | None,
        sharing: Sharing,
        interruptible: bool,
        ahead: bool,
    ) -> None:
        self.call = call
        self.number = call.begun
        self.context = call.context
        #: `NONE` keeps the whole reply out of the caches.
        self.sharing = sharing
        self.parts: list[Part] = []
        self.writes: list[Write] = []
        #: Its first frame has passed the gate, so it is no longer stopped for its age.
        self.begun = False
        self._current = current
        self._generation = call.generation if interruptible else None
        self._stops = call.stops
        self._expires = math.inf
        self._failed = False
        #: The writes whose outcomes the model knew at its latest step, and those it then told of.
        self._known: list[Write] = []
        self._told: list[Write] = []
        self._judged = False
        #: The tools that were kept from the latest step, and the ids of its broken proposals.
        self._withheld: set[str] = set()
        self._broken: set[str] = set()
        #: What was prepared for this reply, once its first step has begun.
        self.ahead: Tally | None = None
        #: It is a request of the application's own, such as a summary, and answers no turn.
        self.aside = False
        # Weakly, or a reply and its gates would wait for the cycle collector.
        held, gates = weakref.ref(self), call.cache.wanted.gate
        #: The checks before a frame or a write.
        self.gate: Gate = gates(
            self.context, call.authority, lambda: (it := held()) is not None and it.has_floor
        )
        #: The checks before a lookup, a read or a request to a provider.
        self.work_gate = self.gate
        if call.hosted:
            stops = self._stops
            self.work_gate = gates(self.context, call.authority, lambda: call.stops == stops)
        self.lineage = self.work_gate._lineage = self.gate._lineage
        self.lineage.prepared, self.lineage.ahead = call.ahead and call.ahead.fills, ahead
        self.gate._events = self.work_gate._events = call.events

    # The gate

    @property
    def has_floor(self) -> bool:
        call = self.call
        return (
            self._generation in (None, call.generation)
            and self._stops == call.stops
            and not call.closed
            and (self._current is None or self._current())
        )

    def deadline(self, expires: float = math.inf) -> float:
        """When the reply becomes too old to start. Once begun, it is not cut for growing old."""
        return math.inf if self.begun else min(expires, self._expires)

    def allows(self, expires: float = math.inf) -> bool:
        """The last gate, without a wait. Raises `Refused`; false means that `admit` must ask."""
        return self.gate.allows(expires=self.deadline(expires))

    async def admit(self, expires: float = math.inf) -> None:
        """Pass the gate for a frame, which must leave with no wait between. Raises `Refused`."""
        await self.gate.admit(expires=self.deadline(expires))
        self.begun = True

    def refused(self, refusal: Refused) -> None:
        """Stop the call's speech after a denial."""
        # The floor comes first, so that an old reply's refusal cannot stop a new one.
        if refusal.outcome is not Outcome.INTERRUPTED and self.has_floor:
            self.call.stop(refusal.outcome, refusal.reason)

    def continue_as(self, context: Context) -> None:
        self.context = self.gate._context = self.work_gate._context = context

    def made_from(self, kind: str, source: Source, expires: float, text: str = "") -> None:
        self.parts.append(Part(kind=kind, source=source, text=text))
        self._expires = min(self._expires, expires)

    # The model

    async def before_step(self) -> None:
        """Wait for the writes that are still running, so that the model can be told of them.

        Call this before reading the history for a step, whether or not the step is cached.
        """
        if not self.call.inside_tool:
            await self.call.writes.settle()
        self.step_begins()

    def step_begins(self) -> None:
        """In place of `before_step`, where a host cannot make its model wait."""
        self._known, self._told, self._judged = self.call.writes.ended(), [], False

    async def step(self, model: Model, prompt: Prompt) -> AsyncGenerator[str | ToolCall]:
        """One model step, stored or live: its text as it comes, and at its end its proposals.

        Of a step that broke off, the proposals to write are given too, before any error is raised.
        Dispatching one does not run it, and tells the model why.
        """
        cache, offered = await self.call.cache.get(), prompt.tools
        ahead, asked = None if self.lineage.ahead or self.aside else self.call.ahead, prompt
        sharing, alone = self.sharing, model.alone(prompt)
        if alone is not None:
            prompt, sharing = alone, sharing if sharing is Sharing.NONE else Sharing.TENANT
        send = prompt.send
        if ahead is not None and (prepared := await ahead.claim(self, model, asked)):
            # Looked up as it was prepared. If that fill is lost, the model gets the real words.
            prompt, send = model.alone(prepared) or prepared, partial(_unstored, prompt)
        self._withheld = {it.name for it in offered} - {it.name for it in prompt.tools}
        self._judged = True
        reads = [it.name for it in prompt.tools if isinstance(it.declared, Reading)]
        question, text, calls, failure = model.question(prompt), [], [], None
        if question is not None and not self.lineage.ahead:
            self.call.events.note("asked", question.text)
        async with cache.responses.step(
            self.context,
            send,
            revision=model.revision,
            request=prompt.keyed(without_question=question is not None),
            question=question,
            reads=reads,
            offers_writes=len(reads) < len(prompt.tools),
            sharing=sharing,
            gate=self.work_gate,
            per_call=self.call.hosted,
        ) as step:
            self.made_from("response", step.source, step.expires)
            try:
                async for item in step:
                    if isinstance(item, str):
                        text.append(item)
                        yield item
                    else:
                        calls.append(item)
            except Refused:
                raise
            except Exception as error:
                failure = error
                if self.call.ahead is not None and not isinstance(error, NotPreparable):
                    self.call.ahead.model_failed()
                calls += error._dropped if isinstance(error, ProviderError) else ()
        if failure is not None or step.truncated:
            writes = {it.name for it in prompt.tools if isinstance(it.declared, Writing)}
            calls = [_well_formed(it) for it in (*calls, *step._dropped) if it.name in writes]
            self._broken.update(call.id for call in calls)
        elif not calls:
            self._answered("".join(text), lambda: prompt.messages)
        if ahead is not None and failure is None and not calls and self.has_floor:
            ahead.agent_says("".join(text).strip(), (model, asked))
        undeclared = {it.name for it in offered if it.declared is None}
        if ahead is not None and any(call.name in undeclared for call in calls):
            ahead.may_write()
        for call in calls:
            yield call
        if failure is not None:
            raise failure

    def uncached_step(self, text: str, history: HistorySource) -> None:
        """The model has given a step without proposals. This has no effect after `step`."""
        if not self._judged and not looks_cut_short(text):
            self._answered(text, history)

    def objection_to(self, call: ToolCall) -> str:
        """Why a proposal must not run, whatever its arguments."""
        if self.broke_off(call):
            return CUT_SHORT
        return NO_SUCH_TOOL if call.name in self._withheld else ""

    def broke_off(self, call: ToolCall) -> bool:
        """Whether the step that proposed this was incomplete. No further step should follow."""
        return call.id in self._broken

    # The voice

    def written_as(self, text: str) -> None:
        """The text so far, before the runtime's transforms. A purge finds speech by it too."""
        self.lineage.written = text

    @asynccontextmanager
    async def speak(
        self,
        synthesizer: Synthesizer,
        text: str | AsyncIterable[str],
        *,
        format: AudioFormat,
        sharing: Sharing = Sharing.SUBJECT,
        before: str = "",
    ) -> AsyncIterator[Utterance]:
        """The pieces of some of the reply's text. Each frame must then pass `admit`."""
        cache = await self.call.cache.get()
        try:
            async with cache.speech.speak(
                self.context,
                synthesizer,
                text,
                format=format,
                sharing=Sharing.NONE if self.sharing is Sharing.NONE else sharing,
                gate=self.work_gate,
                per_call=self.call.hosted,
                before=before,
            ) as utterance:
                if (ahead := self.call.ahead) is None:
                    yield utterance
                    return
                utterance._taken = []
                with ahead.sounds.real_speech(self, utterance._taken):
                    yield utterance
        except Exception:
            self.fail()
            raise

    def speaks(self, piece: Piece) -> None:
        """List a piece among the parts, with its text as that grows."""
        parts, at, source = self.parts, len(self.parts), piece.source

        def grown(text: str) -> None:
            parts[at : at + 1] = [Part(kind="speech", source=source, text=text)]

        grown(piece.text)
        piece._on_growth = grown

    # What the caller has been told

    @property
    def tells_of_writes(self) -> bool:
        return bool(self._told) and not self._failed

    def fail(self) -> None:
        """The model or the voice failed, so the caller may not have heard all of the reply."""
        self._failed = True

    def played(self) -> None:
        """The reply has played to its end, with no interruption."""
        if self.tells_of_writes:
            self.call.writes.reported(self._told)

    def _answered(self, text: str, history: HistorySource) -> None:
        """A model cannot tell of a write that its history has lost, as after a handoff."""
        if self._known and speakable(text):
            called = {call.name for message in history() for call in message.tool_calls}
            self._told = [it for it in self._known if it.result and it.result.name in called]
