"""A page of a tenant's phrases. The work is done in slices, so that calls go on meanwhile."""

import asyncio
import heapq
import itertools
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from voicecache._speech.library import catalog
from voicecache._speech.library.catalog import Catalog, Row
from voicecache._speech.library.pins import Pin, PinTable, Scope
from voicecache.ports import AudioFormat

Order = Literal["uses", "recent", "text"]
ID_PREFIX, ID_DIGITS = "ph_", 16
#: So many rows are sorted or passed over between two turns of the event loop.
_SLICE = 200
#: A loop that never sleeps would keep the interpreter from SQLite's threads.
_PAUSE = 0.001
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

    def _as_json(self) -> dict[str, Any]:
        phrases = [asdict(it) | {"saved_characters": it.saved_characters} for it in self.phrases]
        return {"total": self.total, "pins_lost": self.pins_lost, "phrases": phrases}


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


#: Less any count or time, it still has as many digits, so the largest sorts first as text.
_LARGE = 9 * 10**15
#: From uses, last use and text to two lines that sort as the rows should.
_RANKS: dict[str, Callable[[int, float, str], str]] = {
    "uses": lambda uses, last, text: f"{_LARGE - uses}\n{text}",
    "recent": lambda uses, last, text: f"{_LARGE - int(last)}\n{text}",
    "text": lambda uses, last, text: f"{text}\n{_LARGE - uses}",
}
ORDERS = tuple(_RANKS)


class Ranking:
    """The first `wanted` matches, in sorted runs.

    A match is a string, with its rank and then a line for each field. As many tuples would bring on
    a full garbage collection, which stops every call.
    """

    def __init__(self, query: Query, table: PinTable, wanted: int) -> None:
        self.total = 0
        self._query, self._table, self._wanted = query, table, wanted
        self._words, self._rank = searchable(query.words).split(), _RANKS[query.order]
        self._runs: list[list[str]] = [[]]
        self._voices: dict[catalog.Voice, int] = {}
        self._rendered: set[str] = set()

    async def read(self, source: Catalog, now: float) -> None:
        async for _, bucket in source.buckets():
            self._add_clips(bucket, now)
        pins = list(self._table.by_take.values()) if self._query.pinned is not False else []
        for at in range(0, len(pins), _SLICE):
            await asyncio.sleep(_PAUSE)
            self._add_pins(pins[at : at + _SLICE])
        self._end_run()

    async def page(self, offset: int) -> list[Row | Pin]:
        starts, voices = await _starts(self._runs, offset), list(self._voices)
        size = self._wanted - offset
        merged = heapq.merge(
            *(run[at : at + size] for run, at in zip(self._runs, starts, strict=True))
        )
        page: list[Row | Pin] = []
        for match in itertools.islice(merged, size):
            fields = match.split("\n")[2:]
            page.append(_row(fields, voices) if fields[1:] else self._table.by_take[fields[0]])
            if len(page) % _SLICE == 0:
                await asyncio.sleep(_PAUSE)
        while self._runs:  # to free a deep page's rows at once would hold up the loop too
            if len(self._runs.pop()) > _SLICE:
                await asyncio.sleep(_PAUSE * (len(self._runs) % 4 == 0))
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
            digest, topic, pinned, written, voice, seconds, uses, last_used, expires = stored
            if expires <= now or not covered[voice] or (pinned and topic not in pins):
                continue
            if pinned:
                self._rendered.add(topic)
            if query.pinned in (None, pinned):
                run.append(
                    f"{self._rank(uses, last_used, text)}\n{digest}\n{topic}\n{pinned}\n{written}\n"
                    f"{numbers[voice]}\n{seconds}\n{uses}\n{last_used}\n{expires}"
                )
        if len(run) >= 5 * _SLICE:
            self._end_run()

    def _add_pins(self, pins: list[Pin]) -> None:
        voice, locale = self._query.scope
        for pin in pins:
            applies = pin.scope.covers(voice or pin.voice, locale or pin.locale)
            text = searchable(pin.text)
            if applies and pin.take not in self._rendered and all(it in text for it in self._words):
                self._runs[-1].append(f"{self._rank(0, 0, text)}\n{pin.take}")
        self._end_run()

    def _end_run(self) -> None:
        run = self._runs[-1]
        self.total += len(run)
        run.sort()
        del run[self._wanted :]
        self._runs.append([])


def _row(fields: list[str], voices: list[catalog.Voice]) -> Row:
    digest, topic, pinned, text, voice, seconds, uses, last_used, expires = fields
    named = digest, topic, pinned == "True", text, voices[int(voice)]
    return Row(*named, float(seconds), int(uses), float(last_used), float(expires))


async def _starts(runs: list[list[str]], skipped: int) -> list[int]:
    """Where each sorted run goes on after so many of the smallest items of them all."""
    low, high = [0] * len(runs), [len(run) for run in runs]
    while sum(low) < skipped and low != high:
        widest = max(range(len(runs)), key=lambda at: high[at] - low[at])
        pivot = runs[widest][(low[widest] + high[widest]) // 2]
        cuts = [bisect_left(run, pivot, *ends) for run, *ends in zip(runs, low, high, strict=True)]
        if sum(cuts) < skipped:
            low = cuts
            low[widest] += 1
        else:
            high = cuts
        await asyncio.sleep(_PAUSE)
    return low
