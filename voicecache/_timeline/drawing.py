"""A timeline's marks as an HTML chart: a time axis, and each caller's lanes under it."""

import bisect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import count
from typing import get_args

from voicecache._timeline.marks import Lane, TimelineMark

ALL_CALLERS = "all callers"
#: A longer stretch in which nothing starts or ends is drawn this long.
_LONGEST_IDLE = 6.0
_MAX_LABEL = 90
_TRACK_PIXELS = 1050
_LETTER_PIXELS = 6.9
_ROW_PIXELS = 21


class Axis:
    """Maps time to a percentage of the width, with long idle stretches shortened."""

    def __init__(self, marks: Sequence[TimelineMark]) -> None:
        times = sorted({time for it in marks for time in (it.start, it.end) if time is not None})
        self.origin, self.skips = times[0], list[float]()
        self._times, self._places = [times[0]], [0.0]
        for before, after in zip(times, [*times[1:], times[-1] + 0.05], strict=True):
            playing = after - before > _LONGEST_IDLE and any(
                it.lane == "playback" and it.start <= before < (it.end or 0) for it in marks
            )
            idle = after - before > _LONGEST_IDLE and not playing
            self._times.append(after)
            self._places.append(self._places[-1] + (0.4 if idle else after - before))
            if idle:
                self.skips.append((before + after) / 2)
        self._seconds = self._places[-1]

    def place(self, time: float) -> float:
        after = min(bisect.bisect_right(self._times, time), len(self._times) - 1)
        (t0, t1), (x0, x1) = self._times[after - 1 : after + 1], self._places[after - 1 : after + 1]
        return 100 * (x0 + (x1 - x0) * (time - t0) / (t1 - t0)) / self._seconds

    def when(self, mark: TimelineMark) -> str:
        end = "" if mark.end is None else f" to {mark.end - self.origin:.3f}"
        return f"{mark.start - self.origin:.3f}{end} s"

    def knots(self) -> str:
        return json.dumps([[round(it, 4), round(self.place(it), 3)] for it in self._times])

    def ticks(self) -> Iterator[float]:
        """Round times, far enough apart to label."""
        scale = 10 ** math.floor(math.log10(self._seconds / 10))
        step = next(it * scale for it in (1, 2, 5, 10) if it * scale >= self._seconds / 12)
        last = -math.inf
        for before, after in zip(self._times, self._times[1:], strict=False):
            if (before + after) / 2 not in self.skips:
                for number in count(math.ceil((before - self.origin) / step)):
                    if (time := self.origin + number * step) >= after:
                        break
                    if last + 5 <= self.place(time) <= 97:
                        last = self.place(time)
                        yield time


def chart(marks: Sequence[TimelineMark], callers: Mapping[str, str], axis: Axis) -> Iterator[str]:
    ticks = list(axis.ticks())
    yield f'<div class="scroll" tabindex="0"><div class="chart" data-knots="{axis.knots()}">'
    yield '<div class="lane"><div class="name">seconds</div><div class="track">'
    for time in ticks:
        yield f'<div class="tick" style="left:{axis.place(time):.2f}%">{time - axis.origin:g}</div>'
    yield '</div></div><div class="overlay">'
    yield from _rules("", ticks, axis)
    yield from _rules("skip", axis.skips, axis)
    yield '<div class="playhead" hidden></div></div>'
    groups: dict[str, list[TimelineMark]] = {caller: [] for caller in ("", *callers)}
    for mark in marks:
        groups.setdefault(mark.caller, []).append(mark)
    groups = {caller: own for caller, own in groups.items() if own}
    for caller, own in groups.items():
        yield from _group(caller or ALL_CALLERS, callers.get(caller, ""), own, axis, len(groups))
    yield "</div></div>"


def _rules(kind: str, times: Sequence[float], axis: Axis) -> Iterator[str]:
    for time in times:
        yield f'<div class="{kind}" style="left:{axis.place(time):.2f}%"></div>'


def _group(
    caller: str, about: str, marks: Sequence[TimelineMark], axis: Axis, groups: int
) -> Iterator[str]:
    heading = f"{escape(caller)} <small>{escape(about)}</small>"
    yield f'<div class="group"><h3><span>{heading}</span></h3><div class="overlay">'
    cuts = [it.start for it in marks if it.lane == "caller" and it.tone == "alarm"]
    yield from _rules("cut", cuts, axis)
    yield "</div>"
    # Among several callers each lane repeats the name, as the heading may have scrolled away.
    whose = f"<small>{escape(caller)}</small>" if groups > 1 else ""
    for lane in get_args(Lane):
        if own := [mark for mark in marks if mark.lane == lane]:
            yield f'<div class="lane"><div class="name">{lane}{whose}</div>'
            yield from _track(own, axis)
            yield "</div>"
    yield "</div>"


def _track(marks: Sequence[TimelineMark], axis: Axis) -> Iterator[str]:
    """Each mark goes in the first row where it and its label overlap nothing."""
    row_ends: list[float] = []
    drawn = []
    for mark in marks:
        label = mark.label if len(mark.label) <= _MAX_LABEL else mark.label[:_MAX_LABEL] + "…"
        left = axis.place(mark.start)
        right = left if mark.end is None else axis.place(mark.end)
        length = 100 * (len(label) * _LETTER_PIXELS + 10) / _TRACK_PIXELS
        flipped = left + length > 101 and left > length
        begin, end = (left - length, right) if flipped else (left, max(right, left + length))
        row = next((n for n, taken in enumerate(row_ends) if taken <= begin + 1e-6), len(row_ends))
        row_ends[row : row + 1] = [end]
        drawn.append(
            f'<div class="mark {mark.tone}" title="{axis.when(mark)}: {escape(mark.label)}" '
            f'style="left:{left:.2f}%;width:{right - left:.2f}%;top:{row * _ROW_PIXELS}px"><i></i>'
            f'<span class="{"before" if flipped else ""}">{escape(label)}</span></div>'
        )
    yield f'<div class="track" style="min-height:{len(row_ends) * _ROW_PIXELS}px">'
    yield from drawn
    yield "</div>"
