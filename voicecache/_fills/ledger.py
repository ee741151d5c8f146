"""Each tenant's savings by day, in the store, where the counts of every process add up.

A tenant has one record for each of the last `MAX_DAYS` days, which the same day of the next round
replaces, and one with its name and its providers' averages.
"""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from voicecache._fills import savings
from voicecache._fills.savings import Averages, Savings, Totals
from voicecache._model.errors import InputError, StoreError
from voicecache._model.keys import BLANK, encode
from voicecache._model.tally import DAY, Counts, Tally
from voicecache._storage import Opened, kept
from voicecache._storage.envelope import Contents
from voicecache._storage.records import Record
from voicecache.ports import Key

if TYPE_CHECKING:
    from voicecache._fills.core import Core

MAX_DAYS = 92
SAVE_SECONDS = 10.0
#: The longest that closing the cache waits for the store to take the last counts.
CLOSE_SECONDS = 2.0
_AT_ONCE = 8
_MAX_KEYS = 2**22
#: In the place of a day's number.
_HEAD = MAX_DAYS


class Ledger:
    def __init__(self, core: "Core", opened: Opened) -> None:
        self._core = core
        self._sample = opened.sample
        self._tally = core.events.tally or Tally(core.clock)
        self._tally.on_begun = self._save_soon
        #: By tenant and day, what was reported and is still to be stored.
        self._unsaved: dict[tuple[str, int], Counter[str]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._saving = asyncio.Lock()
        if self._tally.days:  # counted while the cache was opening
            self._save_soon()

    async def read(self, tenant: str, days: int) -> list[Savings]:
        if isinstance(days, bool) or not isinstance(days, int) or not 1 <= days <= MAX_DAYS:
            raise InputError(f"days must be a whole number from 1 to {MAX_DAYS}")
        await self.save(tenant)
        core, label = self._core, self._core.keys.tenant(tenant)
        today = int(core.clock() // DAY)
        wanted = range(today - days + 1, today + 1)
        found = await core.vault.records.read([_key(label, day % MAX_DAYS) for day in wanted])
        return [
            savings.savings_of(tenant, day, totals, core.settings)
            for day, record in zip(wanted, found, strict=True)
            if (totals := _totals(record, day))
        ]

    async def tenants(self) -> list[str]:
        """Those that have savings. Only SQLite and Redis can be asked."""
        keys = await self._sample(_MAX_KEYS, kept.SAVINGS) if self._sample else []
        names = set()
        for label in {key.tenant for key in keys}:
            [head] = await self._core.vault.records.read([_key(label, _HEAD)])
            if head is not None:
                names.add(_loaded(head)["tenant"])
        return sorted(names)

    async def save(self, only: str | None = None) -> None:
        """Report and store what has been counted. What the store does not take is tried again."""
        async with self._saving:
            due = [it for it in {*self._tally.days, *self._unsaved} if only in (None, it[0])]
            due.sort()
            for at in range(0, len(due), _AT_ONCE):
                await asyncio.gather(*(self._save(*it) for it in due[at : at + _AT_ONCE]))
        if self._unsaved:
            self._save_soon()

    def forget(self, tenant: str) -> None:
        """Before a purge of the tenant: none of its counts may be stored after that."""
        for counted in (self._tally.days, self._unsaved):
            for name in [it for it in counted if it[0] == tenant]:
                del counted[name]

    async def aclose(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self._core.causes.settled()
                    await self.save()
        finally:
            self._tally.on_begun = lambda: None
            if self._timer is not None:
                self._timer.cancel()

    def _save_soon(self) -> None:
        def start() -> None:
            self._timer = None
            self._core.background.start(self.save(), daemon=True)

        if self._timer is None:
            self._timer = self._loop.call_later(SAVE_SECONDS, start, context=Context())

    async def _save(self, tenant: str, day: int) -> None:
        name, label = (tenant, day), self._core.keys.tenant(tenant)
        if counts := self._tally.days.pop(name, None):
            totals = savings.totals_of(counts, await self._averages(tenant, label, counts))
            self._report(tenant, totals)
            self._unsaved.setdefault(name, Counter()).update(totals)
        key, ends = _key(label, day % MAX_DAYS), (day + MAX_DAYS) * DAY
        if not self._unsaved.get(name) or ends <= self._core.clock():
            self._unsaved.pop(name, None)
            return
        taken: Counter[str] = Counter()

        async def add(old: Contents | None) -> Record:
            # From here on they are not tried again: a write that fails may yet have landed.
            taken.update(self._unsaved.pop(name, None))
            totals = Counter(_totals(old, day))
            totals.update(taken)
            return Record(encode({"day": day, "totals": totals}), self._core.clock(), ends)

        if not self._core.vault.store.is_open(key):
            with suppress(StoreError):
                await self._core.vault.records.update(key, add)

    async def _averages(self, tenant: str, label: str, counts: Counts) -> Averages:
        """The stored ones, with these counts added. A process may have no samples of its own."""
        key, averages = _key(label, _HEAD), savings.averaged({}, counts)

        async def add(old: Contents | None) -> Record | None:
            nonlocal averages
            now, stored = self._core.clock(), _loaded(old).get("averages", {})
            averages = savings.averaged(stored, counts)
            if old is not None and averages == stored and old.created // DAY == now // DAY:
                return None
            body = encode({"tenant": tenant, "averages": averages})
            return Record(body, now, now + (MAX_DAYS + 1) * DAY)

        if not self._core.vault.store.is_open(key):
            with suppress(StoreError):
                await self._core.vault.records.update(key, add)
        return averages

    def _report(self, tenant: str, totals: Totals) -> None:
        events, prices = self._core.events.of(tenant), self._core.settings
        for outcome in savings.OUTCOMES:
            for kind in savings.KINDS:
                amount = round(totals.get(f"{outcome} {kind}", 0))
                seconds = totals.get(f"seconds {kind}", 0.0) if outcome == "saved" else 0.0
                if amount or seconds:
                    events.emit(
                        "saving",
                        kind=kind,
                        outcome=outcome,
                        amount=amount,
                        seconds=seconds,
                        money=savings.money(totals, outcome, kind, prices),
                    )


def _key(tenant: str, place: int) -> Key:
    return Key(tenant, kept.SAVINGS, BLANK, BLANK, f"{place:064x}")


def _loaded(record: Contents | None) -> dict[str, Any]:
    return {} if record is None else dict(json.loads(bytes(record.body)))


def _totals(record: Contents | None, day: int) -> dict[str, float]:
    fields = _loaded(record)
    return dict(fields["totals"]) if fields.get("day") == day else {}
