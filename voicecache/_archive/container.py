"""The ZIP file: a manifest in JSON Lines, and the files that it names. Everything here blocks.

Nothing is ever extracted, so a name inside an archive is never a path on this machine.
"""

import hashlib
import io
import shutil
import tempfile
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from voicecache._archive.manifest import FORMAT, RECORD, File, Header, Record, Version
from voicecache._io.outputs import check_start
from voicecache._model.errors import InputError
from voicecache._model.settings import describe
from voicecache._speech.library.limits import MAX_PINS

MANIFEST = "manifest.jsonl"
MAX_LINES = {
    "clip": 250_000,
    "pin": MAX_PINS,
    "answers": 1000,
    "withdrawal": 10_000,
    "guesses": 250,
}
MAX_RECORDS = sum(MAX_LINES.values())
MAX_FILE = 128 * 2**20
MAX_TOTAL = 64 * 2**30
MAX_LINE = 2**20
MAX_MANIFEST = 512 * 2**20
#: Past `MAX_FILE`, an archive may unpack to so many times its size. Speech barely compresses.
MAX_EXPANSION = 100
#: The bytes of the ZIP file's own list of files, which `zipfile` holds in memory.
MAX_DIRECTORY = 128 * MAX_RECORDS

_ABOUT = "voicecache.txt"
_ABOUT_TEXT = f"An archive for `voicecache import`. {MANIFEST} says what each file is.\n"
_OURS = rb"PK\x03\x04(?s:.){26}" + _ABOUT.encode()
#: What `zipfile` raises for a damaged or encrypted file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


class Writer:
    def __init__(self, path: Path, draft: Path, archive: zipfile.ZipFile, lines: IO[bytes]) -> None:
        self._path, self._draft = path, draft
        self._archive, self._lines = archive, lines
        self._counts: Counter[str] = Counter()
        self._files = self._total = 0

    def file(self, folder: str, suffix: str, data: bytes) -> File:
        self._files += 1
        self._total += len(data)
        name = f"{folder}/{self._files:06}.{suffix}"
        if len(data) > MAX_FILE or self._total > MAX_TOTAL:
            raise _too_much(f"{MAX_TOTAL // 2**30} GiB, and {MAX_FILE // 2**20} MiB in one file")
        self._archive.writestr(name, data)
        return File(name=name, sha256=hashlib.sha256(data).hexdigest())

    def add(self, record: Header | Record) -> None:
        line = record.model_dump_json(exclude_none=True).encode() + b"\n"
        if not isinstance(record, Header):
            _count(self._counts, record)
        self._lines.write(line)
        if len(line) > MAX_LINE or self._lines.tell() > MAX_MANIFEST:
            raise _too_much(f"{MAX_MANIFEST // 2**20} MiB of manifest, and 1 MiB in a line of it")

    def finish(self) -> None:
        self._lines.seek(0)
        member = zipfile.ZipInfo(MANIFEST, time.localtime()[:6])
        member.compress_type = zipfile.ZIP_DEFLATED
        with self._archive, self._archive.open(member, "w") as packed:
            shutil.copyfileobj(self._lines, packed)
        check_start(self._path, _OURS)
        self._draft.replace(self._path)


@contextmanager
def create(path: Path, header: Header) -> Iterator[Writer]:
    """The file appears at `finish`, whole, and replaces only another archive."""
    check_start(path, _OURS)
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is a device or a pipe; name a file")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".voicecache-") as folder:
        draft = Path(folder, "archive")
        with zipfile.ZipFile(draft, "w") as archive, Path(folder, MANIFEST).open("w+b") as lines:
            archive.writestr(_ABOUT, _ABOUT_TEXT)
            writer = Writer(path, draft, archive, lines)
            writer.add(header)
            yield writer


def _count(counts: Counter[str], record: Record) -> None:
    counts[record.kind] += 1
    if counts[record.kind] > MAX_LINES[record.kind]:
        raise _too_much(f"{MAX_LINES[record.kind]:,} lines of the kind {record.kind!r}")


def _too_much(limit: str) -> InputError:
    return InputError(f"an archive holds at most {limit}")


class _Bounded(io.BufferedReader):
    """Refuses a huge list of files before `zipfile` has made an object of each."""

    listed = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.listed and (size or 0) > MAX_DIRECTORY:
            raise InputError(f"it has more than {MAX_RECORDS:,} files")
        return super().read(size)


class Reader:
    """Raises `InputError` for whatever is wrong. The caller adds the archive's name."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        most = min(MAX_TOTAL, MAX_FILE + MAX_EXPANSION * size)
        names = archive.namelist()
        if len(set(names)) < len(names):
            raise InputError("two of its files have the same name")
        if sum(member.file_size for member in archive.filelist) > most:
            raise InputError(f"it unpacks to more than {most:,} bytes")
        # Unpacked and packed again, an archive is usually inside a folder.
        manifests = [name for name in names if name.rpartition("/")[2] == MANIFEST]
        if len(manifests) != 1:
            raise InputError(f"not a voicecache archive, which has one {MANIFEST}")
        self._folder = manifests[0].removesuffix(MANIFEST)
        self._used: set[str] = set()
        number, line = next(self._lines(), (1, b""))
        with at_line(number):
            if (found := Version.model_validate_json(line).voicecache) != FORMAT:
                raise InputError(f"format {found} needs a later voicecache")
            self.header = Header.model_validate_json(line)

    def records(self) -> Iterator[tuple[int, Record]]:
        """Each with its line. Every pass reads them anew, so that memory does not grow."""
        lines, counts = self._lines(), Counter[str]()
        next(lines)
        for number, line in lines:
            with at_line(number):
                record = RECORD.validate_json(line)
                _count(counts, record)
            yield number, record

    def rewind(self) -> None:
        """Let each file be read once more. Without that limit, a small archive could be endless."""
        self._used.clear()

    def read(self, file: File) -> bytes:
        if file.name in self._used:
            raise InputError(f"{file.name} is used twice")
        self._used.add(file.name)
        with _undamaged(file.name), self._open(file.name, MAX_FILE) as member:
            data = member.read(MAX_FILE)
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise InputError(f"{file.name} is not the file that was exported")
        return data

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with _undamaged(MANIFEST), self._open(MANIFEST, MAX_MANIFEST) as member:
            lines = iter(partial(io.BufferedReader(member).readline, MAX_LINE + 1), b"")
            for number, line in enumerate(lines, 1):
                if number > 2 * MAX_RECORDS:
                    raise _too_much(f"{MAX_RECORDS:,} records")
                if len(line) > MAX_LINE:
                    raise InputError(f"{MANIFEST}, line {number}: over {MAX_LINE:,} bytes long")
                if line.strip():
                    yield number, line.removeprefix(b"\xef\xbb\xbf")

    def _open(self, name: str, limit: int) -> zipfile.ZipExtFile:
        try:
            member = self._archive.getinfo(self._folder + name)
        except KeyError:
            raise InputError(f"{name} is missing") from None
        if member.file_size > limit:
            raise InputError(f"{name} is larger than {limit:,} bytes")
        # `zipfile` bounds the memory of no other method.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{name} is compressed with a method other than deflate")
        opened = self._archive.open(member)
        assert isinstance(opened, zipfile.ZipExtFile)
        return opened


@contextmanager
def opened(path: Path) -> Iterator[Reader]:
    try:
        file = _Bounded(io.FileIO(path))
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    with file:
        try:
            archive = zipfile.ZipFile(file)
        except InputError:
            raise
        except _DAMAGE:
            raise InputError("not a ZIP file, or one that is damaged or cut short") from None
        file.listed = True
        yield Reader(archive, file.seek(0, io.SEEK_END))


@contextmanager
def _undamaged(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{name} is damaged or encrypted") from None


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{MANIFEST}, line {number}: {describe(error)}") from None
    except InputError as error:
        raise InputError(f"{MANIFEST}, line {number}: {error}") from None
