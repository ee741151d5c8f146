"""Amazon Bedrock's Converse API, whose blocks are named by their only field."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import Part, ToolResult, tool_call


def _block(block: Fields) -> Part | None:
    if "toolUse" in block:
        use = Fields(block.get("toolUse"))
        return tool_call(use.get("name"), use.get("input"), use.get("toolUseId"))
    if "toolResult" in block:
        result = Fields(block.get("toolResult"))
        blocks = result.each("content")
        value = blocks[0].get("json") if len(blocks) == 1 else None
        return ToolResult(
            result.get("content") if value is None else value, result.get("toolUseId")
        )
    if "citationsContent" in block:
        return "".join(
            it.text("text") for it in Fields(block.get("citationsContent")).each("content")
        )
    return block.text("guardContent.text.text") or None


SHAPE = Shape(name="Bedrock Converse", block=_block)
