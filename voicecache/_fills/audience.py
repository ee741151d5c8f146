"""The rule that shares generated speech: enough distinct subjects were told the same piece.

It needs no pattern for personal data. "Press 1 for sales" is told to many, and one patient's
result to one. A record holds keyed digests that are of no use for any other piece, and each
expires. Two processes that count at once can lose a count, which only delays sharing.
"""

import asyncio
import json
import weakref

from voicecache._fills.core import Core
from voicecache._model.context import Context
from voicecache._model.keys import encode
from voicecache._storage.vault import Codec, Entry, Fence
from voicecache.ports import Key

KIND = "audience"
#: From a subject's digest to when it stops counting.
RECORD: Codec[dict[str, float]] = Codec(encode, json.loads, keep=False)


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
        return len(self._with(context, key, found.entry)) >= self._core.settings.share_after

    async def count(self, context: Context, shared: Key, fence: Fence) -> bool:
        """Record that this caller was told the piece, and say whether it may now be shared."""
        key, vault = shared._replace(kind=KIND), self._core.vault
        async with self._locks.setdefault(key, asyncio.Lock()):
            [found] = await vault.read_alone([key], [RECORD])
            if found.fence is not fence:
                return False
            subjects = self._with(context, key, found.entry)
            if found.entry is None or subjects != found.entry.value:
                entry = Entry(subjects, self._core.clock(), max(subjects.values()))
                await vault.put(key, RECORD, entry, fence)
            return len(subjects) >= self._core.settings.share_after

    def _with(
        self, context: Context, key: Key, record: Entry[dict[str, float]] | None
    ) -> dict[str, float]:
        settings, now = self._core.settings, self._core.clock()
        subjects = {who: end for who, end in (record.value if record else {}).items() if end > now}
        if len(subjects) < settings.share_after:
            who = self._core.keys.digest((KIND, key.digest, context.subject))[:32]
            subjects.setdefault(who, now + settings.speech_ttl)
        return subjects
