"""Amazon Connect: Contact Lens files and segments, and chat transcripts."""

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names, names_of
from voicecache._measure.transcripts.shapes.shape import Shape
from voicecache._measure.transcripts.transcript import Transcript


def _identify(record: Fields) -> Names | None:
    if "Participants" not in record or "Transcript" not in record:
        return None
    return names_of(record.get("CustomerMetadata.ContactId", "ContactId"))


def _segments(record: Fields) -> list[object] | None:
    segments = record.get("Segments")
    if not isinstance(segments, list):
        return None
    return [said for it in segments if (said := Fields(it).get("Transcript"))] or None


def _matches(item: Fields) -> bool:
    return "role" not in item and (
        ("Content" in item and item.get("ParticipantId", "ParticipantRole") is not None)
        or ("AbsoluteTime" in item and "Type" in item)
    )


def _read(item: Fields, transcript: Transcript) -> None:
    if item.get("Type") not in (None, "MESSAGE"):
        return
    role = item.text("ParticipantRole") or _role_of(item.text("ParticipantId"), transcript.record)
    # SYSTEM is the flow's own voice, not a prompt.
    if role.upper() in ("SYSTEM", "CUSTOM_BOT"):
        transcript.add("assistant", [item.text("Content")])
    elif role.upper() == "SUPERVISOR":
        transcript.warn("what a supervisor says is left out")
    else:
        transcript.say(role, item.text("Content"))


def _role_of(participant: str, record: Fields) -> str:
    """Some files have the role itself as the id."""
    listed = (
        it for it in record.each("Participants")[:100] if it.get("ParticipantId") == participant
    )
    return next((it.text("ParticipantRole") for it in listed), participant)


SHAPE = Shape(
    name="Amazon Connect",
    lists=("Transcript", _segments),
    matches=_matches,
    read=_read,
    identify=_identify,
)
