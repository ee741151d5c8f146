"""A tenant's counts of what callers say, and its credit, as sealed entries in the store.

A process may last for one call, so nothing is kept here for longer. Two calls that count at once
in different processes can lose a count.
"""

import asyncio
import json
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from voicecache._fills.core import Core
from voicecache._guesses.budget import FIRST_CREDIT, MAX_CREDIT
from voicecache._guesses.counts import Counts, counts_for, cues
from voicecache._guesses.words import Wording, Words
from voicecache._model.context import Context
from voicecache._model.keys import BLANK, encode
from voicecache._model.origin import Origin
from voicecache._storage.vault import Codec, Entry, Fence
from voicecache.ports import Key

V = TypeVar("V")

KIND = "guesses"
#: The most tables that a tenant has in one locale.
TABLES = 8192
_COUNTS = Codec(Counts.to_bytes, Counts.from_bytes, keep=False)
_CREDIT: Codec[float] = Codec(encode, json.loads, keep=False)
#: Seconds for which nothing is prepared after a model has refused or failed a request.
PAUSE = 10.0


@dataclass(frozen=True, slots=True, repr=False)
class Recalled:
    """The tables for one thing that the agent said, and the fence that they were read under."""

    said: str
    tables: Sequence[Counts] = ()
    fence: Fence | None = None


class Habits:
    """What the calls of one tenant have in common in this process."""

    def __init__(self, core: Core, tenant: str) -> None:
        self._core = core
        self._tenant = tenant
        label = core.keys.tenant(tenant)
        # One topic, so that one read finds all of a turn's tables.
        self._key = Key(label, "credit", BLANK, label, core.keys.digest(("credit", tenant)))
        self._saved, self._unsaved = FIRST_CREDIT, 0.0
        self._known = False
        self._paused_until = 0.0
        self._lock = asyncio.Lock()
        self._now = asyncio.get_running_loop().time

    @property
    def credit(self) -> float:
        """The requests that may be spent now."""
        if self._now() < self._paused_until:
            return 0.0
        return min(MAX_CREDIT, self._saved + self._unsaved)

    def earn(self, requests: float) -> None:
        self._unsaved += requests

    def pause(self) -> None:
        self._paused_until = self._now() + PAUSE

    def later(self, work: Coroutine[Any, Any, None]) -> None:
        self._core.background.start(work)

    async def load_credit(self) -> None:
        if not self._known:
            await self.save_credit()

    async def save_credit(self) -> None:
        """Add what was earned and spent here to the store's figure, which other processes share."""
        vault = self._core.vault
        async with self._lock:
            [found] = await vault.read_alone([self._key], [_CREDIT])
            if found.fence is None:
                return
            self._known = True
            self._saved = found.entry.value if found.entry else min(self._saved, FIRST_CREDIT)
            if change := self._unsaved:
                credit = min(MAX_CREDIT, self._saved + change)
                if await vault.put(self._key, _CREDIT, self._entry(credit), found.fence):
                    self._saved, self._unsaved = credit, self._unsaved - change

    async def recall(self, context: Context, said: str, wording: Wording) -> Recalled:
        core = self._core
        if not self._learns or not await core.switch.confirm(self._now()):
            return Recalled(said)
        digests, keys = self._places(context, said, wording)
        found = await core.vault.read(keys, [_COUNTS] * len(keys))
        held = (it.entry.value if it.entry else Counts() for it in found)
        tables = [table for table, cue in zip(held, digests, strict=True) if table.cue == cue]
        return Recalled(said, tables, found[0].fence)

    async def learn(
        self, context: Context, before: Recalled, words: Words, wording: Wording
    ) -> None:
        """Count what the caller said, unless a purge has come since the agent spoke."""
        if before.fence is None or not (words and self._learns):
            return
        core = self._core
        digests, keys = self._places(context, before.said, wording)
        share_after = 0 if wording.is_plain(words) else core.settings.share_after
        async with self._lock:
            found = await core.vault.read_alone(keys, [_COUNTS] * len(keys))
            for cue, (key, held) in zip(digests, zip(keys, found, strict=True), strict=True):
                table = counts_for(cue, held.entry.value if held.entry else None)
                if table.cue == cue:
                    digest = core.keys.digest((key.digest, words))[:16]
                    who = None if context.anonymous else _speaker(core, key, context.subject)
                    table.add(digest, words, who, share_after)
                if held.fence is before.fence:
                    await _save(core, key, self._entry(table), before.fence)

    @property
    def _learns(self) -> bool:
        return self._core.settings.share_after > 0 and self._core.sharing_allowed

    def _places(self, context: Context, said: str, wording: Wording) -> tuple[list[str], list[Key]]:
        digest, scope = self._core.keys.digest, (KIND, self._tenant, context.locale)
        digests = [digest((*scope, cue))[:16] for cue in cues(said, wording)]
        # Each width of cue has tables of its own, so that a turn's keys all differ.
        places = [(at, int(it, 16) % (TABLES // len(digests))) for at, it in enumerate(digests)]
        keys = [self._key._replace(kind=KIND, digest=digest((*scope, it))) for it in places]
        return digests, keys

    def _entry(self, value: V) -> Entry[V]:
        now = self._core.clock()
        return Entry(value, now, now + self._core.settings.speech_ttl)


def _speaker(core: Core, key: Key, subject: str) -> str:
    return core.keys.contributor(key, subject)[:12]


async def _save(core: Core, key: Key, entry: Entry[Counts], fence: Fence | None) -> bool:
    utterances = entry.value.utterances.values()
    text = "\n".join(" ".join(it.words) for it in utterances if it.words)
    return await core.vault.put(key, _COUNTS, entry, fence, Origin(text))


def due_to(core: Core, key: Key, stored: bytes, subject: str) -> list[str]:
    """The utterances in a stored table that this subject was among the first to say."""
    who, utterances = _speaker(core, key, subject), Counts.from_bytes(stored).utterances
    return [digest for digest, said in utterances.items() if who in said.subjects]


async def unlearn(core: Core, key: Key, subject: str) -> bool:
    """Take those utterances out. False means that the table must be deleted instead."""
    [found] = await core.vault.read_alone([key], [_COUNTS])
    if found.entry is None:
        return False
    found.entry.value.remove(due_to(core, key, found.entry.value.to_bytes(), subject))
    return await _save(core, key, found.entry, found.fence)
