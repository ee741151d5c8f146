"""Keeps each tenant's table of pins in the store, and a current copy in every process.

A change is announced in the journal, which a process reads anyway before it shares anything. So a
tenant without pins costs no read, and a change reaches every process within `purge_bound`. The
journal also has the time of each table, which shows if the store has lost one.
"""

import asyncio
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from voicecache._fills.core import Core
from voicecache._model.context import Context
from voicecache._model.errors import InputError, StoreError
from voicecache._model.events import logger
from voicecache._model.keys import BLANK
from voicecache._speech.library.limits import MAX_PINS, MAX_TABLE_BYTES
from voicecache._speech.library.pins import Pin, PinSet, PinTable, Scope
from voicecache._storage import kept
from voicecache._storage.envelope import Contents
from voicecache._storage.journal import LIFE, PINS, REPINNED
from voicecache._storage.records import Record
from voicecache.ports import Key, Selector

#: A tenant's pins, by `Pin.name`.
Pins = dict[tuple[str, Scope], Pin]

LOST_ADVICE = (
    "the store has lost a tenant's latest change of its pinned phrases, so calls use none of them. "
    "See what is left with `voicecache phrases list --pinned`, and pin or import the rest again"
)
NOT_SAVED = (
    "this Redis keeps nothing on disk, so its restart will lose every pin and recording: "
    "turn on `save` or `appendonly`, or keep an export"
)
_MAX_TENANTS = 4096
#: So many pins are indexed between two turns of the event loop.
_SLICE = 200
_NO_PINS = PinTable()


class _Loading(NamedTuple):
    version: tuple[float, ...]
    answered: asyncio.Event
    task: asyncio.Task[None]


@dataclass(slots=True, repr=False)
class _Tenant:
    key: Key
    #: The journal's notes: to read the table again, of its time, and of when it was erased.
    repinned: str
    written: str
    erased: str
    table: PinTable = _NO_PINS
    #: What the journal said before the table was read.
    version: tuple[float, ...] = (-math.inf,) * 3
    #: The journal's `changes` when that was last found to be its latest word.
    checked: int = -1
    loading: _Loading | None = None
    #: When it last could not be read.
    failed: float = -math.inf


class PinStore:
    _warned = False

    def __init__(self, core: Core) -> None:
        self._core = core
        self._journal, self._records = core.vault.journal, core.vault.records
        self._tenants: dict[str, _Tenant] = {}
        self._now = asyncio.get_running_loop().time

    def may_hold(self, context: Context, text: str) -> bool:
        """False if a normalised text is known not to be pinned. It needs no wait."""
        held = self._tenant(context.tenant)
        if not self._is_current(held):
            return True
        table = held.table
        return bool(table.by_take) and table.of(context.voice, context.locale).may_hold(text)

    def expect(self, context: Context) -> None:
        """A call has opened. Read its pins now, since a large table would delay its first reply."""
        if self._journal.has_pins:
            self._core.background.start(self.for_call(context), daemon=True)

    async def for_call(self, context: Context) -> PinSet | None:
        """The caller's pins, if there are any. It waits no longer than for a lookup."""
        core, held, asked = self._core, self._tenant(context.tenant), self._now()
        if not held.table.by_take and self._is_current(held):
            return None
        if not (core.settings.sharing and await core.switch.confirm(asked)):
            return None
        version = self._version(held)
        if held.version != version and asked - held.failed >= core.settings.purge_bound:
            await self._await_loading(held, version)
        if held.version != version or held.table.lost:
            return None
        pins = held.table.of(context.voice, context.locale)
        return pins if pins.pins else None

    async def still_has(self, tenant: str, pin: Pin) -> bool:
        """Whether the store says now that the pin stands."""
        await self._journal.verify()
        held = self._tenant(tenant)
        if held.version != (version := self._version(held)):
            await self._load(held, version)
        return held.version == version and pin.take in held.table.by_take

    async def read(self, tenant: str) -> PinTable:
        """The table as it is in the store."""
        await self._journal.verify()
        held = self._tenant(tenant)
        [stored] = await self._records.read([held.key])
        table = await self._table(held, stored)
        if stored and table.by_take and self._journal.time_of(held.repinned) < stored.created:
            # Its writer was stopped before it could say so, or two notes crossed.
            await self._journal.publish(held.repinned, dated={held.written: stored.created})
        return table

    async def change(self, tenant: str, edit: Callable[[Pins], None]) -> tuple[Pins, Pins]:
        """The pins before and after `edit`. The audio of those that it drops is deleted."""
        await self._journal.verify()
        held, journal = self._tenant(tenant), self._journal
        before: Pins = {}
        after: Pins = {}

        async def edited(stored: Contents | None) -> Record | None:
            nonlocal before, after
            table = await self._table(held, stored)
            before = table.named()
            edit(after := dict(before))
            if after == before and not table.lost:
                return None
            body = json.dumps(list(after.values()), ensure_ascii=False).encode()
            if len(after) > MAX_PINS or len(body) > MAX_TABLE_BYTES:
                most = f"{MAX_PINS:,} pinned phrases, of {MAX_TABLE_BYTES >> 20} MiB in all"
                raise InputError(f"a tenant may have at most {most}")
            known = journal.time_of(held.written), journal.time_of(held.erased)
            at = max(self._core.clock(), max(*known, stored.created if stored else 0) + 0.001)
            return Record(body, at, at + LIFE)

        if written := await self._records.update(held.key, edited):
            await journal.publish(held.repinned, dated={held.written: written.created})
        await self.delete_audio(
            tenant, [it for name, it in before.items() if it != after.get(name)]
        )
        return before, after

    async def make_durable(self) -> None:
        """Say so if the store cannot: once it has lost everything, nothing shows what was there."""
        if not await self._journal.make_durable() and not self._warned:
            self._warned = True
            logger.warning(NOT_SAVED)

    async def delete_audio(self, tenant: str, pins: list[Pin]) -> None:
        if pins:
            name = self._core.keys.tenant(tenant)
            selectors = (Selector(name, None, BLANK, pin.take) for pin in pins)
            await self._core.vault.purge(*selectors, dry_run=False)

    async def purged(self, tenant: str) -> None:
        """Say that a purge has deleted the table, so that it is neither missed nor restored."""
        held = self._tenant(tenant)
        if self._journal.time_of(held.repinned) > -math.inf:
            await self._journal.publish(held.repinned, held.erased)
        self._tenants.pop(tenant, None)

    def _tenant(self, tenant: str) -> _Tenant:
        if (held := self._tenants.get(tenant)) is None:
            name = self._core.keys.tenant(tenant)
            key = Key(name, kept.PINS, BLANK, name, name * 2)
            if len(self._tenants) >= _MAX_TENANTS:
                del self._tenants[next(iter(self._tenants))]
            notes = REPINNED + name[:2], PINS + name[:16], f"{PINS}{name[:16]} erased"
            held = self._tenants[tenant] = _Tenant(key, *notes)
        return held

    def _is_current(self, held: _Tenant) -> bool:
        if held.checked != self._journal.changes and held.version == self._version(held):
            held.checked = self._journal.changes
        return held.checked == self._journal.changes

    def _version(self, held: _Tenant) -> tuple[float, ...]:
        journal = self._journal
        repinned = journal.time_of(held.repinned)
        era = journal.era if repinned > -math.inf else journal.lost_at
        return repinned, journal.time_of(held.written), era

    async def _await_loading(self, held: _Tenant, version: tuple[float, ...]) -> None:
        """Only the store's answer has a deadline. A late one serves the next reply."""
        store = self._core.vault.store
        if store.is_open(held.key):
            return
        if held.loading is None or held.loading.version != version or held.loading.task.done():
            answered = asyncio.Event()
            task = self._core.background.start(self._load(held, version, answered.set))
            held.loading = _Loading(version, answered, task)
        _, answered, task = held.loading
        if answered.is_set() or await store.ask(held.key, answered.wait):
            await asyncio.wait([task])

    async def _load(
        self, held: _Tenant, version: tuple[float, ...], answered: Callable[[], None] = lambda: None
    ) -> None:
        try:
            [stored] = await self._records.read([held.key])
        except StoreError:
            held.failed = self._now()  # lookups log the store's trouble
            return
        finally:
            answered()
        table = await self._table(held, stored)
        if table.lost:
            logger.error(LOST_ADVICE)
        if version >= held.version:
            held.table, held.version = table, version

    async def _table(self, held: _Tenant, stored: Contents | None) -> PinTable:
        created = stored.created if stored else -math.inf
        erased = self._journal.time_of(held.erased)
        table = PinTable(lost=self._journal.time_of(held.written) > max(created, erased))
        rows = json.loads(bytes(stored.body)) if stored and created > erased else []
        for at in range(0, len(rows), _SLICE):
            if at:
                await asyncio.sleep(0)
            table.add(map(Pin._make, rows[at : at + _SLICE]))
        return table
