"""What working ahead would gain and spend on recorded calls, by the product's own choices.

A transcript holds no times, so those are the benchmark's: a partial transcript follows each word.
"""

from dataclasses import dataclass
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

_TIMES = ModelledTimes()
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


class AheadTally:
    """One tenant, whose counts start empty."""

    def __init__(self, ahead: float, *, locale: str, share_after: int) -> None:
        self._guesser = Guesser()
        self._ahead = ahead
        self._share_after = share_after
        self._wording = Wording(locale, {}, {})
        self._credit = FIRST_CREDIT
        #: A wrong guess is taken to get the reply of the turn before, with its steps.
        self._other_steps = 1
        self.reset()

    def reset(self) -> None:
        """Start counting afresh, with all that has been learned."""
        self._counts = AheadCounts(dict.fromkeys(_BEGUN, 0))

    def add(self, subject: int, call: RecordedCall) -> None:
        recorded, speaker = dialogue(call), Speaker(str(subject), self._share_after, repr)
        said, before = recorded.greeting, ""
        for turn in recorded.turns:
            chooser = Chooser(self._wording)
            chooser.follow(said, before)
            self._settle(turn, self._listen(chooser, turn))
            self._guesser.learn(chooser.lesson(turn.words), speaker)
            said, before, self._other_steps = turn.steps[-1].text, turn.words, _steps_ahead(turn)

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

    def _listen(self, chooser: Chooser, turn: RecordedTurn) -> dict[Words, _Prepared]:
        words, right = turn.words.split(), self._same(turn.words)
        prepared: dict[Words, _Prepared] = {}
        for heard in range(len(words) + 1):
            chooser.hear(" ".join(words[:heard]), final=heard == len(words))
            for text, chance in chooser.choose(self._guesser, self._credit):
                if (same := self._same(text)) in prepared:
                    continue
                wanted, paid = _steps_ahead(turn) if same == right else self._other_steps, 0
                while paid < wanted and chooser.admits(self._credit, chance):
                    self._credit, paid = self._credit - 1, paid + 1
                if paid:
                    prepared[same] = _Prepared(heard, paid)
        return prepared

    def _settle(self, turn: RecordedTurn, prepared: dict[Words, _Prepared]) -> None:
        counts, steps = self._counts, len(turn.steps)
        used = prepared.pop(self._same(turn.words), _Prepared(0, 0))
        self._credit = min(MAX_CREDIT, self._credit + used.steps + steps * earned(self._ahead))
        counts.steps += steps
        counts.wasted += sum(it.steps for it in prepared.values())
        counts.wait_ms += _work_ms(turn, steps)
        if not used.steps:
            counts.begun["not_prepared"] += 1
            return
        early = len(turn.words.split()) - used.heard
        when = ("final_transcript", "one_word_early", "two_words_early")[min(early, 2)]
        counts.begun[when if used.heard else "before_speech"] += 1
        lead = 1000 * early / _TIMES.words_per_second + _TIMES.turn_end_ms
        lead += -_TIMES.transcript_ms if used.heard else _TIMES.pause_ms
        counts.saved_ms += min(lead, _work_ms(turn, used.steps))

    def _same(self, text: str) -> Words:
        return self._wording.same_as(self._wording.split(text))


def _steps_ahead(turn: RecordedTurn) -> int:
    """A prepared reply goes on through reads, and stops at the proposal of a write."""
    for count, step in enumerate(turn.steps[:MAX_STEPS], 1):
        if not all(RecordedTool(call.name, ()).reads for call in step.calls):
            return count
    return min(len(turn.steps), MAX_STEPS)


def _work_ms(turn: RecordedTurn, steps: int) -> float:
    """How long the first `steps` take, up to the reply's first sound."""
    total = 0.0
    for count, step in enumerate(turn.steps[:steps]):
        total += _TIMES.model_ms + (_TIMES.tool_ms if count else 0)
        if step.text:
            return total + _TIMES.voice_ms
    return total


def described(figures: Figures) -> list[str | ReportTable]:
    rows = [[title, f"{figures['begun'][when]:.1%}"] for when, title in _BEGUN.items()]
    wasted, real = figures["wasted_requests"], figures["real_requests"]
    saved, wait = figures["modelled_saved_ms"], figures["modelled_wait_ms"]
    return [
        ReportTable([f"Replies begun, with ahead={figures['budget']:g}", "Turns"], rows),
        f"Working ahead wastes {wasted:,} model requests beside {real:,} real ones "
        f"({fraction(wasted, real):.0%} more). Modelled, it saves {saved:,} ms of a mean wait "
        f"of {wait:,} ms.",
    ]
