"""The files that commands write. No command overwrites a file that it did not make.

Check before the work, so that a refusal costs nothing. An empty file may be written to.
"""

import hashlib
import re
from pathlib import Path

from voicecache._model.errors import InputError

#: In a folder of output: the SHA-256 of each file that was written there, on a line of its own.
MANIFEST = ".voicecache-files"
_OUR_PAGE = rb"<!doctype html>(?s:.)*<title>voicecache "
_OUR_MANIFEST = rb"[0-9a-f]{64}\n"


def check_start(path: Path, pattern: bytes) -> None:
    """Refuse a file unless it starts as those of our own do."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2048)
        if start and not re.match(pattern, start):
            raise _foreign(path)


class Report:
    """An HTML page. It replaces only another page of ours."""

    def __init__(self, path: Path) -> None:
        check_start(path, _OUR_PAGE)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path

    def write(self, page: str) -> None:
        check_start(self._path, _OUR_PAGE)
        self._path.write_text(page, encoding="utf-8")


class Folder:
    """A folder that may also hold the user's files. `patterns` cover the names to be written."""

    def __init__(self, path: Path, *patterns: str) -> None:
        self.path = path
        self._manifest = path / MANIFEST
        path.mkdir(parents=True, exist_ok=True)
        check_start(self._manifest, _OUR_MANIFEST)
        self._ours = set(self._manifest.read_bytes().split() if self._manifest.exists() else ())
        for pattern in patterns:
            for file in path.glob(pattern):
                self._check(file)

    def write(self, name: str, data: bytes) -> None:
        self._check(self.path / name)
        if (digest := _digest(data)) not in self._ours:
            self._ours.add(digest)
            with self._manifest.open("ab") as manifest:
                manifest.write(digest + b"\n")
        (self.path / name).write_bytes(data)

    def _check(self, file: Path) -> None:
        if file.exists() and (data := file.read_bytes()) and _digest(data) not in self._ours:
            raise _foreign(file)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path}: this file exists, and is not as voicecache wrote it; "
        "move it away or name another place"
    )
