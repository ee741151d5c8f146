"""The Schema-Guided Dialogue data set, and MultiWOZ 2.2. Their SYSTEM is the agent."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call


def _read(turn: Fields, transcript: Transcript) -> None:
    for frame in turn.each("frames"):
        if "service_call" in frame:
            call = tool_call(frame.get("service_call.method"), frame.get("service_call.parameters"))
            transcript.add("assistant", [call, ToolResult(frame.get("service_results"))])
    transcript.add("assistant", [turn.text("utterance")])


SHAPE = Shape(
    name="Schema-Guided Dialogue",
    lists=("turns",),
    matches=lambda it: "utterance" in it and it.get("speaker") == "SYSTEM",
    read=_read,
)
