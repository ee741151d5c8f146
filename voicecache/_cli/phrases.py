"""What `voicecache warm` renders: a list of phrases, or what transcripts repeat most."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from voicecache._io.tables import read_table, read_text
from voicecache._measure.transcripts import RecordedCall
from voicecache._model.errors import InputError
from voicecache._speech.text.normalisation import checked_text, fold, normalise, speakable
from voicecache._speech.text.segmenter import segment

MAX_FILE = 16 * 2**20
_HEADINGS = ("phrase", "phrases", "text", "prompt", "prompts", "sentence", "utterance", "message")
_HEADING = "|".join(_HEADINGS)
_HEADER_WITHIN = 25
_ALONE = re.compile(rf'\s*"?\s*(?:{_HEADING})\s*"?\s*', re.IGNORECASE)
# A cell in quotes, which may span lines, or else a line as it stands.
_CELL = re.compile(r'^[ ]*"((?:[^"]|"")*+)"[ ]*$|^.*$', re.MULTILINE)
_LINE = re.compile(r'^[ ]*"((?:[^"\n]|"")*+)"[ ]*$|^.*$', re.MULTILINE)


def read_phrases(path: Path) -> list[str]:
    """One phrase on each line, or the phrase column of a table."""
    phrases = []
    for line, text in _cells(path, read_text(path, MAX_FILE)):
        if speakable(text):
            try:
                phrases.append(normalise(checked_text(text)))
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
    if not phrases:
        raise InputError(f"{path}: no phrases in this file")
    return phrases


def _cells(path: Path, text: str) -> Iterator[tuple[int, str]]:
    is_table = path.suffix.lower() in (".csv", ".tsv")
    top = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    header = next((number for number, it in enumerate(top, 1) if _ALONE.fullmatch(it)), 0)
    if not is_table and any(line.strip() for line in top[: max(header - 1, 0)]):
        header = 0  # in a plain list, "Message" is a phrase like any other
    # A lone heading may be the title above a wider header, but not above "Call, text, or write".
    lines = [it for it in top[: header + 2] if ", " not in it] if header else top
    if heading := _column(lines, ",;\t|" if is_table else "\t"):
        yield from ((line, row[heading]) for line, row in read_table(path, {heading: ()}))
        return
    if any(
        it.rstrip('" ').endswith((".", "?", "!")) and not it.startswith("# ") for it in top[:header]
    ):
        raise InputError(
            f"{path}, line {header}: this is either a heading or one of the phrases above it; "
            "put the heading first, or save plain lines as .txt"
        )
    line = 1
    for cell in (_CELL if is_table else _LINE).finditer(text):
        if line > header and not cell[0].startswith("# "):
            if cell[1] is None and is_table and not header and _has_columns(cell[0]):
                raise InputError(
                    f"{path}, line {line}: several columns, and none is headed 'phrase' or 'text'; "
                    "add that heading, or save plain lines as .txt"
                )
            if not (header and _ALONE.fullmatch(cell[0])):
                yield line, cell[0] if cell[1] is None else cell[1].replace('""', '"')
        line += cell[0].count("\n") + 1


def _column(lines: Iterable[str], separators: str) -> str | None:
    """The heading of the phrases, in the first line that has it beside other columns."""
    for line, separator in itertools.product(lines, separators):
        cells = [cell.strip().casefold() for cell in _split(line, separator)]
        if len(cells) > 1 and (found := [it for it in _HEADINGS if it in cells]):
            return found[0]
    return None


def _has_columns(line: str) -> bool:
    return speakable(line) and any(len(_split(line, it)) > 1 for it in ",;\t")


def _split(line: str, separator: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    return next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])


@dataclass(slots=True)
class _Tally:
    text: str
    times: int = 0
    subjects: set[str] = field(default_factory=set)


def most_repeated(
    calls: Iterable[RecordedCall],
    *,
    tenant: str,
    locale: str,
    clauses: bool,
    subjects: int,
    top: int,
) -> list[str]:
    """The agent's commonest pieces, among those that enough distinct subjects were told.

    Where the calls are of several tenants, only those of `tenant` count.
    """
    by_tenant: dict[str, dict[str, _Tally]] = {}
    for call in calls:
        tallies = by_tenant.setdefault(call.tenant, {})
        for reply in call.replies:
            for clause in segment(reply, clauses=clauses, locale=locale):
                if speakable(text := clause.standalone):
                    tally = tallies.setdefault(fold(text, locale), _Tally(text))
                    tally.times += 1
                    if len(tally.subjects) < subjects:
                        tally.subjects.add(call.subject)
    if tenant not in by_tenant and len(by_tenant) > 1:
        raise InputError("the transcripts are of several tenants, and --tenant is none of them")
    tallies = by_tenant.get(tenant, next(iter(by_tenant.values()), {}))
    common = [tally for tally in tallies.values() if len(tally.subjects) >= subjects]
    return [tally.text for tally in sorted(common, key=lambda tally: -tally.times)[:top]]
