"""The values of a JSON or JSONL file of any size, a few calls at a time."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from voicecache._io.tables import read_pieces
from voicecache._model.errors import InputError

#: The characters of one call: a line of JSONL, an object in a list, or its rows of a table.
MAX_CALL = 16 * 2**20
MAX_DEPTH = 200
#: A list of calls that has grown past this many characters is handed on in batches.
BATCH = 2**20
_PIECE = 2**16
_NAN = re.compile(r"(?:NaN|-?Infinity)(?=,?\n)")
_TOO_DEEP = "the JSON is nested too deeply, or a number is too long"


class Value(NamedTuple):
    value: object
    #: Its line, in JSONL.
    line: int | None = None
    #: It is a batch of a long list, which goes on in the next value.
    continues: bool = False


def json_values(path: Path, is_call: Callable[[object], bool]) -> Iterator[Value]:
    """The file is JSONL if its first line is whole JSON. Any other is streamed.

    JSONL is parsed by the standard library, which takes the NaN that Python writes and blames the
    right line for one that is cut short.
    """
    pieces = read_pieces(path, _PIECE)
    lines = _lines(pieces)
    number, line = next(lines, (1, ""))
    if not line:
        return
    try:
        first = Value(parsed(line), number)
    except InputError:
        first = None
    if first is None:
        again = [line[at : at + _PIECE] for at in range(0, len(line), _PIECE)]
        yield from _streamed(path, chain(again, pieces), number, is_call)
        return
    yield first
    for number, line in lines:
        try:
            value = parsed(line)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        yield Value(value, number)


def parsed(text: str) -> Any:
    if len(text) > MAX_CALL:
        raise InputError(f"over {MAX_CALL:,} characters long")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"not JSON ({cause})") from None
    except (RecursionError, ValueError):
        raise InputError(_TOO_DEEP) from None


def _lines(pieces: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers. One that is too long is cut there."""
    number, size, held = 1, 0, []
    for piece in chain(pieces, "\n"):
        held.append(piece)
        size += len(piece)
        if piece.endswith("\n") or size > MAX_CALL:
            line, size, held = "".join(held), 0, []
            if not line.isspace():
                yield number, line
            number += piece.endswith("\n")


def _streamed(
    path: Path, pieces: Iterable[str], line: int, is_call: Callable[[object], bool]
) -> Iterator[Value]:
    builder, events = _Builder(is_call), ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    ended = False
    # An empty piece tells the parser that the file has ended.
    for piece in chain(pieces, [""]):
        line += ended and bool(piece)
        try:
            with suppress(StopIteration):
                parser.send(_without_nan(piece).encode())
            values = builder.take(events, len(piece))
        except ijson.JSONError as error:
            # The parser's message goes on to quote the text.
            cause = str(error).partition("\n")[0].rpartition("error: ")[2].rstrip(".")
            cause = cause if piece else "it ends too soon"
            raise InputError(f"{path}, line {line}: not JSON ({cause})") from None
        except (ValueError, ArithmeticError, SystemError) as error:  # the last, for a long integer
            cause = str(error) if isinstance(error, InputError) else _TOO_DEEP
            raise InputError(f"{path}, line {line}: {cause}") from None
        events.clear()
        ended = piece.endswith("\n")
        yield from values


def _without_nan(piece: str) -> str:
    """Python writes NaN, which is not JSON. At the end of a line, it is in no string."""
    ends = ("NaN\n", "NaN,\n", "Infinity\n", "Infinity,\n")
    return _NAN.sub("null", piece) if piece.endswith(ends) else piece


class _Builder:
    """Builds values from the parser's events, and empties a long list of calls as it fills.

    That list is the document itself, or a field of it as in `{"calls": [...]}`.
    """

    def __init__(self, is_call: Callable[[object], bool]) -> None:
        self._is_call = is_call
        self._open: list[Any] = []
        self._key = ""
        self._held = 0

    def take(self, events: list[tuple[str, Any]], characters: int) -> list[Value]:
        values, stack = [], self._open
        self._held += characters
        for event, value in events:
            if event == "map_key":
                self._key = sys.intern(value)
            elif event in ("end_map", "end_array"):
                value = stack.pop()
                if not stack:
                    values.append(Value(value))
                    self._held = 0
                elif self._held > BATCH and len(stack) <= 2:
                    values += self._batch()
            elif event in ("start_map", "start_array"):
                self._add(value := {} if event == "start_map" else [])
                stack.append(value)
                if len(stack) > MAX_DEPTH:
                    raise InputError(_TOO_DEEP)
            elif stack:
                self._add(float(value) if isinstance(value, Decimal) else value)
            else:
                values.append(Value(value))
        if self._held > MAX_CALL:
            raise InputError(
                f"a call is over {MAX_CALL:,} characters long, or the calls are not in a list"
            )
        return values

    def _add(self, value: object) -> None:
        if not self._open:
            return
        if isinstance(holder := self._open[-1], list):
            holder.append(value)
        else:
            holder[self._key] = value

    def _batch(self) -> list[Value]:
        """The last item stays, so that what is left of the list still shows what it holds."""
        root, items = self._open[0], self._open[-1]
        if not isinstance(items, list) or len(items) < 2:
            return []
        if items is root:
            batch: object = items[:-1]
        elif isinstance(root, dict) and self._is_call(items[-1]):
            batch = {name: items[:-1] if it is items else it for name, it in root.items()}
            for name, it in list(root.items()):
                if it is not items and isinstance(it, list):
                    del root[name]  # an earlier list of calls goes with the first batch
        else:
            return []
        del items[:-1]
        self._held = 0
        return [Value(batch, continues=True)]
