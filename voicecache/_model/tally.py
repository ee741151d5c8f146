"""What was saved and spent, counted in memory until the ledger takes it."""

from collections import defaultdict
from collections.abc import Callable

from voicecache._model.outcomes import Source

DAY = 86400
#: A head start is not among these: its whole sentence is still synthesized.
REUSED = frozenset({Source.HIT, Source.JOINED, Source.SIMILAR, Source.APPROVED})
#: The sources that begin without waiting for a provider.
INSTANT = frozenset({Source.HIT, Source.SIMILAR, Source.APPROVED, Source.HEAD_START})

#: By a measure and a kind, such as ("saved", "speech"). `_fills/savings.py` lists the measures.
Counts = defaultdict[tuple[str, str], float]


def output_tokens(characters: int, tokens: int) -> int:
    """An estimate of how many of a step's tokens the model wrote. Only their total is stored."""
    return min(tokens, (characters + 3) // 4)


class Tally:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        #: By tenant, and by days since 1970 in UTC.
        self.days: dict[tuple[str, int], Counts] = {}
        #: Called when a day gets its first count since it was last taken.
        self.on_begun: Callable[[], None] = lambda: None

    def today(self, tenant: str) -> Counts:
        name = tenant, int(self._clock() // DAY)
        counts = self.days.get(name)
        if counts is None:
            counts = self.days[name] = defaultdict(float)
            self.on_begun()
        return counts
