"""The text of an utterance as it arrives, and the opening that it may already show."""

from collections.abc import AsyncIterable, AsyncIterator

from voicecache._model.errors import InputError
from voicecache._speech.audio.clip import Clip
from voicecache._speech.lookup import SpeechLookup
from voicecache._speech.text.normalisation import MAX_TEXT, normalise, speakable
from voicecache._speech.text.opening import LENGTHS, openings
from voicecache._speech.text.segmenter import ENDS, Clause, Segmenter
from voicecache._storage.vault import Entry

#: Text that arrives within this many seconds is as good as whole, and needs no early start.
_AT_ONCE = 0.02
#: An opening that has waited longer is looked up again, in case it has been purged.
_STANDS = 0.25


class Script:
    __slots__ = ("_deltas", "_length", "segmenter")

    def __init__(self, text: str | AsyncIterable[str], clauses: bool) -> None:
        self.segmenter = Segmenter(clauses=clauses)
        self._deltas: AsyncIterator[str] | None = None
        self._length = 0
        if isinstance(text, str):
            self.segmenter.push(text)
        else:
            self._deltas = aiter(text)

    def take(self) -> Clause | None:
        """The next clause, if all of it is here."""
        return self.segmenter.pop(final=self._deltas is None)

    def likely(self) -> str | None:
        """The next clause, if only the token that confirms its end is still to come."""
        pending = self.segmenter.pending
        return normalise(pending) if pending.endswith(ENDS) and speakable(pending) else None

    async def receive(self) -> bool:
        """Wait for more text, or for its end. False if it had ended before."""
        if self._deltas is None:
            return False
        try:
            delta = await anext(self._deltas)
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
