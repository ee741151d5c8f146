"""Makes an utterance's pieces: finds or requests their audio, and joins each to the one before."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

from voicecache._fills.fills import Reader
from voicecache._model.outcomes import Source
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.continuation import Continuation
from voicecache._speech.head_start import HeadStart, Opening, Remainder, covered
from voicecache._speech.latencies import Latencies, Latency
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.recording import Pace, Recording, Sound
from voicecache._speech.rendering import Rendering, speech_request
from voicecache._speech.request_text import RequestText
from voicecache._speech.start import as_opening, pause_left
from voicecache._speech.text.segmenter import HARD_LIMIT
from voicecache._storage.vault import Entry
from voicecache.ports import Synthesizer

_Origin = Clip | Reader[bytes | Mark]


class PieceQueue:
    #: Whether the voice has been asked for anything.
    requested = False
    #: The first live piece until the reply has begun: its audio, its source, when it is due,
    #: and how many seconds of that wait are hidden.
    _live: tuple[Recording, Source, Callable[[Latency], float], float] | None = None
    #: The latest piece's audio, while its sentence goes on.
    _unfinished: Recording | None = None
    #: An opening that is a piece of its own, with nothing yet to hand over to.
    _early: HeadStart | None = None
    #: Renders what was prepared of the reply.
    _first_sound: asyncio.Task[None] | None = None

    def __init__(
        self,
        lookup: SpeechLookup,
        synthesizer: Synthesizer,
        per_call: bool,
        latencies: Latencies,
        pace: Pace,
        before: str,
    ) -> None:
        self.ready: deque[Piece] = deque()
        #: The caller is waiting for the reply's first sound.
        self.starting = not before
        #: The stored audio that is held back until the reply begins.
        self._stored: list[Clip] = []
        self._lookup = lookup
        self._synthesizer = synthesizer
        self._per_call = per_call
        self._latencies = latencies
        self._pace = pace
        #: The text of the latest piece, or what the caller heard before the utterance.
        self._said = before[-HARD_LIMIT:]

    @cached_property
    def latency(self) -> Latency:
        return self._latencies.of(self._lookup)

    @property
    def hidden(self) -> float:
        """The seconds of waiting for the voice that the stored clauses so far would hide."""
        if not self._stored:
            return 0.0
        format = self._lookup.format
        seconds = sum(len(clip.audio) for clip in self._stored) / format.bytes_per_second
        return seconds + pause_left(self._stored[-1], format)

    @property
    def awaits_opening(self) -> bool:
        """Whether the next piece would be the reply's first, and could have a head start."""
        return self.starting and not self._said and self._gives_head_starts()

    @property
    def began_early(self) -> bool:
        """Whether the first words of the next piece have played already."""
        return self._early is not None

    def add_silence(self, text: str) -> None:
        """For text that a synthesizer would answer with nothing."""
        if text:
            self._add(text, Recording(Clip(b""), self._lookup.format), Source.COMPUTED)

    def add_opening(self, begun: str, entry: Entry[Clip]) -> None:
        """The first words of `begun`, to play now. The next piece takes over from them."""
        self._early, self.starting = self._head_start(entry), False
        piece = self._add(begun[: self._early.characters], Opening(self._early), Source.HEAD_START)
        piece.expires, piece._characters = entry.expires, 0  # the next piece counts for it all

    async def add_early(self, clause: Phrase) -> None:
        """A stored first clause, before it is known whether its sentence can do without it.

        If it cannot, the sentence is rendered whole and heard from the end of this clause.
        """
        assert clause.entry is not None
        await self.add(RequestText.of([clause]))
        self._early, self.starting = self._head_start(clause.entry), False
        self._early.skip_opening()

    def stands_apart(self) -> bool:
        """The next clause is a piece of its own. True if `add_early` has made that already."""
        played = self._early is not None and self._unfinished is not None
        if played:
            self._early = None
        return played

    async def add(
        self, passage: RequestText, *, after: str = "", writing_since: float | None = None
    ) -> Piece:
        """`writing_since` is when the passage's first sentence began, if it has not ended."""
        lookup = self._lookup
        if not (passage.growing or passage.whole):
            await passage.find_whole(lookup, self._synthesizer.word_times)
        if (whole := passage.whole) is not None and (entry := whole.entry) is not None:
            piece = self._join(passage.text, entry.value, Source.HIT)
            piece.expires = entry.expires
            piece._told = partial(lookup.count, whole, entry) if whole.shared else None
            if whole.hit is not None:
                lookup.note(whole.hit, whole.text, entry, 1)
            if self.starting and not self.requested:
                self._stored.append(entry.value)
        else:
            piece = await self._request(passage, after, writing_since)
        if found := (whole or passage.first_missed).found:
            piece.lookup = found.outcome
        piece._drop_added_tags(*passage.added)
        self._said = passage.text[-HARD_LIMIT:]
        return piece

    def end_sentence(self) -> None:
        self._unfinished = None

    async def hold_back(self, limit: float) -> None:
        """Wait until the stored audio covers the wait for the live audio, or that has come."""
        live, self._live = self._live, None
        if live is None:
            return
        sound, source, due, hidden = live
        start = min(due(await self.latency.loaded()) - hidden, limit)
        with suppress(Exception):  # the live piece raises it again, in its place
            if not isinstance(sound, HeadStart):
                await sound.wait(start)
            elif not await sound.hold_back(start):
                self.ready[-1].source, self.ready[-1].expires = source, math.inf

    async def first_sound_rendered(self) -> None:
        """Wait for it, so that a reply never has two contexts open."""
        if self._first_sound is not None and not self._first_sound.done():
            await asyncio.wait([self._first_sound])

    def close(self) -> None:
        self._live = None
        while self.ready:
            self.ready.pop()._release()

    async def _request(
        self, passage: RequestText, after: str, writing_since: float | None
    ) -> Piece:
        lookup, text, hidden = self._lookup, passage.text, self.hidden
        before = "" if self._early and self._unfinished else self._said
        if passage.whole and passage.whole.keep:  # it is kept for every call, so it follows none
            before = ""
        request = speech_request(lookup, passage.respelt or text, before, after)
        rendering, asked = Rendering(lookup, self._synthesizer, request, passage), self._pace.now()
        # Later requests may queue behind the first, so only that one is timed.
        timed = not self.requested and writing_since is None
        job = rendering.job(self._per_call, self.latency if timed else None)
        reader = lookup.core.fills.open(job, lookup.gate)
        for phrase in [passage.whole] if passage.whole else passage.run:
            lookup.missed(phrase)
        try:
            opening = await self._opening(rendering, passage)
        except BaseException:
            reader.close()
            raise
        if reader.source is Source.PREPARED:
            self._first_sound, asked = reader.fill.task, asked - reader.fill.age
            opening = None if reader.fill.items else opening
        if opening is None:
            piece = self._join(text, reader, reader.source)
        else:
            head = self._unfinished = self._head_start(opening)
            head.attach(reader)
            piece = self._add(text, head, Source.HEAD_START)
            piece.expires = opening.expires
            hidden = covered(opening.value, lookup.format, self.latency)
        if self.starting and (self._stored or opening) and self._unfinished is not None:
            due = partial(_due, text, asked, writing_since, opening is None)
            self._live = self._unfinished, reader.source, due, hidden
        self.requested, piece._told = True, partial(rendering.told, reader)
        return piece

    async def _opening(self, rendering: Rendering, passage: RequestText) -> Entry[Clip] | None:
        """Stored audio of a sentence's first words, if it is to play before this rendering."""
        first = passage.run[0] if passage.run else Phrase("")
        if self._unfinished is not None or first.fence is None or not self._gives_head_starts():
            return None
        if (entry := as_opening(first, self._lookup.format)) is None:
            found = rendering.openings = await self._lookup.find_openings(first.text)
            entry = found[-1].entry if found else None
        return entry if self.awaits_opening else None

    def _join(self, text: str, origin: _Origin, source: Source) -> Piece:
        """A piece that is joined to whatever of its sentence came before it."""
        early, self._early = self._early, None
        if early is not None:
            if self._unfinished is not None:  # it played as a hit
                self._lookup.events.count("resaid", "speech", early.characters)
            early.attach(origin)
            self._unfinished, rest = early, text[early.characters :].lstrip()
            piece = self._add(rest, Remainder(early, len(text) - len(rest)), source)
            piece._characters = len(text)
            return piece
        if (previous := self._unfinished) is None:
            self._unfinished = Recording(origin, self._lookup.format)
        else:
            self._unfinished = Continuation(origin, previous, self._lookup.format, self._pace)
        return self._add(text, self._unfinished, source)

    def _add(self, text: str, sound: Sound, source: Source) -> Piece:
        lookup = self._lookup
        self.ready.append(Piece(text, sound, lookup.format, lookup.events, self._pace, source))
        return self.ready[-1]

    def _gives_head_starts(self) -> bool:
        able = self._lookup.core.settings.head_start and self._synthesizer.word_times
        return able and not self.latency.unnoticed

    def _head_start(self, opening: Entry[Clip]) -> HeadStart:
        lookup = self._lookup
        return HeadStart(opening.value, lookup.format, self._pace, lookup.core.settings.lead)


def _due(
    text: str, asked: float, writing_since: float | None, at_pause: bool, latency: Latency
) -> float:
    """When a request's audio can be expected."""
    if writing_since is None:
        return asked + latency.voice(text, at_pause=at_pause)
    written = writing_since + latency.model(at_pause=at_pause)
    return max(asked, written) + latency.voice(at_pause=at_pause)
