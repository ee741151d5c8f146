"""One file of approved answers, ready to match questions. Everything here blocks."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from voicecache._model.keys import encode
from voicecache._responses.semantic.calibration import Calibration, calibrate
from voicecache._responses.semantic.embedder import Embedder, Vectors, unit_vectors
from voicecache._responses.semantic.english.wording import ParsedQuestion, read
from voicecache._responses.semantic.paraphrases import Paraphrases, held_out_trials
from voicecache._responses.semantic.rewording import closeness, has_guards
from voicecache._responses.semantic.table import Table, spelling
from voicecache._responses.semantic.vectors import VectorFolder

NEVER = "never serve"


@dataclass(frozen=True, slots=True, repr=False)
class Ruling:
    #: Empty where nothing is served.
    answer: str
    #: How it matched, or why it did not.
    reason: str
    score: float = 0.0


class Book:
    """It serves listed questions and their surface rewordings and, once calibrated, paraphrases."""

    def __init__(self, table: Table, locale: str, embedder: Embedder, similarity: float) -> None:
        self.calibration = Calibration()
        self._file = table.path
        self._embedder = embedder
        self._similarity = similarity
        self._guarded = has_guards(locale)
        self._paraphrases: Paraphrases | None = None
        self._spellings = {spelling(row.question): row.answer for row in table.rows}
        self._marked = {self.mark(answer): answer for answer in set(self._spellings.values())}
        self._wordings: dict[str, list[tuple[ParsedQuestion, str]]] = defaultdict(list)
        digest = hashlib.sha256()
        for row in table.rows:
            digest.update(encode((row.question, row.answer)))
            if self._guarded and (wording := read(row.question)):
                self._wordings[wording.key].append((wording, row.answer))
        self._digest = digest.hexdigest()

    @property
    def revision(self) -> str:
        return f"{self._digest} {self.calibration.threshold:.4f}"

    @staticmethod
    def mark(answer: str) -> str:
        """A name for an answer, which an alias can hold."""
        return hashlib.sha256(answer.encode()).hexdigest()

    def marked(self, mark: str) -> str:
        return self._marked.get(mark, "")

    def calibrate(self, labelled: Table, budget: float, folder: VectorFolder) -> None:
        """Each wording is evidence once, and a copy of an approved question is none."""
        trials: dict[str, tuple[ParsedQuestion, set[str]]] = {}
        for row in labelled.rows:
            wording = read(row.question)
            if wording and spelling(row.question) not in self._spellings:
                trials.setdefault(wording.key, (wording, set()))[1].add(row.answer)
        if not trials or not self._wordings:
            return
        known = [each for twins in self._wordings.values() for each in twins]
        wordings, answers = [each[0] for each in known], [each[1] for each in known]
        vectors = folder.embed(self._file, _texts(wordings))
        paraphrases = Paraphrases(wordings, answers, vectors)
        asked = [wording for wording, _ in trials.values()]
        guesses = paraphrases.guesses(asked, folder.embed(labelled.path, _texts(asked)))
        outcomes = []
        for (wording, right), guess in zip(trials.values(), guesses, strict=True):
            if twins := self._twins(wording):
                if answer := self._reworded(wording, twins).answer:
                    outcomes.append((math.inf, right != {answer}))
            elif not guess.objection:
                outcomes.append((guess.score, right != {guess.answer}))
        self.calibration = calibrate(outcomes, budget)
        if not self.calibration.served:
            borrowed = held_out_trials(wordings, answers, vectors, most=len(trials))
            if (pooled := calibrate(outcomes, budget, borrowed)).served:
                self.calibration = pooled
        if self.calibration.served:
            self._paraphrases = paraphrases

    def match(self, question: str, vector: Vectors | None = None) -> Ruling:
        """`vector` is that of the question's wording, if it is at hand."""
        if (answer := self._spellings.get(spelling(question))) is not None:
            return Ruling(answer, "listed" if answer else NEVER, 1.0)
        wording = read(question) if self._guarded else None
        if wording and (twins := self._twins(wording)):
            return self._reworded(wording, twins)
        if wording is None or self._paraphrases is None:
            return Ruling("", "not listed")
        if vector is None:
            vector = unit_vectors(self._embedder, [wording.text])[0]
        answer, score, objection = self._paraphrases.guesses([wording], vector[None])[0]
        if score < self.calibration.threshold:
            return Ruling("", "low score", score)
        return Ruling("", objection, score) if objection else Ruling(answer, "paraphrase", score)

    def _twins(self, wording: ParsedQuestion) -> list[tuple[ParsedQuestion, str]]:
        return [each for each in self._wordings.get(wording.key, ()) if wording.same(each[0])]

    def _reworded(self, wording: ParsedQuestion, twins: list[tuple[ParsedQuestion, str]]) -> Ruling:
        answers = {answer for _, answer in twins}
        if len(answers) > 1 or "" in answers:
            return Ruling("", NEVER if "" in answers else "two answers")
        score = closeness(self._embedder, wording, twins[0][0])
        if score < self._similarity:
            return Ruling("", "low score", score)
        return Ruling(twins[0][1], "rewording", score)


def _texts(wordings: Sequence[ParsedQuestion]) -> list[str]:
    return [wording.text for wording in wordings]
