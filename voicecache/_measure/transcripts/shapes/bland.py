"""Bland's call details, where each phrase names its speaker as `user`."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names, names_of, phone_number
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import Transcript


def _identify(record: Fields) -> Names | None:
    own = ("transcripts", "concatenated_transcript", "queue_status")
    if "call_id" not in record or "messages" in record or not any(it in record for it in own):
        return None
    number = record.get("from" if record.get("inbound") else "to") if "inbound" in record else None
    return names_of(record.get("call_id"), phone_number(number))


def _read(phrase: Fields, transcript: Transcript) -> None:
    if phrase.get("user") == "agent-action":
        transcript.warn(
            "Bland's agent actions have no arguments or results, and are not counted as tool calls"
        )
    else:
        transcript.say(phrase.get("user"), phrase.text("text"))


SHAPE = Shape(
    name="Bland",
    lists=("transcripts", "concatenated_transcript"),
    matches=lambda it: "text" in it and it.text("user") and it.get("role", "speaker") is None,
    read=_read,
    identify=_identify,
)
