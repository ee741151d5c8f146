"""What a tenant's callers say, and how they end their sentences: bounded counts, with no I/O.

A phrase is a whole utterance or its last few words. It is counted under a keyed digest, and its
words are kept, and guessed, only once enough subjects have said them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from voicecache._fills.audience import add_hearer
from voicecache._guesses.words import Words
from voicecache._model.origin import UNKNOWN

#: Stands before an utterance's first word. No word is empty.
START = ""
#: The longest utterance and word that are counted, and the lengths of the endings.
MAX_WORDS = 16
MAX_LETTERS = 32
ENDINGS = (2, 3, 4)
#: The phrases that may be guessed, and those that too few have said so far.
MAX_KNOWN = 2048
MAX_WAITING = 6144
#: Counts are halved when one reaches this, so that they follow a change in what callers say.
MAX_COUNT = 1024


@dataclass(frozen=True, slots=True, repr=False)
class Speaker:
    """Who said an utterance, and the rule that it is counted under."""

    #: The subject's digest. None for an anonymous caller.
    who: str | None
    share_after: int
    digest: Callable[[Words], str]


class Phrases:
    def __init__(self) -> None:
        #: For each known phrase, its count and the digests of those who said it first.
        self._known: dict[Words, tuple[float, str]] = {}
        #: The same digests for each phrase that is still waiting, the longest unheard first.
        self._waiting: dict[str, str] = {}
        #: From a known phrase's beginning to its possible rests, with their counts.
        self._rests: dict[Words, dict[Words, float]] = {}

    def __iter__(self) -> Iterator[str]:
        return (" ".join(phrase).strip() for phrase in self._known)

    def continuing(self, heard: Words) -> Iterator[tuple[Words, dict[Words, float]]]:
        """The last words of `heard` that begin known phrases, the most words first."""
        lengths = range(min(len(heard), max(ENDINGS) - 1), 0, -1)
        for last in ((START, *heard), *(heard[-n:] for n in lengths)):
            if rests := self._rests.get(last):
                yield last, rests

    def add(self, words: Words, speaker: Speaker, *, plain: bool) -> None:
        """Count an utterance. A plain one is from a list, and so is no one person's words."""
        whole = [(START, *words)] if len(words) <= MAX_WORDS else []
        for phrase in (*whole, *(words[-n:] for n in ENDINGS if n <= len(words))):
            if phrase in self._known or (plain and phrase[0] == START):
                count, subjects = self._known.get(phrase, (0, ""))
                self._know(phrase, count + 1, subjects)
                if count >= MAX_COUNT:
                    self._keep({it: (n / 2, who) for it, (n, who) in self._known.items()})
            elif speaker.who is not None and max(map(len, phrase)) <= MAX_LETTERS:
                self._wait(phrase, speaker.who, speaker)
        self._trim()
        if len(self._waiting) > MAX_WAITING:
            self._waiting = dict(islice(self._waiting.items(), MAX_WAITING // 8, None))

    def forget(self, who: str) -> bool:
        """Take out what this subject was among the first to say, and say whether there was any."""
        before = len(self._known) + len(self._waiting)
        theirs = {who, UNKNOWN}
        self._keep({it: row for it, row in self._known.items() if not theirs & {*row[1].split()}})
        self._waiting = {it: row for it, row in self._waiting.items() if who not in row.split()}
        return len(self._known) + len(self._waiting) < before

    def counts(self) -> dict[Words, float]:
        """The known phrases, without who said them."""
        return {phrase: count for phrase, (count, _) in self._known.items()}

    def adopt(self, counts: Mapping[Words, float]) -> None:
        """Add phrases that another store knows. Any subject may have been the first to say them."""
        for phrase, count in counts.items():
            if phrase not in self._known:
                self._know(phrase, count, UNKNOWN)
        self._trim()

    def to_json(self) -> Any:
        return {" ".join(phrase): row for phrase, row in self._known.items()}, self._waiting

    @classmethod
    def from_json(cls, data: Any) -> "Phrases":
        phrases = cls()
        known, phrases._waiting = data
        phrases._keep({tuple(text.split(" ")): row for text, row in known.items()})
        return phrases

    def _wait(self, phrase: Words, who: str, speaker: Speaker) -> None:
        digest = speaker.digest(phrase)
        earlier = dict.fromkeys(self._waiting.pop(digest, "").split(), 1.0)
        subjects, enough = add_hearer(earlier, who, speaker.share_after)
        if enough:
            self._know(phrase, len(subjects), " ".join(subjects))
        else:
            self._waiting[digest] = " ".join(subjects)

    def _trim(self) -> None:
        if len(self._known) > MAX_KNOWN:
            latest_first = reversed(self._known.items())
            commonest = sorted(latest_first, key=lambda it: -it[1][0])[: MAX_KNOWN * 7 // 8]
            self._keep(dict(reversed(commonest)))

    def _know(self, phrase: Words, count: float, subjects: str) -> None:
        self._known[phrase] = count, subjects
        for at in range(1, len(phrase) + 1):
            self._rests.setdefault(phrase[:at], {})[phrase[at:]] = count

    def _keep(self, known: dict[Words, tuple[float, str]]) -> None:
        self._known, self._rests = {}, {}
        for phrase, (count, subjects) in known.items():
            self._know(phrase, count, subjects)
