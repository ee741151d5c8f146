"""Decides, clause by clause, what is played from the cache and what goes to the synthesizer.

A stored clause is handed on as soon as its text is known. Neighbouring misses wait for the end of
their run and go out as one request, which is then cut into clauses by its word times.

A reply's first piece may get a head start. With the whole run in hand, that is one piece. While a
model is still writing the first clause, the opening is a piece and the rest of the run the next.
"""

import math
from collections.abc import AsyncIterable, Callable, Sequence
from functools import partial

from voicecache._fills.fills import Reader
from voicecache._model.outcomes import Source
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.continuation import Continuation
from voicecache._speech.head_start import HeadStart, Opening, Remainder, covered
from voicecache._speech.latencies import Latencies
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.recording import Pace, Recording, Sound
from voicecache._speech.rendering import Rendering
from voicecache._speech.script import OpeningSearch, Script
from voicecache._speech.text.normalisation import normalise, speakable
from voicecache._speech.text.segmenter import HARD_LIMIT, Clause
from voicecache.ports import SpeechRequest, Synthesizer

_WIDE_PAUSES = tuple("，、；：")


class Planner:
    """The plan of one utterance."""

    #: A clause that was looked up, and comes after the run that it ended.
    _waiting: tuple[Clause, Phrase] | None = None
    #: The latest piece's audio, while its sentence goes on.
    _unfinished: Recording | None = None
    _search: OpeningSearch | None = None
    #: An opening that began before its clause was complete.
    _early: HeadStart | None = None

    def __init__(
        self,
        lookup: SpeechLookup,
        synthesizer: Synthesizer,
        text: str | AsyncIterable[str],
        per_call: bool,
        latencies: Latencies,
        pace: Pace,
        before: str,
    ) -> None:
        self._lookup = lookup
        self._synthesizer = synthesizer
        self._script = Script(text, lookup.core.settings.clauses, lookup.context.locale, before)
        self._per_call = per_call
        self._latencies = latencies
        self._pace = pace
        #: The text of the latest piece, or what the caller heard before the utterance.
        self._said = before[-HARD_LIMIT:]

    async def next(self) -> Piece:
        """Raises `StopAsyncIteration` at the end. After any error it must not be called again."""
        run: list[Phrase] = []
        while True:
            if self._waiting is not None:
                (clause, phrase), self._waiting, alone = self._waiting, None, True
            elif (taken := self._script.take()) is None:
                if not run and (opening := await self._start_early()):
                    return opening
                if not self._said and (likely := self._script.likely()):
                    first = run[0].text if run else likely
                    await self._lookup.anticipate(
                        likely, first if self._gives_head_starts() else None
                    )
                if not await self._script.receive():
                    raise StopAsyncIteration
                continue
            elif speakable(taken.text):
                clause, phrase = taken, await self._lookup.find_clause(taken)
                alone = phrase.entry is not None or await self._goes_alone(phrase, run, clause)
            else:  # punctuation, an emoji, or only the news that a sentence has ended
                clause, phrase, alone = taken, Phrase(""), True
            if alone and run:
                self._waiting = clause, phrase
                return await self.piece(run, after=phrase.text)
            piece = None
            if phrase.text:
                run.append(phrase)
                if alone or clause.ends_sentence:
                    piece = await self.piece(run)
            elif clause.text:  # a synthesizer would answer it with nothing
                piece = self._wrap(clause.text, Recording(Clip(b"")), Source.COMPUTED)
            if clause.ends_sentence:
                self._unfinished = None
            if piece is not None:
                return piece

    async def _goes_alone(self, phrase: Phrase, run: Sequence[Phrase], clause: Clause) -> bool:
        if clause.ends_sentence and not run:
            return False
        if self._synthesizer.word_times:
            # An opening cannot last until a model has written all of a long sentence.
            return self._search is not None and self._search.found is not None
        # Without word times nothing can be cut out, so a clause about to be shared goes alone.
        return await self._lookup.would_share(phrase)

    async def _start_early(self) -> Piece | None:
        """The opening of an incomplete first clause, once live audio is expected in time."""
        lookup, pending = self._lookup, self._script.segmenter.pending
        if self._said or self._early or not (self._gives_head_starts() and pending.strip()):
            return None
        search = self._search = self._search or OpeningSearch(lookup, self._pace.now())
        await search.look(pending, self._pace.now())
        if (entry := search.found) is None:
            return None
        begun = normalise(pending)
        wait = self._latencies.after_first_text(lookup.revision, lookup.context.tenant, begun)
        if self._pace.now() + covered(entry.value, lookup.format) < search.began + wait:
            return None
        self._early = self._head_start(entry.value)
        text = begun[: self._early.characters]
        piece = self._wrap(text, Opening(self._early), Source.HEAD_START, expires=entry.expires)
        piece._characters = 0  # the remainder counts for all of the run
        return piece

    async def piece(self, run: Sequence[Phrase], after: str = "") -> Piece:
        piece = await self._standalone_piece(run, after)
        piece._drop_added_tags(run[0].added[0], run[-1].added[1])
        return piece

    async def close(self) -> None:
        await self._script.close()

    async def _standalone_piece(self, run: Sequence[Phrase], after: str) -> Piece:
        lookup = self._lookup
        text = run[0].text if len(run) == 1 else _joined([phrase.text for phrase in run])
        before, self._said = self._said, text
        if self._search is not None:
            self._latencies.record_clause(lookup.context.tenant, run[0].text)
        whole = run[0] if len(run) == 1 else None
        if whole is None and not self._synthesizer.word_times:
            whole = await lookup.find(text, clause=False)
        elif whole is None and lookup.revision in lookup.uncut:
            whole = await lookup.find_beside(run[0], text)
        if whole is not None and (entry := whole.entry) is not None:
            if self._search is not None:
                self._record(text, None, self._search)
            told = partial(lookup.count, whole, entry) if whole.shared else None
            return self._begin(text, entry.value, Source.HIT, whole, entry.expires, told)
        request = SpeechRequest(
            text=text,
            locale=lookup.context.locale,
            voice=lookup.context.voice,
            settings=dict(lookup.context.voice_settings),
            format=lookup.format,
            before=before,
            after=after,
        )
        return await self._live(request, run, [whole] if whole else run)

    async def _live(
        self, request: SpeechRequest, run: Sequence[Phrase], parts: Sequence[Phrase]
    ) -> Piece:
        """Synthesize `run`, and store it as `parts`: its clauses, or itself as a whole."""
        lookup, text, opening, ready = self._lookup, request.text, None, None
        if self._gives_head_starts() and self._unfinished is None and run[0].fence is not None:
            # Before the fill begins, so that no purge falls between its audio and this fence.
            opening = await lookup.find_opening(run[0].text)
        if self._gives_head_starts() and not request.before:
            ready = partial(self._record, text, self._pace.now(), self._search)
        rendering = Rendering(lookup, self._synthesizer, request, run, parts, opening)
        reader = lookup.core.fills.open(rendering.job(self._per_call, ready), lookup.gate)
        told = partial(rendering.told, reader.fill)
        entry = opening.entry if opening and not request.before and not self._early else None
        if entry is None:
            return self._begin(text, reader, reader.source, parts[0], math.inf, told)
        head = self._unfinished = self._head_start(entry.value)
        head.attach(reader)
        self._search = None
        ready_at = self._pace.now() + self._latencies.after_request(lookup.revision, text)
        try:
            if await head.hold_back(ready_at - covered(entry.value, lookup.format)):
                return self._wrap(text, head, Source.HEAD_START, parts[0], entry.expires, told)
        except BaseException:
            reader.close()
            raise
        return self._wrap(text, head, reader.source, parts[0], math.inf, told)

    def _begin(
        self,
        text: str,
        origin: Clip | Reader[bytes | Mark],
        source: Source,
        phrase: Phrase,
        expires: float,
        told: Callable[[], None] | None,
    ) -> Piece:
        """A piece that is joined to whatever of its sentence came before it."""
        early, self._early, self._search = self._early, None, None
        if early is not None:
            early.attach(origin)
            self._unfinished, rest = early, text[early.characters :].lstrip()
            sound = Remainder(early, len(text) - len(rest))
            piece = self._wrap(rest, sound, source, phrase, expires, told)
            piece._characters = len(text)
            return piece
        if self._unfinished is None:
            self._unfinished = Recording(origin)
        else:
            self._unfinished = Continuation(
                origin, self._unfinished, self._lookup.format, self._pace
            )
        return self._wrap(text, self._unfinished, source, phrase, expires, told)

    def _wrap(
        self,
        text: str,
        sound: Sound,
        source: Source,
        phrase: Phrase | None = None,
        expires: float = math.inf,
        told: Callable[[], None] | None = None,
    ) -> Piece:
        format, events = self._lookup.format, self._lookup.core.events
        lookup = phrase.found.outcome if phrase and phrase.found else None
        return Piece(text, sound, format, events, self._pace, source, lookup, expires, told)

    def _gives_head_starts(self) -> bool:
        return self._lookup.core.settings.head_start and self._synthesizer.word_times

    def _head_start(self, opening: Clip) -> HeadStart:
        return HeadStart(opening, self._lookup.format, self._pace, self._lookup.core.settings.lead)

    def _record(self, text: str, requested: float | None, search: OpeningSearch | None) -> None:
        """The first piece's audio could now take over from an opening."""
        revision, now = self._lookup.revision, self._pace.now()
        if requested is not None:
            self._latencies.record_request(revision, text, now - requested)
        if search is not None and search.found is not None:
            self._latencies.record_reply(revision, text, now - search.began)


def _joined(clauses: Sequence[str]) -> str:
    return "".join(text if text.endswith(_WIDE_PAUSES) else f"{text} " for text in clauses).strip()
