"""How a call follows its pipeline: interruptions in both directions, playout and the end.

A processor joins a call by getting a subclass of its own class, with a mixin in front. That keeps
the object, and uses the same hooks that any Pipecat service overrides.
"""

import asyncio
import functools
from collections import deque
from typing import TypeVar, cast

from pipecat.frames.frames import (
    BotSpeakingFrame,
    BotStartedSpeakingFrame,
    BotStoppedSpeakingFrame,
    Frame,
    InterruptionFrame,
    InterruptionWorkerFrame,
    LLMContextFrame,
    LLMTextFrame,
)
from pipecat.processors.frame_processor import (
    FrameCallback,
    FrameDirection,
    FrameProcessor,
    FrameProcessorSetup,
)

from voicecache import Context, VoiceCache
from voicecache.ports import Authority
from voicecache.runtimes._call import Call, Turn
from voicecache.runtimes.pipecat._telling import Telling


class Member(FrameProcessor):
    """A processor that reports to its call."""

    _cached_call: "PipelineCall"

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        self._cached_call._members.append(self)

    async def cleanup(self) -> None:
        call = self._cached_call
        try:
            await super().cleanup()  # type: ignore[no-untyped-call]
        finally:
            if self in call._members:
                call._members.remove(self)
            if not call._members:
                await call.aclose()

    async def queue_frame(
        self,
        frame: Frame,
        direction: FrameDirection = FrameDirection.DOWNSTREAM,
        callback: FrameCallback | None = None,
    ) -> None:
        # On arrival: an interruption is processed some turns of the event loop later.
        self._cached_call._observe(frame)
        await super().queue_frame(frame, direction, callback)


class Replying(Member):
    """An LLM service, whose replies may tell the caller of writes."""

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, LLMContextFrame) and not frame.speculation:
            self._cached_call._telling.model_asked()
        await super().process_frame(frame, direction)

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        if isinstance(frame, LLMTextFrame) and not self._cached_call._reply.standalone:
            self._cached_call._telling.model_answered()
        await super().push_frame(frame, direction)


M = TypeVar("M", bound=Member)


class PipelineCall(Call):
    def __init__(self, cache: VoiceCache, context: Context, *, authority: Authority) -> None:
        self._members: list[Member] = []
        self._stops = 0
        #: Set from when the call asks for an interruption until one arrives.
        self._stopping: asyncio.Task[None] | None = None
        self._seen: deque[int] = deque(maxlen=64)
        super().__init__(cache, context, authority=authority)
        self._telling = Telling(self._unreported)
        #: The turn of the reply that the cached model is giving, through all of its steps.
        self._reply = self._turn()

    def _enlist(self, processor: FrameProcessor, mixin: type[M]) -> M:
        processor.__class__ = _combined(mixin, type(processor))
        member = cast(M, processor)
        member._cached_call = self
        return member

    def _interrupt(self) -> None:
        self._stops += 1
        if self._members and self._stopping is None:
            # Through the worker, which reaches every branch. `broadcast_interruption` would also
            # skip the processor that calls it, and with it the audio which that one holds.
            worker = self._members[0].pipeline_worker
            asking = worker.queue_frame(InterruptionWorkerFrame(), FrameDirection.UPSTREAM)
            self._stopping = asyncio.create_task(asking)

    def _observe(self, frame: Frame) -> None:
        if isinstance(frame, InterruptionFrame):
            # Every member sees it. A late sighting must not supersede the reply that follows.
            if frame.id not in self._seen and frame.broadcast_sibling_id not in self._seen:
                self._seen.append(frame.id)
                self._stopping = None
                self._telling.interrupted()
                self._supersede()
        elif isinstance(frame, BotStartedSpeakingFrame):
            self._telling.speech_started()
        elif isinstance(frame, BotSpeakingFrame):
            # A lease lapses without a push, and by now the transport holds the whole reply.
            self._verdict_changed()
        elif isinstance(frame, BotStoppedSpeakingFrame):
            self._telling.speech_stopped()


class SteadyTurn(Turn):
    """For what the application lets outlast a barge-in. A denial still ends it."""

    def __init__(self, call: PipelineCall) -> None:
        stops = call._stops
        super().__init__(call, lambda: call._stops == stops)

    def current(self) -> bool:
        return self.call._closing is None and self._current()


@functools.lru_cache(maxsize=256)  # an application may define its service's class in each call
def _combined(mixin: type[Member], own: type[FrameProcessor]) -> type[FrameProcessor]:
    # Under the same name, which Pipecat puts in metrics and traces.
    return type(own.__name__, (mixin, own), {"__module__": own.__module__})
