"""What a purge needs to know of an entry, and of the reply that is making entries."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from voicecache.ports import Key

#: In place of the contributors or the written form of an imported entry, which no archive holds,
#: and of a renewed one's written form. It stands for every subject, or for every text.
UNKNOWN = "*"


class Origin(NamedTuple):
    """Sealed beside a value. An entry without one may hold any words, and be due to anyone."""

    #: The words that it holds or answers.
    text: str = ""
    #: For a shared entry, the subjects without whom it would not be: see `Keys.contributor`.
    contributors: tuple[str, ...] = ()
    #: For speech that a runtime's transform changed, the reply as it was written. This is only for
    #: a purge to search: even beside a shared clip it may hold one caller's private words.
    written: str = ""

    def to_bytes(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Origin":
        text, contributors, written = json.loads(data)
        return cls(text, tuple(contributors), written)


@dataclass(slots=True, repr=False, eq=False)
class Lineage:
    """What all the steps, reads and sentences of one reply have in common.

    A host that gives a reply several gates gives them one lineage.
    """

    #: The reply's first lookup and the purge fence that it read, if the store gave one. Nothing of
    #: the reply is stored once that fence has changed, whatever fence a later lookup reads.
    first_read: tuple[Key, Any] | None = None
    #: The text so far, before a runtime's transforms. Empty where there are none.
    written: str = ""
    #: The call's `PreparedFills`, if it works ahead, and whether this reply is such work.
    prepared: Any = None
    ahead: bool = False
    #: The tasks that count this reply's hearer, and share what enough have heard.
    counting: tuple[Any, ...] = ()

    def saw(self, key: Key, fence: object) -> None:
        if self.first_read is None:
            self.first_read = key, fence

    def written_form(self, spoken: str) -> str:
        """What to keep in `Origin.written`."""
        unchanged = not self.written or _letters(spoken) in _letters(self.written)
        return "" if unchanged else self.written


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
