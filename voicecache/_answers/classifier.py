"""Which answer a question belongs to: kernel ridge regression, fitted to its nearest questions.

A fit to a few neighbours at each lookup is as accurate as one to all of them, and needs no
training, however many answers there are. The kernel mixes the embeddings' cosine with the overlap
of words and pairs of words, which keeps apart what the embedder blurs.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voicecache._answers.embedder import Vectors
from voicecache._answers.english.lexicon import stem
from voicecache._answers.english.wording import Wording
from voicecache._errors import MissingExtraError

NEIGHBOURS = 128
WORD_SHARE = 0.3
SHARPNESS = 2.0
RIDGE = 0.2
#: How much of the second answer's vote is held against the first.
RIVALRY = 0.5


class Vote(NamedTuple):
    label: int
    #: Near 1 among many close questions that agree, and near 0 far from all or between answers.
    score: float
    #: The nearest questions that have the label, nearest first.
    nearest: list[int]


class Classifier:
    def __init__(
        self, wordings: Sequence[Wording], vectors: Vectors, labels: Sequence[int]
    ) -> None:
        try:
            from sklearn.feature_extraction.text import TfidfVectorizer
            from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]
        except ImportError:
            raise MissingExtraError("The semantic tier", "semantic") from None
        self._blas = ThreadpoolController().select(user_api="blas")
        self._vectors = vectors
        self._labels = np.array(labels)
        self._tfidf = TfidfVectorizer(analyzer=_features, sublinear_tf=True, dtype=np.float32)
        self._words = self._tfidf.fit_transform(wordings)
        self._postings = self._words.T.tocsr()

    def vote(self, wording: Wording, vector: Vectors) -> Vote:
        # Threads gain nothing on matrices this small, and on a busy machine they wait for ages.
        with self._blas.limit(limits=1):
            return self._vote(wording, vector)

    def _vote(self, wording: Wording, vector: Vectors) -> Vote:
        overlap = (self._tfidf.transform([wording]) @ self._postings).toarray()[0]
        likeness = _mixed(self._vectors @ vector, overlap)
        count = min(NEIGHBOURS, len(likeness))
        near = np.argpartition(-likeness, count - 1)[:count]
        near = near[np.argsort(-likeness[near], kind="stable")]
        vectors, words = self._vectors[near], self._words[near]
        among = _kernel(_mixed(vectors @ vectors.T, (words @ words.T).toarray()))
        among[np.diag_indices(count)] += RIDGE
        weights = np.linalg.solve(among, _kernel(likeness[near]))
        labels, places = np.unique(self._labels[near], return_inverse=True)
        votes = np.bincount(places, weights)
        best = int(votes.argmax())
        rival = np.delete(votes, best).max(initial=0.0)
        score = float(votes[best] - RIVALRY * rival)
        return Vote(int(labels[best]), score, near[places == best].tolist())


def _features(wording: Wording) -> list[str]:
    stems = [stem(word) for word in wording.text.split()]
    return stems + [" ".join(pair) for pair in pairwise(stems)]


def _mixed(cosines: Vectors, overlaps: Vectors) -> Vectors:
    return (1 - WORD_SHARE) * cosines + WORD_SHARE * overlaps


def _kernel(likeness: Vectors) -> Vectors:
    return np.asarray(np.exp(SHARPNESS * (likeness - 1)))
