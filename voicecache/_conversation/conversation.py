"""One call: a queue of turns, of which the first has the floor."""

import asyncio
import dataclasses
import itertools
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from types import MappingProxyType
from typing import Any, Self

from voicecache._cache.voice_cache import VoiceCache
from voicecache._conversation.dispatch import Dispatcher
from voicecache._conversation.history import Passage, Record, newest
from voicecache._conversation.ledger import Ledger
from voicecache._conversation.metronome import Metronome
from voicecache._conversation.playback import Playback
from voicecache._conversation.reply import Replier
from voicecache._conversation.tool import Tool
from voicecache._conversation.turn import Part, Run, Turn, TurnResult
from voicecache._fills.core import checked_sharing
from voicecache._model.context import Context, checked_context
from voicecache._model.errors import InputError, Refused, VoiceCacheError
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Outcome, Sharing
from voicecache._responses.cache import Question
from voicecache._speech.text.normalisation import checked_text, normalise
from voicecache.ports import Authority, Message, Responder, Sink, Synthesizer

MAX_QUEUED = 256
_turn_numbers = itertools.count(1)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Cast:
    """What all the conversations of an agent have in common."""

    cache: VoiceCache
    synthesizer: Synthesizer
    authority: Authority
    responder: Responder | None
    instructions: str
    tools: Sequence[Tool]
    metronome: Metronome = dataclasses.field(default_factory=Metronome)


class Conversation:
    """The controller of one call. Leaving its `async with` hangs up, and waits for its writes."""

    def __init__(self, cast: Cast, context: Context, sink: Sink) -> None:
        self._cast = cast
        self._context = checked_context(context)
        self._events = cast.cache._core.events
        self._playback = Playback(sink, cast.cache.settings, self._events, cast.metronome)
        self._dispatcher = Dispatcher(cast.cache.tools, lambda: self.history)
        self._records: list[Record] = []
        self._runs: deque[Run] = deque()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._unwatch: Callable[[], None] | None = None

    async def __aenter__(self) -> Self:
        if self._unwatch is not None:
            raise VoiceCacheError("this conversation is already open")
        self._unwatch = self._cast.authority.watch(self._context, self._verdict_changed)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        unwatch, self._unwatch = self._unwatch, None
        self._supersede(Outcome.INTERRUPTED, "hung_up")
        if unwatch is not None:
            unwatch()
        while self._tasks:
            await asyncio.wait(list(self._tasks))

    @property
    def context(self) -> Context:
        return self._context

    @property
    def history(self) -> tuple[Message, ...]:
        """The caller's words, the words that played in turns that have ended, and tool results."""
        return tuple(each for record in self._records for each in record.messages(record.heard))

    def say(self, text: str, *, sharing: Sharing = Sharing.SUBJECT) -> Turn:
        """Speak `text` after whatever is queued. `TENANT` declares that it is not personal."""
        record = Record(None, [Passage([checked_text(text)])])
        return self._begin(record, checked_sharing(sharing), lambda run: text)

    def ask(
        self,
        text: str,
        *,
        standalone: bool = False,
        dialogue_state: str | None = None,
        store: bool = True,
    ) -> Turn:
        """Interrupt, and answer what the caller said.

        A `standalone` question is answered without history and private tools, and its answer is
        shared in the tenant. Naming a `dialogue_state` lets the semantic tier answer. With
        `store=False` the turn neither reads nor fills any cache.
        """
        cast = self._cast
        question = Question(normalise(checked_text(text)), dialogue_state)
        if cast.responder is None:
            raise VoiceCacheError("ask needs an agent with a responder")
        replier = Replier(
            cache=cast.cache,
            responder=cast.responder,
            instructions=cast.instructions,
            tools=cast.tools,
            dispatcher=self._dispatcher,
        )
        self._require_open()
        self._supersede(Outcome.INTERRUPTED, "superseded")
        self._records = newest(self._records)
        earlier = tuple(self._records)
        return self._begin(
            Record(question.text),
            Sharing.SUBJECT if store else Sharing.NONE,
            lambda run: replier.reply(run, question, earlier, standalone),
        )

    def interrupt(self) -> None:
        """Stop now. No frame of what was playing or queued is submitted after this returns."""
        self._supersede(Outcome.INTERRUPTED, "barge_in")

    def switch(self, context: Context) -> None:
        """Use another context from the next turn on: after a login, or for a language or a voice.

        Any change but one of locale or voice interrupts. History does not pass from one known
        subject to another, and the results of reads do not outlive a lost permission.
        """
        old, new = self._context, checked_context(context)
        unwatch = self._require_open()
        if new.tenant != old.tenant:
            raise InputError("a conversation cannot change its tenant")
        self._unwatch = self._cast.authority.watch(new, self._verdict_changed)
        self._context = new
        if self._runs:  # they keep the old context, whose lease must go on being renewed
            self._runs[-1].unwatch.append(unwatch)
        else:
            unwatch()
        if old != new.replace(
            locale=old.locale, voice=old.voice, voice_settings=old.voice_settings
        ):
            self._supersede(Outcome.INTERRUPTED, "context_changed")
        if new.subject != old.subject and not old.anonymous:
            self._records = []
        elif not old.permissions <= new.permissions:
            for record in self._records:
                record.forget_reads()

    def _require_open(self) -> Callable[[], None]:
        if self._unwatch is None:
            raise VoiceCacheError("this conversation is not open: use it in `async with`")
        return self._unwatch

    def _begin(
        self, record: Record, sharing: Sharing, text: Callable[[Run], str | AsyncGenerator[str]]
    ) -> Turn:
        self._require_open()
        loop, floor = asyncio.get_running_loop(), self._playback.floor
        run = Run(
            number=next(_turn_numbers),
            generation=floor.generation,
            context=self._context,
            sharing=sharing,
            record=record,
            ledger=Ledger(self._playback.frame_seconds),
            started=loop.time(),
            result=loop.create_future(),
        )
        held = weakref.ref(run)  # or the turn and its gate would wait for the cycle collector
        run.gate = self._cast.cache.gate(
            run.context,
            self._cast.authority,
            lambda: (
                (it := held()) is not None and it.generation == floor.generation and not it.ended
            ),
        )
        self._runs.append(run)
        if len(self._runs) > MAX_QUEUED:
            self._end(run, Outcome.OVERLOADED, "too_many_turns")
        else:
            self._records.append(record)
            self._advance()
            run.task = self._spawn(self._perform(run, text))
        return Turn(run.result, run.parts)

    async def _perform(self, run: Run, source: Callable[[Run], str | AsyncGenerator[str]]) -> None:
        text = source(run)
        failure: tuple[Outcome, str, BaseException | None] | None = None
        try:
            try:
                await self._speak(run, text)
            except Refused as refusal:
                if refusal.outcome is not Outcome.OVERLOADED:
                    raise
                failure = refusal.outcome, refusal.reason, None
            except Exception as error:
                log_failure("a turn", error)
                failure = Outcome.FAILED, "provider_failed", error
            # After a provider's failure too: what was submitted before it is sound.
            if not run.ended and run.may_play.is_set():
                await self._playback.wait_played()
        except Refused as refusal:
            self._end(run, refusal.outcome, refusal.reason, refusal.__cause__)
        else:
            self._end(run, *(failure or (Outcome.COMPLETED, "", None)))
        finally:
            self._end(run, Outcome.FAILED, "cancelled")
            if not isinstance(text, str):
                await text.aclose()

    async def _speak(self, run: Run, text: str | AsyncGenerator[str]) -> None:
        playback, gate = self._playback, run.gate
        await run.may_prepare.wait()
        async with self._cast.cache.speech.speak(
            run.context,
            self._cast.synthesizer,
            text,
            format=playback.format,
            sharing=run.sharing,
            gate=gate,
        ) as pieces:
            async for piece in pieces:
                await run.may_play.wait()
                span = run.ledger.open(piece)
                run.parts.append(Part(kind="speech", source=piece.source, text=piece.text))
                async for audio in piece:
                    await playback.submit(audio, span, run)
                span.complete = True

    def _verdict_changed(self) -> None:
        """A pushed revocation cannot wait for the next gate: none runs after the last frame."""
        if self._runs:
            try:
                self._runs[0].gate.allows()
            except Refused as refusal:
                self._supersede(refusal.outcome, refusal.reason)

    def _supersede(self, outcome: Outcome, reason: str) -> None:
        self._playback.floor.supersede()
        runs, self._runs = self._runs, deque()
        results = [self._freeze(run, outcome, reason, None) for run in runs]
        self._playback.clear()
        for run, result in zip(runs, results, strict=True):
            self._deliver(run, result)

    def _end(
        self, run: Run, outcome: Outcome, reason: str, error: BaseException | None = None
    ) -> None:
        # First of all, so that an old turn's failure cannot clear a new turn's audio.
        if run.ended:
            return
        result = self._freeze(run, outcome, reason, error)
        self._runs.remove(run)
        floor = self._playback.floor
        if run.may_play.is_set() and floor.settled < floor.submitted:
            self._playback.clear()
        if outcome is Outcome.COMPLETED and run.reports:
            self._dispatcher.reported()
        self._advance()
        self._deliver(run, result)

    def _advance(self) -> None:
        for place, run in enumerate(itertools.islice(self._runs, 2)):
            run.may_prepare.set()
            if place == 0:
                run.may_play.set()

    def _freeze(
        self, run: Run, outcome: Outcome, reason: str, error: BaseException | None
    ) -> TurnResult:
        """Fix what the caller heard. This must come before the clear, which writes frames off."""
        run.ended = True
        if run.task is not None and run.task is not asyncio.current_task():
            run.task.cancel()
        if run.unwatch:
            self._stop_watching(run)
        floor, record = self._playback.floor, run.record
        record.heard, seconds = run.ledger.up_to(floor.settled)
        submitted, _ = run.ledger.up_to(floor.submitted)
        return TurnResult(
            outcome=outcome,
            reason=reason,
            generated_text=record.text(None),
            submitted_text=record.text(submitted),
            played_text=record.text(record.heard),
            played_seconds=seconds,
            parts=tuple(run.parts),
            writes=(),
            first_audio=run.first_audio,
            phases=MappingProxyType(dict(run.gate._phases if run.phases is None else run.phases)),
            error=error,
        )

    def _stop_watching(self, run: Run) -> None:
        """Unless a turn ahead of this one is still to end, which then takes that on."""
        if self._runs and self._runs[0] is not run:
            self._runs[0].unwatch += run.unwatch
        else:
            for unwatch in run.unwatch:
                unwatch()

    def _deliver(self, run: Run, result: TurnResult) -> None:
        """Resolve the turn, once the writes that it dispatched have outcomes."""
        if any(write.result is None for write in run.writes):
            self._spawn(self._deliver_after_writes(run, result))
            return
        writes = tuple(write.result for write in run.writes if write.result is not None)
        run.result.set_result(dataclasses.replace(result, writes=writes) if writes else result)
        for phase, seconds in result.phases.items():
            self._events.emit("phase", kind=phase, seconds=seconds, turn=run.number)
        self._events.emit(
            "turn",
            kind="say" if run.record.question is None else "ask",
            outcome=result.outcome,
            reason=result.reason,
            seconds=asyncio.get_running_loop().time() - run.started,
            turn=run.number,
        )

    async def _deliver_after_writes(self, run: Run, result: TurnResult) -> None:
        for write in run.writes:
            await write
        self._deliver(run, result)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task
