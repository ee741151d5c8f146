"""The messages of an Ultravox call."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call

_ROLE = "MESSAGE_ROLE_"


def _read(message: Fields, transcript: Transcript) -> None:
    text, id, tool = message.text("text"), message.get("invocationId"), message.get("toolName")
    match message.text("role").removeprefix(_ROLE):
        case "TOOL_CALL":
            transcript.propose(tool_call(tool, text, id))
        case "TOOL_RESULT":
            transcript.answer(ToolResult(text, id, tool))
        case "UNSPECIFIED":
            transcript.warn("messages with no role are left out")
        case speaker:
            transcript.say(speaker, text)


SHAPE = Shape(
    name="Ultravox",
    lists=("results",),
    matches=lambda it: it.text("role").startswith(_ROLE),
    read=_read,
)
