"""The switch that stops all sharing between subjects, in every process on the store.

It is an entry like any other. A process reads it only while it has a use for it, and serves a
shared entry only if it has seen the switch on within `purge_bound`.
"""

import asyncio
import math

from voicecache._model.background import Background, Shared
from voicecache._model.errors import StoreError
from voicecache._model.keys import BLANK, Keys
from voicecache._model.outcomes import Lookup
from voicecache._storage.vault import Codec, Entry, Vault
from voicecache.ports import Key

KIND = "switch"
_POSITION: Codec[bool] = Codec(lambda on: b"on" if on else b"off", b"on".__eq__, keep=False)
_LIFE = 10 * 365 * 86400


class SharingSwitch:
    def __init__(self, vault: Vault, keys: Keys, background: Background) -> None:
        # Without the schema version, so that every release obeys the same switch.
        digest = keys.digest(("sharing switch",))
        self._key = Key(digest[:32], KIND, BLANK, BLANK, digest)
        self._vault = vault
        self._background = background
        self._reading: Shared[None, None] = Shared(background)
        self._monotonic = asyncio.get_running_loop().time
        self._on = True
        self._alone = vault.bound == math.inf
        #: When the latest read that was answered was sent.
        self._seen = -math.inf
        self._sets = 0

    @property
    def on(self) -> bool:
        """Its position when last seen."""
        if not self._on:
            self._recent()
        return self._on

    def surely_on(self) -> bool:
        """If false, a read is under way where one is needed, and `confirm` waits for it."""
        return self._recent() and self._on

    async def confirm(self, asked: float) -> bool | None:
        """Its position at most `purge_bound` before the time `asked`, or None if unknown."""
        if not self._alone and asked - self._seen >= self._vault.bound:
            if not self._vault.store.is_open(self._key):
                await self._reading.run(None, self._read)
            if asked - self._seen >= self._vault.bound:
                return None
        return self._on

    async def set(self, on: bool) -> None:
        self._sets += 1
        self._on &= on  # stopping takes effect here even if the store cannot be told
        if not (self._alone or await self._write(on)):
            raise StoreError("the store could not be told, so other processes go on as before")
        self._sets += 1
        self._on, self._seen = on, self._monotonic()

    def _recent(self) -> bool:
        if self._alone:
            return True
        age = self._monotonic() - self._seen
        if age >= self._vault.bound / 2 and not self._vault.store.is_open(self._key):
            self._reading.start(None, self._read)
        return age < self._vault.bound

    async def _read(self) -> None:
        sent, sets = self._monotonic(), self._sets
        [found] = await self._vault.read_alone([self._key], [_POSITION])
        if found.outcome is Lookup.UNAVAILABLE or sets != self._sets:
            return
        self._seen = sent
        if found.outcome is not Lookup.MISSING:
            self._on = found.entry is not None and found.entry.value  # unreadable means off
        elif not self._on:
            # Only an explicit "on" resumes sharing. A flush or an eviction must not.
            self._background.start(self._write(False))

    async def _write(self, on: bool) -> bool:
        now = self._vault.clock()
        return await self._vault.overwrite(self._key, _POSITION, Entry(on, now, now + _LIFE))
