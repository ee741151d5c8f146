"""Counts the uses of shared clips in memory, and now and then adds them to the catalog.

A clip that is in use is also given a new life, so that only idle speech expires.
"""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from voicecache._fills.causes import Describe
from voicecache._fills.core import Core
from voicecache._model.context import Context
from voicecache._model.errors import StoreError
from voicecache._speech.audio.clip import Clip
from voicecache._speech.comparison import clip_parts
from voicecache._speech.library.catalog import Catalog, Row, Voice, bucket_of
from voicecache._speech.text.normalisation import normalise
from voicecache._storage import kept
from voicecache._storage.vault import Entry
from voicecache.ports import AudioFormat, Key

SAVE_SECONDS = 15.0
#: A use renews a clip that has less than this share of `speech_ttl` left.
RENEW_UNDER = 0.8
#: Past so many clips, the counts are saved at once, and dropped if the store does not take them.
MAX_UNSAVED = 20_000
_AT_ONCE, _ATTEMPTS = 4, 3


@dataclass(slots=True, repr=False)
class _Unsaved:
    text: str
    voice: Voice
    seconds: float
    expires: float
    renew_at: float
    uses: int = 0
    last_used: float = 0.0
    describe: Describe | None = None


class UsageCounts:
    #: False while the cache is being warmed, which lists clips and is no use of them.
    counting = True
    _closing = False

    def __init__(self, core: Core) -> None:
        self._core, self._clock = core, core.clock
        self._unsaved: dict[Key, _Unsaved] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._saving = asyncio.Lock()

    def add(
        self,
        key: Key,
        text: str,
        entry: Entry[Clip],
        context: Context,
        revision: str,
        format: AudioFormat,
        uses: int,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """A shared clip was stored, or was used. This is on the path of every hit."""
        if (clip := self._unsaved.get(key)) is None:
            seconds = len(entry.value.audio) / format.bytes_per_second
            renew_at = entry.expires - RENEW_UNDER * self._core.settings.speech_ttl
            clip = _Unsaved(
                text, Voice.of(context, revision, format), seconds, entry.expires, renew_at
            )
            if key.kind != kept.PINNED_SPEECH:
                clip.describe = partial(clip_parts, context, text, options, revision, format)
            self._hold(key, clip)
        if uses:
            now = self._clock()
            if self.counting:
                clip.uses += uses
                clip.last_used = now
            if now > clip.renew_at:
                clip.renew_at = math.inf
                self._core.background.start(self._renew(key, clip))

    async def save(self) -> None:
        """Never raises: counts that the store does not take are tried again later."""
        async with self._saving:
            if self._timer is not None:
                self._timer.cancel()
            unsaved, self._unsaved, self._timer = self._unsaved, {}, None
            buckets: dict[tuple[str, int], dict[Key, _Unsaved]] = {}
            for key, clip in unsaved.items():
                buckets.setdefault((key.tenant, bucket_of(key.digest)), {})[key] = clip
            waiting, failed = iter(buckets.items()), set[str]()

            async def work() -> None:
                for (tenant, number), clips in waiting:
                    if tenant in failed or not await self._save(tenant, number, clips):
                        failed.add(tenant)
                        self._put_back(clips)

            if buckets:
                await asyncio.gather(*(work() for _ in range(_AT_ONCE)))

    def close(self) -> None:
        """Start the last save. What is stored while the cache closes is saved at once."""
        self._closing = True
        if self._timer is not None:
            self._timer.cancel()
        if self._unsaved:
            self._start_saving()

    def forget(self, tenant: str) -> None:
        """Drop the unsaved counts of a tenant's digest."""
        self._unsaved = {key: it for key, it in self._unsaved.items() if key.tenant != tenant}

    def _hold(self, key: Key, clip: _Unsaved) -> None:
        if len(self._unsaved) < 2 * MAX_UNSAVED:
            self._unsaved[key] = clip
        if self._closing or (len(self._unsaved) == MAX_UNSAVED and not self._saving.locked()):
            self._start_saving()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SAVE_SECONDS, self._start_saving)

    def _start_saving(self) -> None:
        self._core.background.start(self.save())

    def _put_back(self, clips: dict[Key, _Unsaved]) -> None:
        for key, clip in clips.items():
            if later := self._unsaved.get(key):
                later.uses += clip.uses
            elif len(self._unsaved) < MAX_UNSAVED - 1 and not self._closing:
                self._hold(key, clip)

    async def _save(self, tenant: str, number: int, clips: dict[Key, _Unsaved]) -> bool:
        if self._core.vault.store.is_open(next(iter(clips))):
            return False
        rows = [
            Row(
                key.digest,
                key.topic,
                key.kind == kept.PINNED_SPEECH,
                normalise(it.text),  # the tags in force may have been written over several lines
                it.voice,
                round(it.seconds, 3),
                it.uses,
                round(it.last_used),
                math.ceil(it.expires),
            )
            for key, it in clips.items()
        ]
        try:
            await Catalog(self._core, tenant).add(number, rows, _ATTEMPTS)
        except StoreError:
            return False
        for key, it in clips.items():
            if it.describe is not None and it.uses:
                self._core.causes.refresh(key, it.describe, it.expires)
        return True

    async def _renew(self, key: Key, clip: _Unsaved) -> None:
        now, life = self._clock(), self._core.settings.speech_ttl
        if self._core.vault.store.is_open(key):
            return
        with suppress(StoreError):  # its next use tries again
            expires = await self._core.vault.records.extend(
                key, now + life, unless=now + RENEW_UNDER * life
            )
            if expires > clip.expires:
                clip.expires, clip.renew_at = expires, expires - RENEW_UNDER * life
                if key not in self._unsaved:  # its row was saved meanwhile, with the old expiry
                    fresh = clip.text, clip.voice, clip.seconds, expires, clip.renew_at
                    self._hold(key, _Unsaved(*fresh))
