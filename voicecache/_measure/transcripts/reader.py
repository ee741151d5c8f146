"""Finds the calls in a file or a folder, and whose they are."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from voicecache._io.printing import printable
from voicecache._io.tables import NoHeader, read_pieces, read_text
from voicecache._measure.transcripts import json_values, labelled_text, shapes
from voicecache._measure.transcripts.fields import Fields, letters, located, shown
from voicecache._measure.transcripts.names import HEADINGS, Names, named_in
from voicecache._measure.transcripts.rows import Rows
from voicecache._measure.transcripts.shapes.chat import SPEAKER_FIELDS
from voicecache._measure.transcripts.speakers import Speakers
from voicecache._measure.transcripts.table import read_rows
from voicecache._measure.transcripts.transcript import RecordedCall, Transcript
from voicecache._model.context import MAX_NAME
from voicecache._model.errors import InputError

_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[\[\]{"]|$))')
#: How far below the top of a value its calls may be: a webhook's body, a page's list.
_WRAPPERS = 4
_NAMES = frozenset(letters(it) for name, others in HEADINGS.items() for it in (name, *others))
_MAX_WARNINGS = 50


class UnknownShape(InputError):
    def __init__(self, place: str, value: object) -> None:
        found = "a value that is no object"
        if isinstance(value, dict):
            found = f"an object with {shown(value)}"
            for name, items in value.items():
                if isinstance(items, list) and items and isinstance(items[0], dict):
                    found += f", and under {shown([name])} objects with {shown(items[0])}"
                    break
        super().__init__(f"{place}: not a known transcript. Found {found}. {shapes.READ}")


def _to_stderr(warning: str) -> None:
    print(printable(f"warning: {warning}"), file=sys.stderr)


def read_calls(
    path: Path,
    *,
    agent: str | None = None,
    tenant_field: str | None = None,
    warn: Callable[[str], None] = _to_stderr,
) -> Iterator[RecordedCall]:
    """The calls of a file in its order, or of a folder's files in the order of their names.

    `agent` is the speaker who is the agent, for a file that has names in place of roles. `warn` is
    told of each kind of thing that is left out, where it first occurs.
    """
    reader = _Reader(Speakers(agent), tenant_field, warn)
    spoke = has_tenant = False
    try:
        for call in reader.folder(path) if path.is_dir() else reader.file(path):
            spoke, has_tenant = spoke or bool(call.replies), has_tenant or bool(call.tenant)
            yield call
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply") from None
    if not spoke:
        hint = "" if agent is None else "; check the name given with --agent"
        raise InputError(f"{path}: no call in which the agent says anything{hint}")
    if tenant_field and not has_tenant:
        raise InputError(f"{path}: no call has the field given with --tenant-field")


def of_one_tenant(calls: Iterable[RecordedCall], tenant: str | None) -> Iterator[RecordedCall]:
    """Those of `tenant`, or else of the first call's. Replayed as one, tenants would share."""
    explained, found = tenant is not None, False
    for call in calls:
        tenant = call.tenant if tenant is None else tenant
        if call.tenant == tenant:
            found = True
            yield call
        elif not explained:
            explained = True
            _to_stderr("only the first tenant's calls are replayed; choose another with --tenant")
    if not found:
        raise InputError("no call is of the tenant given with --tenant")


def _without_names(row: Fields) -> dict[str, object]:
    """Rows are held until their file ends, and the names would be repeated in each."""
    if row.get(*SPEAKER_FIELDS) is None:
        return dict(row.written)
    return {name: it for name, it in row.written.items() if letters(name) not in _NAMES}


def _by_number(path: Path) -> list[str]:
    """Sorts call-2 before call-10."""
    return [re.sub(r"\d+", lambda it: it[0].zfill(24), part) for part in path.parts]


class _Reader:
    def __init__(
        self, speakers: Speakers, tenant_field: str | None, warn: Callable[[str], None]
    ) -> None:
        self._speakers = speakers
        self._tenant_field = tenant_field
        self._tell = warn
        self._warned: set[str] = set()
        self._seen: set[int] = set()
        self._path = Path()
        #: Two files may number their calls alike, so the file is part of a call's own subject.
        self._file = ""
        self._calls = 0
        self._rows = Rows()

    def folder(self, folder: Path) -> Iterator[RecordedCall]:
        for number, path in enumerate(sorted(folder.rglob("*"), key=_by_number)):
            if not path.is_file() or any(it[0] == "." for it in path.relative_to(folder).parts):
                continue
            if path.suffix.lower() not in (*_JSON, *_TABLES, ".txt"):
                self._warn(str(path), f"files that end in {path.suffix or 'no type'} are left out")
                continue
            self._file = f"{number}/"
            try:
                yield from self.file(path)
            except (UnknownShape, NoHeader) as error:
                if self._calls or self._rows.named:
                    raise
                cause = str(error).removeprefix(str(path)).partition(": ")[2]
                self._warn(str(path), f"a file is left out: {cause}")

    def file(self, path: Path) -> Iterator[RecordedCall]:
        self._path, self._calls, self._rows = path, 0, Rows()
        suffix = path.suffix.lower()
        # A pipe cannot be read twice, so its kind cannot be looked up.
        if suffix in _JSON or (suffix not in _TABLES and not path.is_file()):
            yield from self._json()
        elif suffix in _TABLES:
            self._table()
        elif _JSON_START.match("".join(islice(filter(str.strip, read_pieces(path, 4096)), 1))):
            yield from self._json()
        else:
            yield from self._table_or_text()
        yield from self._grouped(self._rows, Names())

    def _table_or_text(self) -> Iterator[RecordedCall]:
        try:
            self._table()
        except NoHeader:
            text = read_text(self._path, json_values.MAX_CALL)
            with located(str(self._path)):
                turns = labelled_text.turns(text, self._speakers)
            if not turns:
                raise
            yield self._call(turns, Fields({}), Names(), self._place(None))

    def _table(self) -> None:
        read_rows(self._path, self._rows, self._speakers, self._tenant_field, self._warn)

    def _json(self) -> Iterator[RecordedCall]:
        is_call = partial(shapes.is_call, speakers=self._speakers)
        batch: Names | None = None
        for value, line, continues in json_values.json_values(self._path, is_call):
            if isinstance(value, list) and (continues or batch is not None):
                for item in value:
                    yield from self._item(item, None, Names(), self._rows)
            else:
                yield from self._item(value, line, Names(), self._rows)
            if continues or batch is not None:
                names = named_in(Fields(value), self._tenant_field)
                if batch is not None and batch.tenant != names.tenant:
                    raise InputError(f"{self._path}: put the tenant before its long list of calls")
                batch = names if continues else None

    def _item(
        self, value: object, line: int | None, outer: Names, rows: Rows
    ) -> Iterator[RecordedCall]:
        """A line or an item of a list, which must be a call or a message, or hold calls."""
        record = Fields(value)
        with located(self._place(line)):
            found = shapes.call_in(record, self._speakers)
        if found is not None:
            yield from self._record(record, found, self._place(line), outer)
        elif shapes.is_message(record):
            with located(self._place(line)):
                rows.add(self._row_names(record), _without_names(record))
        elif isinstance(value, list):
            # A file of one line is a document, whose calls are told apart by their number.
            rows, line = Rows(), None if line == 1 else line
            for item in value:
                yield from self._item(item, line, outer, rows)
            yield from self._grouped(rows, outer)
        elif inner := self._inner(record, line):
            yield from self._unwrapped(record, inner, line, outer)
        elif "messages" in record:
            raise InputError(f'{self._place(line)}: "messages" must be a list of chat messages')
        elif value and record.get("calls") != []:
            raise UnknownShape(self._place(line), value)

    def _inner(self, wrapper: Fields, line: int | None) -> list[object]:
        with located(self._place(line)):
            return [it for it in wrapper.written.values() if self._holds_calls(it, _WRAPPERS)]

    def _unwrapped(
        self, wrapper: Fields, inner: list[object], line: int | None, outer: Names
    ) -> Iterator[RecordedCall]:
        """`inner` is lists of calls, calls by their ids, or one call in one or more forms."""
        with located(place := self._place(line)):
            names = named_in(wrapper, self._tenant_field).before(outer)
        lists = any(isinstance(it, list) and not shapes.are_messages(it) for it in inner)
        by_id = len(inner) > max(1, len(wrapper.written) / 2) and not names.call
        if lists or by_id:
            # The user or account that is named beside many calls is the one who exported them.
            names = Names(tenant=names.tenant)
        elif len(inner) > 1:
            self._warn(place, "of several transcripts in one record, only the first is read")
            inner = inner[:1]
        for it in inner:
            yield from self._item(it, line, names, Rows())

    def _holds_calls(self, value: object, depth: int) -> bool:
        if isinstance(value, list):
            if shapes.are_messages(value):
                return True
            inner = value[:1]
        else:
            if shapes.is_call(value, self._speakers):
                return True
            inner = list(value.values()) if isinstance(value, dict) else []
        return depth > 1 and any(self._holds_calls(it, depth - 1) for it in inner)

    def _row_names(self, message: Fields) -> Names:
        """The `call_id` of an item that has no speaker is a tool call's."""
        if message.get(*SPEAKER_FIELDS) is None:
            return Names()
        return named_in(message, self._tenant_field)

    def _record(
        self, record: Fields, found: shapes.Found, place: str, outer: Names
    ) -> Iterator[RecordedCall]:
        with located(place):
            names = named_in(record, self._tenant_field)
            if found.names is not None and names.subject == str(record.get("account id")):
                names = names._replace(subject="")  # the platform's account, not a caller's
            names = names.before(Names(tenant=outer.tenant))
            own = found.names or Names()
            names = names.before(own._replace(tenant="") if self._tenant_field else own).before(
                outer
            )
        if found.messages is None:
            self._calls += 1
            self._warn(place, "records that hold no finished transcript are left out")
        elif not names.call and found.names is None and self._names_calls(found.messages):
            yield from self._item(found.messages, None, names, Rows())
        else:
            call = self._call(found.messages, record, names, place)
            if found.names is None or not found.names.call or self._is_new(call):
                yield call
            else:
                self._warn(place, "a call that is exported twice counts once")

    def _names_calls(self, messages: list[object]) -> bool:
        first = Fields(messages[0] if messages else None)
        return (
            first.get(*SPEAKER_FIELDS) is not None
            and first.get("call", *HEADINGS["call"]) is not None
        )

    def _is_new(self, call: RecordedCall) -> bool:
        """Pages overlap, and webhooks report a call when it ends and again when it is analysed."""
        key, before = hash((call.tenant, call.id, *call.replies)), len(self._seen)
        self._seen.add(key)
        return len(self._seen) > before

    def _grouped(self, rows: Rows, outer: Names) -> Iterator[RecordedCall]:
        for names, messages in rows.take():
            yield self._call(messages, Fields({}), names.before(outer), self._place(None))

    def _call(
        self, messages: Sequence[object], record: Fields, names: Names, place: str
    ) -> RecordedCall:
        transcript = Transcript(record, self._speakers, partial(self._warn, place))
        with located(place):
            shapes.read(messages, transcript)
        self._calls += 1
        call = names.call or f"unnamed {self._calls}"
        return RecordedCall(
            id=call,
            subject=names.subject or f"{self._file}{call}"[:MAX_NAME],
            tenant=names.tenant,
            messages=transcript.messages(),
        )

    def _place(self, line: int | None) -> str:
        return f"{self._path}, " + (f"line {line}" if line else f"call {self._calls + 1}")

    def _warn(self, place: str, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(warning)
            self._tell(f"{warning} (first at {place})")
