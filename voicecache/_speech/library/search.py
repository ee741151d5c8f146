"""A page of a tenant's phrases. The work is done in slices, so that calls go on meanwhile."""

import asyncio
import heapq
import itertools
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from voicecache._speech.library import catalog
from voicecache._speech.library.catalog import Catalog, Row
from voicecache._speech.library.pins import Pin, PinTable, Scope
from voicecache.ports import AudioFormat

Order = Literal["uses", "recent", "text"]
ID_PREFIX, ID_DIGITS = "ph_", 16
#: So many rows are sorted or passed over between two turns of the event loop.
_SLICE = 200
_ACCENT = re.compile("[\u0300-\u036f]")


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedPhrase:
    """A shared clip, or a pin that has no clip yet. That one has no `format`."""

    id: str
    text: str
    #: Empty for a pin without a clip that holds in every voice, or in every locale.
    voice: str
    locale: str
    format: AudioFormat | None = None
    seconds: float = 0.0
    uses: int = 0
    #: Unix time.
    last_used: float | None = None
    pinned: bool = False
    #: What the voice is sent in place of the text, if anything.
    say: str = ""
    recorded: bool = False
    #: The store has lost its recording.
    lost: bool = False

    @property
    def saved_characters(self) -> int:
        """What a synthesizer would have been sent for its uses."""
        return self.uses * len(self.text)


@dataclass(frozen=True, slots=True, kw_only=True)
class PhrasePage:
    phrases: tuple[ListedPhrase, ...]
    #: How many match. It may count clips that were evicted and have not been on a page since.
    total: int
    #: The store has lost a change of the pins. Calls use none of them until the next change.
    pins_lost: bool = False


class Query(NamedTuple):
    words: str
    scope: Scope
    pinned: bool | None
    order: Order


def listed(row: Row | None, pin: Pin | None, *, lost: bool = False) -> ListedPhrase:
    fields: dict[str, Any] = {"lost": lost}
    if pin is not None:
        fields |= {"id": pin.take, "text": pin.text, "say": pin.say, "recorded": pin.recorded}
        fields |= {"voice": pin.voice or "", "locale": pin.locale or "", "pinned": True}
    if row is not None:
        voice = row.voice
        fields |= {"id": row.digest, "text": row.text, "seconds": row.seconds, "uses": row.uses}
        fields |= {"voice": voice.voice, "locale": voice.locale, "format": voice.format}
        fields["last_used"] = row.last_used or None
    return ListedPhrase(**fields | {"id": ID_PREFIX + fields["id"][:ID_DIGITS]})


def searchable(text: str) -> str:
    """Without letter case and accents, and with plain apostrophes."""
    if text.isascii():
        return text.lower()
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold().replace("’", "'")))


#: From uses, last use and text to what sorts first.
_RANKS: dict[str, Callable[[int, float, str], tuple[Any, ...]]] = {
    "uses": lambda uses, last, text: (-uses, text),
    "recent": lambda uses, last, text: (-last, text),
    "text": lambda uses, last, text: (text, -uses),
}
ORDERS = tuple(_RANKS)


class Ranking:
    """The first `wanted` matches, as sorted runs of plain tuples, which the collector ignores."""

    def __init__(self, query: Query, table: PinTable, wanted: int) -> None:
        self.total = 0
        self._query, self._table, self._wanted = query, table, wanted
        self._words, self._rank = searchable(query.words).split(), _RANKS[query.order]
        self._runs: list[list[tuple[Any, ...]]] = [[]]
        self._voices: dict[catalog.Voice, int] = {}
        self._rendered: set[str] = set()

    async def read(self, source: Catalog, now: float) -> None:
        async for _, bucket in source.buckets():
            self._add_clips(bucket, now)
        pins = list(self._table.by_take.values()) if self._query.pinned is not False else []
        for at in range(0, len(pins), _SLICE):
            await asyncio.sleep(0)
            self._add_pins(pins[at : at + _SLICE])
        self._end_run()

    async def page(self, offset: int) -> list[Row | Pin]:
        merged, voices = heapq.merge(*self._runs), list(self._voices)
        page: list[Row | Pin] = []
        for at, (_, _, *stored) in enumerate(itertools.islice(merged, self._wanted)):
            if at % _SLICE == _SLICE - 1:
                await asyncio.sleep(0)
            if at >= offset and len(stored) == 1:
                page.append(self._table.by_take[stored[0]])
            elif at >= offset:
                stored[catalog.VOICE] = voices[stored[catalog.VOICE]]
                page.append(Row._make(stored))
        del merged
        while self._runs:  # to free a deep page's rows at once would hold up the loop too
            self._runs.pop()
            await asyncio.sleep(0)
        return page

    def _add_clips(self, bucket: catalog.Bucket, now: float) -> None:
        query, pins, words, run = self._query, self._table.by_take, self._words, self._runs[-1]
        numbers = [self._voices.setdefault(it, len(self._voices)) for it in bucket.voices]
        covered = [query.scope.covers(it.voice, it.locale) for it in bucket.voices]
        # All at once, which is several times quicker. A phrase holds no line break.
        texts = searchable("\n".join([it[catalog.TEXT] for it in bucket.stored])).split("\n")
        matches = list(zip(texts, bucket.stored, strict=False))
        for word in words:
            matches = [it for it in matches if word in it[0]]
        for text, stored in matches:
            _, topic, pinned, _, voice, _, uses, last_used, expires = stored
            if expires <= now or not covered[voice] or (pinned and topic not in pins):
                continue
            if pinned:
                self._rendered.add(topic)
            if query.pinned in (None, pinned):
                stored[catalog.VOICE] = numbers[voice]
                run.append((*self._rank(uses, last_used, text), *stored))
        if len(run) >= 5 * _SLICE:
            self._end_run()

    def _add_pins(self, pins: list[Pin]) -> None:
        voice, locale = self._query.scope
        for pin in pins:
            applies = pin.scope.covers(voice or pin.voice, locale or pin.locale)
            text = searchable(pin.text)
            if applies and pin.take not in self._rendered and all(it in text for it in self._words):
                self._runs[-1].append((*self._rank(0, 0, text), pin.take))
        self._end_run()

    def _end_run(self) -> None:
        run = self._runs[-1]
        self.total += len(run)
        run.sort()
        del run[self._wanted :]
        self._runs.append([])
