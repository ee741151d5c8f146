"""The short way to a hit, for a text that was lately found stored as one clause."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from voicecache._caches.pieces import Piece
from voicecache._caches.recording import Pace, Recording
from voicecache._caches.shelf import Place, Shelf
from voicecache._outcomes import Lookup, Source


class Repeat:
    """A plan of one piece. It skips segmenting and planning, but not the gate or the lookup."""

    __slots__ = ("_missed", "_pace", "_shelf", "_text")

    def __init__(
        self,
        shelf: Shelf,
        text: str,
        pace: Pace,
        missed: Callable[[Sequence[Place]], Awaitable[Piece]],
    ) -> None:
        self._shelf = shelf
        self._text = text
        self._pace = pace
        self._missed = missed

    async def next(self) -> Piece:
        shelf, text, self._text = self._shelf, self._text, ""
        if not text:
            raise StopAsyncIteration
        place = await shelf.find(text)
        if (entry := place.entry) is None:
            return await self._missed([place])
        told = partial(shelf.count, place, entry) if place.shared else None
        sound, format, events = Recording(entry.value), shelf.format, shelf.core.events
        return Piece(
            text, sound, format, events, self._pace, Source.HIT, Lookup.HIT, entry.expires, told
        )
