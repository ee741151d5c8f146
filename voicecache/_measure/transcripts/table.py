"""CSV with a row for each message or, where a row has no speaker, for each whole transcript."""

from collections.abc import Callable
from pathlib import Path

from voicecache._io.tables import read_table
from voicecache._measure.transcripts import shapes
from voicecache._measure.transcripts.fields import located
from voicecache._measure.transcripts.json_values import parsed
from voicecache._measure.transcripts.names import HEADINGS, Names, names_of
from voicecache._measure.transcripts.rows import Rows
from voicecache._measure.transcripts.shapes.chat import SPEAKER_FIELDS, TEXT_FIELDS
from voicecache._measure.transcripts.speakers import Speakers
from voicecache._measure.transcripts.transcript import checked
from voicecache._model.errors import InputError

_COLUMNS = {
    **HEADINGS,
    "speaker": SPEAKER_FIELDS,
    "text": (*(it for it in TEXT_FIELDS if it != "value"), "messages", "concatenated transcript"),
    "tool calls": ("tool call", "function call"),
}


def read_rows(
    path: Path,
    rows: Rows,
    speakers: Speakers,
    tenant_field: str | None,
    warn: Callable[[str, str], None],
) -> None:
    tenant = tenant_field or "tenant"
    columns = {name: others for name, others in _COLUMNS.items() if name != "tenant"}
    columns[tenant] = columns.get(tenant, () if tenant_field else HEADINGS["tenant"])
    for line, row in read_table(path, columns, ["subject", tenant, "speaker", "tool calls"]):
        speaker, text, tools = row["speaker"], row["text"], row["tool calls"]
        if not (speaker or text or tools):
            continue
        with located(place := f"{path}, line {line}"):
            names = names_of(row["call"], row["subject"], row[tenant])
            if not names.call and not rows.named:
                raise InputError("the call is missing")
            # Where "from" stands beside a whole transcript, it is a phone number.
            has_speaker = speaker and (speakers.named or speakers.knows(speaker))
            if not (has_speaker or text or tools):
                continue
            if not has_speaker and (whole := shapes.in_text(text, speakers)):
                _add_all(rows, names, whole)
            elif not speaker:
                raise InputError('the speaker is missing, and no line begins "Agent:" or "User:"')
            elif (role := speakers.role(speaker)) == "assistant" and tools.startswith(("[", "{")):
                calls = parsed(tools)
                calls = calls if isinstance(calls, list) else [calls]
                rows.add(names, {"role": speaker, "content": text, "tool_calls": calls})
                continue
            else:
                rows.add_text(names, role, checked(role, text))
        if tools not in ("", "[]", "0"):
            warn(place, "tool calls are counted only as JSON in a row of the agent's")


def _add_all(rows: Rows, names: Names, messages: list[object]) -> None:
    for message in messages:
        if isinstance(message, tuple):
            rows.add_text(names, *message)
        else:
            rows.add(names, message)
