"""The audio of a pinned phrase in one call's voice: found, or else made and kept for good."""

import asyncio
from contextlib import suppress

from voicecache._model.errors import StoreError
from voicecache._model.events import logger
from voicecache._model.keys import BLANK
from voicecache._model.origin import Origin
from voicecache._model.outcomes import Lookup
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.catalog import pinned_key
from voicecache._speech.library.pins import Pin
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.request_text import RequestText
from voicecache._storage import kept
from voicecache._storage.envelope import Contents
from voicecache._storage.journal import LIFE
from voicecache._storage.records import Record
from voicecache._storage.vault import Entry, Found
from voicecache.ports import Key

#: The longest that a caller waits for a recording to be converted, before the voice speaks.
CONVERSION_PATIENCE = 1.0
LOST_RECORDING = "the store has lost a pinned phrase's recording: replace the phrase again"


def recording_key(tenant: str, pin: Pin) -> Key:
    return Key(tenant, kept.RECORDING, BLANK, pin.take, pin.take * 2)


def kept_record(pin: Pin, body: bytes, now: float) -> Record:
    """Its origin names no caller, as the operator has declared the words public."""
    return Record(body, now, now + LIFE, Origin(pin.text, (), pin.say))


class PinnedSpeech:
    def __init__(self, lookup: SpeechLookup, pin: Pin) -> None:
        self._lookup, self._pin = lookup, pin
        self.key = pinned_key(lookup.core.keys, lookup.context, lookup.revision, lookup.format, pin)

    async def passage(self, text: str, added: tuple[int, int]) -> RequestText:
        """What a call is to play or to render. `text` is the phrase as the call spells it."""
        lookup, key = self._lookup, self.key
        found = await lookup.find_pinned(key)
        if self._pin.recorded and found.entry is None:
            found = await self._converted(found)
        passage = self.unrendered(text, added)
        phrase = passage.whole
        assert phrase is not None
        phrase.found, phrase.hit = found, key if found.entry else None
        if found.fence is None or self._pin.recorded:  # the voice must not pass for a recording
            phrase.key = phrase.keep = None
        return passage

    def unrendered(self, text: str, added: tuple[int, int] = (0, 0)) -> RequestText:
        phrase = Phrase(text, self.key, keep=self._keep_quietly)
        return RequestText(text, [], added, whole=phrase, respelt=self._pin.say)

    async def convert(self) -> Clip | None:
        """The pin's recording, fitted to this voice and kept. None if the store has lost it."""
        from voicecache._speech.library.recordings import StoredRecording

        lookup = self._lookup
        [stored] = await lookup.core.vault.records.read([recording_key(self.key.tenant, self._pin)])
        if stored is None:
            if await lookup.library.pins.still_has(lookup.context.tenant, self._pin):
                logger.error(LOST_RECORDING)
            return None
        recording = StoredRecording.from_bytes(bytes(stored.body))
        voice = lookup.context.voice, lookup.revision, lookup.format
        return await asyncio.to_thread(recording.for_voice, *voice)

    async def keep(self, clip: Clip) -> None:
        """The first rendering stays, so that every caller hears what an operator has heard."""
        lookup, pin = self._lookup, self._pin

        async def first(stored: Contents | None) -> Record | None:
            # Asked after the fence was read: a pin that goes later is purged later.
            if stored or not await lookup.library.pins.still_has(lookup.context.tenant, pin):
                return None
            return kept_record(pin, clip.to_bytes(), lookup.core.clock())

        if record := await lookup.core.vault.records.update(self.key, first, attempts=3):
            self.add_to_catalog(Entry(clip, record.created, record.expires))

    def add_to_catalog(self, entry: Entry[Clip]) -> None:
        self._lookup.note(self.key, self._pin.text, entry, uses=0)

    async def _keep_quietly(self, clip: Clip) -> None:
        with suppress(StoreError):  # the next call renders it again
            await self.keep(clip)

    async def _converted(self, missed: Found[Clip]) -> Found[Clip]:
        core = self._lookup.core
        if missed.fence is None:
            return missed
        converting = self._lookup.library.converting.start(self.key, self._convert_once)
        await asyncio.wait([converting], timeout=CONVERSION_PATIENCE)
        failed = not converting.done() or converting.cancelled() or converting.exception()
        if failed or (clip := converting.result()) is None:
            return missed
        return Found(Lookup.HIT, Entry(clip, core.clock(), core.clock() + LIFE), missed.fence)

    async def _convert_once(self) -> Clip | None:
        with suppress(StoreError):
            if clip := await self.convert():
                self._lookup.core.background.start(self._keep_quietly(clip))
            return clip
        return None
