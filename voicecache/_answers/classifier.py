"""Which answer a question belongs to: kernel ridge regression, fitted to its nearest questions.

A fit to a few neighbours at each lookup is as accurate as one to all of them, and needs no
training, however many answers there are. The kernel mixes the embeddings' cosine with the overlap
of words and pairs of words, which keeps apart what the embedder blurs.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
_BLOCK = 128

Indices = NDArray[np.intp]


class Vote(NamedTuple):
    label: int
    #: Near 1 among many close questions that agree, and near 0 far from all or between answers.
    score: float
    #: The nearest questions that have the label, nearest first.
    nearest: list[int]


class _Rows:
    """The rows of a matrix in SciPy's CSR form."""

    def __init__(self, matrix: Any) -> None:
        self._starts, self._columns, self._values = matrix.indptr, matrix.indices, matrix.data

    def take(self, rows: Indices) -> tuple[Indices, Indices, Vectors]:
        """Their cells: for each, the place of its row in `rows`, its column and its value."""
        starts, sizes = self._starts[rows], self._starts[rows + 1] - self._starts[rows]
        cells = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return np.repeat(np.arange(len(rows)), sizes), self._columns[cells], self._values[cells]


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
        tfidf = TfidfVectorizer(analyzer=_features, sublinear_tf=True, dtype=np.float32)
        words = tfidf.fit_transform(wordings)
        # Plain arrays from here on: the libraries' checks take longer than the arithmetic.
        self._columns: dict[str, int] = tfidf.vocabulary_
        self._idf: list[float] = tfidf.idf_.tolist()
        self._words, self._postings = _Rows(words), _Rows(words.T.tocsr())

    def votes(self, wordings: Sequence[Wording], vectors: Vectors) -> list[Vote]:
        votes: list[Vote] = []
        # Threads gain nothing on matrices this small, and on a busy machine they wait for ages.
        with self._blas.limit(limits=1):
            for start in range(0, len(wordings), _BLOCK):
                block = slice(start, start + _BLOCK)
                votes += map(self._vote, wordings[block], vectors[block] @ self._vectors.T)
        return votes

    def _overlaps(self, wording: Wording) -> Vectors:
        """The TF-IDF cosine with every question."""
        counts = Counter(self._columns[it] for it in _features(wording) if it in self._columns)
        weights = np.array([(1 + math.log(n)) * self._idf[at] for at, n in counts.items()])
        places, questions, values = self._postings.take(np.array(list(counts), dtype=np.intp))
        products = values * weights[places] / np.linalg.norm(weights)
        return np.bincount(questions, products, len(self._labels)).astype(np.float32)

    def _overlaps_among(self, questions: Indices) -> Vectors:
        places, columns, values = self._words.take(questions)
        used, columns = np.unique(columns, return_inverse=True)
        words = np.zeros((len(questions), len(used)), dtype=np.float32)
        words[places, columns] = values
        return words @ words.T

    def _vote(self, wording: Wording, cosines: Vectors) -> Vote:
        likeness = _mixed(cosines, self._overlaps(wording))
        count = min(NEIGHBOURS, len(likeness))
        near = np.argpartition(-likeness, count - 1)[:count]
        near = near[np.argsort(-likeness[near], kind="stable")]
        vectors = self._vectors[near]
        among = _kernel(_mixed(vectors @ vectors.T, self._overlaps_among(near)))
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
