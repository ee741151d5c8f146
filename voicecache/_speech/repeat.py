"""The short way to a hit, for a text that was lately found stored as one clause."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from voicecache._model.outcomes import Lookup, Source
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.recording import Pace, Recording


class Repeat:
    """A plan of one piece. It skips segmenting and planning, but not the gate or the lookup."""

    __slots__ = ("_lookup", "_missed", "_pace", "_text")

    def __init__(
        self,
        lookup: SpeechLookup,
        text: str,
        pace: Pace,
        missed: Callable[[Sequence[Phrase]], Awaitable[Piece]],
    ) -> None:
        self._lookup = lookup
        self._text = text
        self._pace = pace
        self._missed = missed

    async def next(self) -> Piece:
        lookup, text, self._text = self._lookup, self._text, ""
        if not text:
            raise StopAsyncIteration
        phrase = await lookup.find(text)
        if (entry := phrase.entry) is None:
            return await self._missed([phrase])
        told = partial(lookup.count, phrase, entry) if phrase.shared else None
        sound, format, events = Recording(entry.value), lookup.format, lookup.core.events
        return Piece(
            text, sound, format, events, self._pace, Source.HIT, Lookup.HIT, entry.expires, told
        )
