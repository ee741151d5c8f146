"""Recent waits for live audio, which say how long an opening must be held back."""

import math
from collections import deque
from statistics import StatisticsError, linear_regression

_RECENT = 64
#: The share of recent waits that an estimate would have covered. Any higher, and a stall or two
#: would hold back every opening for as long as they are remembered.
_COVERED = 0.9
#: No opening plays ahead of its text until this many replies have shown how long text takes.
MIN_REPLIES = 8
_MAX_SERIES = 512


class Latencies:
    """For each synthesizer's revision, the seconds until it could take over from an opening."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, bool], deque[tuple[int, float]]] = {}

    def record_request(self, revision: str, characters: int, seconds: float) -> None:
        """Counted from a request."""
        self._record((revision, False), characters, seconds)

    def record_reply(self, revision: str, seconds: float) -> None:
        """Counted from the first text of a reply that was still being written."""
        self._record((revision, True), 0, seconds)

    def after_request(self, revision: str, characters: int) -> float:
        """One synthesizer streams and takes the same for any text, and another renders all of
        it first. A line through the recent requests fits both.
        """
        recent = self._series.get((revision, False))
        if not recent:
            return 0.0
        try:
            slope = max(0.0, linear_regression(*zip(*recent, strict=True)).slope)
        except StatisticsError:  # all of one length
            slope = 0.0
        return _high([seconds + slope * (characters - length) for length, seconds in recent])

    def after_first_text(self, revision: str) -> float:
        recent = self._series.get((revision, True), ())
        return _high([seconds for _, seconds in recent]) if len(recent) >= MIN_REPLIES else math.inf

    def clear(self) -> None:
        self._series.clear()

    def _record(self, name: tuple[str, bool], characters: int, seconds: float) -> None:
        self._series[name] = self._series.pop(name, deque(maxlen=_RECENT))
        self._series[name].append((characters, seconds))
        if len(self._series) > _MAX_SERIES:
            del self._series[next(iter(self._series))]


def _high(times: list[float]) -> float:
    return sorted(times)[round(_COVERED * (len(times) - 1))]
