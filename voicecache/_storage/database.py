"""A SQLite file: its schema, a connection for each thread, and what to do if it is lost.

Every use first checks that the path still leads to the file that is open. A process that went on
with a deleted file would never see another's purge or write.
"""

import contextlib
import os
import re
import secrets
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from voicecache._model.errors import StoreError
from voicecache._model.events import logger
from voicecache._model.keys import BLANK
from voicecache._storage import kept

T = TypeVar("T")

APPLICATION_ID = b"VOXC"
FORMAT = 1
LOCK_SECONDS = 10.0
#: SQLite's own wait for a lock backs off to 100 ms, and so seldom finds a busy writer's gaps.
POLL_SECONDS = 0.001
#: An entry is pinned by a last use that is later than any other.
PINNED = "9e999"
IS_KEPT = f"(used = {PINNED} OR kind IN {kept.KINDS})"
#: As the index `entry_rank` spells it, or SQLite would not use that.
IS_SHARED_SPEECH = f"(owner = '{BLANK}' AND kind IN {kept.SPEECH_KINDS})"
IS_KEY = "tenant = ? AND kind = ? AND owner = ? AND topic = ? AND digest = ?"

# Values have a table of their own, so that recording a use does not rewrite the audio.
_SCHEMA = (
    """CREATE TABLE entry (id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, kind TEXT NOT NULL,
        owner TEXT NOT NULL, topic TEXT NOT NULL, digest TEXT NOT NULL, size INTEGER NOT NULL,
        expires REAL NOT NULL, used REAL NOT NULL, reused INTEGER NOT NULL DEFAULT 0,
        UNIQUE (tenant, kind, owner, topic, digest))""",
    "CREATE INDEX entry_expiry ON entry (expires)",
    "CREATE INDEX entry_use ON entry (reused, used)",
    "CREATE TABLE value (id INTEGER PRIMARY KEY, sealed BLOB NOT NULL)",
    "CREATE TABLE fence (tenant TEXT PRIMARY KEY, token BLOB NOT NULL) WITHOUT ROWID",
    "CREATE TABLE total (size INTEGER NOT NULL, reused INTEGER NOT NULL)",
    "INSERT INTO total VALUES (0, 0)",
    "INSERT INTO fence VALUES ('', randomblob(16))",
    """CREATE TRIGGER added AFTER INSERT ON entry BEGIN
        UPDATE total SET size = size + new.size; END""",
    """CREATE TRIGGER promoted AFTER UPDATE OF reused ON entry BEGIN
        UPDATE total SET reused = reused + (new.reused - old.reused) * new.size; END""",
    """CREATE TRIGGER removed AFTER DELETE ON entry BEGIN
        DELETE FROM value WHERE id = old.id;
        UPDATE total SET size = size - old.size, reused = reused - old.reused * old.size; END""",
    f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}",
    f"PRAGMA user_version = {FORMAT}",
)
_COUNT_SHARED = f"""UPDATE shared_speech SET size = size {{0}} {{1}}.size
    WHERE {{1}}.owner = '{BLANK}' AND {{1}}.kind IN {kept.SPEECH_KINDS}"""
#: Added to a file that lacks them. A release that does not know them keeps them up to date too.
_RANKS = (
    f"CREATE INDEX entry_rank ON entry ({IS_SHARED_SPEECH}, reused, used)",
    "CREATE TABLE shared_speech (size INTEGER NOT NULL)",
    f"INSERT INTO shared_speech SELECT total(size) FROM entry WHERE {IS_SHARED_SPEECH}",
    f"""CREATE TRIGGER shared_added AFTER INSERT ON entry BEGIN
        {_COUNT_SHARED.format("+", "new")}; END""",
    f"""CREATE TRIGGER shared_removed AFTER DELETE ON entry BEGIN
        {_COUNT_SHARED.format("-", "old")}; END""",
)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._key_file = self.path.with_name(path.name + ".key")
        self._secret: bytes | None = None
        #: The device and inode of the open file.
        self._file: tuple[int, int] | None = None
        self._opening = threading.RLock()
        self._connections: dict[int, tuple[object, sqlite3.Connection]] = {}

    def run(self, work: Callable[..., T], *args: object) -> T:
        """Call `work` with this thread's connection, and again for as long as a lock stops it."""
        deadline, rebuilt = time.monotonic() + LOCK_SECONDS, False
        while True:
            file = self._identity()
            try:
                return work(self._connection(file), *args)
            except sqlite3.DatabaseError as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
                if code == sqlite3.SQLITE_BUSY and time.monotonic() < deadline:
                    time.sleep(POLL_SECONDS)
                elif damaged and file and not rebuilt and self._is_ours():
                    self._rebuild(file)
                    rebuilt = True
                else:
                    raise

    def secret(self, db: sqlite3.Connection) -> bytes:
        """Read `FILE.key`. It is made only for an empty store, which no secret has claimed."""
        if not db.execute("SELECT 1 FROM entry LIMIT 1").fetchone():
            self._save_secret(secrets.token_urlsafe(32).encode())
        try:
            secret = self._key_file.read_bytes().strip()
        except FileNotFoundError:
            raise StoreError(
                f"{self._key_file} is missing, and the store is in use under a secret: set "
                "VOICECACHE_SECRET to it, restore that file, or delete the store to start empty"
            ) from None
        if len(secret) < 32:
            raise StoreError(
                f"{self._key_file}: the secret is damaged; restore it, or delete it and the "
                "store to start empty"
            )
        self._secret = secret
        return secret

    def delete_corrupt_copies(self, db: sqlite3.Connection) -> None:
        """No purge can search them, and they may hold what it erases."""
        name = re.compile(re.escape(self.path.name) + r"\.corrupt-\d+")
        for file in self.path.parent.iterdir():
            if name.fullmatch(file.name):
                file.unlink(missing_ok=True)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1][1].close()

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def _connection(self, file: tuple[int, int] | None) -> sqlite3.Connection:
        if file is None or file != self._file:
            with self._opening:
                if self._file is None or self._identity() != self._file:
                    self._open()
        thread = threading.get_ident()
        opened_on, db = self._connections.get(thread, (None, None))
        if db is None or opened_on != self._file:
            self._connections[thread] = self._file, self._connect()
            if db is not None:
                db.close()
        return self._connections[thread][1]

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA secure_delete = ON")
            db.execute(f"PRAGMA journal_size_limit = {8 * 2**20}")
        except BaseException:
            db.close()
            raise
        return db

    def _open(self) -> None:
        # Only when new: closing any descriptor of a file drops this process's locks on it.
        with contextlib.suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        file, replaced = self._identity(), self._file is not None
        with contextlib.closing(self._connect()) as db:
            with transaction(db):
                self._check_or_create(db)
                if replaced:
                    # It may be an older copy, with entries that have since been purged.
                    db.execute(f"DELETE FROM entry WHERE NOT {IS_KEPT}")
                    db.execute("UPDATE fence SET token = randomblob(16)")
            db.execute("PRAGMA journal_mode = WAL")
        if replaced:
            logger.warning("%s was deleted or replaced, and is opened again", self.path)
            if self._secret is not None:
                self._save_secret(self._secret)
        self._file = file

    def _check_or_create(self, db: sqlite3.Connection) -> None:
        owner = db.execute("PRAGMA application_id").fetchone()[0]
        if owner == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            # A process that has an earlier file open keeps its log alive, under the same names.
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            for statement in _SCHEMA:
                db.execute(statement)
        elif owner != int.from_bytes(APPLICATION_ID):
            raise StoreError(f"{self.path}: this database belongs to another program")
        elif db.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
            raise StoreError(f"{self.path}: written by a newer voicecache; upgrade to open it")
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'entry_rank'").fetchone():
            for statement in _RANKS:
                db.execute(statement)

    def _is_ours(self) -> bool:
        if self._file is not None or self._key_file.exists():
            return True
        with self.path.open("rb") as file:
            start = file.read(4096)
        return start[68:72] == APPLICATION_ID or b"CREATE TRIGGER promoted" in start

    def _rebuild(self, file: tuple[int, int]) -> None:
        aside = self.path.with_name(f"{self.path.name}.corrupt-{file[1]}")
        with self._opening:
            if self._identity() != file:
                return
            rows, complete = self._salvage()
            try:
                os.link(self.path, aside)  # of the processes that meet the damage, one gets past
            except (FileExistsError, FileNotFoundError):
                time.sleep(0.1)
                return
            self.path.unlink()
            logger.error("%s is corrupt, and is kept as %s until a purge", self.path, aside)
            if not complete and not any(row[:5] == kept.JOURNAL for row in rows):
                rows.append((*kept.JOURNAL, 0, float("inf"), 0.0, kept.LOST))
            self.run(_restore, rows)

    def _salvage(self) -> tuple[list[Any], bool]:
        """The kept records that can still be read, and whether that is all of them."""
        rows: list[Any] = []
        query = f"""SELECT tenant, kind, owner, topic, digest, size, expires, used, sealed
            FROM entry NOT INDEXED JOIN value USING (id) WHERE {IS_KEPT}"""
        try:
            with contextlib.closing(self._connect()) as db:
                rows.extend(db.execute(query))
        except sqlite3.DatabaseError:
            return rows, False
        return rows, True

    def _save_secret(self, secret: bytes) -> None:
        if not self._key_file.exists():
            # Linked into place whole, so a process that starts alongside never sees half of it.
            with tempfile.NamedTemporaryFile(dir=self.path.parent, buffering=0) as draft:
                draft.write(secret)
                os.fsync(draft.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, self._key_file)


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def insert(db: sqlite3.Connection, row: tuple[Any, ...]) -> None:
    """Add an entry from its key's parts, size, expiry, last use and value."""
    added = db.execute("INSERT INTO entry VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 0)", row[:-1])
    db.execute("INSERT INTO value VALUES (?, ?)", (added.lastrowid, row[-1]))


def _restore(db: sqlite3.Connection, rows: list[Any]) -> None:
    with transaction(db):
        for row in rows:
            db.execute(f"DELETE FROM entry WHERE {IS_KEY}", row[:5])
            insert(db, row)
