"""What working ahead needs of a pipeline: the caller's words, as the model would be given them."""

from collections.abc import Sequence
from typing import Any

from pipecat.frames.frames import (
    Frame,
    InterimTranscriptionFrame,
    TranscriptionFrame,
    UserMuteStartedFrame,
    UserMuteStoppedFrame,
)
from pipecat.pipeline.llm_switcher import LLMSwitcher
from pipecat.pipeline.pipeline import Pipeline, PipelineSink, PipelineSource
from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import LLMService

from voicecache._call.ahead.preparation import speaks_too_early
from voicecache._call.ahead.work import WorkAhead


def follow_caller(ahead: WorkAhead, worker: Any, processors: Sequence[FrameProcessor]) -> None:
    queue, muted = worker.queue_frame, False

    async def queue_unless_early(*frame: Any, **options: Any) -> None:
        if not speaks_too_early():
            await queue(*frame, **options)

    def pushed(user: LLMUserAggregator, frame: Frame) -> None:
        nonlocal muted
        if isinstance(frame, UserMuteStartedFrame | UserMuteStoppedFrame):
            muted = isinstance(frame, UserMuteStartedFrame)

    def processed(user: LLMUserAggregator, frame: Frame) -> None:
        if isinstance(frame, InterimTranscriptionFrame) and not muted:
            ahead.hear(f"{user.aggregation_string()} {frame.text}", final=False)
        elif isinstance(frame, TranscriptionFrame) and (text := user.aggregation_string()):
            ahead.hear(text, final=True)

    worker.queue_frame = queue_unless_early
    for at, user in enumerate(processors):
        if isinstance(user, LLMUserAggregator):
            user.add_event_handler("on_before_push_frame", pushed)
            user.add_event_handler("on_after_process_frame", processed)
            if editor := _editor(processors[at + 1 :]):
                ahead.give_up(f"{editor} may keep something from the model")
            return


def _editor(after_user: Sequence[FrameProcessor]) -> FrameProcessor | None:
    """What sees each request on its way to the model. A prepared one would go round it."""
    for processor in after_user:
        if isinstance(processor, LLMSwitcher | LLMService):
            models = processor.llms if isinstance(processor, LLMSwitcher) else [processor]
            return next(filter(_handles_frames, models), None)
        if not isinstance(processor, Pipeline | PipelineSource | PipelineSink):
            return processor
    return None


def _handles_frames(llm: FrameProcessor) -> bool:
    """Whether it is the application's subclass, with a `process_frame` of its own."""
    known = ("pipecat.", "voicecache.")
    return any(
        "process_frame" in vars(it) and not it.__module__.startswith(known)
        for it in type(llm).__mro__
    )
