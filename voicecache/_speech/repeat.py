"""The short way to a hit, for a text that was lately found stored as one clause."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from voicecache._model.outcomes import Lookup, Source
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.recording import Pace, Recording

if TYPE_CHECKING:
    from voicecache._speech.planner import Planner

_HIT = Source.HIT, Lookup.HIT


class Repeat:
    """A plan of one piece. It skips segmenting and planning, but not the gate or the lookup."""

    __slots__ = ("_found", "_lookup", "_pace", "_plan", "_planner", "_text")

    def __init__(
        self, lookup: SpeechLookup, text: str, pace: Pace, plan: Callable[[], "Planner"]
    ) -> None:
        self._lookup = lookup
        self._text = text
        self._pace = pace
        self._plan = plan
        #: Takes over after a miss.
        self._planner: Planner | None = None
        self._found: Phrase | None = None

    async def close(self) -> None:
        # Counted only now, so that the first frame does not wait for it.
        if (phrase := self._found) and phrase.hit and (entry := phrase.entry):
            self._lookup.note(phrase.hit, phrase.text, entry, 1)
        if self._planner is not None:
            await self._planner.close()

    async def next(self) -> Piece:
        if self._planner is not None:
            return await self._planner.next()
        lookup, text, self._text = self._lookup, self._text, ""
        if not text:
            raise StopAsyncIteration
        journal, pins = lookup.core.vault.journal, lookup.library.pins
        if journal.has_pins and pins.may_hold(lookup.context, text):
            self._planner = self._plan()
            return await self._planner.next()
        changes = journal.changes
        phrase = await lookup.find(text)
        # A new pin may have come to light during the lookup.
        if (entry := phrase.entry) is None or journal.changes != changes:
            self._planner = self._plan()
            self._planner.looked_up(phrase)
            return await self._planner.next()
        self._found = phrase
        told = partial(lookup.count, phrase, entry) if phrase.shared else None
        sound, format, events = Recording(entry.value, lookup.format), lookup.format, lookup.events
        return Piece(text, sound, format, events, self._pace, *_HIT, entry.expires, told)
