"""Pipecat's `LLMContext` as a call's history: results that are on their way, and forgetting."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from pipecat.frames.frames import FunctionCallResultFrame
from pipecat.processors.aggregators.async_tool_messages import parse_message
from pipecat.processors.aggregators.llm_context import LLMContext

from voicecache._call.tools import ToolUse
from voicecache.ports import Message
from voicecache.runtimes._prompt import as_history

#: The longest wait for a result to cross the pipeline, which it does behind any queued audio.
RESULT_SECONDS = 2.0


class PipelineHistory:
    def __init__(self) -> None:
        #: Known once the pipeline has started, if it has an assistant aggregator.
        self.context: LLMContext | None = None
        #: A step is waiting for results, so they must not start another.
        self.step_waiting = False
        self._on_their_way: dict[str, tuple[ToolUse, asyncio.Event]] = {}
        self._write_ids: set[str] = set()
        self._forget_again: Callable[[], None] | None = None

    def messages(self) -> tuple[Message, ...]:
        return as_history(self.context.messages if self.context else ())

    def expect(self, write: ToolUse) -> None:
        self._write_ids.add(write.call.id)
        if self.context is not None:
            self._on_their_way[write.call.id] = write, asyncio.Event()

    def result_added(self, frame: FunctionCallResultFrame) -> None:
        final = frame.properties is None or frame.properties.is_final
        if final and (expected := self._on_their_way.pop(frame.tool_call_id, None)):
            expected[1].set()

    @asynccontextmanager
    async def awaiting_results(self) -> AsyncIterator[None]:
        """Around a wait for writes to end. Afterwards their results are in the context."""
        started = [name for name, (use, _) in self._on_their_way.items() if use.write is not None]
        self.step_waiting = bool(started)
        try:
            yield
            for name in started:
                if expected := self._on_their_way.get(name):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(expected[1].wait(), RESULT_SECONDS)
                    self._on_their_way.pop(name, None)
        finally:
            self.step_waiting = False

    def forget_all(self) -> None:
        self._keep(_instructs)
        # The words that were playing enter the context only when the interruption reaches it.
        self._forget_again = lambda: self._keep(lambda it: _instructs(it) or it["role"] == "user")

    def forget_reads(self) -> None:
        self._keep(lambda message: _call_ids(message) <= self._write_ids)

    def interrupted(self) -> None:
        again, self._forget_again = self._forget_again, None
        if again is not None:
            again()

    def _keep(self, wanted: Callable[[dict[str, Any]], bool]) -> None:
        """A message in one vendor's own form, such as a thought, cannot be judged, and goes."""
        if self.context is not None:
            messages = self.context.messages
            self.context.set_messages(
                [it for it in messages if isinstance(it, dict) and wanted(cast(Any, it))]
            )


def late_result_id(message: dict[str, Any]) -> str | None:
    """Pipecat words the result of a tool that outlived its turn as a developer's message."""
    if message.get("role") not in ("developer", "user"):
        return None
    late = parse_message(cast(Any, message | {"role": "developer"}))
    return None if late is None else late.tool_call_id


def _instructs(message: dict[str, Any]) -> bool:
    return message["role"] in ("system", "developer") and late_result_id(message) is None


def _call_ids(message: dict[str, Any]) -> set[str]:
    answers = message.get("tool_call_id") or late_result_id(message)
    return {answers} if answers else {call["id"] for call in message.get("tool_calls") or ()}
