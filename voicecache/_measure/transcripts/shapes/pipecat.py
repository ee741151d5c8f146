"""A Pipecat context: chat messages, but for those of one model and of tools that run on."""

from contextlib import suppress

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.json_values import parsed
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript
from voicecache._model.errors import InputError


def _async_tool(message: Fields) -> Fields | None:
    """Such a tool answers "running" at once, and gives its result in a developer message."""
    text = message.text("content")
    if text.startswith('{"type": "async_tool"') and message.get("role") in ("tool", "developer"):
        with suppress(InputError):
            return Fields(parsed(text))
    return None


def _read(message: Fields, transcript: Transcript) -> None:
    if (update := _async_tool(message)) is None:
        if not Fields(message.get("message")).text("type").startswith(("thought", "reasoning")):
            transcript.warn(
                "Pipecat's messages for one model alone are left out, with any tool calls in them"
            )
    elif update.get("status") == "finished":
        transcript.answer(ToolResult(update.get("result"), update.get("tool_call_id")))


SHAPE = Shape(
    name="Pipecat",
    matches=lambda it: (
        ("llm" in it and "message" in it and "role" not in it) or _async_tool(it) is not None
    ),
    read=_read,
)
