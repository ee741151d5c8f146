"""The speech cache's rules applied to text alone, from an empty cache.

Segmenting, folding, openings, counting and the choice of clauses are the cache's own functions. The
voice has word times, each reply is streamed by a model, and nothing expires or is evicted.
"""

import math
from collections import Counter
from dataclasses import dataclass

from voicecache._fills.audience import add_hearer
from voicecache._measure.hash_map import HashMap
from voicecache._speech.policy import next_run
from voicecache._speech.text.normalisation import fold, speakable
from voicecache._speech.text.opening import opening_groups
from voicecache._speech.text.segmenter import Clause, segment


@dataclass(slots=True)
class SpeechCounts:
    turns: int = 0
    characters: int = 0
    shared_characters: int = 0
    own_characters: int = 0
    shared_starts: int = 0
    own_starts: int = 0
    head_starts: int = 0

    @property
    def starts(self) -> int:
        return self.shared_starts + self.own_starts + self.head_starts


class _Audiences:
    """Who has been told each text, until there are enough of them to share it.

    Most texts are said once, so a text is kept as its hash, and its first hearer apart from others.
    """

    def __init__(self, share_after: int) -> None:
        self._share_after = share_after
        self._first = HashMap()
        self._told: dict[int, tuple[int, ...]] = {}
        #: From a shared text to how it was written.
        self.shared: dict[int, str] = {}

    def has_told(self, key: int, subject: int) -> bool:
        return subject in self._hearers(key)

    def tell(self, key: int, text: str, subject: int) -> None:
        if key in self.shared:
            return
        told = dict.fromkeys(self._hearers(key), math.inf)
        told, enough = add_hearer(told, subject, self._share_after)
        if enough:
            self.shared[key] = text
            self._told.pop(key, None)
        elif len(told) == 1:
            self._first[key] = subject
        else:
            self._told[key] = tuple(told)

    def _hearers(self, key: int) -> tuple[int, ...]:
        if key in self._told:
            return self._told[key]
        return () if (first := self._first.get(key)) is None else (first,)


class SpeechTally:
    def __init__(
        self, *, locale: str, share_after: int, head_start: bool, one_context: bool
    ) -> None:
        self.counts = SpeechCounts()
        #: How often each shared clause was served.
        self.served: Counter[str] = Counter()
        #: Every synthesized clause is stored for its subject.
        self.own_entries = 0
        self.own_entry_characters = 0
        self._locale = locale
        self._tenant = ""
        self._head_start = head_start
        self._one_context = one_context
        self._clauses = _Audiences(share_after)
        self._openings = _Audiences(share_after)

    @property
    def shared_texts(self) -> list[str]:
        return [*self._clauses.shared.values(), *self._openings.shared.values()]

    def tell(self, tenant: str, subject: int, reply: str) -> bool:
        """Whether the reply's first sound comes from the cache."""
        self._tenant, starts = tenant, self.counts.starts
        clauses = segment(reply, locale=self._locale)
        self.counts.turns += 1
        self.counts.characters += sum(len(clause.text) for clause in clauses)
        starts_turn, in_context, synthesized = True, False, []
        for sentence in _sentences(clauses):
            at = 0
            while at < len(sentence) and not in_context:
                rest = sentence[at:]
                stored = [self._is_stored(subject, clause) for clause in rest]
                run = next_run(
                    [it.text for it in rest], stored, None, one_context=self._one_context
                )
                count, hit = run or (len(rest), False)
                if hit:
                    self._serve(rest[0], starts_turn)
                else:
                    if at == 0:
                        self._open(subject, rest[0], stored[0], starts_turn)
                    synthesized += rest[:count]
                    in_context = self._one_context
                at, starts_turn = at + count, False
            synthesized += sentence[at:]
        for clause in synthesized:
            if clause.reusable and not self._is_stored(subject, clause):
                self._clauses.tell(self._key(clause.standalone), clause.text, subject)
                self.own_entries += 1
                self.own_entry_characters += len(clause.text)
        return self.counts.starts > starts

    def _key(self, text: str) -> int:
        return hash((self._tenant, fold(text, self._locale)))

    def _is_stored(self, subject: int, clause: Clause) -> bool:
        key, clauses = self._key(clause.standalone), self._clauses
        return clause.reusable and (key in clauses.shared or clauses.has_told(key, subject))

    def _serve(self, clause: Clause, starts_turn: bool) -> None:
        counts = self.counts
        if (written := self._clauses.shared.get(self._key(clause.standalone))) is None:
            counts.own_characters += len(clause.text)
            counts.own_starts += starts_turn
        else:
            counts.shared_characters += len(clause.text)
            counts.shared_starts += starts_turn
            self.served[written] += 1

    def _open(self, subject: int, first: Clause, stored: bool, starts_turn: bool) -> None:
        """A sentence is synthesized from its start. A stored first clause is its opening."""
        if not self._head_start:
            return
        groups = [] if stored else opening_groups(first.standalone)
        have = any(self._tell_opening(subject, texts) for texts in groups)
        if have or self._key(first.standalone) in self._clauses.shared:
            self.counts.head_starts += starts_turn
        elif stored:
            self.counts.own_starts += starts_turn

    def _tell_opening(self, subject: int, texts: list[str]) -> bool:
        """Count toward the shortest that is not shared, and say whether one was."""
        keys = [self._key(each) for each in texts]
        have = max((at for at, it in enumerate(keys, 1) if it in self._openings.shared), default=0)
        if have < len(keys):
            self._openings.tell(keys[have], texts[have], subject)
        return have > 0


def _sentences(clauses: list[Clause]) -> list[list[Clause]]:
    sentences: list[list[Clause]] = [[]]
    for clause in clauses:
        if speakable(clause.text):
            sentences[-1].append(clause)
        if clause.ends_sentence:
            sentences.append([])
    return sentences
