"""Pinning, replacing and removing one tenant's phrases."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from voicecache._fills import audience
from voicecache._fills.core import Core
from voicecache._model.keys import BLANK
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.catalog import Catalog, Row, Voice, bucket_of
from voicecache._speech.library.pin_store import Pins
from voicecache._speech.library.pinned import kept_record, recording_key
from voicecache._speech.library.pins import Pin, Scope, comparable
from voicecache._speech.library.state import LibraryState
from voicecache._speech.lookup import OPENING
from voicecache._speech.text.opening import opening_groups
from voicecache._storage import kept
from voicecache._storage.vault import Scanned
from voicecache.ports import Selector

Levels = list[tuple[str, str, float]]

#: The most voices whose level is kept with a recording, and how many clips of each are measured.
_MAX_LEVELS, _MEASURED = 16, 5
_DELETED = "speech", kept.PINNED_SPEECH, audience.KIND


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    """What an operator named: a text in some voices, or one row of the list."""

    text: str
    scope: Scope
    #: The row's pin, and its clip.
    pin: Pin | None = None
    row: Row | None = None

    def reaches(self, pin: Pin) -> bool:
        if self.pin is not None:
            return pin.name == self.pin.name
        return self.scope.covers(*pin.scope) and comparable(pin.text) == comparable(self.text)


class Editor:
    def __init__(self, core: Core, state: LibraryState, tenant: str) -> None:
        self.core, self.state, self.tenant = core, state, tenant
        self.catalog = Catalog(core, core.keys.tenant(tenant))
        self._records = core.vault.records

    async def pin(self, targets: Sequence[Target]) -> int:
        """A clip that is already shared becomes the pin's, since someone may have approved it."""
        new = {made.name: made for made in (Pin.new(it.text, it.scope) for it in targets)}

        def add(pins: Pins) -> None:
            for (text, scope), pin in new.items():
                # A narrower pin would hide the respelling or the recording of a wider one.
                if not any((text, it) in pins for it in scope.widened()):
                    pins[text, scope] = pin

        before, after = await self.state.pins.change(self.tenant, add)
        added = {pin.take for name, pin in after.items() if name not in before}
        if added:
            table = await self.state.pins.read(self.tenant)
            moved = []
            for row in await self.rows({text for text, _ in new}):
                pin = table.of(row.voice.voice, row.voice.locale).find(row.text)
                if pin and pin.take in added and not row.pinned and (clip := await self.clip(row)):
                    await self.add_rows([await self.keep(pin, row.voice, clip, row)])
                    moved.append(row)
            await self.catalog.drop(moved)
        return len(added)

    async def replace(self, target: Target, say: str, wav: bytes | None) -> None:
        pin = Pin.new(target.text, target.scope, say, recorded=wav is not None)
        if wav is not None:
            await self.store_recording(pin, wav, await self.levels())

        def swap(pins: Pins) -> None:
            _drop(pins, target.reaches)
            pins[pin.name] = pin

        rows = await self.rows({comparable(target.text)})
        try:
            await self.state.pins.change(self.tenant, swap)
        except ValueError:  # past a limit, so nothing refers to the recording
            await self.state.pins.delete_audio(self.tenant, [pin])
            raise
        await self._delete_clips(target, rows)

    async def remove(self, target: Target) -> int:
        """How many rows of the list that was."""
        rows = await self.catalog.present(await self.rows({comparable(target.text)}))
        gone = {pin.take for pin in await self.unpin(target.reaches)}
        clips = await self._delete_clips(target, rows)
        return len(clips) + len(gone - {row.topic for row in clips})

    async def unpin(self, doomed: Callable[[Pin], bool]) -> list[Pin]:
        before, after = await self.state.pins.change(self.tenant, lambda it: _drop(it, doomed))
        return [pin for name, pin in before.items() if name not in after]

    async def rows(self, texts: Collection[str]) -> list[Row]:
        """The clips of some comparable texts."""
        await self.state.usage.save()
        return [row async for row in self.catalog.rows(lambda text: comparable(text) in texts)]

    async def clip(self, row: Row) -> Clip | None:
        [stored] = await self._records.read([row.key(self.catalog.tenant)])
        return Clip.from_bytes(stored.body) if stored else None

    async def keep(self, pin: Pin, voice: Voice, clip: Clip, counted: Row) -> Row:
        """Store a clip as a pin's. Gives its row, which has the counts of another."""
        key = voice.key(self.core.keys, self.tenant, pin)
        record = kept_record(pin, clip.to_bytes(), self.core.clock())
        await self._records.write(key, record)
        return counted._replace(
            digest=key.digest, topic=key.topic, pinned=True, expires=round(record.expires)
        )

    async def add_rows(self, rows: Sequence[Row]) -> None:
        buckets: dict[int, list[Row]] = {}
        for row in rows:
            buckets.setdefault(bucket_of(row.digest), []).append(row)
        for number, each in buckets.items():
            await self.catalog.add(number, each)

    async def store_recording(self, pin: Pin, wav: bytes, levels: Levels) -> None:
        from voicecache._speech.library.recordings import StoredRecording

        record = kept_record(pin, StoredRecording(wav, levels).to_bytes(), self.core.clock())
        await self._records.write(recording_key(self.catalog.tenant, pin), record)

    async def levels(self) -> Levels:
        """How loud each of the tenant's voices speaks, by some of its shared clips."""
        from voicecache._speech.library.recordings import level_of

        await self.state.usage.save()
        pins = (await self.state.pins.read(self.tenant)).by_take
        measured: dict[tuple[str, str], list[float]] = {}
        async for row in self.catalog.rows():
            name = row.voice.voice, row.voice.revision
            wanted = (
                len(measured[name]) < _MEASURED if name in measured else len(measured) < _MAX_LEVELS
            )
            if wanted and not (row.topic in pins and pins[row.topic].recorded):
                clip = await self.clip(row)
                if clip and (
                    level := await asyncio.to_thread(level_of, clip.audio, row.voice.format)
                ):
                    measured.setdefault(name, []).append(level)
        return [(*name, sum(each) / len(each)) for name, each in measured.items()]

    async def _delete_clips(self, target: Target, rows: list[Row]) -> list[Row]:
        """The target's clips and the counts of their hearers. Callers' own copies go too, or the
        next of them to hear one would share it again, and so do the openings cut from it.
        """
        core, tenant, text = self.core, self.catalog.tenant, comparable(target.text)
        rows = [it for it in rows if target.scope.covers(it.voice.voice, it.voice.locale)]
        doomed = {row.voice.key(core.keys, self.tenant, row.text) for row in rows}
        # A row of the list stands for its own pin, and not for a narrower one of the same text.
        rows = [it for it in rows if not it.pinned or not target.pin or it.topic == target.pin.take]
        doomed |= {row.key(tenant) for row in rows}
        digests = {key.digest for key in doomed}
        topics = {core.keys.text_topic(self.tenant, target.text), *(key.topic for key in doomed)}

        def is_doomed(scanned: Scanned) -> bool:
            key, _, origin = scanned
            wide = key.owner != BLANK or target.scope == Scope()
            if (
                key.kind == "speech"
                and wide
                and (origin is None or comparable(origin.text) == text)
            ):
                return True
            return key.kind in _DELETED and key.digest in digests

        firsts = (group[0] for group in opening_groups(target.text))
        openings = [
            Selector(tenant, OPENING, BLANK, core.keys.text_topic(self.tenant, it)) for it in firsts
        ]
        if core.vault.scannable:
            for topic in topics:
                async for batch in core.vault.scan(Selector(tenant, topic=topic)):
                    await core.vault.delete([it.key for it in batch if is_doomed(it)])
            selectors = [Selector(tenant, BLANK)]  # no entry has that kind: it replaces the fence
        else:
            selectors = [Selector(tenant, kind, None, it) for it in topics for kind in _DELETED]
        await core.vault.purge(*selectors, *openings, dry_run=False)
        core.fills.forget()
        if core.settings.causes and rows:
            await core.causes.purges.leave(tenant, None, topics)
        left = await self.catalog.present(rows)
        await self.catalog.drop(gone := [row for row in rows if row not in left])
        return gone


def _drop(pins: Pins, doomed: Callable[[Pin], bool]) -> None:
    for name in [name for name, pin in pins.items() if doomed(pin)]:
        del pins[name]
