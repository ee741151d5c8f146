"""The embedder and the approved answers of one `Answers`, loaded. Loading blocks."""

import math
from pathlib import Path

from voicecache._responses.semantic.book import Book
from voicecache._responses.semantic.calibration import evidence_needed
from voicecache._responses.semantic.embedder import OnnxEmbedder
from voicecache._responses.semantic.options import Answers, Approved
from voicecache._responses.semantic.rewording import has_guards
from voicecache._responses.semantic.table import Table, read_approved, read_labelled
from voicecache._responses.semantic.vectors import VectorFolder


class Library:
    def __init__(self, answers: Answers) -> None:
        # Every file first, so that a mistake in one is reported before the slow part.
        tables = [_tables(each) for each in answers.approved]
        self.embedder = answers.embedder or OnnxEmbedder()
        self.vectors = VectorFolder(self.embedder, answers.vectors)
        #: Why less will be served than the operator may expect.
        self.notes: list[str] = []
        self._books: dict[tuple[str, str, str], Book] = {}
        for each, (table, labelled) in zip(answers.approved, tables, strict=True):
            book = Book(table, each.locale, self.embedder, answers.similarity)
            self._books[each.tenant, each.locale, each.dialogue_state] = book
            if not has_guards(each.locale):
                self.notes.append(
                    f"{table.path}: there are no guards for {each.locale}, so matching is exact"
                )
            elif labelled is not None:
                book.calibrate(labelled, answers.error_budget, self.vectors)
                if not book.calibration.served:
                    self.notes.append(_too_little(labelled.path, answers.error_budget, book))

    def book(self, tenant: str, locale: str, dialogue_state: str) -> Book | None:
        return self._books.get((tenant, locale, dialogue_state))


def _tables(approved: Approved) -> tuple[Table, Table | None]:
    table = read_approved(Path(approved.file))
    return table, read_labelled(Path(approved.calibrate), table) if approved.calibrate else None


def _too_little(path: Path, budget: float, book: Book) -> str:
    least = math.ceil(book.calibration.bound * 1000) / 10
    return (
        f"{path}: not enough evidence for an error budget of {budget * 100:g}%, so only surface "
        f"rewordings are served. It takes {evidence_needed(budget):,} correctly matched questions "
        "that are not in the approved file, and more for each mistake"
    ) + (f". This file supports a budget of {least:g}%" if least <= 50 else "")
