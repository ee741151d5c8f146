"""One live step of a model service, run so that its output comes to us and not to the pipeline.

The service's own code builds the request and reads the stream. A context variable tells its
output methods that they are inside a run, so other tasks can use the service meanwhile.
"""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from pipecat.frames.frames import (
    Frame,
    FunctionCallFromLLM,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMMessagesAppendFrame,
    LLMTextFrame,
    LLMThoughtEndFrame,
    LLMThoughtStartFrame,
    LLMThoughtTextFrame,
)
from pipecat.processors.aggregators.llm_context import LLMSpecificMessage
from pipecat.services.llm_service import LLMService

from voicecache._call.prompt import NotPreparable
from voicecache._model.errors import ProviderError
from voicecache._openai.steps import begun_calls
from voicecache.ports import Done, ToolCall
from voicecache.runtimes.pipecat._model_apis import ModelApi, StreamEnding

#: Seconds between signs of life to the cache, while the model reasons or writes a proposal.
_HEARTBEAT = 1.0

_current: ContextVar["ModelRun | None"] = ContextVar("voicecache model run", default=None)


@dataclass(slots=True)
class SideOutput:
    """Whether a live step's thoughts, errors and metrics go to the pipeline. By default none do."""

    frames: bool = False
    #: Apart from the frames, as the tokens of an interrupted step are still paid for.
    usage: bool = False
    #: The step is only being prepared.
    ahead: bool = True
    #: The service has told its pipeline of an error.
    reported: bool = False


class ModelRun:
    def __init__(
        self, service: object, api: ModelApi, side: SideOutput, request: dict[str, Any] | None
    ) -> None:
        self.service = service
        self.side = side
        #: The chat completion request that was keyed, to be sent in place of another.
        self.request = request
        self.ending = StreamEnding()
        self.failed = False
        self.tokens = 0
        #: Which of a socket's interleaved streams is this step's.
        self.lane: str | None = None
        self.proposals: Sequence[FunctionCallFromLLM] = ()
        self._api = api
        self._texts: asyncio.Queue[str | None] = asyncio.Queue()
        self._signatures: dict[str, str] = {}
        self._reasoned = self._said = self._over = False
        self._beat = asyncio.get_running_loop().time()

    @staticmethod
    def inside(service: object) -> "ModelRun | None":
        run = _current.get()
        return run if run is not None and run.service is service and not run._over else None

    async def items(
        self, ask: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[str | ToolCall | Done]:
        """The text as it comes. Once the service has finished, its proposals and `Done`."""
        task = asyncio.create_task(self._run(ask))
        task.add_done_callback(lambda _: self._texts.put_nowait(None))
        try:
            while (text := await self._texts.get()) is not None:
                self._refuse_if_reasoned()
                yield text
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        self._refuse_if_reasoned()
        ending = self.ending
        if error := task.exception():
            for begun in begun_calls(ending.chunks):  # so that the model can be told of them
                yield replace(begun, extra_content="")
            raise error
        if self.request is not None:
            ending.judge_chunks(self.request)
        calls = [it for it in self.proposals if it.tool_call_id not in ending.malformed]
        for call in calls:
            yield ToolCall(
                name=call.function_name,
                arguments=json.dumps(call.arguments, ensure_ascii=False),
                id=call.tool_call_id or "",
                extra_content=self._signatures.get(call.tool_call_id, ""),
            )
        if self.failed:
            raise ProviderError("the model's service reported an error")
        # Vendors want a proposal sent back with the reasoning before it, which a hit would lack.
        complete = len(calls) == ending.calls and not (calls and self._reasoned)
        yield Done(
            truncated=not ending.whole,
            storable=ending.storable and complete,
            tokens=self.tokens,
        )

    def saw(self, event: Any) -> None:
        self._api.watch(self.ending, event)
        if (now := asyncio.get_running_loop().time()) - self._beat > _HEARTBEAT:
            self._beat = now
            self._texts.put_nowait("")

    def sent_on(self, lane: str | None) -> None:
        """The service has sent its request, perhaps again after some of a first answer."""
        self.lane, self.ending = lane, StreamEnding(storable=not self._said)

    def say(self, text: str) -> None:
        self._said = True
        self._texts.put_nowait(text)

    def takes(self, frame: Frame) -> bool:
        """Whether the frame is part of the step. Any other is side output."""
        match frame:
            case LLMFullResponseStartFrame() | LLMFullResponseEndFrame():
                return True
            case LLMTextFrame():
                self.say(frame.text)
                return True
            case LLMMessagesAppendFrame(messages=[LLMSpecificMessage(message=message)]):
                return self._takes_reasoning(message)
            case LLMThoughtStartFrame():
                self._reasoned |= frame.append_to_context
            case LLMThoughtTextFrame() | LLMThoughtEndFrame():
                pass
            case _:  # such as an image, or the sources of a search
                self.ending.storable = False
        return False

    async def outside(self, wanted: bool, act: Callable[[], Awaitable[None]]) -> None:
        """Let side output reach the pipeline, and any handlers, as if there were no run."""
        if wanted:
            token = _current.set(None)
            try:
                await act()
            finally:
                _current.reset(token)

    def _refuse_if_reasoned(self) -> None:
        """Reasoning must enter history before its step, and that of a prepared step could not."""
        if self._reasoned and self.side.ahead:
            raise NotPreparable("its model's reasoning goes into history")

    async def _run(self, ask: Callable[[], Awaitable[None]]) -> None:
        _current.set(self)
        try:
            await ask()
        finally:
            self._over = True

    def _takes_reasoning(self, message: object) -> bool:
        match message:
            case {"signature": bytes(signature), "bookmark": {"function_call": str(call)}}:
                self._signatures[call] = json.dumps(base64.b64encode(signature).decode())
                return True
            case {"type": "thought_signature"}:  # of text, which Gemini does not insist on
                return False
        self._reasoned = True
        return False


def signature_message(service: LLMService[Any], call: ToolCall) -> LLMSpecificMessage:
    """Gemini's signature of a proposal, as its service puts it into history."""
    message = {
        "type": "thought_signature",
        "signature": base64.b64decode(json.loads(call.extra_content)),
        "bookmark": {"function_call": call.id},
    }
    return LLMSpecificMessage(service.get_llm_adapter().id_for_llm_specific_messages, message)


class WatchedStream:
    """A vendor's stream, which services iterate over, close, or open with `async with`."""

    def __init__(self, stream: Any, run: ModelRun) -> None:
        self._stream = stream
        self._events = aiter(stream)
        self._run = run

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        event = await anext(self._events)
        self._run.saw(event)
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if hasattr(self._events, "aclose"):
            await self._events.aclose()
        if hasattr(self._stream, "close"):
            await self._stream.close()
