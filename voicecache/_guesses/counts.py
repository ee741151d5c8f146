"""What callers say after what the agent said: bounded counts, with no I/O.

An utterance is counted under a digest. Its words are kept, and guessed, only once enough subjects
have said them. `estimate --ahead` runs these same functions.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from voicecache._fills.audience import add_hearer
from voicecache._guesses.words import Wording, Words

#: The utterances in one table, and the longest that is counted.
MAX_UTTERANCES = 96
MAX_WORDS = 16
#: Counts are halved at this total, so that they follow a change in what callers say.
MAX_TOTAL = 2048
#: How many observations a wider cue's chance is worth in a narrower one's.
_PRIOR = 2.0
_SENTENCE_END = re.compile(r"(?<=[.?!。？！])\s+")


def cues(said: str, wording: Wording) -> list[str]:
    """What an utterance is counted under, from widest to narrowest: nothing, then the last two
    words, the first three and all of the agent's last sentence.
    """
    words = wording.split(_SENTENCE_END.split(said[-400:].strip())[-1])
    return ["", *(f"{at}:{' '.join(it)}" for at, it in enumerate((words[-2:], words[:3], words)))]


@dataclass(slots=True, repr=False)
class Said:
    count: float = 0
    #: Those who said it first, by their digests.
    subjects: dict[str, float] = field(default_factory=dict)
    #: Empty until it may be guessed.
    words: Words = ()


@dataclass(slots=True, repr=False)
class Counts:
    """The utterances that followed one cue."""

    #: The cue's digest. Cues share a fixed number of tables, and the commoner one keeps it.
    cue: str = ""
    total: float = 0
    utterances: dict[str, Said] = field(default_factory=dict)
    #: How often each beginning of a known utterance went on to some unknown one.
    others: dict[str, float] = field(default_factory=dict)

    def add(self, digest: str, words: Words, who: str | None, share_after: int) -> None:
        """Count an utterance. `who` is None for an anonymous caller.

        With a `share_after` of 0 the words are from a list, and are no one person's.
        """
        self.total += 1
        said = self.utterances.pop(digest, None) or Said()
        said.count += 1
        enough = not share_after
        if who is not None and not (enough or said.words):
            said.subjects, enough = add_hearer(said.subjects, who, share_after, ttl=1)
        if enough:
            said.words = words
        if not said.words:
            for length in range(1, self._longest_shared(words) + 1):
                begun = " ".join(words[:length])
                self.others[begun] = self.others.get(begun, 0) + 1
        if len(self.utterances) >= MAX_UTTERANCES:
            self._forget_rarest()
        if len(words) <= MAX_WORDS:
            self.utterances[digest] = said
        if self.total >= MAX_TOTAL:
            self._halve()

    def following(self, heard: Words) -> tuple[dict[Words, float], float]:
        """The known utterances that begin with `heard`, and the count of all that do."""
        length = len(heard)
        known = {
            it.words: it.count
            for it in self.utterances.values()
            if it.words and it.words[:length] == heard
        }
        others = self.others.get(" ".join(heard), 0)
        return known, (sum(known.values()) + others if heard else self.total)

    def remove(self, digests: Iterable[str]) -> None:
        for digest in digests:
            del self.utterances[digest]
        known = [it.words for it in self.utterances.values()]
        begun = {" ".join(words[: at + 1]) for words in known for at in range(len(words))}
        self.others = {words: count for words, count in self.others.items() if words in begun}

    def to_bytes(self) -> bytes:
        rows = {at: (it.count, [*it.subjects], it.words) for at, it in self.utterances.items()}
        return json.dumps((self.cue, self.total, rows, self.others), separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Counts":
        cue, total, rows, others = json.loads(data)
        utterances = {
            digest: Said(count, dict.fromkeys(subjects, 1), tuple(words))
            for digest, (count, subjects, words) in rows.items()
        }
        return cls(cue, total, utterances, others)

    def _longest_shared(self, words: Words) -> int:
        longest = 0
        for said in self.utterances.values():
            while longest < len(words) and said.words[: longest + 1] == words[: longest + 1]:
                longest += 1
        return longest

    def _forget_rarest(self) -> None:
        """The latest quarter is spared, or a new utterance could never be heard three times."""
        older = list(self.utterances)[: MAX_UTTERANCES * 3 // 4]
        rarest = min(older, key=lambda digest: self.utterances[digest].count)
        if self.utterances[rarest].words:
            self.remove([rarest])
        else:
            del self.utterances[rarest]

    def _halve(self) -> None:
        self.total /= 2
        self.others = {words: count / 2 for words, count in self.others.items()}
        for said in self.utterances.values():
            said.count /= 2


def counts_for(cue: str, held: Counts | None) -> Counts:
    """The table in which to count an utterance, given what its place holds.

    Another cue's table is worn down by one, and keeps the place while it has any count left.
    """
    if held is not None and held.cue != cue:
        held.total -= 1
    return held if held is not None and (held.cue == cue or held.total >= 1) else Counts(cue)


def guess(tables: Sequence[Counts], heard: Words, wording: Wording) -> list[tuple[Words, float]]:
    """What the caller may end up saying, with its chance, the likeliest first."""
    chances: dict[Words, float] = {}
    for table in tables:
        known, total = table.following(heard)
        if total:
            chances = {
                words: (known.get(words, 0) + _PRIOR * chances.get(words, 0)) / (total + _PRIOR)
                for words in chances | known
            }
    merged: defaultdict[Words, float] = defaultdict(float)
    for words, chance in chances.items():
        merged[wording.same_as(words)] += chance
    return sorted(merged.items(), key=lambda pair: (-pair[1], pair[0]))
