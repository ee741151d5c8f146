"""Calls from files that have a row, or a JSON object, for each message."""

import json
from collections.abc import Iterator

from voicecache._measure.transcripts import json_values
from voicecache._measure.transcripts.names import Names
from voicecache._measure.transcripts.speakers import Role
from voicecache._model.errors import InputError


class Rows:
    """Rows of different calls may be mixed, and a call may be named on its first row only."""

    def __init__(self) -> None:
        # A role and a text, or no role and JSON, each followed by a NUL, which no file holds.
        # Objects take far more room.
        self._calls: dict[tuple[str, str], bytearray] = {}
        self._subjects: dict[tuple[str, str], str] = {}
        self._tenants: dict[str, str] = {}
        self._call = ""
        self._has_agent = False

    @property
    def named(self) -> bool:
        """Whether any row has named its call."""
        return bool(self._call)

    def add(self, names: Names, message: object) -> None:
        self._has_agent = True
        self._add(names, f"\0{json.dumps(message, separators=(',', ':'))}\0")

    def add_text(self, names: Names, role: Role, text: str) -> None:
        self._has_agent = self._has_agent or role == "assistant"
        self._add(names, f"{role}\0{text}\0")

    def take(self) -> Iterator[tuple[Names, list[object]]]:
        """Each call with its messages: a pair of role and text, or what `add` was given."""
        for key in list(self._calls):
            cells = self._calls.pop(key).decode().split("\0")
            messages = map(self._message, cells[:-1:2], cells[1::2])
            yield Names(key[0], self._subjects.pop(key, ""), key[1]), list(messages)

    def _message(self, role: str, text: str) -> object:
        # Where "system" is the only one who talks to the user, it is the agent and not a prompt.
        if role == "system" and not self._has_agent:
            return "assistant", text
        return (role, text) if role else json.loads(text)

    def _add(self, names: Names, cells: str) -> None:
        self._call = call = names.call or self._call
        if names.tenant:
            if call not in self._tenants and (call, "") in self._calls:
                raise InputError("an earlier row of this call has no tenant")
            self._tenants[call] = names.tenant
        key = call, self._tenants.get(call, "")  # two tenants may number their calls alike
        said = self._calls.setdefault(key, bytearray())
        said += cells.encode()
        if len(said) > json_values.MAX_CALL:
            raise InputError(f"this call is larger than {json_values.MAX_CALL:,} bytes")
        if names.subject and self._subjects.setdefault(key, names.subject) != names.subject:
            raise InputError("an earlier row gives this call another subject")
