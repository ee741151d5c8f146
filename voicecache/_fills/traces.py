"""What was lately stored for one text, question or tool call, and what that says of a miss.

A trace lists a few variants, such as the same sentence in two voices. It holds checksums and times,
and no words. It has the owner of its entries, so a miss is never compared with another subject's.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from voicecache._model.keys import encode
from voicecache._model.outcomes import Cause
from voicecache._storage.vault import Codec
from voicecache.ports import Key

MAX_VARIANTS = 8
#: The lines of a system prompt that are told apart.
MAX_LINES = 300
_LINE_DIGITS = 4

#: Each part of a request, with its cause and its name for people. The first that differs decides.
_PARTS = {
    "voice": (Cause.VOICE, "the voice"),
    "locale": (Cause.LOCALE, "the locale"),
    "rate": (Cause.RATE, "the sample rate or encoding"),
    "voice_settings": (Cause.VOICE, "a voice setting"),
    "policy": (Cause.REVISION, "the policy revision"),
    "source": (Cause.REVISION, "the source revision"),
    "revision": (Cause.REVISION, "the provider's revision or setup"),
    "instructions": (Cause.REQUEST, "the system prompt"),
    "tools": (Cause.REQUEST, "the list of tools"),
    "settings": (Cause.REQUEST, "a model setting"),
    "permissions": (Cause.REQUEST, "the set of permissions"),
    "history": (Cause.REQUEST, "the history"),
    "request": (Cause.REQUEST, "the request"),
    "epoch": (Cause.INVALIDATED, "the latest write"),
}
#: A runtime's revision is a digest of all its service's settings, so it changes with these.
_IN_REVISION = frozenset({"voice", "locale", "rate"})


class Explanation(NamedTuple):
    cause: Cause
    detail: str


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """What a key was made from, in parts. All of it is plain JSON."""

    #: What makes two requests variants of one: a text, a question, or a tool and its arguments.
    about: object
    #: Named as in `_PARTS`. The instructions are text.
    parts: Mapping[str, object]


class Variant(NamedTuple):
    #: The start of the entry's digest.
    entry: str
    created: float
    expires: float
    parts: dict[str, int]
    #: A short checksum for each line of the instructions. Only a trace's latest variant has them.
    lines: str = ""
    #: Why it was not stored, if it was not.
    refused: str = ""

    @classmethod
    def of(
        cls, key: Key, request: Request, created: float, expires: float, refused: str = ""
    ) -> Self:
        parts = {name: zlib.crc32(encode(value)) for name, value in request.parts.items()}
        lines = str(request.parts.get("instructions", "")).split("\n", MAX_LINES)[:MAX_LINES]
        sums = (f"{zlib.crc32(encode(line)):08x}"[:_LINE_DIGITS] for line in lines)
        return cls(
            entry_name(key), created, expires, parts, "".join(sums) * (len(lines) > 1), refused
        )

    @property
    def forgotten(self) -> float:
        """It outlasts its entry by the entry's own life, or by a day if that is longer."""
        return self.expires + max(self.expires - self.created, 86400)


TRACE: Codec[list[Variant]] = Codec(
    encode, lambda data: [Variant(*it) for it in json.loads(data)], keep=False
)


def entry_name(key: Key) -> str:
    return key.digest[:12]


def with_variant(trace: Sequence[Variant], new: Variant) -> list[Variant]:
    others = [it._replace(lines="") for it in trace if it.entry != new.entry]
    return [*others, new][-MAX_VARIANTS:]


def difference(wanted: Variant, trace: Sequence[Variant]) -> Explanation | None:
    """How a request differs from the variant that is most like it."""
    compared = [(names, it) for it in reversed(trace) if (names := _differing(wanted, it))]
    if not compared:
        return None
    names, nearest = min(compared, key=lambda pair: len(pair[0]))
    if not _IN_REVISION.isdisjoint(names):
        names = [name for name in names if name != "revision"]
    if names == ["epoch"]:
        return Explanation(Cause.INVALIDATED, "a write or an invalidation came since it was stored")
    phrases = []
    for name in names:
        part = _PARTS[name][1]
        if name == "instructions" and (line := _first_other_line(wanted.lines, nearest.lines)):
            part = f"line {line} of {part}"
        restless = len({it.parts.get(name) for it in (wanted, *trace)}) > 2
        phrases.append(f"{part} {'keeps differing' if restless else 'differs'}")
    return Explanation(_PARTS[names[0]][0], ", and ".join(phrases))


def _differing(one: Variant, other: Variant) -> list[str]:
    return [name for name in _PARTS if one.parts.get(name) != other.parts.get(name)]


def _first_other_line(one: str, other: str) -> int | None:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at // _LINE_DIGITS + 1 for at, (a, b) in pairs if a != b), None)
