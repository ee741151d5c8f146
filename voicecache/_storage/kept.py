"""What an operator put in a store, which is neither evicted nor dropped after a rollback.

A record is kept because of its kind, or because it was pinned. It still expires, and a purge
still deletes it.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from voicecache._model.keys import BLANK
from voicecache.ports import Key

SWITCH = "switch"
WITHDRAWAL = "withdrawal"
#: A tenant's table of pinned phrases, their renderings, and the recordings that replace some.
PINS, PINNED_SPEECH, RECORDING = "pins", "pinned", "recording"
SAVINGS = "savings"
KINDS = (SWITCH, WITHDRAWAL, PINS, PINNED_SPEECH, RECORDING, SAVINGS)

#: The list of a tenant's shared speech.
CATALOG = "catalog"
#: These kinds are shared speech where they have no owner, and otherwise private speech.
SPEECH_KINDS = ("speech", "opening", CATALOG)

#: What explains a miss.
TRACE, PURGE_MARKS = "trace", "purged"
#: Which tenant the gateway gave a vendor's response id to.
ISSUED = "issued"
#: Records about entries. They take room and are purged, but no count of entries includes them.
UNCOUNTED = (CATALOG, TRACE, PURGE_MARKS, ISSUED, SAVINGS)

#: The one key that is the same under every secret.
JOURNAL = Key("0" * 32, SWITCH, BLANK, BLANK, "0" * 64)
#: What a store puts there if it knows that it has lost kept records.
LOST = b"lost"


def is_shared_speech(key: Key) -> bool:
    """It is evicted after everything else, and never for private speech."""
    return key.owner == BLANK and key.kind in SPEECH_KINDS


def is_private_speech(key: Key) -> bool:
    return key.owner != BLANK and key.kind in SPEECH_KINDS


@runtime_checkable
class Pinnable(Protocol):
    async def pin(self, keys: Sequence[Key]) -> None:
        """Keep those of these entries that exist, until they expire or are stored again."""

    async def is_pinned(self, key: Key) -> bool: ...

    async def pinned(self, tenant: str) -> Sequence[Key]:
        """The tenant's pinned entries, and perhaps some that are gone."""
