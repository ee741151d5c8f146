"""Between the wire and the ports: a chat stream as a model step, and a step's calls as JSON."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from voicecache._model.errors import ProviderError
from voicecache._openai.assembly import Assembly
from voicecache._openai.completions import total_tokens
from voicecache._openai.events import EventReader
from voicecache._openai.expectation import NATURAL_ENDS, ExpectedReply
from voicecache._openai.thinking import ThinkingFilter
from voicecache.ports import Done, Message, ToolCall, ToolContract

MAX_EVENT = 2**20
#: Reasoning and proposals are held until the end, so the cache's limit on a step comes too late.
MAX_STREAM = 32 * 2**20
#: What servers answer to a field that they do not know, as Mistral does to `stream_options`.
UNKNOWN_FIELD = (400, 422)
WITH_USAGE = {"stream_options": {"include_usage": True}}


async def read_step(
    body: AsyncIterator[bytes], expected: ExpectedReply, assembly: Assembly
) -> AsyncIterator[str | ToolCall | Done]:
    """The answer's text as it comes, then its ending. The chunks add up in `assembly`."""
    reader, thinking, size = EventReader(MAX_EVENT), ThinkingFilter(), 0
    async for data in body:
        if (size := size + len(data)) > MAX_STREAM:
            raise ProviderError(f"the model's stream is longer than {MAX_STREAM} bytes")
        for chunk in reader.feed(data):
            text = thinking.feed(assembly.add(chunk))
            if assembly.failed:
                raise ProviderError("the model's stream held an error or a malformed chunk")
            if text:
                yield text
        if assembly.ended:
            break
    for item in step_ending(assembly.completion(), expected):
        yield item


def step_ending(completion: Mapping[str, Any], expected: ExpectedReply) -> list[ToolCall | Done]:
    """The proposals of an assembled completion, unless it was cut short, and then `Done`.

    `[DONE]` without a finish reason ends a reply, but is too little evidence to store it.
    """
    if not completion["choices"]:
        raise ProviderError("the model's stream held no reply")
    choice, tokens = completion["choices"][0], total_tokens(completion)
    calls = tuple(map(_read_call, choice["message"].get("tool_calls", ())))
    if choice["finish_reason"] not in (None, *NATURAL_ENDS):
        return [Done(truncated=True, tokens=tokens, dropped=calls)]
    return [*calls, Done(storable=expected.is_met_by(completion), tokens=tokens)]


def begun_calls(assembly: Assembly) -> tuple[ToolCall, ...]:
    """The proposals of a stream that broke. None may run."""
    return tuple(map(_read_call, assembly.calls()))


def wire_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    extra = {"extra_content": json.loads(call.extra_content)} if call.extra_content else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def wire_message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["content"] = message.content or None
        fields["tool_calls"] = [wire_call(call) for call in message.tool_calls]
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    return fields


def wire_tool(tool: ToolContract) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _read_call(call: Mapping[str, Any]) -> ToolCall:
    extra = json.dumps(call["extra_content"]) if "extra_content" in call else ""
    return ToolCall(id=call["id"], **call["function"], extra_content=extra)
