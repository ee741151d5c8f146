"""The first sound of a reply that is only being prepared, and finding it again in the real turn.

It is the reply's first clauses, as few as cover the voice's delay. They are synthesized alone, and
the real turn plays them as it would stored ones, so a first sound that is used costs nothing extra.
"""

from collections.abc import AsyncIterable

from voicecache._speech.audio.fitness import usual_seconds
from voicecache._speech.head_start import covered
from voicecache._speech.latencies import Latency
from voicecache._speech.library import matching
from voicecache._speech.lookup import SpeechLookup
from voicecache._speech.policy import may_end_request
from voicecache._speech.rendering import Rendering, speech_request
from voicecache._speech.request_text import RequestText
from voicecache._speech.script import Script, ScriptLine, phrases, spoken
from voicecache._speech.start import as_opening
from voicecache._speech.text.segmenter import Segmenter
from voicecache.ports import Synthesizer


class FirstSound:
    def __init__(self, lookup: SpeechLookup, synthesizer: Synthesizer, latency: Latency) -> None:
        self._lookup = lookup
        self._synthesizer = synthesizer
        self._latency = latency

    async def choose(self, text: AsyncIterable[str]) -> RequestText | None:
        """Read as much of the text as it takes. None if the reply can start from the cache,
        or if no turn could find the audio.
        """
        lookup, delay = self._lookup, (await self._latency.loaded()).voice(at_pause=True)
        clauses, locale = lookup.core.settings.clauses, lookup.context.locale
        script = Script(text, Segmenter(clauses=clauses, locale=locale))
        try:
            while not (lines := _covering(script, delay)):
                if not await script.receive():
                    return None
            if lookup.core.vault.journal.has_pins and (pins := await lookup.pins()):
                # A pinned phrase is planned as a whole, so no turn would take a part of it.
                starts = range(script.lines.index(lines[-1]) + 1)
                if any(any(matching.search(pins, script, at)) for at in starts):
                    return None
        finally:
            await script.close()
        for line in lines:
            line.phrase = await lookup.find_clause(line.clause, report=False)
        passage = RequestText.of(phrases(lines))
        findable = any(phrase.fence for phrase in passage.run)
        return passage if findable and not await self._is_stored(passage) else None

    async def render(self, passage: RequestText, per_call: bool) -> None:
        """The call's `PreparedFills` hold the audio, from its start."""
        lookup = self._lookup
        request = speech_request(lookup, passage.text)
        job = Rendering(lookup, self._synthesizer, request, passage).job(per_call, None)
        reader = lookup.core.fills.open(job, lookup.gate)
        try:
            while await reader.next() is not None:
                pass
        finally:
            reader.close()

    async def _is_stored(self, passage: RequestText) -> bool:
        lookup, cuts, first = self._lookup, self._synthesizer.word_times, passage.run[0]
        await passage.find_whole(lookup, cuts, report=False)
        if (passage.whole and passage.whole.entry) or all(it.entry for it in passage.run):
            return True
        if not (cuts and lookup.core.settings.head_start):
            return False
        if (opening := as_opening(first, lookup.format)) is None:
            found = await lookup.find_openings(first.text, report=False)
            opening = found[-1].entry if found else None
        if opening is None:
            return False
        return covered(opening.value, lookup.format, self._latency) >= self._latency.voice()


async def prepared_lines(script: Script, lookup: SpeechLookup) -> list[ScriptLine]:
    """The script's first lines, if they are a first sound that the call holds.

    It waits for more text only while all so far agrees with one, which a model has written already.
    """
    while wanted := [_squeezed(text) for text in lookup.first_sounds()]:
        _take_all(script)
        taken, undecided = "", False
        for count, line in enumerate(script.lines, 1):
            taken += _squeezed(line.clause.standalone) if spoken([line]) else ""
            if taken in wanted and _may_end(script, count):
                return script.lines[:count]
            undecided |= taken in wanted and not _sentence_is_whole(script, count)
        begun = taken + _squeezed(script.segmenter.pending)
        undecided |= any(
            len(taken) < len(text) and text.startswith(begun[: len(text)]) for text in wanted
        )
        if not (undecided and await script.receive()):
            break
    return []


def _covering(script: Script, seconds: float) -> list[ScriptLine]:
    """The fewest lines that last so long and may be a request. Empty until they are known."""
    _take_all(script)
    for count in range(1, len(script.lines) + 1):
        lines = spoken(script.lines[:count])
        lasts = sum(usual_seconds(line.clause.text) for line in lines)
        if lines and lasts >= seconds and _may_end(script, count):
            return lines
    return spoken(script.lines) if script.ended else []


def _may_end(script: Script, count: int) -> bool:
    """Whether a request may end after so many lines, as far as the text has come."""
    lines = script.lines
    ends = [at for at, line in enumerate(lines, 1) if line.clause.ends_sentence]
    start = max((at for at in ends if at < count), default=0)
    end = min((at for at in ends if at >= count), default=None)
    rest = [line.clause.text for line in lines[count:end]]
    if end is not None and not spoken(lines[count:end]):
        return True
    said = " ".join(line.clause.text for line in lines[start:count])
    return may_end_request(said, " ".join([*rest, "" if end else script.segmenter.pending]))


def _sentence_is_whole(script: Script, count: int) -> bool:
    return any(line.clause.ends_sentence for line in script.lines[count - 1 :])


def _take_all(script: Script) -> None:
    while script.take():
        pass


def _squeezed(text: str) -> str:
    return "".join(text.split())
