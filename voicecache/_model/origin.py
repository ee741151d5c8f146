"""What a purge needs to know of an entry, sealed beside its value."""

import json
from typing import NamedTuple


class Origin(NamedTuple):
    """An entry that lacks one may hold any words, and may be due to any subject."""

    #: The words that it holds or answers.
    text: str = ""
    #: For a shared entry, the subjects without whom it would not be: see `Keys.contributor`.
    contributors: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Origin":
        text, contributors = json.loads(data)
        return cls(text, tuple(contributors))
