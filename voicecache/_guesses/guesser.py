"""How a caller's turn is likely to end, from what the agent said and the words so far. No I/O.

The candidates are the known phrases that continue those words, and the words as they stand. A
softmax regression, trained after each turn, shares the chance between them and "something else".
Its features are hashed into a fixed number of weights, which hold no words.
"""

import heapq
import json
import math
import operator
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from voicecache._guesses.phrases import START, Phrases, Speaker
from voicecache._guesses.words import Wording, Words

WEIGHTS = 2**15
MODEL_BYTES = 8 * WEIGHTS
#: The most candidates before the caller speaks, and for each run of last words after that.
_AT_FIRST, _LATER = 32, 5
#: The odds, before any learning, that a partial transcript is whole: without a stop, and with one.
_ODDS_OF_ENDING = 0.02, 0.7
#: AdaGrad's rates. A weight's sum of squared errors is capped, so that it never stops learning.
_RATE, _CUE_RATE, _MAX_SQUARES = 0.15, 0.05, 100.0
_SOMETHING_ELSE = 0x5A5A
_SENTENCE_END = re.compile(r"(?<=[.?!。？！])\s+")


class Partial(NamedTuple):
    """A transcript that is not final."""

    words: Words = ()
    #: It ends with a full stop or the like.
    stopped: bool = False


@dataclass(frozen=True, slots=True, repr=False)
class Lesson:
    """A turn as it went."""

    cues: Sequence[int]
    partials: Sequence[Partial]
    words: Words
    wording: Wording


class _Ending(NamedTuple):
    words: Words
    #: From the counts alone, against "something else".
    odds: float
    features: Sequence[int]
    #: Stands for it beside each cue.
    name: int


def cues(said: str, before: str, wording: Wording) -> Sequence[int]:
    """The features of what the agent `said`, and of what the caller said `before` that."""
    said = said[-400:].strip()
    last = wording.split(_SENTENCE_END.split(said)[-1])
    earlier = wording.same_as(wording.split(before[-100:]))
    forms = (last, last[:1], last[:2], last[:3], last[-1:], last[-2:], (said[-1:],))
    return [
        *_features(map(_number, (*forms, earlier[:1], earlier[-1:]))),
        *(_number((word,)) % WEIGHTS for word in dict.fromkeys(wording.split(said)[-24:])),
    ]


class Guesser:
    def __init__(self, locale: str = "") -> None:
        #: Its key does not show this, and an export needs it.
        self.locale = locale
        self.phrases = Phrases()
        #: How many words a new transcript brings, of late.
        self.stride = 1.0
        self._weights = array("f", bytes(4 * WEIGHTS))
        self._squares = array("f", bytes(4 * WEIGHTS))

    def guess(
        self, cues: Sequence[int], heard: Partial, wording: Wording
    ) -> list[tuple[Words, float]]:
        """What the caller may end up saying, with its chance, the likeliest first."""
        candidates = self._candidates(heard, wording)
        chances = zip(candidates[:-1], self._chances(candidates, cues), strict=False)
        return sorted(((it.words, chance) for it, chance in chances), key=lambda pair: -pair[1])

    def learn(self, lesson: Lesson, speaker: Speaker) -> None:
        wording, words = lesson.wording, lesson.words
        if not words:
            return
        same, errors = wording.same_as(words), list[tuple[_Ending, float]]()
        for heard in (Partial(), *lesson.partials):
            candidates = self._candidates(heard, wording)
            right = [wording.same_as(it.words) == same for it in candidates[:-1]]
            right.append(not any(right))
            chances = self._chances(candidates, lesson.cues)
            errors += zip(candidates, map(operator.sub, right, chances), strict=True)
        # Only now, or the later partials would be judged by weights that have seen the answer.
        for candidate, error in errors:
            if abs(error) >= 0.01:
                self._adjust(candidate.features, error, _RATE)
                self._adjust([candidate.name ^ cue for cue in lesson.cues], error, _CUE_RATE)
        self.phrases.add(words, speaker, plain=wording.is_plain(words))
        if len(words) > 1:
            self.stride += (len(words) / (len(lesson.partials) + 1) - self.stride) / 8

    def to_bytes(self) -> bytes:
        rest = json.dumps((self.stride, self.phrases.to_json(), self.locale), separators=(",", ":"))
        return self.model + rest.encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Guesser":
        stride, phrases, *locale = json.loads(data[MODEL_BYTES:])
        guesser = cls(*locale)
        guesser.model, guesser.stride = data[:MODEL_BYTES], stride
        guesser.phrases = Phrases.from_json(phrases)
        return guesser

    @property
    def model(self) -> bytes:
        """The weights, and then the sum of squared errors of each, as 32-bit floats."""
        return b"".join((self._weights, self._squares))

    @model.setter
    def model(self, data: bytes) -> None:
        numbers = array("f", data)
        self._weights, self._squares = numbers[:WEIGHTS], numbers[WEIGHTS:]

    def _candidates(self, heard: Partial, wording: Wording) -> list[_Ending]:
        """No two are the same words. The last is "something else"."""
        words, found = heard.words, dict[Words, _Ending]()
        continuing = list(self.phrases.continuing(words))
        for last, rests in continuing:
            trust = 1 if last[0] == START else len(last) / 3
            total = sum(rests.values()) + 2
            for rest in heapq.nlargest(
                _LATER if words else _AT_FIRST, rests, key=rests.__getitem__
            ):
                same, odds = wording.same_as(words + rest), trust * rests[rest] / total
                if (earlier := found.get(same)) is not None:
                    found[same] = earlier._replace(odds=earlier.odds + odds)
                else:
                    found[same] = _candidate(heard, last, rest, rests[rest], odds, wording)
        if words and (same := wording.same_as(words)) not in found:
            found[same] = _candidate(heard, (), (), 0, _ODDS_OF_ENDING[heard.stopped], wording)
        last = continuing[0][0] if continuing else ()
        sizes = min(len(words), 8), _overlap(last), heard.stopped
        features = _features((*sizes, *map(_number, (last, last[-1:], last[-2:]))))
        return [*found.values(), _Ending((), 1, features, _SOMETHING_ELSE)]

    def _chances(self, candidates: Sequence[_Ending], cues: Sequence[int]) -> list[float]:
        weights, odds = self._weights, []
        for _, prior, features, name in candidates:
            score = sum([weights[at] for at in features] + [weights[name ^ cue] for cue in cues])
            odds.append(prior * math.exp(max(-30, min(30, score))))
        total = sum(odds)
        return [it / total for it in odds]

    def _adjust(self, features: Sequence[int], error: float, rate: float) -> None:
        weights, squares, squared, step = self._weights, self._squares, error**2, error * rate
        for at in features:
            if squares[at] < _MAX_SQUARES:
                squares[at] += squared
            weights[at] += step / math.sqrt(1 + squares[at])


def _candidate(
    heard: Partial, last: Words, rest: Words, count: float, odds: float, wording: Wording
) -> _Ending:
    """The words heard and then `rest`, which has followed their `last` ones `count` times."""
    words, overlap, ending = heard.words + rest, _overlap(last), _number(rest)
    forms = (
        (overlap, min(len(rest), 4), not heard.words, heard.stopped),
        (overlap, int(count).bit_length(), not rest),
        (min(len(heard.words), 8), min(len(rest), 3)),
        (_number(last), ending),
        (_number(heard.words[-1:]), ending),
        (ending, heard.stopped),
    )
    name = wording.same_as(words) if wording.is_plain(words) else words[-2:] if rest else ()
    return _Ending(words, odds, _features(forms), _number(name) % WEIGHTS)


def _overlap(last: Words) -> int:
    """How many of the words heard a phrase begins with. All of them is -1."""
    return -1 if last[:1] == (START,) else len(last)


def _number(words: Words) -> int:
    return crc32(" ".join(words).encode(errors="replace"))


def _features(forms: Iterable[int | tuple[int, ...]]) -> list[int]:
    """Unlike that of a string, the hash of numbers is the same in every process."""
    return [hash(form) % WEIGHTS for form in enumerate(forms)]
