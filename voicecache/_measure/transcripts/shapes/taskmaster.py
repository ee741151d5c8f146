"""The Taskmaster data sets. In the fourth, the tool calls after an utterance annotate it."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call


def _read(utterance: Fields, transcript: Transcript) -> None:
    transcript.say(utterance.get("speaker"), utterance.text("text"))
    notes = utterance.each("annotations")
    values = {(it.text("context"), it.text("name")): it.get("value") for it in notes}
    for note in notes:
        context, value = note.text("context"), note.get("value")
        if note.get("name") == "api_call":
            transcript.propose(tool_call(value, values.get((context, "request"))))
        elif note.get("name") == "api_response":
            transcript.answer(ToolResult(values.get((context, "response")), name=value))


SHAPE = Shape(
    name="Taskmaster",
    lists=("utterances",),
    matches=lambda it: "speaker" in it and "text" in it and isinstance(it.get("annotations"), list),
    read=_read,
)
