"""Vapi's calls, as its API lists them and its end-of-call report sends them.

Their messages are repeated under `artifact`, there also in OpenAI's format and as text.
"""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names, names_of, phone_number
from voicecache._measure.transcripts.shapes.chat import function_call
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import ToolResult, Transcript


def _identify(record: Fields) -> Names | None:
    if not (
        isinstance(record.get("artifact"), dict) or "orgId" in record or record.get("call.orgId")
    ):
        return None
    call = Fields(record.get("call")) if isinstance(record.get("call"), dict) else record
    if not any(it in record for it in ("artifact", "messages", "status", "type")):
        return None
    customer = Fields(record.get("customer") or call.get("customer"))
    subject = customer.get("externalId") or phone_number(customer.get("number"))
    return names_of(call.get("id"), subject or call.get("customerId"), call.get("orgId"))


def _is_partial(record: Fields) -> bool:
    """Every other message to a server has the `artifact` so far."""
    return isinstance(record.get("call"), dict) and record.get("type") not in (
        None,
        "end-of-call-report",
    )


def _read(message: Fields, transcript: Transcript) -> None:
    if message.get("role") == "tool_calls":
        for call in message.each("toolCalls"):
            transcript.propose(function_call(call))
    else:
        transcript.answer(
            ToolResult(
                message.get("result", "error"), message.get("toolCallId"), message.get("name")
            )
        )


SHAPE = Shape(
    name="Vapi",
    lists=(
        "artifact.messages",
        "messages",
        "artifact.messagesOpenAIFormatted",
        "artifact.transcript",
    ),
    matches=lambda it: (
        it.get("role") == "tool_calls"
        or (it.get("role") == "tool_call_result" and "content" not in it)
    ),
    read=_read,
    identify=_identify,
    is_partial=_is_partial,
)
