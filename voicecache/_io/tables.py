"""Text and CSV files as people save them. Every command reads them through here."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from voicecache._model.errors import InputError

MAX_FILE = 256 * 2**20
#: Characters in one row of a table.
MAX_ROW = 2**20
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 25
_CODE_FENCE = "```"
_SAVE_AGAIN = "save it again as UTF-8"


class NoHeader(InputError):
    """The file is not a table of the kind that was asked for."""


def read_text(path: Path, limit: int = MAX_FILE) -> str:
    return "".join(read_lines(path, limit, limit))


def read_lines(path: Path, longest: int, limit: float = math.inf) -> Iterator[str]:
    for number, line in enumerate(read_pieces(path, longest + 1, limit), 1):
        if len(line) > longest:
            raise InputError(f"{path}, line {number}: over {longest:,} characters long")
        yield line


def read_pieces(path: Path, longest: int, limit: float = math.inf) -> Iterator[str]:
    """The lines of a UTF-8 file, with or without a byte-order mark, with any line ending.

    A line that is longer than `longest` comes in several pieces.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            size, read = path.stat().st_size, 0  # a pipe's size shows only as it is read
            number = 1
            for piece in iter(partial(file.readline, longest), ""):
                if max(size, read := read + len(piece)) > limit:
                    raise InputError(f"{path}: larger than the limit of {limit:,} bytes")
                if "\0" in piece:
                    raise InputError(f"{path}, line {number}: a NUL character; {_SAVE_AGAIN}")
                yield piece
                number += piece.endswith("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; {_SAVE_AGAIN}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows of a CSV file, each with its line number, and with trimmed cells.

    `columns` gives the other headings that each column may have. The header may stand below a
    title, in any letter case and order, and its separator is the file's. Empty rows are skipped.
    """
    lines = read_lines(path, MAX_ROW, MAX_FILE)
    skipped, separator, header = _find_header(path, lines, columns, optional)
    places = _places(header, columns)
    width = max(place for place, heading in enumerate(header) if heading) + 1
    line, record = skipped + 1, io.StringIO()

    def recorded() -> Iterator[str]:
        for each in lines:
            record.write(each)
            if record.tell() > MAX_ROW:
                raise InputError(f"{path}, line {line}: the row is over {MAX_ROW:,} characters")
            yield each
        # The reader takes an open quote to the end of the file without complaint; this shows it.
        yield "\0"

    reader = csv.reader(recorded(), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if row == ["\0"]:
                return
            if (row and row[-1].endswith("\0")) or _runs_on(record.getvalue(), separator):
                raise InputError(f"{path}, line {line}: a quote is not closed")
            record = io.StringIO()
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: more cells than headings; "
                    f"put quotes around a cell that holds {separator!r}"
                )
            if any(cells) and cells != [_CODE_FENCE] and not _repeats(header[:width], cells):
                cells += [""] * (width - len(cells))
                yield line, {name: cells[at] if at >= 0 else "" for name, at in places.items()}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _repeats(header: list[str], cells: list[str]) -> bool:
    return len(cells) >= len(header) and all(map(str.__eq__, header, map(_heading, cells)))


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
    path: Path, lines: Iterator[str], columns: Mapping[str, Sequence[str]], optional: Sequence[str]
) -> tuple[int, str, list[str]]:
    required = [name for name in columns if name not in optional]
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(
                csv.reader([line[:65_536]], delimiter=separator, skipinitialspace=True), []
            )
            header = [_heading(cell) for cell in cells]
            places = _places(header, columns)
            if all(places[name] >= 0 for name in required):
                for name, at in places.items():
                    if at >= 0 and header.count(header[at]) > 1:
                        raise InputError(f"{path}, line {number}: two columns are headed {name}")
                return number, separator, header
    raise NoHeader(f"{path}: no header row with the columns {', '.join(required)}")


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return {
        name: next((header.index(it) for it in map(_heading, (name, *others)) if it in header), -1)
        for name, others in columns.items()
    }


def _heading(cell: str) -> str:
    return "".join(filter(str.isalnum, cell.casefold()))
