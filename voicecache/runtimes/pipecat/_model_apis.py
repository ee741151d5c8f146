"""The APIs behind Pipecat's text models, and how each one's stream says that a step is whole.

Pipecat reads past the reason why a model stopped, so the vendor's own events are watched.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from voicecache._openai.assembly import Assembly
from voicecache._openai.events import END, parsed
from voicecache._openai.expectation import ExpectedReply
from voicecache._openai.steps import step_ending
from voicecache.ports import Done


@dataclass(slots=True)
class StreamEnding:
    """What the events of one step have shown so far."""

    #: The model came to its natural end.
    whole: bool = False
    storable: bool = True
    #: The tool calls that the model began. Pipecat drops some without a word.
    calls: int = 0
    #: The ids of calls whose arguments Pipecat could not parse, and replaced with none.
    malformed: set[str] = field(default_factory=set)
    chunks: Assembly = field(default_factory=Assembly)

    def judge_chunks(self, request: Mapping[str, Any]) -> None:
        """At the end of a chat completion's stream, whose `[DONE]` the SDK keeps to itself."""
        self.chunks.add(END)
        completion = self.chunks.completion()
        if completion["choices"] and not self.chunks.failed:
            *calls, done = step_ending(completion, ExpectedReply(request))
            assert isinstance(done, Done)
            self.whole, self.storable, self.calls = not done.truncated, done.storable, len(calls)


def _chat_completions(ending: StreamEnding, chunk: Any) -> None:
    ending.chunks.add(chunk.model_dump(exclude_none=True, warnings=False))


def _anthropic(ending: StreamEnding, event: Any) -> None:
    if event.type == "content_block_start":
        ending.calls += event.content_block.type == "tool_use"
    elif event.type == "message_delta" and event.delta.stop_reason:
        ending.whole = event.delta.stop_reason in ("end_turn", "tool_use", "stop_sequence")


def _gemini(ending: StreamEnding, chunk: Any) -> None:
    for candidate in chunk.candidates or ():
        parts = candidate.content.parts if candidate.content else None
        ending.calls += sum(bool(part.function_call) for part in parts or ())
        if candidate.finish_reason:
            ending.whole = candidate.finish_reason == "STOP"


def _bedrock(ending: StreamEnding, event: Any) -> None:
    match event:
        case {"contentBlockStart": {"start": {"toolUse": _}}}:
            ending.calls += 1
        case {"messageStop": {"stopReason": reason}}:
            ending.whole = reason in ("end_turn", "tool_use", "stop_sequence")


def _responses(ending: StreamEnding, event: Any) -> None:
    if not isinstance(event, dict):  # the SDK's object, over HTTP
        event = event.model_dump(warnings=False) if event.type == "response.completed" else {}
    if event.get("type") != "response.completed":
        return
    ending.whole = True
    for item in (event.get("response") or {}).get("output") or ():
        if item.get("type") == "function_call":
            ending.calls += 1
            if not isinstance(parsed(item.get("arguments") or "{}"), dict):
                ending.malformed.add(item.get("call_id"))
        ending.storable &= all(it.get("type") != "refusal" for it in item.get("content") or ())


@dataclass(frozen=True, slots=True)
class ModelApi:
    watch: Callable[[StreamEnding, Any], None]
    #: The service frames its own response, which for the others `process_frame` does.
    frames_response: bool = False
    #: The service keeps a step's state on itself, so it runs one at a time.
    one_at_a_time: bool = False

    @property
    def is_chat(self) -> bool:
        return self.watch is _chat_completions


#: By the name of a Pipecat class, as most cannot be imported without their vendor's SDK.
_APIS = {
    "BaseOpenAILLMService": ModelApi(_chat_completions),
    "NvidiaLLMService": ModelApi(_chat_completions, one_at_a_time=True),
    "NvidiaOmniLLMService": None,  # it adds the caller's audio to its requests
    "AnthropicLLMService": ModelApi(_anthropic, frames_response=True),
    "GoogleLLMService": ModelApi(_gemini, frames_response=True),
    "AWSBedrockLLMService": ModelApi(_bedrock, frames_response=True),
    "OpenAIResponsesHttpLLMService": ModelApi(_responses),
    "OpenAIResponsesLLMService": ModelApi(_responses, one_at_a_time=True),
}


def is_pipecats(kind: type) -> bool:
    return kind.__module__.startswith("pipecat.")


def api_of(service: object) -> ModelApi | None:
    names = (kind.__name__ for kind in type(service).__mro__ if is_pipecats(kind))
    return next((_APIS[name] for name in names if name in _APIS), None)
