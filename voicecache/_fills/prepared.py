"""A call's own cache: fills that were started before its turn asked for them.

They are joined by nobody else, and stored only once a real turn has taken them. A fill is held
under its key and its purge fence, so a purge, a write or a change of context makes it unreachable.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from voicecache._model.errors import Refused
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Outcome

if TYPE_CHECKING:
    from voicecache._fills.fills import Fill, Job, Reader

MAX_HELD = 32
MAX_AGE = 120.0

#: Told the preparing reply's lineage, the kind, "prepared", "used" or "wasted", the seconds that
#: it saved, and the characters, tokens or calls that it wasted.
OutcomeCallback = Callable[[Lineage, str, str, float, int], None]


class PreparedFills:
    def __init__(self, report: OutcomeCallback) -> None:
        self._report = report
        #: A reader for each, which reads nothing and keeps the fill from being abandoned.
        self._held: dict[Hashable, tuple[Reader[Any], Lineage]] = {}

    def find(self, job: "Job[Any]") -> "Fill[Any] | None":
        if job.slot not in self._held:
            return None
        fill = self._held[job.slot][0].fill
        if self.holds(job.slot) and fill.age < min(job.max_age, MAX_AGE):
            return fill
        self._release(job.slot, "wasted")
        return None

    def holds(self, slot: Hashable) -> bool:
        """A fill that failed or was cut short is not worth a turn, which can ask again."""
        if slot not in self._held:
            return False
        fill = self._held[slot][0].fill
        return fill.error is None and not (fill.done and fill.done.truncated)

    def keys(self, kind: str) -> list[Any]:
        """The keys of the slots that hold such a fill."""
        jobs = (reader.fill.job for reader, _ in self._held.values())
        return [job.slot[0] for job in jobs if job.kind == kind and job.slot]

    def give_way(self, job: "Job[Any]") -> None:
        """A real turn needs the voice, which may take one request at a time."""
        for slot, (reader, _) in list(self._held.items()):
            if job.kind == reader.fill.job.kind == "speech" and reader.fill.done is None:
                reader.fill.fail(Refused(Outcome.INTERRUPTED, "superseded"), "abandoned")
                self._release(slot, "wasted")

    def hold(self, reader: "Reader[Any]", lineage: Lineage) -> None:
        job = reader.fill.job
        if len(self._held) >= MAX_HELD:
            self._release(next(iter(self._held)), "wasted")
        self._held[job.slot] = reader, lineage
        self._report(lineage, job.kind, "prepared", 0.0, 0)

    def taken(self, job: "Job[Any]") -> None:
        """A real turn is now reading the fill that `find` gave."""
        self._release(job.slot, "used")

    def drop(self, unwanted: Callable[[Lineage, str], bool]) -> None:
        """`unwanted` gets the lineage that prepared each fill, and its kind."""
        for slot, (reader, lineage) in list(self._held.items()):
            if unwanted(lineage, reader.fill.job.kind):
                self._release(slot, "wasted")

    def _release(self, slot: Hashable, outcome: str) -> None:
        reader, lineage = self._held.pop(slot)
        fill = reader.fill
        saved = min(fill.age, fill.first_item) if outcome == "used" else 0.0
        wasted = fill.waste() if outcome == "wasted" else 0
        reader.close()
        self._report(lineage, fill.job.kind, outcome, saved, wasted)
