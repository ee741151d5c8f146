"""One file of approved answers, ready to match questions. Everything here blocks."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

from voicecache._answers.embedder import Embedder
from voicecache._answers.english.wording import Wording, read
from voicecache._answers.rewording import closeness, has_guards
from voicecache._answers.table import Row, spelling
from voicecache._keys import encode


@dataclass(frozen=True, slots=True, repr=False)
class Ruling:
    #: Empty where nothing is served.
    answer: str
    #: How it matched, or why it did not.
    reason: str
    score: float = 0.0


class Book:
    def __init__(
        self, rows: list[Row], locale: str, embedder: Embedder, *, similarity: float
    ) -> None:
        self._marked = {self.mark(answer): answer for answer in {row.answer for row in rows}}
        self._embedder = embedder
        self._similarity = similarity
        self._guarded = has_guards(locale)
        self._spellings = {spelling(row.question): row.answer for row in rows}
        self._wordings: dict[str, list[tuple[Wording, str]]] = defaultdict(list)
        digest = hashlib.sha256()
        for row in rows:
            digest.update(encode(row[1:]))
            if self._guarded and (wording := read(row.question)):
                self._wordings[wording.key].append((wording, row.answer))
        self.revision = digest.hexdigest()

    @staticmethod
    def mark(answer: str) -> str:
        """A name for an answer, which an alias can hold."""
        return hashlib.sha256(answer.encode()).hexdigest()

    def marked(self, mark: str) -> str:
        return self._marked.get(mark, "")

    def match(self, question: str) -> Ruling:
        if (answer := self._spellings.get(spelling(question))) is not None:
            return Ruling(answer, "listed" if answer else "never", 1.0)
        wording = read(question) if self._guarded else None
        if wording is None:
            return Ruling("", "unlisted")
        twins = [each for each in self._wordings.get(wording.key, ()) if wording.same(each[0])]
        if not twins:
            return Ruling("", "unlisted")
        if len(answers := {answer for _, answer in twins}) > 1 or "" in answers:
            return Ruling("", "never" if "" in answers else "ambiguous")
        score = closeness(self._embedder, wording, twins[0][0])
        close = score >= self._similarity
        return Ruling(twins[0][1], "reworded", score) if close else Ruling("", "unsure", score)
