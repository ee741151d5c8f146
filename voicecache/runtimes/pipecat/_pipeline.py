"""A Pipecat pipeline as the host of a call: interruptions both ways, playout, history and the end.

A processor joins a call by getting a subclass of its own class, with a mixin in front. That keeps
the object, which the application may have put in its pipeline already.
"""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pipecat.frames.frames import (
    BotSpeakingFrame,
    ControlFrame,
    ErrorFrame,
    Frame,
    FunctionCallFromLLM,
    FunctionCallResultFrame,
    InterruptionFrame,
    InterruptionWorkerFrame,
    LLMAssistantPushAggregationFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMTextFrame,
    StartFrame,
    UserStoppedSpeakingFrame,
    UserTurnResponseCancelFrame,
)
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.processors.frame_processor import (
    FrameCallback,
    FrameDirection,
    FrameProcessor,
    FrameProcessorSetup,
)
from pipecat.services.llm_service import LLMService
from pipecat.utils.errors import ErrorCategory

from voicecache import Outcome
from voicecache._call.ahead.preparation import speaks_too_early
from voicecache._call.call import Call
from voicecache._call.reply import Reply
from voicecache.runtimes.pipecat._history import PipelineHistory
from voicecache.runtimes.pipecat._listening import follow_caller

#: After these, the assistant aggregator has added what the agent said to the context.
_ENDINGS = (LLMFullResponseEndFrame, LLMAssistantPushAggregationFrame, InterruptionFrame)


@dataclass
class ReplyEndFrame(ControlFrame):
    """Follows a reply's audio through the pipeline. An interruption drops it."""

    reply: Reply


class Member(FrameProcessor):
    """A processor that reports to its call."""

    _cache_host: "PipelineHost"

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        self._cache_host.join(self)

    async def cleanup(self) -> None:
        try:
            await super().cleanup()  # type: ignore[no-untyped-call]
        finally:
            await self._cache_host.leave(self)

    async def queue_frame(
        self,
        frame: Frame,
        direction: FrameDirection = FrameDirection.DOWNSTREAM,
        callback: FrameCallback | None = None,
    ) -> None:
        if speaks_too_early():
            return
        # On arrival: an interruption is processed some turns of the event loop later.
        self._cache_host.observe(frame)
        await super().queue_frame(frame, direction, callback)


class Replying(Member, LLMService[Any]):
    """An LLM service, cached or not. Its steps make up the call's replies."""

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        host = self._cache_host
        if isinstance(frame, LLMContextFrame):
            host.model = self
            await host.before_step(frame)
        await super().process_frame(frame, direction)
        if isinstance(frame, StartFrame):
            host.model = host.model or self
            host.started.set()

    async def run_function_calls(self, function_calls: Sequence[FunctionCallFromLLM]) -> None:
        self._cache_host.proposals = function_calls
        await super().run_function_calls(function_calls)

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        host = self._cache_host
        if speaks_too_early():
            return
        if isinstance(frame, LLMTextFrame):
            host.step_text.append(frame.text)
        elif isinstance(frame, ErrorFrame | UserTurnResponseCancelFrame):
            host.observe(frame)
        await super().push_frame(frame, direction)
        if isinstance(frame, LLMFullResponseEndFrame) and not host.proposals:
            host.reply.uncached_step("".join(host.step_text), host.history.messages)
            if host.reply.tells_of_writes:
                await super().push_frame(ReplyEndFrame(host.reply))


M = TypeVar("M", bound=Member)


class PipelineHost:
    #: The core of the call, and the reply that the model is giving through all of its steps.
    call: Call
    reply: Reply
    idle = False

    def __init__(self) -> None:
        self.history = PipelineHistory()
        #: What the model's latest step has said and proposed.
        self.step_text: list[str] = []
        self.proposals: Sequence[FunctionCallFromLLM] = ()
        #: Set from when the call asks for an interruption until one arrives.
        self.stopping: asyncio.Task[None] | None = None
        #: The service that took the latest step, once the pipeline has started.
        self.model: Replying | None = None
        self.started = asyncio.Event()
        #: The cached TTS service that started or spoke last.
        self._voice: Member | None = None
        self._has_voice = asyncio.Event()
        #: Steps whose words have yet to reach history.
        self._steps_playing = 0
        self._members: list[Member] = []
        self._seen: deque[int] = deque(maxlen=64)

    def bind(self, call: Call, end: Callable[[], asyncio.Task[None]]) -> None:
        self.call, self.reply, self._end = call, call.begin(lambda: False), end

    def enlist(self, processor: FrameProcessor, mixin: type[M]) -> M:
        processor.__class__ = _combined(mixin, type(processor))
        member = cast(M, processor)
        member._cache_host = self
        return member

    def join(self, member: Member) -> None:
        known = any(it.pipeline_worker is member.pipeline_worker for it in self._members)
        self._members.append(member)
        if known:
            return
        processors = list(processors_in(member.pipeline_worker.pipeline))
        for processor in processors:
            if isinstance(processor, LLMAssistantAggregator) and self.history.context is None:
                self.history.context = processor.context
                processor.add_event_handler("on_after_process_frame", self._reached_history)
        if self.call.ahead is not None:
            follow_caller(self.call.ahead, member.pipeline_worker, processors)

    async def leave(self, member: Member) -> None:
        if member in self._members:
            self._members.remove(member)
        if not self._members:
            await asyncio.shield(self._end())

    def speaks_with(self, voice: Member) -> None:
        self._voice = voice
        self._has_voice.set()

    async def voice(self) -> Member | None:
        await self._has_voice.wait()
        return self._voice

    async def before_step(self, frame: LLMContextFrame) -> None:
        latest = frame.context.messages[-1] if frame.context.messages else None
        continues = isinstance(latest, dict) and latest.get("role") == "tool"
        if not (continues and self.reply.has_floor):
            self.reply = self.call.begin()
        self.step_text, self.proposals = [], ()
        self._steps_playing += 1
        if self.call.ahead is not None:
            self.call.ahead.speculating(frame.speculation)
        async with self.history.awaiting_results():
            await self.reply.before_step()

    def observe(self, frame: Frame) -> None:
        if isinstance(frame, InterruptionFrame):
            # Every member sees it. A late sighting must not supersede the reply that follows.
            if frame.id not in self._seen and frame.broadcast_sibling_id not in self._seen:
                self._seen.append(frame.id)
                self.stopping, self._steps_playing, self.proposals = None, 0, ()
                self.call.supersede()
        elif isinstance(frame, BotSpeakingFrame):
            # A lease lapses without a push, and by now the transport holds the whole reply.
            self.call.recheck()
        elif isinstance(frame, UserStoppedSpeakingFrame) and self.call.ahead is not None:
            self.call.ahead.turn_ended()
        elif isinstance(frame, UserTurnResponseCancelFrame) or (
            isinstance(frame, ErrorFrame) and frame.category is not ErrorCategory.APPLICATION
        ):
            self.reply.fail()
            if isinstance(frame, UserTurnResponseCancelFrame):
                self._steps_playing = 0
                if self.call.ahead is not None:
                    self.call.ahead.speculating(False)

    def interrupt(self, outcome: Outcome, reason: str) -> None:
        if self._members and self.stopping is None:
            # Through the worker, which reaches every branch. `broadcast_interruption` would also
            # skip the processor that calls it, and with it the audio which that one holds.
            worker = self._members[0].pipeline_worker
            asking = worker.queue_frame(InterruptionWorkerFrame(), FrameDirection.UPSTREAM)
            self.stopping = asyncio.create_task(asking)

    def forget_history(self) -> None:
        self.history.forget_all()

    def forget_reads(self) -> None:
        self.history.forget_reads()

    def _reached_history(self, aggregator: FrameProcessor, frame: Frame) -> None:
        if isinstance(frame, ReplyEndFrame):
            frame.reply.played()
        elif isinstance(frame, FunctionCallResultFrame):
            self.history.result_added(frame)
        elif isinstance(frame, InterruptionFrame):
            self.history.interrupted()
        elif isinstance(frame, LLMFullResponseEndFrame):
            self._steps_playing = max(0, self._steps_playing - 1)
        settled = isinstance(frame, _ENDINGS) and not (self._steps_playing or self.proposals)
        if settled and self.call.ahead is not None:
            self.call.ahead.history_changed()


def processors_in(pipeline: FrameProcessor) -> Iterator[FrameProcessor]:
    for processor in pipeline.processors:
        yield processor
        yield from processors_in(processor)


@functools.lru_cache(maxsize=256)  # an application may define its service's class in each call
def _combined(mixin: type[Member], own: type[FrameProcessor]) -> type[FrameProcessor]:
    # Under the same name, which Pipecat puts in metrics and traces.
    return type(own.__name__, (mixin, own), {"__module__": own.__module__})
