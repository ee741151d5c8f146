"""The real matcher on labelled questions, beside what a plain cosine threshold would serve."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voicecache._responses.semantic.book import Ruling
from voicecache._responses.semantic.embedder import Vectors, unit_vectors
from voicecache._responses.semantic.english.wording import read
from voicecache._responses.semantic.library import Library
from voicecache._responses.semantic.options import Answers
from voicecache._responses.semantic.rewording import has_guards
from voicecache._responses.semantic.table import Row, Table, read_approved, read_labelled

THRESHOLDS = (0.8, 0.85, 0.9, 0.95)
WORST = 10
_BLOCK = 256


def check(answers: Answers, queries: Path) -> dict[str, Any]:
    """The report on the one approved file of `answers`, as plain JSON."""
    (approved,) = answers.approved
    table = read_approved(Path(approved.file))
    asked = read_labelled(queries, table)
    library = Library(answers)
    book = library.book(approved.tenant, approved.locale, approved.dialogue_state)
    assert book is not None
    # One at a time, as in a call: a quantized model's vector depends slightly on its batch.
    texts = _texts(asked, approved.locale)
    vectors = np.concatenate([unit_vectors(library.embedder, [text]) for text in texts])
    known = library.vectors.embed(table.path, _texts(table, approved.locale))
    rulings = [book.match(row.question, at) for row, at in zip(asked.rows, vectors, strict=True)]
    calibration = book.calibration
    return {
        "queries": len(asked.rows),
        **_rates(asked.rows, [ruling.answer for ruling in rulings]),
        "error_budget": answers.error_budget,
        "calibration": {
            "threshold": calibration.threshold,
            "questions": calibration.served,
            "mistakes": calibration.wrong,
            "borrowed": calibration.borrowed,
            "bound": calibration.bound,
        }
        if calibration.served
        else None,
        "matched": _reasons([ruling for ruling in rulings if ruling.answer]),
        "refused": _reasons([ruling for ruling in rulings if not ruling.answer]),
        "mistakes": _worst(asked.rows, rulings),
        "cosine": _by_cosine(table, known, asked, vectors),
        "notes": library.notes,
    }


def _texts(table: Table, locale: str) -> list[str]:
    wordings = [read(row.question) if has_guards(locale) else None for row in table.rows]
    return [it.text if it else row.question for it, row in zip(wordings, table.rows, strict=True)]


def _rates(rows: Sequence[Row], given: Sequence[str]) -> dict[str, float]:
    wrong = [answer != row.answer for row, answer in zip(rows, given, strict=True) if answer]
    return {"served": len(wrong) / len(rows), "wrong": sum(wrong) / max(len(wrong), 1)}


def _reasons(rulings: Sequence[Ruling]) -> dict[str, int]:
    return dict(Counter(ruling.reason for ruling in rulings).most_common())


def _worst(rows: Sequence[Row], rulings: Sequence[Ruling]) -> list[dict[str, object]]:
    ranked = sorted(zip(rows, rulings, strict=True), key=lambda pair: -pair[1].score)
    return [
        {
            "question": row.question,
            "expected": row.answer,
            "answer": ruling.answer,
            "score": round(ruling.score, 4),
        }
        for row, ruling in ranked
        if ruling.answer not in ("", row.answer)
    ][:WORST]


def _by_cosine(
    table: Table, known: Vectors, asked: Table, vectors: Vectors
) -> list[dict[str, float]]:
    nearest: list[tuple[str, float]] = []
    for start in range(0, len(vectors), _BLOCK):
        cosines = vectors[start : start + _BLOCK] @ known.T
        answers = [table.rows[at].answer for at in np.argmax(cosines, axis=1)]
        nearest += zip(answers, cosines.max(axis=1).tolist(), strict=True)
    return [
        {"threshold": least}
        | _rates(asked.rows, [answer if cosine >= least else "" for answer, cosine in nearest])
        for least in THRESHOLDS
    ]
