"""Recent waits for live audio, which say how long an opening must be held back."""

import math
import re
from collections import deque
from collections.abc import Hashable, Sequence
from statistics import StatisticsError, linear_regression
from typing import TypeVar

from voicecache._speech.text.opening import openings

T = TypeVar("T")

_RECENT_WAITS = 64
_RECENT_CLAUSES = 16
#: The share of recent waits that an estimate would have covered. Any higher, and a stall or two
#: would hold back every opening for as long as they are remembered.
_COVERED = 0.9
#: The same for a clause of unknown length, which is also judged by what its opening has led to.
_USUAL = 0.8
#: No opening plays ahead of its text until this many replies have shown how long text takes.
MIN_REPLIES = 8
_MAX_SERIES = 4096
_DIGIT = re.compile(r"\d")

#: A text's spoken length, and seconds.
_Wait = tuple[int, float]


class Latencies:
    """For each synthesizer's revision, the seconds until it could take over from an opening."""

    def __init__(self) -> None:
        self._waits: dict[Hashable, deque[_Wait]] = {}
        #: The lengths of the clauses that began with an opening, by a hash that keeps no text.
        self._lengths: dict[Hashable, deque[int]] = {}

    def record_request(self, revision: str, text: str, seconds: float) -> None:
        """Counted from a request."""
        _append(self._waits, (revision, False), (_length(text), seconds), _RECENT_WAITS)

    def record_reply(self, revision: str, text: str, seconds: float) -> None:
        """Counted from the first text of a reply that was still being written."""
        _append(self._waits, (revision, True), (_length(text), seconds), _RECENT_WAITS)

    def record_clause(self, tenant: str, clause: str) -> None:
        """A reply began with this clause."""
        if texts := openings(clause):
            _append(self._lengths, hash((tenant, texts[0])), _length(clause), _RECENT_CLAUSES)

    def after_request(self, revision: str, text: str) -> float:
        recent = self._waits.get((revision, False))
        return _at_length(recent, _length(text)) if recent else 0.0

    def after_first_text(self, revision: str, tenant: str, begun: str) -> float:
        """For a clause of which only the start is known. "Is there anything" is soon over, while
        "Here are some" goes on, so it may be as long as the longest that lately began that way.
        """
        recent = self._waits.get((revision, True), ())
        if len(recent) < MIN_REPLIES:
            return math.inf
        lengths = [
            n for it in openings(begun)[:1] for n in self._lengths.get(hash((tenant, it)), ())
        ]
        usual = _quantile([seconds for _, seconds in recent], _USUAL)
        return max(usual, _at_length(recent, max(*lengths, 0, _length(begun))))


def _length(text: str) -> int:
    """A digit is said as a word, and takes about as long as seven more letters."""
    return len(text) + 7 * len(_DIGIT.findall(text))


def _append(table: dict[Hashable, deque[T]], name: Hashable, item: T, kept: int) -> None:
    table[name] = table.pop(name, deque(maxlen=kept))
    table[name].append(item)
    if len(table) > _MAX_SERIES:
        del table[next(iter(table))]


def _at_length(recent: Sequence[_Wait], length: int) -> float:
    """One synthesizer streams and takes the same for any text, and another renders all of it
    first. A line through the recent waits fits both.
    """
    try:
        slope = max(0.0, linear_regression(*zip(*recent, strict=True)).slope)
    except StatisticsError:  # all of one length
        slope = 0.0
    return _quantile([seconds + slope * (length - each) for each, seconds in recent], _COVERED)


def _quantile(times: list[float], share: float) -> float:
    return sorted(times)[round(share * (len(times) - 1))]
