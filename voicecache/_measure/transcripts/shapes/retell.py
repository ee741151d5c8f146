"""Retell's calls and chats, from its API or its webhooks."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names, names_of, phone_number
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript, tool_call

#: Tools that ran before or after the conversation, which no caller waits for in it.
OTHER_TOOL_CALLS = (
    "pre_session_transcript_with_tool_calls",
    "post_session_transcript_with_tool_calls",
)
_ROLES = (
    *(
        "tool_call_invocation",
        "tool_call_result",
        "dtmf",
        "sms",
        "injected",
    ),
    *("node_transition", "state_transition"),
)


def _identify(record: Fields) -> Names | None:
    if _is_update(record):
        return Names()
    if not any(it in record for it in ("call_status", "chat_status", "transcript_with_tool_calls")):
        return None
    if "messages" in record:
        return None
    number = {"inbound": "from_number", "outbound": "to_number"}.get(record.text("direction"))
    return names_of(record.get("call_id", "chat_id"), number and phone_number(record.get(number)))


def _is_update(record: Fields) -> bool:
    """A webhook that is sent during the call."""
    event = record.text("event")
    return bool(event and record.get("call.call_id")) and event not in (
        "call_ended",
        "call_analyzed",
    )


def _read(message: Fields, transcript: Transcript) -> None:
    id = message.get("tool_call_id")
    match message.get("role"):
        case "tool_call_invocation":
            transcript.propose(tool_call(message.get("name"), message.get("arguments"), id))
        case "tool_call_result":
            transcript.answer(ToolResult(message.get("content"), id))
        case "dtmf" | "sms":
            transcript.add("user", [message.text("digit", "content")])
        case "injected":
            transcript.add("system", [message.text("content")])


SHAPE = Shape(
    name="Retell",
    lists=(
        *("transcript_with_tool_calls", "scrubbed_transcript_with_tool_calls"),
        *("message_with_tool_calls", "transcript_object", "transcript"),
    ),
    matches=lambda it: it.get("role") in _ROLES,
    read=_read,
    identify=_identify,
    is_partial=_is_update,
)
