"""Text and CSV files as people save them. Every command reads them through here."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from voicecache._model.errors import InputError

MAX_FILE = 256 * 2**20
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 25


def read_text(path: Path, limit: int = MAX_FILE) -> str:
    """A UTF-8 file, with or without a byte-order mark, with any line ending."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1) if path.stat().st_size <= limit else None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if text is None or len(text) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it again as UTF-8")
    return text


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows of a CSV file, each with its line number, and with trimmed cells.

    `columns` gives the other headings that each column may have. The header may stand below a
    title, in any letter case and order, and its separator is the file's. Empty rows are skipped.
    """
    text = read_text(path)
    skipped, separator, header = _find_header(path, text, columns, optional)
    places = _places(header, columns)
    lines = io.StringIO(text)
    for _ in range(skipped):
        lines.readline()
    # The reader takes an open quote to the end of the file without complaint; this mark shows it.
    reader = csv.reader(chain(lines, ["\0"]), delimiter=separator, skipinitialspace=True)
    width = max(place for place, heading in enumerate(header) if heading) + 1
    line, start = skipped + 1, lines.tell()
    try:
        for row in reader:
            if row == ["\0"]:
                return
            record, start = text[start : lines.tell()], lines.tell()
            if (row and row[-1].endswith("\0")) or _runs_on(record, separator):
                raise InputError(f"{path}, line {line}: a quote is not closed")
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: more cells than headings; "
                    f"put quotes around a cell that holds {separator!r}"
                )
            if any(cells) and [_heading(cell) for cell in cells[:width]] != header[:width]:
                cells += [""] * (width - len(cells))
                yield line, {name: cells[at] if at >= 0 else "" for name, at in places.items()}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _runs_on(record: str, separator: str) -> bool:
    """Whether an open quote took in the next rows, up to the quote that opens another cell."""
    if "\n" not in record.rstrip("\n"):
        return False
    tight = record.replace(" ", "")  # a space after a closing quote is no mistake
    try:
        next(csv.reader([tight], delimiter=separator, strict=True))
    except csv.Error:
        return True
    return False


def _find_header(
    path: Path, text: str, columns: Mapping[str, Sequence[str]], optional: Sequence[str]
) -> tuple[int, str, list[str]]:
    required = [name for name in columns if name not in optional]
    for number, line in enumerate(text[:65_536].split("\n")[:_HEADER_WITHIN], 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_heading(cell) for cell in cells]
            places = _places(header, columns)
            if all(places[name] >= 0 for name in required):
                for name, at in places.items():
                    if at >= 0 and header.count(header[at]) > 1:
                        raise InputError(f"{path}, line {number}: two columns are headed {name}")
                return number, separator, header
    raise InputError(f"{path}: no header row with the columns {', '.join(required)}")


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return {
        name: next((header.index(it) for it in map(_heading, (name, *others)) if it in header), -1)
        for name, others in columns.items()
    }


def _heading(cell: str) -> str:
    return "".join(filter(str.isalnum, cell.casefold()))
