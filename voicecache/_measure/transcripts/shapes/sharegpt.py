"""ShareGPT's `from` and `value`, with tool calls as LLaMA-Factory writes them."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.json_values import parsed
from voicecache._measure.transcripts.shapes.chat import function_call
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript


def _read(message: Fields, transcript: Transcript) -> None:
    speaker, value = message.get("from"), message.get("value")
    if speaker == "observation":
        transcript.answer(ToolResult(value))
    elif speaker == "function_call":
        calls = parsed(value) if isinstance(value, str) else value
        for call in calls if isinstance(calls, list) else [calls]:
            transcript.propose(function_call(Fields(call)))
    else:
        transcript.warn("tool calls that are written into the agent's text are counted as speech")
        transcript.say(speaker, message.text("value"))


def _matches(message: Fields) -> bool:
    return message.get("from") in ("function_call", "observation") or (
        message.get("from") == "gpt"
        and any(it in message.text("value") for it in ("<tool_call>", "<functioncall>"))
    )


SHAPE = Shape(name="ShareGPT", lists=("conversations",), matches=_matches, read=_read)
