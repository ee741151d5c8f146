"""Conversations of ElevenLabs Agents, from its API or its post-call webhook."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names, names_of, phone_number
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call


def _identify(record: Fields) -> Names | None:
    if "agent_id" not in record or "conversation_id" not in record:
        return None
    if "messages" in record or record.get("role", "speaker") is not None:
        return None
    number = phone_number(record.get("metadata.phone_call.external_number"))
    return names_of(record.get("conversation_id"), record.get("user_id") or number)


def _matches(turn: Fields) -> bool:
    calls = turn.get("tool_calls")
    return "role" in turn and (
        "time_in_call_secs" in turn
        or bool(turn.get("tool_results") and "content" not in turn)
        or (isinstance(calls, list) and any("tool_name" in Fields(it) for it in calls))
    )


def _read(turn: Fields, transcript: Transcript) -> None:
    if text := turn.text("message"):
        transcript.say(turn.get("role"), text)
    for it in turn.each("tool_calls"):
        transcript.propose(
            tool_call(it.get("tool_name"), it.get("params_as_json"), it.get("request_id"))
        )
    for it in turn.each("tool_results"):
        transcript.answer(
            ToolResult(it.get("result_value"), it.get("request_id"), it.get("tool_name"))
        )


SHAPE = Shape(
    name="ElevenLabs Agents",
    lists=("transcript",),
    matches=_matches,
    read=_read,
    identify=_identify,
)
