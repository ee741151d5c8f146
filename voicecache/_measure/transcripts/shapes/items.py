"""Lists of items: OpenAI's Responses, Conversations and Realtime APIs, and LiveKit's history.

An item of the type `message` is read as a chat message.
"""

import re

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call

_TOOL = re.compile(
    "(function|custom_tool|mcp|(web|file|tool)_search|code_interpreter|image_generation"
    "|computer|(local_)?shell|apply_patch)_call(_output)?"
)
_UNSPOKEN = (
    *("reasoning", "compaction", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("agent_handoff", "agent_config_update", "item_reference"),
)


def _request_and_response(record: Fields) -> list[object] | None:
    asked, output = record.get("input"), record.get("output", "response.output")
    if isinstance(asked, str) and isinstance(output, list):
        asked = [{"role": "user", "content": asked}]
    if not isinstance(asked, list):
        return None
    prompt = record.text("instructions")
    return [
        *([{"role": "system", "content": prompt}] if prompt else []),
        *asked,
        *(output if isinstance(output, list) else []),
    ]


def _matches(item: Fields) -> bool:
    kind = item.text("type")
    return bool(_TOOL.fullmatch(kind)) or kind in _UNSPOKEN


def _read(item: Fields, transcript: Transcript) -> None:
    kind, id = item.text("type"), item.get("call_id", "id")
    if kind.endswith("_call_output"):
        transcript.answer(ToolResult(item.get("output"), id, item.get("name")))
    elif kind.endswith("_call"):
        # The tools that OpenAI runs have no name but their type, and may hold their own result.
        name = (
            item.get("name")
            if kind == "function_call"
            else item.get("name") or kind.removesuffix("_call")
        )
        transcript.propose(
            tool_call(name, item.get("arguments", "input", "action", "queries", "code"), id)
        )
        if (result := item.get("output", "results", "outputs")) is not None:
            transcript.answer(ToolResult(result, id))
    elif prompt := item.text("instructions"):
        transcript.add("system", [prompt])


SHAPE = Shape(
    name="LiveKit, OpenAI Responses and Realtime",
    lists=("items", "chat_history.items", _request_and_response, "data"),
    matches=_matches,
    read=_read,
)
