"""What a purge leaves behind for a while, so that the misses after it can be put down to it.

A mark has four hex digits of each topic or owner that was purged. Countless others share those, so
they identify nothing that was erased.
"""

import asyncio
import json
import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from voicecache._model.errors import StoreError
from voicecache._model.events import SILENT
from voicecache._model.keys import BLANK, encode
from voicecache._storage import kept
from voicecache._storage.vault import Codec, Entry, Fence, Vault
from voicecache.ports import Key

#: A purge of a tenant or a subject marks every text, new ones too, so its mark is short-lived.
WIDE_LIFE, LIFE = 3600.0, 86400.0
MAX_MARKS, MAX_TOPICS = 32, 64
_DIGITS = 4
_REREAD_SECONDS = 5.0


class PurgeMark(NamedTuple):
    time: float
    #: Empty for any.
    owner: str
    topics: list[str]

    @property
    def ends(self) -> float:
        return self.time + (LIFE if self.topics else WIDE_LIFE)

    def covers(self, key: Key) -> bool:
        by_topic = not self.topics or key.topic[:_DIGITS] in self.topics
        return by_topic and key.owner.startswith(self.owner)


_MARKS: Codec[list[PurgeMark]] = Codec(
    encode, lambda data: [PurgeMark(*it) for it in json.loads(data)], keep=False
)


class PurgeMarks:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        # A purge changes the fence just before it leaves its mark.
        self._read: weakref.WeakKeyDictionary[Fence, tuple[float, list[PurgeMark]]]
        self._read = weakref.WeakKeyDictionary()

    async def leave(self, tenant: str, owner: str | None, topics: Collection[str] = ()) -> None:
        """Never raises: without a mark, a miss is only put down to something else."""
        vault, key, now = self._vault, _key(tenant), self._vault.clock()
        short = sorted({topic[:_DIGITS] for topic in topics})[:MAX_TOPICS]
        [found] = await vault.read_alone([key], [_MARKS])
        marks = [it for it in (found.entry.value if found.entry else ()) if it.ends > now]
        marks = [*marks, PurgeMark(now, (owner or "")[:_DIGITS], short)][-MAX_MARKS:]
        entry = Entry(marks, now, max(it.ends for it in marks))
        await vault.put(key, _MARKS, entry, found.fence, events=SILENT)
        self._read.clear()

    async def latest(self, key: Key, fence: Fence) -> PurgeMark | None:
        """The latest mark that covers a key, which was read under `fence`."""
        now, known = self._vault.clock(), self._read.get(fence)
        if known is None or now - known[0] >= _REREAD_SECONDS:
            known = self._read[fence] = now, await self._stored(_key(key.tenant))
        return next((it for it in reversed(known[1]) if it.ends > now and it.covers(key)), None)

    async def _stored(self, key: Key) -> list[PurgeMark]:
        """Not as a lookup: a silent node would open breakers that no caller has needed to."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(self._vault.store.lookup_timeout):
                [record] = await self._vault.records.read([key])
            return _MARKS.decode(bytes(record.body)) if record else []
        return []


def _key(tenant: str) -> Key:
    return Key(tenant, kept.PURGE_MARKS, BLANK, BLANK, tenant * 2)
