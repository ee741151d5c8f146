"""What the reader of one kind of export provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.names import Names
from voicecache._measure.transcripts.transcript import Part, Transcript


def _nothing(*_: object) -> Any:
    return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """Only what differs from chat messages is given. A call may mix several shapes."""

    name: str
    #: Where a call keeps its messages, the fullest first: a path, or a function that finds them.
    lists: tuple[str | Callable[[Fields], object], ...] = ()
    #: Whether a message is written in this shape, and how it is added to the transcript.
    matches: Callable[[Fields], object] = _nothing
    read: Callable[[Fields, Transcript], None] = _nothing
    #: What a block of a message's content holds, if it is this shape's.
    block: Callable[[Fields], Part | None] = _nothing
    #: The names of a call that this platform exported, even if it has no transcript.
    identify: Callable[[Fields], Names | None] = _nothing
    #: Whether such a record was made while the call went on, so that another will repeat it.
    is_partial: Callable[[Fields], object] = _nothing
