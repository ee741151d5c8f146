"""A tenant's pins and shared clips in a form that depends on no secret, and back."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from voicecache._model.errors import InputError, StoreError
from voicecache._model.origin import UNKNOWN, Origin
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.catalog import Row, Voice
from voicecache._speech.library.editing import Editor
from voicecache._speech.library.limits import MAX_PINS
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.library.pin_store import LOST_ADVICE
from voicecache._speech.library.pinned import LOST_RECORDING, recording_key
from voicecache._speech.library.pins import Pin, PinTable, Scope, checked_phrase
from voicecache._speech.library.recordings import StoredRecording, checked_recording
from voicecache._speech.text.normalisation import normalise
from voicecache._storage.records import Record


class PinRecord(NamedTuple):
    text: str
    voice: str | None = None
    locale: str | None = None
    say: str = ""
    #: An audio file.
    recording: bytes | None = None


class ClipRecord(NamedTuple):
    text: str
    voice: Voice
    clip: Clip
    #: It is the audio of the pin that holds for its text in its voice.
    pinned: bool = False
    uses: int = 0
    last_used: float | None = None
    #: A runtime's transform changed its words. The earlier ones are left out: they may be private.
    rewritten: bool = False


class Restored(NamedTuple):
    pins: int
    clips: int


async def pins_of(library: PhraseLibrary, tenant: str) -> AsyncIterator[PinRecord]:
    """Raises `StoreError` if the store has lost any of them."""
    editor = library._of(tenant)
    table = await editor.state.pins.read(tenant)
    if table.lost:
        raise StoreError(LOST_ADVICE)
    for pin in table.by_take.values():
        wav = None
        if pin.recorded:
            key = recording_key(editor.catalog.tenant, pin)
            [stored] = await editor.core.vault.records.read([key])
            if stored is None:
                raise StoreError(LOST_RECORDING)
            wav = StoredRecording.from_bytes(bytes(stored.body)).wav
        yield PinRecord(pin.text, pin.voice, pin.locale, pin.say, wav)


async def clips_of(library: PhraseLibrary, tenant: str) -> AsyncIterator[ClipRecord]:
    editor = library._of(tenant)
    await editor.state.usage.save()
    table = await editor.state.pins.read(tenant)
    async for row in editor.catalog.rows():
        if row.pinned:
            pin = _pin_of(table, row.text, row.voice)
            if pin is None or pin.take != row.topic:
                continue
        elif row.voice.key(editor.core.keys, tenant, row.text).topic != row.topic:
            continue  # a run that could not be cut is filed under one of its clauses
        [stored] = await editor.core.vault.records.read([row.key(editor.catalog.tenant)])
        if stored is not None:
            written = stored.origin is None or Origin.from_bytes(bytes(stored.origin)).written
            clip, counts = Clip.from_bytes(stored.body), (row.uses, row.last_used or None)
            rewritten = bool(written) and not row.pinned
            yield ClipRecord(row.text, row.voice, clip, row.pinned, *counts, rewritten)


def check_pin(record: PinRecord) -> None:
    """Raises `InputError` if it could not be restored."""
    _new_pin(record)
    if record.recording is not None:
        checked_recording(record.recording)


async def restore(
    library: PhraseLibrary, tenant: str, pins: Iterable[PinRecord], clips: Iterable[ClipRecord]
) -> Restored:
    """A pin replaces that of the same text, voice and locale. A clip that is there stays."""
    editor = library._of(tenant)
    pinned = await _restore_pins(editor, pins)
    table = await editor.state.pins.read(tenant)
    rows = [row for record in clips if (row := await _restore_clip(editor, table, record))]
    await editor.add_rows(rows)
    await editor.state.pins.make_durable()
    return Restored(pinned, len(rows))


async def _restore_clip(editor: Editor, table: PinTable, record: ClipRecord) -> Row | None:
    core, text, voice, clip = editor.core, normalise(record.text), record.voice, record.clip
    pin = _pin_of(table, text, voice)
    # An ordinary clip may be the very one that was replaced.
    if (pin is None and record.pinned) or (pin and pin.replaced and not record.pinned):
        return None
    key = voice.key(core.keys, editor.tenant, pin or text)
    if (await core.vault.records.present([key]))[0]:
        return None
    entry = core.vault.entry(key, clip, core.settings.speech_ttl)
    seconds = round(len(clip.audio) / voice.format.bytes_per_second, 3)
    counts = record.uses, round(record.last_used or 0), round(entry.expires)
    row = Row(key.digest, key.topic, False, text, voice, seconds, *counts)
    if pin is not None:
        return await editor.keep(pin, voice, clip, row)
    origin = Origin(text, (UNKNOWN,), UNKNOWN if record.rewritten else "")
    await core.vault.records.write(
        key, Record(clip.to_bytes(), entry.created, entry.expires, origin)
    )
    return row


async def _restore_pins(editor: Editor, records: Iterable[PinRecord]) -> int:
    pins: list[Pin] = []
    levels = None
    try:
        for record in records:
            if len(pins) == MAX_PINS:
                raise InputError(f"a tenant may have at most {MAX_PINS:,} pinned phrases")
            pins.append(pin := _new_pin(record))
            if record.recording is not None:
                wav = await asyncio.to_thread(checked_recording, record.recording)
                levels = await editor.levels() if levels is None else levels
                await editor.store_recording(pin, wav, levels)
        named = {pin.name: pin for pin in pins}
        if named:
            await editor.state.pins.change(editor.tenant, lambda known: known.update(named))
    except InputError:
        await editor.state.pins.delete_audio(editor.tenant, [it for it in pins if it.recorded])
        raise
    await editor.state.pins.delete_audio(editor.tenant, list({*pins} - {*named.values()}))
    return len(named)


def _new_pin(record: PinRecord) -> Pin:
    say = checked_phrase(record.say) if record.say != "" else ""
    scope = Scope.checked(record.voice, record.locale)
    return Pin.new(checked_phrase(record.text), scope, say, record.recording is not None)


def _pin_of(table: PinTable, text: str, voice: Voice) -> Pin | None:
    return table.of(voice.voice, voice.locale).find(text)
