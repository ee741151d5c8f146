"""Decides, clause by clause, what is played from the cache and what goes to the synthesizer.

A stored clause is handed on as soon as its text is known. Neighbouring misses wait for the end of
their run and go out as one request, which is then cut into clauses by its word times.
"""

import math
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from voicecache._caches.continuation import Continuation
from voicecache._caches.fills import Reader
from voicecache._caches.head_start import RESERVE, HeadStart, Latencies
from voicecache._caches.pieces import Piece
from voicecache._caches.recording import Pace, Recording
from voicecache._caches.rendering import Order
from voicecache._caches.shelf import Place, Shelf
from voicecache._errors import InputError
from voicecache._outcomes import Source
from voicecache._speech.clip import Clip, Mark
from voicecache._speech.segmenter import Clause, Segmenter
from voicecache._speech.text import MAX_TEXT, speakable
from voicecache.ports import SpeechRequest, Synthesizer

_WIDE_PAUSES = tuple("，、；：")


@dataclass(slots=True, repr=False)
class Planner:
    """The plan of one utterance."""

    shelf: Shelf
    synthesizer: Synthesizer
    per_call: bool
    latencies: Latencies
    pace: Pace
    #: The text of the latest piece, or what the caller heard before the utterance.
    said: str
    #: The latest piece's audio, while its sentence goes on.
    _unfinished: Recording | None = None

    async def pieces(self, text: str | AsyncIterable[str]) -> AsyncGenerator[Piece]:
        run: list[Place] = []
        async for clause in self._clauses(text):
            if speakable(clause.text):
                place = await self.shelf.find(clause.text)
                if place.entry is not None or await self._goes_alone(place, run, clause):
                    if run:
                        yield await self._piece(run, after=clause.text)
                    yield await self._piece([place])
                    run = []
                else:
                    run.append(place)
            elif clause.text:  # punctuation or an emoji, which a synthesizer answers with nothing
                if run:
                    yield await self._piece(run)
                run = []
                yield self._wrap(clause.text, Recording(Clip(b"")), Source.COMPUTED)
            if clause.ends_sentence:
                if run:
                    yield await self._piece(run)
                run, self._unfinished = [], None

    async def _clauses(self, text: str | AsyncIterable[str]) -> AsyncIterator[Clause]:
        segmenter = Segmenter(clauses=self.shelf.core.settings.clauses)
        if isinstance(text, str):
            for clause in segmenter.feed(text):
                yield clause
        else:
            length = 0
            async for delta in text:
                length += len(delta)
                if length > MAX_TEXT:
                    raise InputError(f"text is longer than {MAX_TEXT} characters")
                for clause in segmenter.feed(delta):
                    yield clause
        for clause in segmenter.finish():
            yield clause

    async def _goes_alone(self, place: Place, run: Sequence[Place], clause: Clause) -> bool:
        """Without word times nothing can be cut out, so a clause about to be shared goes alone."""
        if self.synthesizer.word_times or (clause.ends_sentence and not run):
            return False
        return await self.shelf.would_share(place)

    async def _piece(self, run: Sequence[Place], after: str = "") -> Piece:
        shelf = self.shelf
        text = _joined([place.text for place in run])
        before, self.said = self.said, text
        whole = run[0] if len(run) == 1 else None
        if whole is None and not self.synthesizer.word_times:
            whole = await shelf.find(text)
        if whole is not None and (entry := whole.entry) is not None:
            recording = self._unfinished = self._recording(entry.value)
            told = partial(shelf.count, whole, entry)
            return self._wrap(text, recording, Source.HIT, whole, entry.expires, told)
        request = SpeechRequest(
            text=text,
            locale=shelf.context.locale,
            voice=shelf.context.voice,
            settings=dict(shelf.context.voice_settings),
            format=shelf.format,
            before=before,
            after=after,
        )
        return await self._live(request, run, [whole] if whole else run)

    async def _live(
        self, request: SpeechRequest, run: Sequence[Place], parts: Sequence[Place]
    ) -> Piece:
        """Synthesize `run`, and store it as `parts`: its clauses, or itself as a whole."""
        shelf, settings, opening = self.shelf, self.shelf.core.settings, None
        may_start = settings.head_start and self.synthesizer.word_times
        if may_start and self._unfinished is None and run[0].fence is not None:
            # Before the fill begins, so that no purge falls between its audio and this fence.
            opening = await shelf.find_opening(run[0].text)
        first = may_start and not request.before
        order = Order(shelf, self.synthesizer, request, run, parts, opening)
        ready = partial(self._record, len(request.text), self.pace.now()) if first else None
        reader = shelf.core.fills.open(order.job(self.per_call, ready), shelf.gate)
        source, expires = reader.source, math.inf
        if first and opening is not None and (entry := opening.entry) is not None:
            recording: Recording
            recording = head = HeadStart(
                reader, entry.value, shelf.format, self.pace, settings.lead
            )
            covered = len(entry.value.audio) / shelf.format.bytes_per_second - RESERVE
            wait = self.latencies.expected(shelf.revision, len(request.text)) - covered
            try:
                if await head.hold_back(self.pace.now() + wait):
                    source, expires = Source.HEAD_START, entry.expires
            except BaseException:
                reader.close()
                raise
        else:
            recording = self._recording(reader)
        self._unfinished = recording
        told = partial(order.told, reader.fill)
        return self._wrap(request.text, recording, source, parts[0], expires, told)

    def _record(self, characters: int, started: float) -> None:
        self.latencies.record(self.shelf.revision, characters, self.pace.now() - started)

    def _recording(self, origin: Clip | Reader[bytes | Mark]) -> Recording:
        if self._unfinished is None:
            return Recording(origin)
        return Continuation(origin, self._unfinished, self.shelf.format, self.pace)

    def _wrap(
        self,
        text: str,
        recording: Recording,
        source: Source,
        place: Place | None = None,
        expires: float = math.inf,
        told: Callable[[], None] | None = None,
    ) -> Piece:
        shelf, lookup = self.shelf, place.found.outcome if place and place.found else None
        return Piece(
            text,
            recording,
            shelf.format,
            shelf.core.events,
            self.pace,
            source,
            lookup,
            expires,
            told,
        )


def _joined(clauses: Sequence[str]) -> str:
    if len(clauses) == 1:
        return clauses[0]
    return "".join(text if text.endswith(_WIDE_PAUSES) else f"{text} " for text in clauses).strip()
