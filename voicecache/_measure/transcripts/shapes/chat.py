"""OpenAI's chat messages, and any others that are a speaker with a text."""

from voicecache._measure.transcripts.fields import Fields, letters
from voicecache._measure.transcripts.shapes import content
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call
from voicecache._model.errors import InputError
from voicecache.ports import ToolCall

SPEAKER_FIELDS = ("role", "speaker", "from", "who", "party", "participant", "sender", "author")
TEXT_FIELDS = ("content", "text", "utterance", "message", "transcript", "value")


def _matches(message: Fields) -> bool:
    """A call's record may have a "from" too, but has no text of its own."""
    return isinstance(message.get("role", "speaker"), str) or (
        isinstance(message.get(*SPEAKER_FIELDS), str)
        and isinstance(message.get("content", "text", "utterance", "message", "value"), str)
    )


def _read(message: Fields, transcript: Transcript) -> None:
    # Gemini has "parts" for "content", and lets the user's role be left out.
    role = transcript.speakers.role(message.get(*SPEAKER_FIELDS) or ("parts" in message and "user"))
    said = message.get(*TEXT_FIELDS, "parts", "audio.transcript", "refusal")
    calls = [function_call(it) for it in message.each("tool_calls")]
    if not calls and message.get("function_call"):
        calls = [function_call(Fields(message.get("function_call")))]
    if said is None and not calls and not set(map(letters, message.written)) & set(TEXT_FIELDS):
        raise InputError('"content" is missing')
    if role == "tool" and "parts" not in message:
        id = message.get("tool_call_id")
        transcript.answer(ToolResult(said, id, message.get("name")))
    else:
        transcript.add(role, [*content.parts(said, transcript), *calls])


def function_call(call: Fields) -> ToolCall:
    function = Fields(call.get("function")) if "function" in call else call
    arguments = function.get("arguments", "args", "input", "parameters")
    return tool_call(function.get("name"), arguments, call.get("id"))


SHAPE = Shape(
    name="OpenAI chat",
    lists=(
        *("messages", "conversation", "dialogue", "dialog", "history", "chat history", "chat"),
        *("transcript", "traj"),
    ),
    matches=_matches,
    read=_read,
)
