"""The wider match: the classifier names an answer, and that answer's phrasings must agree."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from voicecache._responses.semantic.calibration import Trial
from voicecache._responses.semantic.classifier import Classifier, Vote
from voicecache._responses.semantic.embedder import Vectors
from voicecache._responses.semantic.english.contrasts import Kind, Terms, swaps_actor, terms
from voicecache._responses.semantic.english.wording import ParsedQuestion
from voicecache._responses.semantic.guards import Phrasings

#: With fewer different phrasings, nothing shows what may vary in a question for that answer.
MIN_PHRASINGS = 3
#: The nearest phrasings that a question is compared with word by word.
COMPARED = 8


class Guess(NamedTuple):
    answer: str
    score: float
    #: Why it must not be served whatever its score, or empty.
    objection: str


class Paraphrases:
    def __init__(
        self, wordings: Sequence[ParsedQuestion], answers: Sequence[str], vectors: Vectors
    ) -> None:
        self._answers = list(dict.fromkeys(answers))
        labels = {answer: label for label, answer in enumerate(self._answers)}
        self._classifier = Classifier(wordings, vectors, [labels[answer] for answer in answers])
        self._wordings = wordings
        self._terms = [terms(wording) for wording in wordings]
        # By key, so that "please" and "um" do not count as variety.
        distinct: dict[str, dict[str, Terms]] = defaultdict(dict)
        for wording, answer, each in zip(wordings, answers, self._terms, strict=True):
            distinct[answer].setdefault(wording.key, each)
        self._phrasings = {
            answer: Phrasings(list(questions.values()))
            for answer, questions in distinct.items()
            if answer and len(questions) >= MIN_PHRASINGS
        }

    def guesses(self, wordings: Sequence[ParsedQuestion], vectors: Vectors) -> list[Guess]:
        return list(map(self._guess, wordings, self._classifier.votes(wordings, vectors)))

    def _guess(self, wording: ParsedQuestion, vote: Vote) -> Guess:
        answer, question = self._answers[vote.label], terms(wording)
        if answer not in self._phrasings or not question:
            return Guess(
                answer, vote.score, "too few phrasings" if answer else "like a never-serve question"
            )
        nearest = [self._terms[at] for at in vote.nearest[:COMPARED]]
        if swaps_actor(wording, self._wordings[vote.nearest[0]]):
            return Guess(answer, vote.score, str(Kind.PRONOUN))
        objection = next(self._phrasings[answer].objections(question, nearest), "")
        return Guess(answer, vote.score, str(objection))


def held_out_trials(
    wordings: Sequence[ParsedQuestion], answers: Sequence[str], vectors: Vectors, most: int
) -> list[Trial]:
    """Up to a quarter of the approved phrasings, each put to a matcher that lacks them all.

    Phrasings with the same content words leave together, so that none is matched by its twin.
    """
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    topics = [
        " ".join(sorted({term.form for term in terms(wording) if term.kind is Kind.WORD}))
        for wording in wordings
    ]
    for at, topic in enumerate(topics):
        groups[topic].setdefault(wordings[at].key, at)
    held: list[int] = []
    for topic in sorted(groups, key=lambda topic: zlib.crc32(topic.encode())):
        if len(held) + len(groups[topic]) <= min(most, len(wordings) // 4):
            held += groups[topic].values()
    if not held:
        return []
    gone = {topics[at] for at in held}
    kept = [at for at, topic in enumerate(topics) if topic not in gone]
    rest = Paraphrases([wordings[at] for at in kept], [answers[at] for at in kept], vectors[kept])
    guesses = rest.guesses([wordings[at] for at in held], vectors[held])
    return [
        (guess.score, guess.answer != answers[at])
        for at, guess in zip(held, guesses, strict=True)
        if not guess.objection
    ]
