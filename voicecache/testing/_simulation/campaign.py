"""Many runs, and their tally. Its memory does not grow with their number."""

from collections.abc import Iterable
from typing import NamedTuple

from voicecache._model.outcomes import Outcome
from voicecache._timeline.marks import Timeline
from voicecache.testing._simulation import sweep
from voicecache.testing._simulation.chart import chart
from voicecache.testing._simulation.expectations import check
from voicecache.testing._simulation.log import RunLog
from voicecache.testing._simulation.oracle import judge
from voicecache.testing._simulation.seeds import simulate
from voicecache.testing._simulation.windows import WINDOWS

MAX_FINDINGS = 100
MAX_TIMELINES = 20


class Finding(NamedTuple):
    seed: int | None
    run: str
    invariant: int
    detail: str


class Campaign:
    def __init__(self, *, charts: bool = False) -> None:
        self.runs = self.failed = 0
        self.turns = {outcome.value: 0 for outcome in Outcome}
        #: The runs that reached each window.
        self.windows = dict.fromkeys(WINDOWS, 0)
        self.findings: list[Finding] = []
        self._charts = charts
        self._failures: list[Timeline] = []
        self._passes: list[Timeline] = []

    def seeds(self, seeds: Iterable[int]) -> None:
        for seed in seeds:
            self._add(simulate(seed), seed)

    def sweep(self) -> None:
        for upset in sweep.UPSETS:
            for log in sweep.sweep(upset):
                self._add(log, None)

    def timelines(self) -> list[Timeline]:
        return (self._failures + self._passes)[:MAX_TIMELINES]

    def _add(self, log: RunLog, seed: int | None) -> None:
        violations = judge(log)
        self.runs += 1
        self.failed += bool(violations)
        if len(self.findings) < MAX_FINDINGS:
            self.findings += [Finding(seed, log.scenario.title, *it) for it in violations]
        for window in +log.windows:
            self.windows[window] += 1
        for turn in log.turns:
            if turn.result is not None:
                self.turns[turn.result.outcome] += 1
        kept = self._failures if violations else self._passes
        if self._charts and len(kept) < MAX_TIMELINES:
            kept.append(chart(log, check(log)[-1:]))
