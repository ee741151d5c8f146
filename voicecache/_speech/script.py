"""The text of an utterance as it arrives, and the opening that it may already show."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from voicecache._model.errors import InputError
from voicecache._speech.audio.clip import Clip
from voicecache._speech.lookup import SpeechLookup
from voicecache._speech.text.normalisation import MAX_TEXT, normalise, speakable
from voicecache._speech.text.opening import LENGTHS, openings
from voicecache._speech.text.segmenter import Clause, Segmenter
from voicecache._speech.text.stops import ENDS
from voicecache._storage.vault import Entry

#: Text that arrives within this many seconds is as good as whole, and needs no early start.
_AT_ONCE = 0.02
#: An opening that has waited longer is looked up again, in case it has been purged.
_STANDS = 0.25
#: After this many seconds without text, a finished sentence no longer waits for the next word.
PAUSE = 0.6


class Script:
    """`before` is the reply so far, whose tags may still be in force. Call `close` at the end."""

    __slots__ = ("_deltas", "_length", "_paused", "_reading", "segmenter")

    def __init__(
        self, text: str | AsyncIterable[str], clauses: bool, locale: str, before: str
    ) -> None:
        self.segmenter = Segmenter(clauses=clauses, locale=locale, before=before)
        #: A read that has outlasted a pause. To cancel it would end the model's stream.
        self._reading: asyncio.Future[str] | None = None
        self._paused = False
        self._deltas: AsyncIterator[str] | None = None
        self._length = 0
        if isinstance(text, str):
            self.segmenter.push(text)
        else:
            self._deltas = aiter(text)

    def take(self) -> Clause | None:
        """The next clause, if all of it is here."""
        paused, self._paused = self._paused, False
        return self.segmenter.pop(final=paused or self._deltas is None)

    def likely(self) -> str | None:
        """The next clause, if only the token that confirms its end is still to come."""
        pending = self.segmenter.pending
        return normalise(pending) if pending.endswith(ENDS) and speakable(pending) else None

    async def receive(self) -> bool:
        """Wait for more text, for its end or for a pause. False if it had ended before."""
        if self._deltas is None:
            return False
        if self._reading is None and self.segmenter.looks_finished:
            self._reading = asyncio.ensure_future(anext(self._deltas))
            await asyncio.wait([self._reading], timeout=PAUSE)
            if not self._reading.done():
                self._paused = True
                return True
        reading, self._reading = self._reading, None
        try:
            delta = await (reading or anext(self._deltas))
        except StopAsyncIteration:
            self._deltas = None
            return True
        if not isinstance(delta, str):
            raise InputError(f"streamed text must be strings, not {type(delta).__name__}")
        self._length += len(delta)
        if self._length > MAX_TEXT:
            raise InputError(f"text is longer than {MAX_TEXT} characters")
        self.segmenter.push(delta)
        return True

    async def close(self) -> None:
        if (reading := self._reading) is not None:
            self._reading = None
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)


class OpeningSearch:
    """Watches a reply's first clause for a shared opening while a model is still writing it."""

    def __init__(self, lookup: SpeechLookup, began: float) -> None:
        #: When the first text came.
        self.began = began
        self.found: Entry[Clip] | None = None
        self._lookup = lookup
        #: How many of the openings have been looked up.
        self._tried = 0
        self._looked = began

    async def look(self, pending: str, now: float) -> None:
        if self.found is not None and now - self._looked > _STANDS:
            self._tried = 0
        if now - self.began < _AT_ONCE or self._tried == len(LENGTHS):
            return
        text = normalise(pending)
        if (count := len(openings(text))) > self._tried:
            phrase = await self._lookup.find_opening(text)
            self.found, self._looked = phrase.entry if phrase else None, now
            self._tried = count if self.found else len(LENGTHS)
