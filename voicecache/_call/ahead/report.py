"""What was prepared for a turn, and what came of it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class AheadReport:
    """The model requests made ahead of a turn, and the seconds that all its prepared work saved."""

    prepared: int = 0
    used: int = 0
    saved: float = 0.0

    @property
    def wasted(self) -> int:
        return self.prepared - self.used


class Tally:
    def __init__(self) -> None:
        self.report = AheadReport()

    def add(self, kind: str, outcome: str, saved: float) -> None:
        before, step = self.report, kind == "response"
        self.report = AheadReport(
            prepared=before.prepared + (step and outcome == "prepared"),
            used=before.used + (step and outcome == "used"),
            saved=before.saved + saved,
        )
