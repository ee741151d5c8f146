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

from voicecache._model.errors import MissingExtraError
from voicecache._responses.semantic.embedder import Vectors
from voicecache._responses.semantic.english.lexicon import stem
from voicecache._responses.semantic.english.wording import ParsedQuestion

NEIGHBOURS = 128
WORD_SHARE = 0.3
SHARPNESS = 2.0
RIDGE = 0.2
#: How much of the second answer's vote is held against the first.
RIVALRY = 0.5
#: Reading every whole vector would take as long as the embedder. So a first pass reads only
#: their main components, and leaves this many questions to be compared in full.
COMPONENTS = 64
SHORTLIST = 384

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
        self, wordings: Sequence[ParsedQuestion], vectors: Vectors, labels: Sequence[int]
    ) -> None:
        try:
            from sklearn.feature_extraction.text import TfidfVectorizer
            from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]
        except ImportError:
            raise MissingExtraError("The semantic tier", "semantic") from None
        self._blas = ThreadpoolController().select(user_api="blas")
        self._vectors = vectors
        self._labels = np.array(labels)
        with self._blas.limit(limits=1):
            self._axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -COMPONENTS:].T.copy()
            self._sketches = self._axes @ vectors.T
        tfidf = TfidfVectorizer(analyzer=_features, sublinear_tf=True, dtype=np.float32)
        words = tfidf.fit_transform(wordings)
        # Plain arrays from here on: the libraries' checks take longer than the arithmetic.
        self._columns: dict[str, int] = tfidf.vocabulary_
        self._idf: list[float] = tfidf.idf_.tolist()
        self._words, self._postings = _Rows(words), _Rows(words.T.tocsr())

    def votes(self, wordings: Sequence[ParsedQuestion], vectors: Vectors) -> list[Vote]:
        # Threads gain nothing on matrices this small, and on a busy machine they wait for ages.
        with self._blas.limit(limits=1):
            return list(map(self._vote, wordings, vectors))

    def _overlaps(self, wording: ParsedQuestion) -> Vectors:
        """The TF-IDF cosine with every question."""
        counts = Counter(self._columns[it] for it in _features(wording) if it in self._columns)
        weights = np.array([(1 + math.log(n)) * self._idf[at] for at, n in counts.items()])
        places, questions, values = self._postings.take(np.array(list(counts), dtype=np.intp))
        products = values * weights[places] / np.linalg.norm(weights)
        return np.bincount(questions, products, len(self._labels)).astype(np.float32)

    def _overlaps_among(self, questions: Indices) -> Vectors:
        places, columns, values = self._words.take(questions)
        # A word that only one of them has adds to the diagonal alone, which is 1.
        _, columns, counts = np.unique(columns, return_inverse=True, return_counts=True)
        shared = counts > 1
        kept = shared[columns]
        words = np.zeros((len(questions), shared.sum()), dtype=np.float32)
        words[places[kept], (np.cumsum(shared) - 1)[columns[kept]]] = values[kept]
        overlaps: Vectors = words @ words.T
        np.fill_diagonal(overlaps, 1)
        return overlaps

    def _neighbours(self, wording: ParsedQuestion, vector: Vectors) -> tuple[Indices, Vectors]:
        """The nearest questions, nearest first, and how alike each is."""
        overlaps = self._overlaps(wording)
        rough = _mixed((self._axes @ vector) @ self._sketches, overlaps)
        listed = np.argpartition(-rough, min(SHORTLIST, len(rough)) - 1)[:SHORTLIST]
        likeness = _mixed(self._vectors[listed] @ vector, overlaps[listed])
        best = np.argsort(-likeness, kind="stable")[:NEIGHBOURS]
        return listed[best], likeness[best]

    def _vote(self, wording: ParsedQuestion, vector: Vectors) -> Vote:
        near, likeness = self._neighbours(wording, vector)
        vectors = self._vectors[near]
        among = _kernel(_mixed(vectors @ vectors.T, self._overlaps_among(near)))
        among[np.diag_indices(len(near))] += RIDGE
        weights = np.linalg.solve(among, _kernel(likeness))
        labels, places = np.unique(self._labels[near], return_inverse=True)
        votes = np.bincount(places, weights)
        best = int(votes.argmax())
        rival = np.delete(votes, best).max(initial=0.0)
        score = float(votes[best] - RIVALRY * rival)
        return Vote(int(labels[best]), score, near[places == best].tolist())


def _features(wording: ParsedQuestion) -> list[str]:
    stems = [stem(word) for word in wording.text.split()]
    return stems + [" ".join(pair) for pair in pairwise(stems)]


def _mixed(cosines: Vectors, overlaps: Vectors) -> Vectors:
    return (1 - WORD_SHARE) * cosines + WORD_SHARE * overlaps


def _kernel(likeness: Vectors) -> Vectors:
    return np.asarray(np.exp(SHARPNESS * (likeness - 1)))
