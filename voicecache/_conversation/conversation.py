"""One call: a queue of turns, of which the first has the floor."""

import asyncio
import dataclasses
import itertools
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from types import MappingProxyType
from typing import Any, Self

from voicecache._call.ahead.controls import AheadControls
from voicecache._call.ahead.preparation import speaks_too_early
from voicecache._call.ahead.report import AheadReport
from voicecache._call.ahead.sounds import DraftVoice
from voicecache._call.call import Call
from voicecache._call.prompt import Model, Prompt
from voicecache._call.tools import Function, ToolUse
from voicecache._conversation.answer import AgentParts, Answer
from voicecache._conversation.history import History, Record, StepRecord, tool_output
from voicecache._conversation.ledger import Ledger
from voicecache._conversation.playback import Playback
from voicecache._conversation.turn import Run, Turn, TurnResult
from voicecache._fills.core import checked_sharing
from voicecache._model.context import Context
from voicecache._model.errors import InputError, Refused, VoiceCacheError
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Outcome, Sharing
from voicecache._responses.cache import Question
from voicecache._speech.text.normalisation import checked_text, normalise
from voicecache.ports import Message, Sink

MAX_QUEUED = 256
_turn_numbers = itertools.count(1)
_Speak = Callable[[Run], Awaitable[None]]


class Conversation(AheadControls):
    """The controller of one call. Leaving its `async with` hangs up, and waits for its writes."""

    def __init__(self, agent: AgentParts, context: Context, sink: Sink) -> None:
        self._agent = agent
        host = _Host(self)
        self._core = Call(agent.cache, context, agent.authority, host, drafting=host)
        self._core.know_reads(tool.name for tool in agent.tools if not tool._writes)
        self._events = self._core.events
        self._playback = Playback(sink, agent.cache.settings, self._events, agent.metronome)
        self._history = History()
        self._runs: deque[Run] = deque()
        self._tasks: dict[asyncio.Task[None], None] = {}

    async def __aenter__(self) -> Self:
        if not self._core.closed:
            raise VoiceCacheError("this conversation is already open")
        self._core.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._core.close()
        self._supersede(Outcome.INTERRUPTED, "hung_up")
        while self._tasks:
            await asyncio.wait(list(self._tasks))
        await self._core.drain()

    @property
    def id(self) -> str:
        """A random name for this call, which its events carry as `call`."""
        return self._core.id

    @property
    def context(self) -> Context:
        return self._core.context

    @property
    def history(self) -> tuple[Message, ...]:
        """The caller's words, the words that played in turns that have ended, and tool results."""
        return self._history.messages()

    def say(self, text: str, *, sharing: Sharing = Sharing.SUBJECT) -> Turn:
        """Speak `text` after whatever is queued. `TENANT` declares that it is not personal."""
        record = Record(None, [StepRecord([checked_text(text)])])
        declared = checked_sharing(sharing)
        return self._begin(record, Sharing.SUBJECT, lambda run: self._speak(run, text, declared))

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
        agent, responder = self._agent, self._agent.responder
        question = Question(normalise(checked_text(text)), dialogue_state)
        if responder is None:
            raise VoiceCacheError("ask needs an agent with a responder")
        model = Model(
            revision=responder.revision, standalone=bool(standalone), dialogue_state=dialogue_state
        )
        self._require_open()
        self._supersede(Outcome.INTERRUPTED, "superseded")

        async def speak(run: Run) -> None:
            answer = Answer(
                reply=run.reply,
                model=model,
                agent=agent,
                history=self._history,
                record=run.record,
            )
            while not answer.done:
                async with aclosing(answer.stream()) as text:
                    await self._speak(run, text, Sharing.SUBJECT)

        return self._begin(Record(question.text), Sharing.SUBJECT if store else Sharing.NONE, speak)

    def hear(self, text: str, *, final: bool = False) -> None:
        """Give the transcript of the caller's turn so far, so that the reply can be prepared.

        It interrupts nothing and enters no history. Without `Settings.ahead` it has no effect.
        """
        self._require_open()
        if not isinstance(text, str):
            raise InputError(f"text must be a string, not {type(text).__name__}")
        if self._core.ahead is not None:
            self._core.ahead.hear(
                normalise(checked_text(text)) if text.strip() else "", final=final
            )

    def interrupt(self) -> None:
        """Stop now. No frame of what was playing or queued is submitted after this returns."""
        speaking = bool(self._runs)
        self._supersede(Outcome.INTERRUPTED, "barge_in")
        if speaking:
            self._queue_changed()

    def switch(self, context: Context) -> None:
        """Use another context from the next turn on: after a login, or for a language or a voice.

        Any change but one of locale or voice interrupts, except a login by a write tool. History
        does not pass from one known subject to another, and the results of reads do not outlive
        a lost permission.
        """
        self._require_open()
        self._core.switch(context)

    def _require_open(self) -> None:
        if self._core.closed:
            raise VoiceCacheError("this conversation is not open: use it in `async with`")
        if speaks_too_early():
            raise VoiceCacheError("a read cannot use its conversation before its turn")

    def _begin(self, record: Record, sharing: Sharing, speak: _Speak) -> Turn:
        self._require_open()
        loop = asyncio.get_running_loop()
        run = Run(
            number=next(_turn_numbers),
            record=record,
            ledger=Ledger(self._playback.frame_seconds),
            started=loop.time(),
            result=loop.create_future(),
        )
        held = weakref.ref(run)  # or the turn and its reply would wait for the cycle collector
        run.reply = self._core.begin(
            lambda: (it := held()) is not None and not it.ended, sharing=sharing
        )
        self._runs.append(run)
        if len(self._runs) > MAX_QUEUED:
            self._end(run, Outcome.OVERLOADED, "too_many_turns")
        else:
            self._history.add(record)
            self._advance()
            run.task = self._spawn(self._perform(run, speak))
            self._queue_changed()
        return Turn(run.result, run.reply.parts)

    async def _perform(self, run: Run, speak: _Speak) -> None:
        failure: tuple[Outcome, str, BaseException | None] | None = None
        try:
            try:
                await speak(run)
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

    async def _speak(self, run: Run, text: str | AsyncGenerator[str], sharing: Sharing) -> None:
        playback, voice = self._playback, self._agent.synthesizer
        await run.may_prepare.wait()
        async with run.reply.speak(voice, text, format=playback.format, sharing=sharing) as pieces:
            async for piece in pieces:
                await run.may_play.wait()
                span = run.ledger.open(piece)
                run.reply.speaks(piece)
                async for audio in piece:
                    await playback.submit(audio, span, run)
                span.complete = True

    def _supersede(self, outcome: Outcome, reason: str) -> None:
        self._core.supersede()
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
        if outcome is Outcome.COMPLETED:
            run.reply.played()
        self._advance()
        self._deliver(run, result)
        self._queue_changed()

    def _queue_changed(self) -> None:
        if self._core.ahead is not None:
            self._core.ahead.history_changed()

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
        floor, record = self._playback.floor, run.record
        record.heard, seconds = run.ledger.up_to(floor.settled)
        submitted, _ = run.ledger.up_to(floor.submitted)
        phases = run.reply.gate._phases if run.phases is None else run.phases
        return TurnResult(
            outcome=outcome,
            reason=reason,
            generated_text=record.text(None),
            submitted_text=record.text(submitted),
            played_text=record.text(record.heard),
            played_seconds=seconds,
            parts=tuple(run.reply.parts),
            writes=(),
            first_audio=run.first_audio,
            phases=MappingProxyType(dict(phases)),
            ahead=run.reply.ahead.report if run.reply.ahead else AheadReport(),
            error=error,
        )

    def _deliver(self, run: Run, result: TurnResult) -> None:
        """Resolve the turn, once the writes that it dispatched have outcomes."""
        if any(write.result is None for write in run.reply.writes):
            self._spawn(self._deliver_after_writes(run, result))
            return
        writes = tuple(write.result for write in run.reply.writes if write.result is not None)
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
        for write in run.reply.writes:
            await write
        self._deliver(run, result)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task


class _Host:
    """A conversation as the core sees it."""

    def __init__(self, conversation: Conversation) -> None:
        # Weakly, or each call that has ended would wait for the cycle collector.
        self._conversation: Conversation = weakref.proxy(conversation)

    @property
    def idle(self) -> bool:
        return not self._conversation._runs

    def interrupt(self, outcome: Outcome, reason: str) -> None:
        self._conversation._supersede(outcome, reason)

    def forget_history(self) -> None:
        self._conversation._history = History()

    def forget_reads(self) -> None:
        self._conversation._history.forget_reads()

    async def draft(self) -> tuple[Model, Prompt] | None:
        agent, runs = self._conversation._agent, self._conversation._runs
        playing = runs[0].record if runs else None
        # The caller's next words come after whatever is yet to be written or to be begun.
        if agent.responder is None or len(runs) > 1 or (playing and playing.question is not None):
            return None
        history = self._conversation._history.before(playing)
        history = [*history, *playing.messages(None)] if playing else history
        prompt = agent.prompt(self._conversation.context, history)
        return Model(revision=agent.responder.revision), prompt

    def function(self, name: str) -> Function | None:
        context, tools = self._conversation.context, self._conversation._agent.tools
        return next(
            (it._function for it in tools if it.name == name and it._is_offered(context)), None
        )

    def tool_output(self, read: ToolUse) -> str:
        return tool_output(read) or ""

    async def voice(self) -> DraftVoice:
        conversation = self._conversation
        return DraftVoice(conversation._agent.synthesizer, conversation._playback.format)
