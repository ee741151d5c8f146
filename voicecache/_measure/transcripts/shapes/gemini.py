"""Gemini's contents, as its REST API and its SDK write them."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import Part, ToolResult, tool_call


def _block(part: Fields) -> Part | None:
    if "functionCall" in part:
        call = Fields(part.get("functionCall"))
        return tool_call(call.get("name"), call.get("args"), call.get("id"))
    if "functionResponse" in part:
        result = Fields(part.get("functionResponse"))
        value = result.get("response")
        # A response must be an object, so any other result is put in one.
        if isinstance(value, dict) and len(value) == 1 and value.keys() & {"output", "result"}:
            [value] = value.values()
        return ToolResult(value, result.get("id"), result.get("name"))
    return "" if part.get("thought") is True else None


SHAPE = Shape(name="Gemini", lists=("contents",), block=_block)
