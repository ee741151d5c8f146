"""Decides what of a reply is played from the cache, and what goes to the voice.

A voice that takes a request for each sentence gets each run of misses as one. A streaming voice
gets one context, with everything from the first miss on. Either rendering is then cut into clauses
by its word times. `policy` says where a sentence may be split, and `start` when a reply may begin.
A pinned phrase is one piece, however many clauses it has.
"""

import asyncio
import math
from collections.abc import AsyncIterable, Sequence

from voicecache._model.tally import INSTANT
from voicecache._speech.first_sound import prepared_lines
from voicecache._speech.head_start import covered
from voicecache._speech.latencies import Latencies
from voicecache._speech.library import matching
from voicecache._speech.library.pinned import PinnedSpeech
from voicecache._speech.library.pins import Pin, PinSet
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.piece_queue import PieceQueue
from voicecache._speech.pieces import Piece
from voicecache._speech.policy import ClauseRun, is_phrase, next_run
from voicecache._speech.recording import Pace
from voicecache._speech.request_text import RequestText, joined
from voicecache._speech.script import Script, ScriptLine, phrases, spoken
from voicecache._speech.start import OpeningSearch, earliest_start, may_play_early
from voicecache._speech.text.markup import has_tags
from voicecache._speech.text.normalisation import normalise, speakable
from voicecache._speech.text.segmenter import Segmenter
from voicecache.ports import Synthesizer

#: A streaming voice may begin on this many characters, so it gets them even if no clause has ended.
_UNCUT = 120
#: The most clauses that are looked up together, before a streaming voice gets a whole text.
_TOGETHER = 32


class Planner:
    """The plan of one utterance."""

    #: Raised once the pieces before it have been taken.
    _error: Exception | None = None
    #: Hands the rest of the text to a streaming voice.
    _following: asyncio.Task[None] | None = None
    _pins: PinSet | None = None
    #: A finished sentence that may begin a pinned phrase, and since when it has waited.
    _waiting: tuple[ScriptLine, float] | None = None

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
        self._cuts = synthesizer.word_times
        self._streams = getattr(synthesizer, "synthesize_stream", None) is not None
        self._now = pace.now
        self._pieces = PieceQueue(lookup, synthesizer, per_call, latencies, pace, before)
        self._search = OpeningSearch(lookup)
        clauses, locale = lookup.core.settings.clauses, lookup.context.locale
        timed = None if isinstance(text, str) else self._pieces.latency.record_model
        self._prepared = not before and bool(lookup.first_sounds())
        self._script = Script(text, Segmenter(clauses=clauses, locale=locale, before=before), timed)

    def looked_up(self, phrase: Phrase) -> None:
        """Spare it the lookup of a first clause that was just made."""
        for line in self._script.sentence()[0][:1]:
            if line.clause.text == phrase.text:
                line.phrase, line.apart = phrase, phrase.entry is not None

    async def next(self) -> Piece:
        """Raises `StopAsyncIteration` at the end. After any error it must not be called again."""
        pieces = self._pieces
        while not pieces.ready:
            if self._error is not None:
                raise self._error
            if not await self._advance():
                raise StopAsyncIteration
        if pieces.starting:
            began = self._now()
            try:
                await self._hold_back()
            except Exception as error:
                self._error = error
            pieces.starting = False
            if pieces.ready[0].source in INSTANT:
                self._lookup.events.count("held", "speech", self._now() - began)
        return pieces.ready.popleft()

    async def close(self) -> None:
        self._error = None
        self._pieces.close()
        try:
            if self._following is not None:
                self._following.cancel()
                await asyncio.gather(self._following, return_exceptions=True)
        finally:
            await self._script.close()

    async def _hold_back(self) -> None:
        """Go on planning behind the first piece, until it may begin."""
        script, pieces, uncached = self._script, self._pieces, math.inf
        while not pieces.requested:
            lines, unfinished = script.sentence()
            if script.ended and not lines:
                return
            latency = await pieces.latency.loaded()
            uncached = script.first_ended + latency.usual_voice()
            writing = unfinished is not None
            start = earliest_start(pieces.hidden, latency, script, writing=writing, at_pause=True)
            if (start := min(start, uncached)) <= self._now():
                return
            await self._advance(start)
        await pieces.hold_back(uncached)

    async def _advance(self, until: float = math.inf) -> bool:
        """Plan a piece, look up a clause, or wait for text. False at the end."""
        if (following := self._following) is not None:
            await asyncio.wait([following])
            self._following = None
            following.result()
        if self._lookup.core.vault.journal.has_pins:
            self._pins = await self._lookup.pins()
            if self._pins and await self._plan_pinned(self._pins, until):
                return True
        if self._prepared and await self._plan_first_sound():
            return True
        sentence, unfinished = self._sentence()
        lines = spoken(sentence)
        if sentence and not lines:  # an emoji, or only the news that a sentence has ended
            self._pieces.add_silence(sentence[0].clause.text)
            self._planned(sentence)
            return True
        # Each request needs a whole SSML document.
        streams = self._streams and not any("</speak>" in it.clause.closes for it in lines)
        apart = [line.apart for line in lines if line.phrase is not None]
        run = next_run([it.clause.text for it in lines], apart, unfinished, one_context=streams)
        # A sentence that is about to be shared is rendered whole, and not phrase by phrase.
        if len(apart) == len(lines) > 1 and all(apart) and unfinished is None:
            run = run if any(it.entry for it in phrases(lines)) else ClauseRun(len(lines), False)
        if run and run.apart and self._pieces.stands_apart():
            self._planned(lines[:1])
        elif run and (run.apart or not streams):
            await self._plan_run(lines[: run.clauses], lines[run.clauses :])
        elif run or (streams and not lines and _too_long_to_keep(unfinished or "")):
            await self._plan_context()
        elif len(apart) < len(lines):
            await self._look_up(lines[len(apart)], unfinished is None and len(lines) == 1)
        else:
            return await self._wait_for_text(lines, until)
        return True

    def _sentence(self) -> tuple[list[ScriptLine], str | None]:
        """The next sentence, which is taken to end where a pinned phrase begins."""
        lines, unfinished = self._script.sentence()
        if self._pins and (count := matching.before_next(self._pins, self._script, lines)):
            return lines[:count], None
        return lines, unfinished

    async def _plan_pinned(self, pins: PinSet, until: float) -> bool:
        """Plan the pinned phrase that comes next, or wait for the rest of one. False if none."""
        script = self._script
        if self._pieces.began_early:
            return False
        found, awaited = matching.search(pins, script)
        if awaited and (deadline := self._deadline_for(awaited)) > self._now():
            await script.receive(min(until, deadline))
            return True
        if found is not None:
            self._prepared, speech = False, PinnedSpeech(self._lookup, found.pin)
            await self._pieces.add(await speech.passage(found.text, found.added))
            self._planned(script.lines[: found.lines])
        return found is not None

    def _deadline_for(self, pin: Pin) -> float:
        lines = self._script.lines
        if not any(line.clause.ends_sentence for line in lines):
            return math.inf
        if self._waiting is None or self._waiting[0] is not lines[0]:
            self._waiting = lines[0], self._now()
        patience = matching.PATIENCE_IF_REPLACED if pin.replaced else matching.PATIENCE
        return self._waiting[1] + patience

    async def _plan_first_sound(self) -> bool:
        self._prepared = False
        lines = await prepared_lines(self._script, self._lookup)
        run = await self._look_up_together(lines)
        if held := self._lookup.holds(joined(run), run):
            await self._plan_run(lines)
        return held

    async def _look_up(self, line: ScriptLine, whole_sentence: bool) -> None:
        phrase = line.phrase = await self._lookup.find_clause(line.clause)
        line.apart = phrase.entry is not None
        # Without word times nothing can be cut out, so a phrase about to be shared goes alone.
        if not (line.apart or self._cuts):
            may_go_alone = self._streams if whole_sentence else is_phrase(phrase.text)
            line.apart = may_go_alone and await self._lookup.would_share(phrase)

    async def _wait_for_text(self, lines: Sequence[ScriptLine], until: float) -> bool:
        script, pieces = self._script, self._pieces
        opens = pieces.awaits_opening and not (lines and lines[0].apart)
        begun = lines[0].clause.text if lines else script.segmenter.pending
        if opens and (entry := await self._search.look(begun, script.began, self._now())):
            latency = await pieces.latency.loaded()
            seconds = covered(entry.value, self._lookup.format, latency)
            until = earliest_start(seconds, latency, script, writing=True, at_pause=False)
            if until <= self._now():
                pieces.add_opening(normalise(begun), entry)
                return True
        clause = lines[0].phrase if lines and pieces.awaits_opening else None
        if clause and (seconds := may_play_early(clause, self._lookup.format)):
            latency = await pieces.latency.loaded()
            until = earliest_start(seconds, latency, script, writing=True, at_pause=True)
            if until <= self._now():
                await pieces.add_early(clause)
                return True
        if pieces.starting and (likely := script.likely()):
            await self._lookup.anticipate(likely, normalise(begun) if opens else None)
        return await script.receive(until)

    async def _plan_run(
        self, lines: Sequence[ScriptLine], later: Sequence[ScriptLine] = ()
    ) -> None:
        """One piece for some clauses."""
        passage = RequestText.of(phrases(lines))
        await self._pieces.add(passage, after=later[0].clause.standalone if later else "")
        self._planned(lines)

    async def _plan_context(self) -> None:
        """One piece for the rest of the reply, less any stored sentences known to end it."""
        script, lookup = self._script, self._lookup
        await self._pieces.first_sound_rendered()
        await script.catch_up()
        sentence, unfinished = self._sentence()
        whole = None
        if not self._cuts and unfinished is None and len(spoken(sentence)) > 1:
            run = await self._look_up_together(sentence)
            whole = await lookup.find_run(run, joined(run), report=False)
            if whole.entry or await lookup.would_share(whole):
                await self._plan_run(spoken(sentence))
                return
        while len(script.lines) <= _TOGETHER and script.take():
            pass
        lines = script.lines[:]
        opens = lines[0].clause.opens if lines else script.segmenter.markup.opens
        start = lines[0].start if lines else len(script.written) - len(script.segmenter.pending)
        if script.ended and 0 < len(lines) <= _TOGETHER:
            lines = lines[: matching.context_lines(self._pins, script)] if self._pins else lines
            await self._look_up_together(lines)
            lines = _less_stored_end(lines)
            closes = lines[-1].clause.closes
            written = opens + script.written[start : lines[-1].end] + closes
            added = len(opens), len(closes)
            await self._pieces.add(
                RequestText(normalise(written), phrases(lines), added, written, whole)
            )
            self._planned(lines)
            return
        held = matching.Withholding(self._pins, start)
        written, first = opens + held.release(script), phrases(lines[:1])
        passage = RequestText(
            normalise(written), first, (len(opens), 0), written, whole, growing=True
        )
        writing = script.began if unfinished is not None else None
        piece = await self._pieces.add(passage, writing_since=writing)
        self._pieces.end_sentence()
        self._following = passage.follow(script, lookup, self._cuts, piece, held)

    async def _look_up_together(self, lines: Sequence[ScriptLine]) -> list[Phrase]:
        new = [line for line in spoken(lines) if line.phrase is None]
        finds = (self._lookup.find_clause(line.clause) for line in new)
        for line, found in zip(
            new, await asyncio.gather(*finds, return_exceptions=True), strict=True
        ):
            if isinstance(found, BaseException):
                raise found
            line.phrase, line.apart = found, found.entry is not None
        return phrases(lines)

    def _planned(self, lines: Sequence[ScriptLine]) -> None:
        del self._script.lines[: len(lines)]
        if lines[-1].clause.ends_sentence:
            self._pieces.end_sentence()


def _too_long_to_keep(unfinished: str) -> bool:
    return len(unfinished) > _UNCUT and speakable(unfinished) and not has_tags(unfinished)


def _less_stored_end(lines: list[ScriptLine]) -> list[ScriptLine]:
    """Up to the end of the last sentence that needs the voice."""
    last = max((at for at, it in enumerate(lines) if it.phrase and not it.phrase.entry), default=0)
    ends = (at + 1 for at in range(last, len(lines)) if lines[at].clause.ends_sentence)
    return lines[: next(ends, None)]
