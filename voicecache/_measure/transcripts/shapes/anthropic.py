"""Anthropic's Messages API: chat messages with tool calls and results among their blocks."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import Part, ToolResult, tool_call


def _block(block: Fields) -> Part | None:
    """The tools that Anthropic runs have types such as `server_tool_use` and `mcp_tool_result`."""
    kind = block.text("type")
    if kind.endswith("tool_use"):
        return tool_call(block.get("name"), block.get("input"), block.get("id"))
    if kind.endswith("tool_result"):
        return ToolResult(block.get("content"), block.get("tool_use_id"))
    return None


SHAPE = Shape(name="Anthropic", block=_block)
