"""Which replies to prepare for one turn, and when. Calls and `estimate` both run this. No I/O."""

from collections.abc import Iterator, Sequence
from functools import cache

from voicecache._guesses.budget import affords
from voicecache._guesses.guesser import Guesser, Lesson, Partial, cues
from voicecache._guesses.words import Wording, Words

#: The most steps that are prepared on a guess in one turn. A final transcript is no guess.
MAX_GUESSES = 6
#: The chance of what the application expects.
EXPECTED = 0.6
#: Longer partial transcripts are not guessed from, and only a turn's latest are learned from.
MAX_HEARD = 1000
MAX_PARTIALS = 32
#: The time that a right guess saves over waiting for the next transcript, as a share of the most.
#: A reply needs about two words' time. With more words to come only a reply that calls tools
#: gains, and waiting tells more for nothing.
_IF_WHOLE, _IF_ONE_WORD_LEFT, _IF_EARLY = 0.3, 0.55, 0.15
_STOPS = tuple(".?!。？！")
_untrained = cache(Guesser)


class Chooser:
    def __init__(self, wording: Wording) -> None:
        #: What the application thinks that the caller will say.
        self.expected: Sequence[str] = ()
        self.wording = wording
        self._cues: Sequence[int] = ()
        self._followed: tuple[str, str] | None = None
        #: The latest guesses, and what they were made from. Hosts report the same state often.
        self._guessed: list[tuple[Words, float]] = []
        self._guessed_from: object = None
        self._text, self._heard, self._final = "", Partial(), False
        self._partials: list[Partial] = []
        #: The chance with which each utterance was last chosen.
        self._chosen: dict[Words, float] = {}
        self._guesses = 0

    def follow(self, said: str, before: str) -> None:
        """The turn follows what the agent `said`, and what the caller said `before` that."""
        if (said, before) != self._followed:
            self._followed, self._cues = (said, before), cues(said, before, self.wording)

    def start_over(self) -> None:
        """The history has changed, so that what was chosen may be chosen again."""
        self._chosen = {}

    def hear(self, text: str, *, final: bool) -> None:
        """All that the caller has said in this turn so far."""
        if len(text) > MAX_HEARD and not final:
            self._text, self._heard, self._final = text, Partial(), False
            return
        heard = Partial(self.wording.split(text), text.rstrip().endswith(_STOPS))
        if heard.words and not final and heard != self._heard:
            self._partials = [*self._partials[1 - MAX_PARTIALS :], heard]
        self._text, self._heard, self._final = text, heard, final

    def choose(self, guesser: Guesser | None, credit: float) -> list[tuple[str, float]]:
        """The utterances to prepare for now, each with the chance that `admits` should be told."""
        chosen = []
        for text, words, chance in self._options(guesser or _untrained()):
            same = self.wording.same_as(words)
            # It is chosen again only once it is much likelier: its steps may have been refused.
            earlier = self._chosen.get(same, -1)
            if earlier < 1 and chance >= min(1, earlier + 0.15) and affords(credit, chance):
                self._chosen[same] = chance
                chosen.append((text, chance))
        return chosen

    def admits(self, credit: float, chance: float) -> bool:
        """Whether to spend a request on one step of a chosen reply. If so, it is counted."""
        is_guess = chance < 1
        if not affords(credit, chance) or (is_guess and self._guesses >= MAX_GUESSES):
            return False
        self._guesses += is_guess
        return True

    def lesson(self, text: str) -> Lesson:
        """What there is to learn, now that the turn has ended as `text`."""
        return Lesson(self._cues, self._partials, self.wording.split(text), self.wording)

    def _options(self, guesser: Guesser) -> Iterator[tuple[str, Words, float]]:
        heard, text = self._heard.words, " ".join(self._text.split())
        if heard and self._final:
            yield text, heard, 1.0
        if (heard and self._final) or len(self._text) > MAX_HEARD or self._guesses >= MAX_GUESSES:
            return
        for expected in self.expected:
            if (words := self.wording.split(expected))[: len(heard)] == heard:
                yield " ".join(expected.split()), words, EXPECTED
        if (state := (guesser, self._cues, self._heard)) != self._guessed_from:
            self._guessed_from = state
            self._guessed = guesser.guess(self._cues, self._heard, self.wording)[:MAX_GUESSES]
        for words, chance in self._guessed:
            rest = words[len(heard) :]
            # The odds are weighed, as only a wrong guess costs anything.
            worth = chance * _gain(len(rest), guesser.stride, speaking=bool(heard))
            weighed = min(0.99, worth / (worth + 1 - chance))
            yield " ".join((text, *rest) if heard else rest), words, weighed


def _gain(words_left: int, stride: float, *, speaking: bool) -> float:
    if speaking and words_left < 2:
        return _IF_ONE_WORD_LEFT if words_left else _IF_WHOLE
    return 1.0 if words_left - stride < 1.5 else _IF_EARLY
