"""A benchmark as one HTML file, with no script and nothing to fetch."""

import math
import statistics
from collections.abc import Mapping, Sequence
from html import escape

from voicecache._measure.summary import Summary
from voicecache._measure.tables import ReportTable, label, milliseconds

#: The waits of each curve, in seconds.
Curves = Mapping[str, Sequence[float]]

#: Told apart by readers with any colour vision, and by their dashes in print.
_LINES = (
    ("#8a8f98", ""),
    ("#0b84d8", ""),
    ("#e69f00", "7 4"),
    ("#d55e00", "2 4"),
    ("#009e73", "10 4 2 4"),
    ("#cc79a7", "4 4"),
)
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 280, 46, 460, 12, 232
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .25rem } h2 { font-size: 1.05rem; margin: 0 }
.plots { display: grid; gap: 1.5rem 2.5rem; margin: 1.5rem 0;
  grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
svg { overflow: visible } svg text { fill: currentColor; font-size: 12px } .grid { stroke: #8884 }
ul { list-style: none; padding: 0; margin: 0; font-size: .9rem }
li svg { width: 32px; height: 10px; margin-right: .5rem }
.table { overflow-x: auto; margin: 1.5rem 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #8884 }
td { white-space: nowrap } th:first-child { text-align: left; padding-left: 0 }
tbody th { font-weight: normal }
p { overflow-wrap: break-word } .conclusion { font-size: 1.1rem; font-weight: 600 }
.warning { padding: .4rem .75rem; border-left: 4px solid #e69f00; background: #e69f0022 }
@media (max-width: 44rem) {
  table, thead, tbody { display: block } thead th + th { display: none }
  td:empty { visibility: hidden }
  tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(5.2rem, 1fr));
    padding: .3rem 0; border-bottom: 1px solid #8884 }
  td, th { padding: 0 .3rem 0 0; border: 0; text-align: left } th { grid-column: 1 / -1 }
  td { align-content: end; white-space: normal } tbody th { font-weight: 500 }
  td::before { content: attr(data-heading); display: block; font-size: .7rem; opacity: .75 }
  svg text { font-size: 15px }
}
"""


def page(summary: Summary, plots: Mapping[str, Curves], tables: Sequence[ReportTable]) -> str:
    warnings = "".join(f'<p class="warning">{escape(it)}</p>' for it in summary.warnings)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>voicecache bench</title><style>{_STYLE}</style>"
        f"<h1>voicecache bench</h1><p>{escape(summary.source)}</p>{warnings}"
        f'<p class="conclusion">{escape(summary.conclusion)}</p><p>{escape(summary.conditions)}</p>'
        "<p>Each curve shows the share of turns whose caller waited no longer than that. "
        "Higher and further left is better.</p>"
        f'<div class="plots">{"".join(_plot(*each) for each in plots.items())}</div>'
        f"{''.join(map(_table, tables))}</html>\n"
    )


def _plot(title: str, series: Curves) -> str:
    longest = max((wait * 1000 for waits in series.values() for wait in waits), default=0.0)
    step = _round_step(max(longest, 1.0) / 6)
    steps = max(1, math.ceil(longest / step))
    marks, legend = [_axes(step, steps)], []
    for (name, waits), (colour, dashes) in zip(series.items(), _LINES, strict=False):
        if not waits:
            continue
        stroke = f'fill="none" stroke="{colour}" stroke-width="2.2" stroke-dasharray="{dashes}"'
        path = "".join(
            f"H{_x(wait * 1000 / (step * steps)):.1f}V{_y(rank / len(waits)):.1f}"
            for rank, wait in enumerate(sorted(waits), 1)
        )
        marks.append(f'<path class="curve" d="M{_LEFT} {_BOTTOM}{path}" {stroke}/>')
        legend.append(
            f'<li><svg aria-hidden="true"><path d="M0 5H32" {stroke}/></svg>{escape(label(name))}: '
            f"median {milliseconds(statistics.median(waits) * 1000)} ms, turns: {len(waits):,}</li>"
        )
    return (
        f'<section><h2>{title}</h2><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{title}">{"".join(marks)}</svg><ul>{"".join(legend)}</ul></section>'
    )


def _axes(step: float, steps: int) -> str:
    marks = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        marks.append(
            f'<path class="grid" d="M{_LEFT} {_y(share)}H{_RIGHT}"/>'
            f'<text x="{_LEFT - 6}" y="{_y(share) + 4}" text-anchor="end">{share:.0%}</text>'
        )
    for place in range(steps + 1):
        x = f"{_x(place / steps):.1f}"
        marks.append(
            f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>'
            f'<text x="{x}" y="{_BOTTOM + 17}" text-anchor="middle">{place * step:,g}</text>'
        )
    marks.append(f'<text x="{_x(0.5)}" y="{_BOTTOM + 37}" text-anchor="middle">milliseconds</text>')
    return "".join(marks)


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(each * power for each in (1, 2, 5, 10) if each * power >= least)


def _table(table: ReportTable) -> str:
    header = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in table.header)
    rows = "".join(
        f'<tr><th scope="row">{escape(title)}</th>'
        + "".join(
            f'<td data-heading="{escape(heading)}">{escape(cell)}</td>'
            for heading, cell in zip(table.header[1:], cells, strict=True)
        )
        + "</tr>"
        for title, *cells in table.rows
    )
    return f'<div class="table"><table><thead><tr>{header}</thead><tbody>{rows}</table></div>'
