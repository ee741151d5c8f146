"""The embedded store: one file that any number of processes share.

Reads and writes each have a thread and a connection, so in WAL mode a read waits neither for this
process's writes nor for another's lock, and the event loop waits for nothing.
"""

import asyncio
import contextlib
import os
import secrets
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from voicecache._model.errors import StoreError
from voicecache._storage.lru import ENTRY_OVERHEAD, PROTECTED_SHARE
from voicecache._storage.selection import Selection
from voicecache.ports import Key, Selector, Usage

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"VOXC")
FORMAT = 1
LOCK_SECONDS = 10.0
MAX_UNRECORDED_USES = 256
SCAN_BATCH = 64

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
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_IS_KEY = "tenant = ? AND kind = ? AND owner = ? AND topic = ? AND digest = ?"
_VALUE = f"SELECT sealed FROM entry JOIN value USING (id) WHERE {_IS_KEY} AND expires > ?"
#: The tenant's own token, or until its first purge the one that the file was made with.
_FENCE = "SELECT token FROM fence WHERE tenant IN (?, '') ORDER BY tenant DESC LIMIT 1"


class SqliteStore:
    def __init__(self, path: Path, max_bytes: int, clock: Callable[[], float]) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._clock = clock
        self._reads = ThreadPoolExecutor(1, "voicecache-sqlite-read")
        self._writes = ThreadPoolExecutor(1, "voicecache-sqlite-write")
        self._used: dict[Key, float] = {}
        self._connections: list[sqlite3.Connection] = []

    @classmethod
    async def open(
        cls, path: Path, max_bytes: int = 512 * 2**20, clock: Callable[[], float] = time.time
    ) -> Self:
        store = cls(path, max_bytes, clock)
        try:
            await store._run(store._writes, store._prepare)
            await store._run(store._reads, _fence, store._reader, "")
        except BaseException:
            await store.aclose()
            raise
        return store

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        values, fence = await self._run(self._reads, self._get, keys, self._clock())
        for key, value in zip(keys, values, strict=True):
            if value is not None:
                self._note_use(key)
        return values, fence

    async def touch(self, key: Key) -> bytes:
        self._note_use(key)
        return await self._run(self._reads, _fence, self._reader, key.tenant)

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        used, self._used = self._used, {}
        return await self._run(self._writes, self._put, key, value, ttl, fence, used, self._clock())

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        return await self._run(self._writes, self._purge, selectors, dry_run, self._clock())

    async def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        after = Key(selector.tenant, selector.kind or "", "", "", "")
        while batch := await self._run(self._reads, self._scan, selector, after):
            yield batch
            after = batch[-1][0]

    async def delete(self, keys: Sequence[Key]) -> None:
        await self._run(self._writes, self._delete, keys)

    async def usage(self) -> Mapping[str, Usage]:
        query = "SELECT kind, count(*), sum(size - ?) FROM entry WHERE expires > ? GROUP BY kind"
        given = ENTRY_OVERHEAD, self._clock()
        rows = await self._run(self._writes, lambda: self._writer.execute(query, given).fetchall())
        return {kind: Usage(entries, size) for kind, entries, size in rows}

    async def sample(self, count: int) -> list[Key]:
        query = f"SELECT {', '.join(Key._fields)} FROM entry ORDER BY id DESC LIMIT ?"
        rows = await self._run(self._reads, lambda: [*self._reader.execute(query, (count,))])
        return [Key(*row) for row in rows]

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, work, *args)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._path}: {getattr(error, 'strerror', error)}") from error

    def _note_use(self, key: Key) -> None:
        self._used[key] = self._clock()
        if len(self._used) >= MAX_UNRECORDED_USES:
            self._writes.submit(self._save_uses, self._used)
            self._used = {}

    # Everything below runs on one of the two threads.

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connections.append(connection)
        return connection

    def _prepare(self) -> None:
        self._path = self._path.absolute()
        # Only when new: closing any descriptor of a file drops this process's locks on it.
        with contextlib.suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        self._writer = db = self._connect()
        with _transaction(db, "IMMEDIATE"):
            owner = db.execute("PRAGMA application_id").fetchone()[0]
            if owner == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    db.execute(statement)
            elif owner != APPLICATION_ID:
                raise StoreError(f"{self._path}: this database belongs to another program")
            elif db.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                raise StoreError(f"{self._path}: written by a newer voicecache; upgrade to open it")
        _enter_wal_mode(db)
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute(f"PRAGMA journal_size_limit = {8 * 2**20}")
        self._reader = self._connect()

    def _get(self, keys: Sequence[Key], now: float) -> tuple[list[bytes | None], bytes]:
        # One statement is one snapshot. Each further one would wait for the GIL again.
        query = f"SELECT ({_FENCE}){f', ({_VALUE})' * len(keys)}"
        given = [keys[0].tenant, *(part for key in keys for part in (*key, now))]
        [(fence, *values)] = self._reader.execute(query, given)
        return values, fence

    def _put(
        self,
        key: Key,
        value: bytes,
        ttl: float,
        fence: bytes | None,
        used: dict[Key, float],
        now: float,
    ) -> bool:
        size = len(value) + ENTRY_OVERHEAD
        with _transaction(self._writer, "IMMEDIATE") as db:
            self._record_uses(used)
            if size > self._max_bytes or fence not in (None, _fence(db, key.tenant)):
                return False
            db.execute(f"DELETE FROM entry WHERE {_IS_KEY}", key)
            self._make_room(size, now)
            row = db.execute(
                "INSERT INTO entry VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
                (*key, size, now + ttl, now),
            ).lastrowid
            db.execute("INSERT INTO value VALUES (?, ?)", (row, value))
            return True

    def _save_uses(self, used: dict[Key, float]) -> None:
        # These only guide eviction, so they may be lost.
        with contextlib.suppress(sqlite3.Error), _transaction(self._writer, "IMMEDIATE"):
            self._record_uses(used)

    def _record_uses(self, used: dict[Key, float]) -> None:
        update = f"UPDATE entry SET used = ?, reused = 1 WHERE {_IS_KEY}"
        if used:
            self._writer.executemany(update, [(at, *key) for key, at in used.items()])

    def _make_room(self, size: int, now: float) -> None:
        """Evict what has expired, then what was never reused, then the least recently used."""
        db = self._writer
        db.execute(
            "DELETE FROM entry WHERE id IN (SELECT id FROM entry WHERE expires <= ? LIMIT 64)",
            (now,),
        )
        oldest = "(SELECT id FROM entry WHERE reused >= ? ORDER BY reused, used LIMIT 1)"
        while True:
            total, reused = db.execute("SELECT size, reused FROM total").fetchone()
            if total + size <= self._max_bytes:
                return
            crowded = reused > self._max_bytes * PROTECTED_SHARE
            if not db.execute(f"DELETE FROM entry WHERE id = {oldest}", (crowded,)).rowcount:
                return

    def _purge(self, selectors: Sequence[Selector], dry_run: bool, now: float) -> int:
        selection = Selection(selectors)
        named = zip(Selector._fields, [selection.tenant, *selection.common], strict=True)
        parts = {name: part for name, part in named if part is not None}
        where = " AND ".join(f"{name} = :{name}" for name in parts)
        query = f"SELECT id, expires, {', '.join(Key._fields)} FROM entry WHERE {where}"
        with _transaction(self._writer, "DEFERRED" if dry_run else "IMMEDIATE") as db:
            doomed = [row[:2] for row in db.execute(query, parts) if Key(*row[2:]) in selection]
            count = sum(expires > now for _, expires in doomed)
            if dry_run:
                return count
            db.execute("REPLACE INTO fence VALUES (?, randomblob(16))", (selection.tenant,))
            db.executemany("DELETE FROM entry WHERE id = ?", [row[:1] for row in doomed])
        # The log still holds the deleted pages.
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def _scan(self, selector: Selector, after: Key) -> list[tuple[Key, bytes]]:
        """The next batch in the index's order, with what has expired but is still on the disk."""
        columns = ", ".join(Key._fields)
        # With the plus signs, SQLite seeks to `after` and does not start from the first match.
        query = f"""SELECT {columns}, sealed FROM entry JOIN value USING (id)
            WHERE tenant = ? AND (kind, owner, topic, digest) > (?, ?, ?, ?)
            AND +kind = ifnull(?, kind) AND +owner = ifnull(?, owner) AND +topic = ifnull(?, topic)
            ORDER BY {columns} LIMIT {SCAN_BATCH}"""
        rows = self._reader.execute(query, (*after, *selector[1:]))
        return [(Key(*key), sealed) for *key, sealed in rows]

    def _delete(self, keys: Sequence[Key]) -> None:
        with _transaction(self._writer, "IMMEDIATE") as db:
            db.executemany(f"DELETE FROM entry WHERE {_IS_KEY}", keys)

    def _close(self) -> None:
        self._reads.shutdown()
        self._writes.shutdown()
        if self._used and self._connections:
            self._save_uses(self._used)
        while self._connections:
            self._connections.pop().close()


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection, mode: str) -> Iterator[sqlite3.Connection]:
    db.execute(f"BEGIN {mode}")
    with db:
        yield db


def _fence(db: sqlite3.Connection, tenant: str) -> bytes:
    return bytes(db.execute(_FENCE, (tenant,)).fetchone()[0])


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    # SQLite skips the busy handler here, so processes that start together must retry.
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def secret_beside(database: Path) -> bytes:
    """Read `FILE.key`, making it first if no process has yet."""
    path = database.with_name(database.name + ".key")
    try:
        if not path.exists():
            # Linked into place whole, so a process that starts alongside never sees half of it.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(secrets.token_urlsafe(32).encode())
                os.fsync(draft.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, path)
        secret = path.read_bytes().strip()
    except OSError as error:
        raise StoreError(f"{path}: {error.strerror}") from error
    if len(secret) < 32:
        raise StoreError(f"{path}: the secret is damaged; restore it, or delete it to start empty")
    return secret
