"""A tenant's guessers and its credit, as sealed entries in the store.

A process may last for one call, so nothing is kept here once the tenant's calls have ended. Turns
are learned in memory and saved in batches. If another process has saved meanwhile, they are learned
again on top of its guesser. Two processes that save at once can lose a batch.
"""

import asyncio
import json
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar
from zlib import crc32

from voicecache._fills.core import Core
from voicecache._guesses.budget import FIRST_CREDIT, MAX_CREDIT
from voicecache._guesses.guesser import Guesser, Lesson
from voicecache._guesses.phrases import Speaker
from voicecache._model.context import Context
from voicecache._model.keys import BLANK, encode
from voicecache._model.origin import Origin
from voicecache._storage.vault import Codec, Entry, Fence
from voicecache.ports import Key

V = TypeVar("V")

KIND = "guesses"
#: Decoded only when it has changed.
_GUESSER: Codec[bytes] = Codec(bytes, bytes, keep=False)
_CREDIT: Codec[float] = Codec(encode, json.loads, keep=False)
#: Seconds for which nothing is prepared after a model has refused or failed a request.
PAUSE = 10.0
#: A batch is saved at this many turns or seconds, and when the tenant's last call here ends.
BATCH_TURNS, BATCH_SECONDS = 128, 30.0


@dataclass(slots=True, eq=False, repr=False)
class Recalled:
    """The guesser of one locale, which is good until a purge changes the fence."""

    key: Key
    fence: Fence
    guesser: Guesser
    #: Of the stored guesser that this one grew from, and when they were last compared.
    checksum: int
    compared: float
    unsaved: list[tuple[Lesson, Speaker]] = field(default_factory=list)


class Habits:
    """What the calls of one tenant have in common in this process."""

    def __init__(self, core: Core, tenant: str) -> None:
        #: The open calls, which add themselves.
        self.calls: set[object] = set()
        self._core = core
        self._tenant = tenant
        label = core.keys.tenant(tenant)
        self._key = Key(label, "credit", BLANK, label, core.keys.digest(("credit", tenant)))
        self._saved, self._unsaved = FIRST_CREDIT, 0.0
        self._known = False
        self._paused_until = 0.0
        self._recalled: dict[str, Recalled] = {}
        self._credit_lock, self._guesser_lock = asyncio.Lock(), asyncio.Lock()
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
        async with self._credit_lock:
            [found] = await vault.read_alone([self._key], [_CREDIT])
            if found.fence is None:
                return
            self._known = True
            self._saved = found.entry.value if found.entry else min(self._saved, FIRST_CREDIT)
            if change := self._unsaved:
                credit = min(MAX_CREDIT, self._saved + change)
                if await vault.put(self._key, _CREDIT, _entry(self._core, credit), found.fence):
                    self._saved, self._unsaved = credit, self._unsaved - change

    async def recall(self, locale: str) -> Recalled | None:
        """None while sharing is off, or if the store cannot say that no purge has come."""
        core = self._core
        if not self._learns or not await core.switch.confirm(self._now()):
            return None
        held = self._recalled.get(locale)
        if held is not None and await core.vault.unpurged(held.key, held.fence):
            return held
        async with self._guesser_lock:
            return await self._load(locale, held)

    def guesser(self, recalled: Recalled | None) -> Guesser | None:
        usable = recalled is not None and not recalled.fence.void and self._learns
        return recalled.guesser if recalled and usable else None

    async def learn(self, context: Context, recalled: Recalled | None, lesson: Lesson) -> None:
        """Learn a turn, unless a purge has come since its guesser was `recalled`."""
        core = self._core
        if not self._learns:
            return
        async with self._guesser_lock:
            if recalled is None and await core.switch.confirm(self._now()):
                recalled = await self._load(context.locale, None)
            if recalled is None or recalled.fence.void:
                return
            speaker = Speaker(
                None if context.anonymous else _who(core, recalled.key, context.subject),
                core.settings.share_after,
                lambda phrase: core.keys.digest((KIND, self._tenant, phrase))[:12],
            )
            recalled.guesser.learn(lesson, speaker)
            recalled.unsaved.append((lesson, speaker))
            waited = self._now() - recalled.compared
            if len(recalled.unsaved) >= BATCH_TURNS or waited >= BATCH_SECONDS or not self.calls:
                await self._save(recalled)

    def leave(self, call: object) -> None:
        self.calls.discard(call)
        self.later(self._save_if_idle())

    @property
    def _learns(self) -> bool:
        return self._core.settings.share_after > 0 and self._core.sharing_allowed

    async def _load(self, locale: str, doubted: Recalled | None) -> Recalled | None:
        held = self._recalled.get(locale)
        if held is not None and not held.fence.void:
            return None if held is doubted else held
        self._recalled.pop(locale, None)
        key = _key(self._core, self._tenant, locale)
        [found] = await self._core.vault.read_alone([key], [_GUESSER])
        if found.fence is None:
            return None
        stored = found.entry.value if found.entry else b""
        recalled = Recalled(key, found.fence, _decode(stored), crc32(stored), self._now())
        recalled.guesser.locale = locale
        return self._recalled.setdefault(locale, recalled)

    async def _save_if_idle(self) -> None:
        async with self._guesser_lock:
            for recalled in list(self._recalled.values()):
                if recalled.unsaved and not self.calls:
                    await self._save(recalled)
            if not self.calls:
                self._recalled.clear()

    async def _save(self, recalled: Recalled) -> None:
        """The batch is tried once, so that a store that is down cannot make it grow."""
        batch, recalled.unsaved, recalled.compared = recalled.unsaved, [], self._now()
        [found] = await self._core.vault.read_alone([recalled.key], [_GUESSER])
        if found.fence is not recalled.fence:
            return
        stored = found.entry.value if found.entry else b""
        if crc32(stored) != recalled.checksum:
            guesser = _decode(stored)
            guesser.locale = recalled.guesser.locale
            for lesson, speaker in batch:
                guesser.learn(lesson, speaker)
                await asyncio.sleep(0)
            recalled.guesser, recalled.checksum = guesser, crc32(stored)
        if saved := await _put(self._core, recalled.key, recalled.guesser, recalled.fence):
            recalled.checksum = crc32(saved)


def _key(core: Core, tenant: str, locale: str) -> Key:
    label = core.keys.tenant(tenant)
    return Key(label, KIND, BLANK, label, core.keys.digest((KIND, tenant, locale)))


def _decode(stored: bytes) -> Guesser:
    return Guesser.from_bytes(stored) if stored else Guesser()


def _entry(core: Core, value: V) -> Entry[V]:
    now = core.clock()
    return Entry(value, now, now + core.settings.speech_ttl)


def _who(core: Core, key: Key, subject: str) -> str:
    return core.keys.contributor(key, subject)[:10]


async def _put(core: Core, key: Key, guesser: Guesser, fence: Fence | None) -> bytes | None:
    """What was stored, if anything."""
    data, origin = guesser.to_bytes(), Origin("\n".join(guesser.phrases))
    return data if await core.vault.put(key, _GUESSER, _entry(core, data), fence, origin) else None


def due_to(core: Core, key: Key, stored: bytes, subject: str) -> bool:
    """Whether this subject was among the first to say a phrase of a stored guesser."""
    return _decode(stored).phrases.forget(_who(core, key, subject))


async def unlearn(core: Core, key: Key, subject: str) -> bool:
    """Take those phrases out. False means that the guesser must be deleted instead."""
    [found] = await core.vault.read_alone([key], [_GUESSER])
    if found.entry is None:
        return False
    guesser = _decode(found.entry.value)
    guesser.phrases.forget(_who(core, key, subject))
    return await _put(core, key, guesser, found.fence) is not None


async def adopt(core: Core, tenant: str, other: Guesser) -> bool:
    """Store another store's guesser, or add its phrases to the one here. False if that failed."""
    key = _key(core, tenant, other.locale)
    [found] = await core.vault.read_alone([key], [_GUESSER])
    guesser = other
    if found.entry is not None:
        guesser = _decode(found.entry.value)
        guesser.phrases.adopt(other.phrases.counts())
    return await _put(core, key, guesser, found.fence) is not None
