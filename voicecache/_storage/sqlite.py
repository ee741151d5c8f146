"""The embedded store: one file that any number of processes share.

Reads, fills and invalidations each have a thread and a connection. In WAL mode a read waits for
no lock, an invalidation waits for one short transaction, and the event loop waits for nothing.
"""

import asyncio
import contextlib
import itertools
import json
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from voicecache._model.errors import StoreError
from voicecache._storage import database
from voicecache._storage.database import (
    IS_KEPT,
    IS_KEY,
    IS_SHARED_SPEECH,
    PINNED,
    Database,
    insert,
    transaction,
)
from voicecache._storage.envelope import STAMP
from voicecache._storage.kept import CATALOG, KINDS, UNCOUNTED, is_private_speech, is_shared_speech
from voicecache._storage.lru import ENTRY_OVERHEAD, PROTECTED_SHARE
from voicecache._storage.selection import Selection
from voicecache.ports import Key, Selector, Usage

T = TypeVar("T")
Connection = sqlite3.Connection

MAX_UNRECORDED_USES = 256
SCAN_BATCH = 64
#: A purge holds the write lock for about this long at a time, and then leaves it to others.
BATCH_SECONDS, BATCH_PAUSE = 0.02, 0.004

#: The last use of a record of a kept kind, so that the search for a victim does not pass over it.
_NEVER_IDLE = 1e300
#: That of a part of the catalog, which is small, and holds the counts of many clips.
_IDLE_LAST = 1e200

_COLUMNS = ", ".join(Key._fields)
_VALUE = f"SELECT sealed FROM entry JOIN value USING (id) WHERE {IS_KEY} AND expires > ?"
#: The tenant's own token, or until its first purge the one that the file was made with.
_FENCE = "SELECT token FROM fence WHERE tenant IN (?, '') ORDER BY tenant DESC LIMIT 1"
_DELETE = f"DELETE FROM entry WHERE {IS_KEY}"


class SqliteStore:
    def __init__(self, path: Path, max_bytes: int, clock: Callable[[], float]) -> None:
        self._database = Database(path)
        self._max_bytes = max_bytes
        self._clock = clock
        self._reads = ThreadPoolExecutor(1, "voicecache-sqlite-read")
        self._writes = ThreadPoolExecutor(1, "voicecache-sqlite-write")
        self._markers = ThreadPoolExecutor(1, "voicecache-sqlite-marker")
        #: Held while a marker waits for the write lock, so that our fills leave that to it.
        self._marking = threading.Lock()
        self._used: dict[Key, float] = {}

    @classmethod
    async def open(
        cls, path: Path, max_bytes: int = 512 * 2**20, clock: Callable[[], float] = time.time
    ) -> Self:
        store = cls(path, max_bytes, clock)
        try:
            await store._run(store._reads, _fence, "")
        except BaseException:
            await store.aclose()
            raise
        return store

    async def secret(self) -> bytes:
        """The secret that is kept beside the file."""
        return await self._run(self._writes, self._database.secret)

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        values, fence = await self._run(self._reads, _get, keys, self._clock())
        for key, value in zip(keys, values, strict=True):
            if value is not None:
                self._note_use(key)
        return values, fence

    async def touch(self, key: Key) -> bytes:
        self._note_use(key)
        return await self._run(self._reads, _fence, key.tenant)

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        now = self._clock()
        row = _row(key, value, now, ttl)
        if fence is None:
            await self._run(self._markers, self._mark, row, now)
            self._later(_checkpoint, "PASSIVE")  # syncs the log, so a power cut cannot undo it
            return True
        used, self._used = self._used, {}
        return await self._run(self._writes, self._fill, key, row, fence, used, now)

    async def swap(self, key: Key, stamp: bytes, value: bytes, *, ttl: float, fence: bytes) -> bool:
        now = self._clock()
        row = _row(key, value, now, ttl)
        stored = await self._run(self._writes, self._fill, key, row, fence, {}, now, stamp)
        if stored and key.kind in KINDS:
            self._later(_checkpoint, "PASSIVE")
        return stored

    async def present(self, keys: Sequence[Key]) -> Sequence[bool]:
        return await self._run(self._writes, _present, keys, self._clock())

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        selection, now = Selection(selectors), self._clock()
        doomed = await self._run(self._writes, _matches, selection)
        count = _counted(doomed, now)
        if dry_run:
            return count
        await self.delete(list(doomed))
        count += await self._run(self._writes, _finish_purge, selection, now)
        await self._run(self._writes, self._database.delete_corrupt_copies)
        deadline = time.monotonic() + database.LOCK_SECONDS
        # The log holds the deleted pages until no other process reads an older snapshot.
        while not await self._run(self._writes, _checkpoint, "TRUNCATE"):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{self._database.path}: the entries are no longer served, but their bytes "
                    "stay on the disk while another program reads the file; purge again after it"
                )
            await asyncio.sleep(BATCH_SECONDS)
        return count

    async def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        after = Key(selector.tenant, selector.kind or "", "", "", "")
        while batch := await self._run(self._reads, _scan, selector, after):
            yield batch
            after = batch[-1][0]

    async def delete(self, keys: Sequence[Key]) -> None:
        done = 0
        while done < len(keys):
            await asyncio.sleep(BATCH_PAUSE if done else 0)
            done = await self._run(self._writes, _delete_some, keys, done)

    async def pin(self, keys: Sequence[Key]) -> None:
        await self._run(self._writes, _pin, keys)

    async def is_pinned(self, key: Key) -> bool:
        query = f"SELECT 1 FROM entry WHERE {IS_KEY} AND used = {PINNED}"
        return bool(await self._run(self._reads, _rows, query, *key))

    async def pinned(self, tenant: str) -> Sequence[Key]:
        query = f"SELECT {_COLUMNS} FROM entry WHERE reused = 0 AND used = {PINNED} AND +tenant = ?"
        return [Key(*row) for row in await self._run(self._reads, _rows, query, tenant)]

    async def usage(self) -> Mapping[str, Usage]:
        query = "SELECT kind, count(*), sum(size - ?) FROM entry WHERE expires > ? GROUP BY kind"
        rows = await self._run(self._writes, _rows, query, ENTRY_OVERHEAD, self._clock())
        return {kind: Usage(entries, size) for kind, entries, size in rows}

    async def sample(self, count: int, kind: str | None) -> list[Key]:
        query = (
            f"SELECT {_COLUMNS} FROM entry WHERE kind = ifnull(?, kind) ORDER BY id DESC LIMIT ?"
        )
        return [Key(*row) for row in await self._run(self._reads, _rows, query, kind, count)]

    async def aclose(self) -> None:
        if self._used:
            self._later(_save_uses, self._used)
            self._used = {}
        await asyncio.to_thread(self._close)

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[..., T], *args: object) -> T:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(thread, self._database.run, work, *args)
        except (sqlite3.Error, OSError) as error:
            problem = getattr(error, "strerror", error)
            raise StoreError(f"{self._database.path}: {problem}") from error

    def _later(self, work: Callable[..., object], *args: object) -> None:
        """Work that nobody waits for, and that may be lost."""
        with contextlib.suppress(RuntimeError):  # the store was closed
            self._writes.submit(self._database.run, work, *args)

    def _note_use(self, key: Key) -> None:
        if key.kind not in KINDS and key.kind != CATALOG:
            self._used[key] = self._clock()
        if len(self._used) >= MAX_UNRECORDED_USES:
            self._later(_save_uses, self._used)
            self._used = {}

    # Everything below runs on one of the threads.

    def _mark(self, db: Connection, row: tuple[object, ...], now: float) -> None:
        """A marker is tiny and must land at once, so it evicts nothing."""

        def write(db: Connection) -> None:
            with transaction(db):
                db.execute(_DELETE, row[:5])
                _drop_expired(db, now)
                insert(db, row)

        with self._marking:
            self._database.run(write)

    def _fill(
        self,
        db: Connection,
        key: Key,
        row: tuple[Any, ...],
        fence: bytes,
        used: dict[Key, float],
        now: float,
        stamp: bytes | None = None,
    ) -> bool:
        with self._marking:
            size = row[5]
        with transaction(db):
            _record_uses(db, used)
            is_kept = key.kind in KINDS
            if (size > self._max_bytes and not is_kept) or fence != _fence(db, key.tenant):
                return False
            if stamp is not None and stamp != (_get(db, [key], now)[0][0] or b"")[:STAMP]:
                return False
            db.execute(_DELETE, key)
            _drop_expired(db, now)
            if room := self._make_room(db, key, size) or is_kept:
                insert(db, row)
            return room

    def _make_room(self, db: Connection, key: Key, size: int) -> bool:
        """Evict what was never reused, then the least recently used, and shared speech last.

        Shared speech that has taken most of the store makes room for itself.
        """
        evict = f"""DELETE FROM entry WHERE id = (SELECT id FROM entry INDEXED BY entry_rank
            WHERE {IS_SHARED_SPEECH} = ? AND reused = ? AND used < {_NEVER_IDLE} AND NOT {IS_KEPT}
            ORDER BY used LIMIT 1)"""
        most = self._max_bytes * PROTECTED_SHARE
        while True:
            [(total, reused, shared)] = db.execute("SELECT * FROM total, shared_speech")
            if total + size <= self._max_bytes:
                return True
            ranks = [False] if is_private_speech(key) else [False, True]
            if is_shared_speech(key) and shared > most:
                ranks.reverse()
            victims = itertools.product(ranks, (reused > most, reused <= most))
            if not any(db.execute(evict, it).rowcount for it in victims):
                return False

    def _close(self) -> None:
        for thread in (self._reads, self._markers, self._writes):
            thread.shutdown()
        self._database.close()


def _row(key: Key, value: bytes, now: float, ttl: float) -> tuple[Any, ...]:
    used = _NEVER_IDLE if key.kind in KINDS else _IDLE_LAST if key.kind == CATALOG else now
    return *key, len(value) + ENTRY_OVERHEAD, now + ttl, used, value


def _present(db: Connection, keys: Sequence[Key], now: float) -> list[bool]:
    query = f"SELECT 1 FROM entry WHERE {IS_KEY} AND expires > ?"
    return [db.execute(query, (*key, now)).fetchone() is not None for key in keys]


def _rows(db: Connection, query: str, *given: object) -> list[Any]:
    return db.execute(query, given).fetchall()


def _fence(db: Connection, tenant: str) -> bytes:
    return bytes(db.execute(_FENCE, (tenant,)).fetchone()[0])


def _get(db: Connection, keys: Sequence[Key], now: float) -> tuple[list[bytes | None], bytes]:
    # One statement is one snapshot. Each further one would wait for the GIL again.
    query = f"SELECT ({_FENCE}){f', ({_VALUE})' * len(keys)}"
    given = [keys[0].tenant, *(part for key in keys for part in (*key, now))]
    [(fence, *values)] = db.execute(query, given)
    return values, fence


def _scan(db: Connection, selector: Selector, after: Key) -> list[tuple[Key, bytes]]:
    """The next batch in the index's order, with what has expired but is still on the disk."""
    # With the plus signs, SQLite seeks to `after` and does not start from the first match.
    query = f"""SELECT {_COLUMNS}, sealed FROM entry JOIN value USING (id)
        WHERE tenant = ? AND (kind, owner, topic, digest) > (?, ?, ?, ?)
        AND +kind = ifnull(?, kind) AND +owner = ifnull(?, owner) AND +topic = ifnull(?, topic)
        ORDER BY {_COLUMNS} LIMIT {SCAN_BATCH}"""
    return [(Key(*key), sealed) for *key, sealed in db.execute(query, (*after, *selector[1:]))]


def _save_uses(db: Connection, used: dict[Key, float]) -> None:
    with transaction(db):
        _record_uses(db, used)


def _record_uses(db: Connection, used: dict[Key, float]) -> None:
    update = f"UPDATE entry SET used = ?, reused = 1 WHERE {IS_KEY} AND used < {PINNED}"
    if used:
        db.executemany(update, [(at, *key) for key, at in used.items()])


def _pin(db: Connection, keys: Sequence[Key]) -> None:
    with transaction(db):
        db.executemany(f"UPDATE entry SET used = {PINNED}, reused = 0 WHERE {IS_KEY}", keys)


def _drop_expired(db: Connection, now: float) -> None:
    expired = "SELECT id FROM entry WHERE expires <= ? LIMIT 64"
    db.execute(f"DELETE FROM entry WHERE id IN ({expired})", (now,))


def _matches(db: Connection, selection: Selection) -> dict[Key, float]:
    """The selected keys with their expiries. SQLite narrows them by one part of each selector."""
    narrowest: dict[str, list[str]] = {}
    for selector in selection.selectors:
        name = next(it for it in ("topic", "owner", "kind", "tenant") if getattr(selector, it))
        narrowest.setdefault(name, []).append(getattr(selector, name))
    any_of = " OR ".join(f"+{name} IN (SELECT value FROM json_each(?))" for name in narrowest)
    query = f"SELECT {_COLUMNS}, expires FROM entry WHERE tenant = ? AND ({any_of})"
    rows = db.execute(query, (selection.tenant, *map(json.dumps, narrowest.values())))
    return {key: row[5] for row in rows if (key := Key(*row[:5])) in selection}


def _delete_some(db: Connection, keys: Sequence[Key], done: int) -> int:
    with transaction(db):
        deadline = time.monotonic() + BATCH_SECONDS
        while done < len(keys) and time.monotonic() < deadline:
            db.execute(_DELETE, keys[done])
            done += 1
    return done


def _finish_purge(db: Connection, selection: Selection, now: float) -> int:
    """Delete what was stored during the batches, in one step with replacing the fence."""
    with transaction(db):
        late = _matches(db, selection)
        db.executemany(_DELETE, late)
        db.execute("REPLACE INTO fence VALUES (?, randomblob(16))", (selection.tenant,))
    return _counted(late, now)


def _counted(expiries: Mapping[Key, float], now: float) -> int:
    return sum(expires > now and key.kind not in UNCOUNTED for key, expires in expiries.items())


def _checkpoint(db: Connection, mode: str) -> bool:
    busy, _, _ = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
    return not busy
