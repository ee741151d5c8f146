"""The speech cache's sharing rules applied to text alone, from an empty cache.

Segmenting, folding, openings and counting are the cache's own. Nothing expires or is evicted.
"""

from collections import Counter
from dataclasses import dataclass

from voicecache._fills.audience import add_hearer
from voicecache._speech.text.normalisation import fold, speakable
from voicecache._speech.text.opening import openings
from voicecache._speech.text.segmenter import segment


@dataclass(slots=True)
class SpeechCounts:
    turns: int = 0
    characters: int = 0
    shared_characters: int = 0
    own_characters: int = 0
    shared_starts: int = 0
    own_starts: int = 0
    head_starts: int = 0


class _Audiences:
    """Who has been told each text, until there are enough of them to share it."""

    def __init__(self, share_after: int) -> None:
        self._share_after = share_after
        self._told: dict[str, dict[int, float]] = {}
        #: From a shared text to how it was written.
        self.shared: dict[str, str] = {}

    def has_told(self, key: str, subject: int) -> bool:
        return subject in self._told.get(key, ())

    def tell(self, key: str, text: str, subject: int) -> None:
        if key in self.shared:
            return
        self._told[key], enough = add_hearer(self._told.get(key, {}), subject, self._share_after)
        if enough:
            self.shared[key] = text
            del self._told[key]


class SpeechTally:
    def __init__(self, *, locale: str, share_after: int, head_start: bool) -> None:
        self.counts = SpeechCounts()
        #: How often each shared clause was served.
        self.served: Counter[str] = Counter()
        #: Every synthesized clause is stored for its subject.
        self.own_entries = 0
        self.own_entry_characters = 0
        self._locale = locale
        self._head_start = head_start
        self._clauses = _Audiences(share_after)
        self._openings = _Audiences(share_after)

    @property
    def shared_texts(self) -> list[str]:
        return [*self._clauses.shared.values(), *self._openings.shared.values()]

    def tell(self, subject: int, reply: str) -> None:
        counts, starts_turn, starts_sentence = self.counts, True, True
        counts.turns += 1
        for text, ends_sentence, *_ in segment(reply):
            counts.characters += len(text)
            if speakable(text):
                self._clause(subject, text, starts_turn, starts_sentence)
                starts_turn = starts_sentence = False
            starts_sentence = starts_sentence or ends_sentence

    def _clause(self, subject: int, text: str, starts_turn: bool, starts_sentence: bool) -> None:
        counts, key = self.counts, fold(text, self._locale)
        if (written := self._clauses.shared.get(key)) is not None:
            counts.shared_characters += len(text)
            counts.shared_starts += starts_turn
            self.served[written] += 1
            return
        texts = openings(text) if self._head_start and starts_sentence else []
        keys = [fold(each, self._locale) for each in texts]
        have = max((at for at, it in enumerate(keys, 1) if it in self._openings.shared), default=0)
        # An opening plays before its clause is known, so also where that is an own repeat.
        counts.head_starts += starts_turn and have > 0
        if self._clauses.has_told(key, subject):
            counts.own_characters += len(text)
            counts.own_starts += starts_turn and not have
            return
        if have < len(keys):
            self._openings.tell(keys[have], texts[have], subject)
        self._clauses.tell(key, text, subject)
        self.own_entries += 1
        self.own_entry_characters += len(text)
