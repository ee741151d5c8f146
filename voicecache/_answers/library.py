"""The embedder and the approved answers of one `Answers`, loaded."""

from pathlib import Path

from voicecache._answers.book import Book
from voicecache._answers.embedder import OnnxEmbedder
from voicecache._answers.options import Answers
from voicecache._answers.table import read_approved
from voicecache._context import Context


class Library:
    def __init__(self, answers: Answers) -> None:
        tables = [read_approved(Path(each.file)) for each in answers.approved]
        self.embedder = answers.embedder or OnnxEmbedder()
        self._books = {
            (each.tenant, each.locale, each.dialogue_state): Book(
                rows, each.locale, self.embedder, similarity=answers.similarity
            )
            for each, rows in zip(answers.approved, tables, strict=True)
        }

    def book(self, context: Context, dialogue_state: str) -> Book | None:
        return self._books.get((context.tenant, context.locale, dialogue_state))
