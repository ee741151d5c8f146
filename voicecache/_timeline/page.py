"""Timelines as one HTML page that loads nothing. Every label is escaped."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from voicecache._timeline.drawing import ALL_CALLERS, Axis, chart
from voicecache._timeline.marks import Timeline

_MAX_MARKS = 600
_LEGEND = {
    "good": "heard, hit or completed",
    "wait": "provider at work, or barrier shut",
    "alarm": "barge-in, revocation or failure",
    "discarded": "submitted, then discarded",
}
_SCRIPT = """
const players = document.querySelectorAll("audio");
for (const audio of players) {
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
  audio.addEventListener("play", () => {
    for (const other of players) if (other !== audio) other.pause();
    follow();
  });
  audio.addEventListener("seeked", follow);
}
"""


def render(title: str, timelines: Sequence[Timeline], summary: str = "") -> str:
    """Timelines with a failed check come first."""
    timelines = sorted(timelines, key=lambda each: not each.failed)
    tone = "alarm" if any(each.failed for each in timelines) else "plain"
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
            f"</head><body><h1>{escape(title)}</h1>",
            f'<p id="summary" class="{tone}">{escape(summary)}</p>' if summary else "",
            f"<nav><ol>{links}</ol></nav>" if len(timelines) > 1 else "",
            f'<p class="legend">{legend}</p>',
            *(part for each in enumerate(timelines, 1) for part in _section(*each)),
            f"<script>{_SCRIPT}</script></body></html>\n",
        ]
    )


def _verdict(timeline: Timeline) -> str:
    return _badge(not timeline.failed) if timeline.checks else ""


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
        axis = Axis(marks)
        yield from chart(marks, timeline.callers, axis)
    for recording in timeline.recordings:
        yield (
            f"<figure><figcaption>What {escape(recording.caller)} heard</figcaption>"
            f'<audio controls data-start="{recording.start:.4f}" '
            f'src="data:audio/wav;base64,{base64.b64encode(recording.wav).decode()}">'
            "</audio></figure>"
        )
    if timeline.checks:
        checks = sorted(timeline.checks, key=lambda check: check[-1])
        yield from _table(
            "checks",
            ("Check", "Expected", "Actual"),
            (
                (f"{_badge(agrees)} {escape(name)}", escape(expected), escape(actual))
                for name, expected, actual, agrees in checks
            ),
        )
    if marks:
        yield "<details><summary>Events as a table</summary>"
        yield from _table(
            "events",
            ("Time", "Caller", "Lane", "Event"),
            (
                (axis.when(it), escape(it.caller or ALL_CALLERS), it.lane, escape(it.label))
                for it in marks
            ),
        )
        yield "</details>"
    yield "</section>"


def _table(kind: str, header: Sequence[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    """The cells are HTML. On a narrow screen each is shown beside its heading."""
    yield f'<table class="{kind}"><thead><tr>{"".join(f"<th>{it}" for it in header)}<tbody>'
    for row in rows:
        cells = zip(header, row, strict=True)
        yield "<tr>" + "".join(f'<td data-heading="{name}">{cell}' for name, cell in cells)
    yield "</table>"
