"""The rule that shares generated speech: enough distinct subjects were told the same piece.

It needs no pattern for personal data. "Press 1 for sales" is told to many, and one patient's
result to one. A record holds keyed digests that are of no use for any other piece, and each
expires. Two processes that count at once can lose a count, which only delays sharing.
"""

import asyncio
import json
import math
import weakref
from collections.abc import Mapping
from typing import TypeVar

from voicecache._fills.core import Core
from voicecache._model.context import Context
from voicecache._model.keys import encode
from voicecache._storage.vault import Codec, Entry, Fence
from voicecache.ports import Key

Who = TypeVar("Who")

KIND = "audience"
#: From a subject's digest to when it stops counting.
RECORD: Codec[dict[str, float]] = Codec(encode, json.loads, keep=False)


def add_hearer(
    hearers: Mapping[Who, float], who: Who, share_after: int, now: float = 0, ttl: float = math.inf
) -> tuple[dict[Who, float], bool]:
    """The hearers of a piece once `who` has been told it, and whether they are enough to share it.

    Each counts once, until the time that it maps to. The cache and `estimate` both use this.
    """
    counted = {each: end for each, end in hearers.items() if end > now}
    if len(counted) < share_after:
        counted.setdefault(who, now + ttl)
    return counted, 0 < share_after <= len(counted)


class Audience:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._locks: weakref.WeakValueDictionary[Key, asyncio.Lock] = weakref.WeakValueDictionary()

    @property
    def enabled(self) -> bool:
        return self._core.settings.share_after > 0 and self._core.sharing_allowed

    async def would_share(self, context: Context, shared: Key) -> bool:
        """Whether telling this caller would make the piece shared."""
        key = shared._replace(kind=KIND)
        [found] = await self._core.vault.read([key], [RECORD])
        return self._with(context, key, found.entry)[1]

    async def count(self, context: Context, shared: Key, fence: Fence) -> tuple[str, ...]:
        """Record that this caller was told the piece. Gives its hearers once it may be shared."""
        key, vault = shared._replace(kind=KIND), self._core.vault
        async with self._locks.setdefault(key, asyncio.Lock()):
            if vault.peek(shared):  # the callers ahead of this one have shared it
                return ()
            [found] = await vault.read_alone([key], [RECORD])
            if found.fence is not fence:
                return ()
            hearers, enough = self._with(context, key, found.entry)
            if found.entry is None or hearers != found.entry.value:
                await _save(self._core, key, hearers, fence)
            return tuple(hearers) if enough else ()

    def _with(
        self, context: Context, key: Key, record: Entry[dict[str, float]] | None
    ) -> tuple[dict[str, float], bool]:
        core, hearers = self._core, record.value if record else {}
        who = core.keys.contributor(key, context.subject)
        return add_hearer(
            hearers, who, core.settings.share_after, core.clock(), core.settings.speech_ttl
        )


async def uncount(core: Core, key: Key, subject: str) -> bool:
    """Take a subject out of a record. False means that the record must be deleted instead."""
    [found] = await core.vault.read_alone([key], [RECORD])
    others = dict(found.entry.value) if found.entry else {}
    others.pop(core.keys.contributor(key, subject), None)
    return bool(others) and await _save(core, key, others, found.fence)


async def _save(core: Core, key: Key, hearers: dict[str, float], fence: Fence | None) -> bool:
    entry = Entry(hearers, core.clock(), max(hearers.values()))
    return await core.vault.put(key, RECORD, entry, fence)
