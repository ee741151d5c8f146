"""Files of approved answers, which live beside the configuration. Everything here blocks.

Only the questions and answers are carried: no other column, and no calibration file, whose
questions are real callers' words.
"""

import csv
import hashlib
import io
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from voicecache._archive.container import Reader, Writer
from voicecache._archive.manifest import AnswersLine
from voicecache._model.errors import InputError
from voicecache._model.keys import encode
from voicecache._responses.semantic.options import Approved
from voicecache._responses.semantic.table import read_approved

Rows = list[tuple[str, str]]


def write_answers(archive: Writer, approved: Approved) -> list[str]:
    """Gives the questions."""
    rows = _rows(Path(approved.file))
    file = archive.file("answers", "csv", _to_csv(rows))
    scope = {"locale": approved.locale, "dialogue_state": approved.dialogue_state}
    archive.add(AnswersLine.model_validate(scope | {"file": file}))
    return [question for question, _ in rows]


def read_answers(archive: Reader, line: AnswersLine) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answers.csv")
        path.write_bytes(archive.read(line.file))
        try:
            return _rows(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), line.file.name)) from None


def destination(
    line: AnswersLine, tenant: str, configured: Sequence[Approved], folder: Path
) -> Approved:
    """The file that is configured for these answers, or else a new one in `folder`."""
    scope = tenant, line.locale, line.dialogue_state
    for each in configured:
        if (each.tenant, each.locale, each.dialogue_state) == scope:
            return each
    name = ".".join(re.sub(r"[^A-Za-z0-9-]", "_", part)[:40] for part in scope)
    if name.split(".") != list(scope):
        name += "." + hashlib.sha256(encode(scope)).hexdigest()[:8]
    return Approved(
        folder / f"{name}.csv", tenant=tenant, locale=line.locale, dialogue_state=scope[2]
    )


def save(rows: Rows, path: Path) -> bool:
    """False if a file with other contents is there, which stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(_to_csv(rows))
    except FileExistsError:
        try:
            return _rows(path) == rows
        except InputError:
            return False
    return True


def _rows(path: Path) -> Rows:
    return [(row.question, row.answer) for row in read_approved(path).rows]


def _to_csv(rows: Rows) -> bytes:
    """A space, which reading drops, keeps a spreadsheet from taking a cell for a formula."""
    text = io.StringIO()
    cells = ([" " + it if it.startswith((*"=+-@",)) else it for it in row] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["question", "answer"], *cells])
    return text.getvalue().encode("utf-8-sig")
