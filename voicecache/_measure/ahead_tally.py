"""What working ahead would gain and spend on recorded calls, by the product's own choices.

A transcript holds no times, so those are modelled: a partial transcript follows each word.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from voicecache._call.ahead.preparation import MAX_STEPS
from voicecache._guesses.budget import FIRST_CREDIT, MAX_CREDIT, earned
from voicecache._guesses.choice import Chooser
from voicecache._guesses.guesser import Guesser
from voicecache._guesses.phrases import Speaker
from voicecache._guesses.words import Wording, Words
from voicecache._measure.figures import Figures, fraction
from voicecache._measure.runtime.dialogue import RecordedTool, RecordedTurn, dialogue
from voicecache._measure.runtime.options import ModelledTimes
from voicecache._measure.tables import ReportTable
from voicecache._measure.transcripts import RecordedCall
from voicecache._model.errors import InputError

#: Each has a guesser of its own, of a quarter of a megabyte.
MAX_TENANTS = 1000
#: When a turn's reply was begun, the earliest first.
_BEGUN = {
    "before_speech": "Before the caller spoke",
    "two_words_early": "Two or more words before the end",
    "one_word_early": "One word before the end",
    "final_transcript": "At the final transcript",
    "not_prepared": "Not prepared",
}


@dataclass(slots=True)
class AheadCounts:
    begun: dict[str, int]
    steps: int = 0
    wasted: int = 0
    wait_ms: float = 0
    saved_ms: float = 0


class _Prepared(NamedTuple):
    #: How many words had been heard, and the steps that were paid for.
    heard: int
    steps: int


@dataclass(slots=True)
class _Tenant:
    guesser: Guesser = field(default_factory=Guesser)
    credit: float = FIRST_CREDIT
    #: A wrong guess is taken to get the reply of the turn before, with its steps.
    other_steps: int = 1


class AheadTally:
    """Each tenant starts knowing nothing."""

    def __init__(
        self, ahead: float, *, locale: str, share_after: int, times: ModelledTimes
    ) -> None:
        self.tenants: defaultdict[str, _Tenant] = defaultdict(_Tenant)
        self._times = times
        self._ahead = ahead
        self._share_after = share_after
        self._wording = Wording(locale, {}, {})
        self.reset()

    def reset(self) -> None:
        """Start counting afresh, with all that has been learned."""
        self._counts = AheadCounts(dict.fromkeys(_BEGUN, 0))

    def add(self, subject: int, call: RecordedCall) -> None:
        tenant = self.tenants[call.tenant]
        if len(self.tenants) > MAX_TENANTS:
            raise InputError(f"--ahead takes at most {MAX_TENANTS:,} tenants; lower --calls")
        recorded, speaker = dialogue(call), Speaker(str(subject), self._share_after, repr)
        said, before = recorded.greeting, ""
        for turn in recorded.turns:
            chooser = Chooser(self._wording)
            chooser.follow(said, before)
            self._settle(tenant, turn, self._listen(tenant, chooser, turn))
            tenant.guesser.learn(chooser.lesson(turn.words), speaker)
            said, before, tenant.other_steps = turn.steps[-1].text, turn.words, _steps_ahead(turn)

    def figures(self) -> Figures:
        counts = self._counts
        turns = sum(counts.begun.values())
        return {
            "budget": self._ahead,
            "turns": turns,
            "begun": {when: fraction(count, turns) for when, count in counts.begun.items()},
            "real_requests": counts.steps,
            "wasted_requests": counts.wasted,
            "modelled_wait_ms": round(counts.wait_ms / max(turns, 1)),
            "modelled_saved_ms": round(counts.saved_ms / max(turns, 1)),
        }

    def _listen(
        self, tenant: _Tenant, chooser: Chooser, turn: RecordedTurn
    ) -> dict[Words, _Prepared]:
        words, right = turn.words.split(), self._same(turn.words)
        prepared: dict[Words, _Prepared] = {}
        for heard in range(len(words) + 1):
            chooser.hear(" ".join(words[:heard]), final=heard == len(words))
            for text, chance in chooser.choose(tenant.guesser, tenant.credit):
                if (same := self._same(text)) in prepared:
                    continue
                wanted, paid = _steps_ahead(turn) if same == right else tenant.other_steps, 0
                while paid < wanted and chooser.admits(tenant.credit, chance):
                    tenant.credit, paid = tenant.credit - 1, paid + 1
                if paid:
                    prepared[same] = _Prepared(heard, paid)
        return prepared

    def _settle(
        self, tenant: _Tenant, turn: RecordedTurn, prepared: dict[Words, _Prepared]
    ) -> None:
        counts, times, steps = self._counts, self._times, len(turn.steps)
        used = prepared.pop(self._same(turn.words), _Prepared(0, 0))
        tenant.credit = min(MAX_CREDIT, tenant.credit + used.steps + steps * earned(self._ahead))
        counts.steps += steps
        counts.wasted += sum(it.steps for it in prepared.values())
        counts.wait_ms += _work_ms(turn, steps, times)
        if not used.steps:
            counts.begun["not_prepared"] += 1
            return
        early = len(turn.words.split()) - used.heard
        when = ("final_transcript", "one_word_early", "two_words_early")[min(early, 2)]
        counts.begun[when if used.heard else "before_speech"] += 1
        lead = 1000 * early / times.words_per_second + times.turn_end_ms
        lead += -times.transcript_ms if used.heard else times.pause_ms
        counts.saved_ms += min(lead, _work_ms(turn, used.steps, times))

    def _same(self, text: str) -> Words:
        return self._wording.same_as(self._wording.split(text))


class AheadSample(AheadTally):
    """Guessing is slow, so where it was not asked for, it is tried on the first calls alone."""

    #: What callers say in all, and in one call.
    _CHARACTERS, _IN_A_CALL = 40_000, 5000
    _TENANTS = 100

    def reset(self) -> None:
        super().reset()
        self._heard = 0

    def add(self, subject: int, call: RecordedCall) -> None:
        if self._heard > self._CHARACTERS:
            return
        heard = sum(len(it.content) for it in call.messages if it.role == "user")
        has_room = call.tenant in self.tenants or len(self.tenants) < self._TENANTS
        if has_room and 0 < heard <= self._IN_A_CALL:
            self._heard += heard
            super().add(subject, call)


def _steps_ahead(turn: RecordedTurn) -> int:
    """A prepared reply goes on through reads, and stops at the proposal of a write."""
    for count, step in enumerate(turn.steps[:MAX_STEPS], 1):
        if not all(RecordedTool(call.name, ()).reads for call in step.calls):
            return count
    return min(len(turn.steps), MAX_STEPS)


def _work_ms(turn: RecordedTurn, steps: int, times: ModelledTimes) -> float:
    """How long the first `steps` take, up to the reply's first sound."""
    total = 0.0
    for count, step in enumerate(turn.steps[:steps]):
        total += times.model_ms + (times.tool_ms if count else 0)
        if step.text:
            return total + times.voice_ms
    return total


def described(figures: Figures) -> list[str | ReportTable]:
    rows = [[title, f"{figures['begun'][when]:.1%}"] for when, title in _BEGUN.items()]
    wasted, real = figures["wasted_requests"], figures["real_requests"]
    saved, wait = figures["modelled_saved_ms"], figures["modelled_wait_ms"]
    return [
        ReportTable([f"Replies begun, with ahead={figures['budget']:g}", "Turns"], rows),
        f"Working ahead wastes {wasted:,} model requests beside {real:,} real ones "
        f"({fraction(wasted, real):.0%} more). Modelled, it saves {saved:,} ms of a mean wait "
        f"of {wait:,} ms after the caller speaks.",
    ]
