"""Files of questions with their answers: approved ones, and labelled ones for calibration."""

from pathlib import Path
from typing import NamedTuple

from voicecache._io.tables import read_table
from voicecache._model.errors import InputError
from voicecache._responses.semantic.english.wording import MAX_QUESTION
from voicecache._speech.text.normalisation import MAX_TEXT, normalise

MAX_ROWS = 100_000

_COLUMNS = {
    "question": ("questions", "query", "utterance", "phrasing"),
    "answer": ("answers", "response", "reply"),
}


class Row(NamedTuple):
    line: int
    question: str
    #: Empty where nothing may be served.
    answer: str


class Table(NamedTuple):
    path: Path
    rows: list[Row]


def _read_rows(path: Path, longest: int) -> list[Row]:
    rows: list[Row] = []
    for line, cells in read_table(path, _COLUMNS):
        row = Row(line, normalise(cells["question"]), normalise(cells["answer"]))
        if not row.question:
            raise InputError(f"{path}, line {line}: an answer without a question")
        for name, text, limit in (
            ("question", row.question, longest),
            ("answer", row.answer, MAX_TEXT),
        ):
            if len(text) > limit:
                raise InputError(f"{path}, line {line}: the {name} is over {limit:,} characters")
        if len(rows) == MAX_ROWS:
            raise InputError(f"{path}: more than {MAX_ROWS:,} questions")
        rows.append(row)
    if not rows:
        raise InputError(f"{path}: no questions below the header")
    return rows


def read_approved(path: Path) -> Table:
    """Each question once. One with two answers is an error."""
    first: dict[str, Row] = {}
    for row in _read_rows(path, MAX_QUESTION):
        earlier = first.setdefault(spelling(row.question), row)
        if earlier.answer != row.answer:
            raise InputError(
                f"{path}, lines {earlier.line} and {row.line}: one question has two answers"
            )
    return Table(path, list(first.values()))


def read_labelled(path: Path, approved: Table) -> Table:
    """Questions, each with the approved answer that it should get, or none."""
    answers = {row.answer for row in approved.rows} | {""}
    rows = _read_rows(path, MAX_TEXT)
    # An answer that is not approved is a label like any other: serving something else is wrong.
    if all(row.answer not in answers for row in rows):
        raise InputError(
            f"{path}, line {rows[0].line}: no answer in this file is an approved answer; "
            "label each question with the text of its answer, or leave that empty"
        )
    return Table(path, rows)


def spelling(question: str) -> str:
    """What is left when letter case and the marks around a sentence are ignored."""
    return normalise(question).lower().replace("’", "'").lstrip(" ¿¡").rstrip(" .?!。？！")
