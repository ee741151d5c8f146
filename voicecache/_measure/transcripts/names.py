"""Which call a record is, and whose."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from voicecache._measure.transcripts.fields import Fields
from voicecache._model.context import MAX_NAME
from voicecache._model.errors import InputError

Headings = Mapping[str, Sequence[str]]

#: What else each may be called, as a column or as a field.
HEADINGS: Headings = {
    "call": (
        *("call id", "call sid", "conversation", "conversation id", "session", "session id"),
        *("dialogue id", "dialog id", "chat id", "thread id", "contact id"),
    ),
    "subject": ("subject id", "caller id", "customer id", "user id", "account id"),
    "tenant": ("tenant id", "tenant name"),
}


class Names(NamedTuple):
    call: str = ""
    subject: str = ""
    tenant: str = ""

    def before(self, others: "Names") -> "Names":
        """These, with the others where one is missing."""
        return Names(*(ours or theirs for ours, theirs in zip(self, others, strict=True)))


def names_of(call: object = None, subject: object = None, tenant: object = None) -> Names:
    return Names(*map(_identifier, Names._fields, (call, subject, tenant)))


def named_in(record: Fields, tenant_field: str | None) -> Names:
    """From a record's own fields. Platforms keep an application's fields under `metadata`."""
    holders = [record]
    if metadata := record.get("metadata", "call.metadata"):
        holders.append(Fields(metadata))

    def value(name: str, paths: Sequence[str]) -> object:
        for holder in holders[:1] if name == "call" else holders:
            for path in paths:
                found = holder.get(path)
                if isinstance(found, dict):
                    found = Fields(found).get("id", "name")
                # "conversation" may be the list of messages.
                if found not in (None, "") and not (name == "call" and isinstance(found, list)):
                    return found
        return None

    paths = {name: (name, *others) for name, others in HEADINGS.items()}
    if tenant_field:
        paths["tenant"] = (tenant_field,)
    return names_of(*map(value, paths, paths.values()))


def phone_number(number: object) -> object:
    """Callers who withhold their number are all "anonymous" or the like, but not one person."""
    return number if any(map(str.isdigit, str(number or ""))) else None


def _identifier(name: str, value: object) -> str:
    if isinstance(value, float) and (value.is_integer() or value != value):
        value = int(value) if value.is_integer() else None  # how data frames write 7 and nothing
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError(f'"{name}" must be a string or a whole number')
    text = "" if value is None else unicodedata.normalize("NFKC", str(value)).strip()
    if len(text) > MAX_NAME:
        raise InputError(f'"{name}" is longer than {MAX_NAME} characters')
    return text
