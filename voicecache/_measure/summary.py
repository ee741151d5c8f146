"""What a benchmark says before its tables, in the terminal and on the page alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voicecache._io.printing import printable
from voicecache._measure.figures import Figures
from voicecache._measure.tables import milliseconds

#: With fewer turns than this, the 95th percentile is little more than the slowest turn.
FEW_TURNS = 20


class Summary(NamedTuple):
    source: str
    warnings: Sequence[str]
    conclusion: str
    conditions: str

    def paragraphs(self) -> list[str]:
        return [self.source, *self.warnings, self.conclusion, self.conditions]


def summarize(file: Path | None, turns: int, conclusion: str, conditions: str) -> Summary:
    """Only the file's name is given, as a page gets passed around."""
    warnings = [] if file else ["The calls are made up, so their reuse says nothing about yours."]
    if turns < FEW_TURNS:
        warnings.append(f"Turns measured: only {turns}, which is too few to rely on.")
    name = printable(file.name.encode(errors="replace").decode()) if file else "the sample calls"
    return Summary(f"Measured on {name}.", warnings, conclusion, conditions)


def compared_waits(spread: Figures, baseline: Figures, against: str) -> str:
    """Two spreads in milliseconds, as the end of a sentence."""
    median, usual = spread["p50"], baseline["p50"]
    if median is None or usual is None:
        return "is unknown, as no turn was heard"
    return (
        f"is {milliseconds(median)} ms at the median, against {milliseconds(usual)} ms {against} "
        f"({change(median, usual, 'shorter', 'longer')}), and {milliseconds(spread['p95'])} "
        f"against {milliseconds(baseline['p95'])} ms at p95"
    )


def change(value: float, baseline: float, less: str = "fewer", more: str = "more") -> str:
    if not baseline:
        return more if value else "no change"
    percent = round(100 * (value - baseline) / baseline)
    return f"{abs(percent)}% {less if percent < 0 else more}" if percent else "no change"
