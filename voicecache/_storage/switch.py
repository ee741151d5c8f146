"""The switch that stops all sharing between subjects, in every process on the store.

A process serves a shared entry only if it has seen the switch on within `purge_bound`.
"""

from voicecache._model.errors import StoreError
from voicecache._storage.journal import OFF, ON
from voicecache._storage.vault import Vault


class SharingSwitch:
    def __init__(self, vault: Vault) -> None:
        self._journal = vault.journal
        self._bound = vault.bound

    @property
    def on(self) -> bool:
        """Its position when last seen."""
        if not (on := self._journal.sharing):
            self._journal.attend()
        return on

    def surely_on(self) -> bool:
        """If false, a read is under way where one is needed, and `confirm` waits for it."""
        return self._journal.attend() and self._journal.sharing

    async def confirm(self, asked: float) -> bool | None:
        """Its position at most `purge_bound` before the time `asked`, or None if unknown."""
        for _ in range(2):  # the first read may have been sent before this process was stalled
            if asked - self._journal.seen >= self._bound:
                await self._journal.refresh()
        return self._journal.sharing if asked - self._journal.seen < self._bound else None

    async def set(self, on: bool) -> None:
        if not on:
            self._journal.note(OFF)  # stopping takes effect here even if the store cannot be told
        try:
            await self._journal.publish(ON if on else OFF)
        except StoreError as error:
            raise StoreError(f"other processes go on as before: {error}") from error
        await self._journal.make_durable()
