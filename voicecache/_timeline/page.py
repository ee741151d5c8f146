"""Timelines as one HTML page that loads nothing. Every label is escaped."""

import base64
import bisect
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import count
from typing import get_args

from voicecache._timeline.marks import Lane, Timeline, TimelineMark

#: A longer stretch in which nothing starts or ends is drawn this long.
_LONGEST_IDLE = 6.0
_MAX_MARKS = 600
_MAX_LABEL = 90
_TRACK_PIXELS = 1050
_LETTER_PIXELS = 6.9
_ROW_PIXELS = 21
_LEGEND = {
    "good": "heard, hit or completed",
    "wait": "provider at work, or barrier shut",
    "alarm": "barge-in, revocation or failure",
    "discarded": "submitted, then discarded",
}
_SCRIPT = """
for (const audio of document.querySelectorAll("audio")) {
  const chart = audio.closest("section").querySelector(".chart");
  const head = chart.querySelector(".playhead"), knots = JSON.parse(chart.dataset.knots);
  const follow = () => {
    const now = Number(audio.dataset.start) + audio.currentTime;
    const next = knots.findIndex(([time]) => time > now);
    head.hidden = next < 1;
    if (head.hidden) return;
    const [t0, x0] = knots[next - 1], [t1, x1] = knots[next];
    head.style.left = x0 + (x1 - x0) * (now - t0) / (t1 - t0) + "%";
    if (!audio.paused) requestAnimationFrame(follow);
  };
  audio.addEventListener("play", follow);
  audio.addEventListener("seeked", follow);
}
"""


def render(title: str, timelines: Sequence[Timeline]) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; media-src data:; img-src data:; "
        f"script-src 'sha256-{digest}'"
    )
    legend = "".join(
        f'<span class="{tone}"><i></i>{text}</span> ' for tone, text in _LEGEND.items()
    )
    links = "".join(
        f'<li><a href="#t{number}">{escape(each.title)}</a> {_verdict(each)}</li>'
        for number, each in enumerate(timelines, 1)
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{style}</style>',
            f'</head><body><h1>{escape(title)}</h1><p class="legend">{legend}</p>',
            f"<nav><ol>{links}</ol></nav>" if len(timelines) > 1 else "",
            *(part for each in enumerate(timelines, 1) for part in _section(*each)),
            f"<script>{_SCRIPT}</script></body></html>\n",
        ]
    )


def _verdict(timeline: Timeline) -> str:
    if not timeline.checks:
        return ""
    return _badge(all(agrees for *_, agrees in timeline.checks))


def _badge(passed: bool) -> str:
    return '<b class="good">pass</b>' if passed else '<b class="alarm">FAIL</b>'


def _section(number: int, timeline: Timeline) -> Iterator[str]:
    yield f'<section id="t{number}"><h2>{escape(timeline.title)} {_verdict(timeline)}</h2>'
    if timeline.description:
        yield f"<p>{escape(timeline.description)}</p>"
    marks = sorted(timeline.marks, key=lambda mark: mark.start)[:_MAX_MARKS]
    if len(marks) < len(timeline.marks):
        yield f"<p>The first {len(marks)} of {len(timeline.marks):,} events are shown.</p>"
    if marks:
        axis = _Axis(marks)
        yield from _chart(marks, axis)
    for recording in timeline.recordings:
        yield (
            f"<figure><figcaption>What {escape(recording.caller)} heard</figcaption>"
            f'<audio controls data-start="{recording.start:.4f}" '
            f'src="data:audio/wav;base64,{base64.b64encode(recording.wav).decode()}">'
            "</audio></figure>"
        )
    if timeline.checks:
        yield "<table><tr><th>Check<th>Expected<th>Actual<th>"
        for *cells, agrees in timeline.checks:
            yield f"<tr>{''.join(f'<td>{escape(cell)}' for cell in cells)}<td>{_badge(agrees)}"
        yield "</table>"
    if marks:
        yield "<details><summary>Events as a table</summary><table><tr><th>Time<th>Lane<th>Event"
        for mark in marks:
            lane = escape(f"{mark.lane} {mark.caller}")
            yield f"<tr><td>{axis.when(mark)}<td>{lane}<td>{escape(mark.label)}"
        yield "</table></details>"
    yield "</section>"


class _Axis:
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


def _chart(marks: Sequence[TimelineMark], axis: _Axis) -> Iterator[str]:
    ticks = list(axis.ticks())
    cuts = [it.start for it in marks if it.lane == "caller" and it.tone == "alarm"]
    yield f'<div class="scroll" tabindex="0"><div class="chart" data-knots="{axis.knots()}">'
    yield '<div class="lane"><div class="name">seconds</div><div class="track">'
    for time in ticks:
        yield f'<div class="tick" style="left:{axis.place(time):.2f}%">{time - axis.origin:g}</div>'
    yield '</div></div><div class="overlay">'
    for kind, times in (("", ticks), ("skip", axis.skips), ("cut", cuts)):
        for time in times:
            yield f'<div class="{kind}" style="left:{axis.place(time):.2f}%"></div>'
    yield '<div class="playhead" hidden></div></div>'
    for lane in get_args(Lane):
        own = [mark for mark in marks if mark.lane == lane]
        for caller in dict.fromkeys(mark.caller for mark in own) or [""]:
            yield from _lane(lane, caller, [it for it in own if it.caller == caller], axis)
    yield "</div></div>"


def _lane(lane: str, caller: str, marks: Sequence[TimelineMark], axis: _Axis) -> Iterator[str]:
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
    yield f'<div class="lane"><div class="name">{lane}<small>{escape(caller)}</small></div>'
    yield f'<div class="track" style="min-height:{len(row_ends) * _ROW_PIXELS}px">'
    yield from drawn
    yield "</div></div>"
