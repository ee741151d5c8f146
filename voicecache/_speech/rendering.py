"""A request to a synthesizer: its stream as a fill consumes it, and what is stored of it."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from voicecache._fills.fills import Job, Reader
from voicecache._model.errors import ProviderError
from voicecache._speech.audio.aligner import Aligner
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.converter import Converter
from voicecache._speech.audio.cuts import Timing, cut_each, cut_opening
from voicecache._speech.audio.fitness import fit_to_store, speed_in
from voicecache._speech.head_start import AFTER_SEAM
from voicecache._speech.latencies import Latency
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.recording import as_clip
from voicecache._speech.request_text import RequestText
from voicecache._speech.text.opening import LENGTHS, openings
from voicecache.ports import Audio, Done, SpeechRequest, StreamingSynthesizer, Synthesizer, Word

#: The most audio from one request, and from one context of a streaming voice.
MAX_AUDIO_SECONDS, MAX_CONTEXT_SECONDS = 180, 1200
#: A large chunk is converted in slices, so that its first frame does not wait for its last.
_SLICE = 16_384


def speech_request(
    lookup: SpeechLookup, text: str, before: str = "", after: str = ""
) -> SpeechRequest:
    context = lookup.context
    return SpeechRequest(
        text=text,
        locale=context.locale,
        voice=context.voice,
        settings=dict(context.voice_settings),
        format=lookup.format,
        before=before,
        after=after,
    )


@dataclass(slots=True, repr=False)
class Rendering:
    """One request for a passage."""

    lookup: SpeechLookup
    synthesizer: Synthesizer
    request: SpeechRequest
    passage: RequestText
    #: The openings that hearing it counts toward.
    openings: Sequence[Phrase] = ()
    _clips: list[tuple[Phrase, Clip]] | None = None
    _timing: Timing | None = None

    def job(self, per_call: bool, latency: Latency | None) -> Job[bytes | Mark]:
        """`latency` is told how long the voice takes."""
        passage, identity = self.passage, None
        # Two texts that are still being written may yet differ, so only a whole one is joined.
        if not passage.growing and all(part.key for part in self._parts):
            identity = (
                passage.text,
                *(it for part in self._parts for it in (part.key, part.fence)),
            )
        seconds = MAX_AUDIO_SECONDS if passage.written is None else MAX_CONTEXT_SECONDS
        asked = asyncio.get_running_loop().time()
        return Job(
            kind="speech",
            tenant=self.lookup.context.tenant,
            provider=self.lookup.revision,
            produce=self._render if latency is None else partial(self._timed, latency, asked),
            commit=self._commit,
            size=lambda item: len(item) if isinstance(item, bytes) else 0,
            max_size=seconds * self.request.format.bytes_per_second,
            identity=identity,
            slot=None if passage.growing else self.lookup.slot(passage.text, passage.run),
            max_age=self.lookup.core.settings.speech_ttl,
            per_call=per_call,
            unfit=lambda why: self.lookup.not_stored(self._parts, why),
            timed=latency is not None,
            cost=len(passage.text),
        )

    def told(self, reader: Reader[bytes | Mark]) -> None:
        """The caller has taken all of it, so it counts toward sharing."""
        lookup, passage, fill = self.lookup, self.passage, reader.fill
        phrases = (*passage.run, *self._parts, passage.counted, *self.openings)
        if not (fill.done and fill.done.storable and any(it and it.shared for it in phrases)):
            return
        whole = as_clip(fill.items)
        clips = self._cut(whole)
        cut_out = {part.text for part, _ in clips}
        for phrase in filter(None, (*passage.run, passage.counted)):
            if phrase.text not in cut_out:  # it was heard, so a later rendering may share it
                lookup.count(phrase, None)
        for part, clip in clips:
            if part.key is not None:
                lookup.count(part, lookup.entry(part.key, clip))
        for opening in self.openings if passage.run else ():  # none if the text broke off
            if opening.shared is not None:
                words = cut_opening(self._timing_of(whole), opening.text)
                entry = lookup.entry(opening.shared, words) if words and self._trusted else None
                lookup.count(opening, entry)

    @property
    def _trusted(self) -> bool:
        return self.lookup.records.trusts(self.lookup.track_record)

    @property
    def _parts(self) -> list[Phrase]:
        """What it is stored as."""
        return [self.passage.whole] if self.passage.whole else self.passage.run

    async def _commit(self, items: list[bytes | Mark], done: Done) -> None:
        if any(part.fence or part.keep for part in self._parts):
            for part, clip in self._cut(as_clip(items)):
                if part.entry is None:
                    await self.lookup.store(part, clip)

    def _timing_of(self, whole: Clip) -> Timing:
        if self._timing is None:
            self._timing = Timing(whole, self.passage.text, self.request.format)
        return self._timing

    def _cut(self, clip: Clip) -> list[tuple[Phrase, Clip]]:
        """Each part with its audio, or the whole passage if no part can be cut out."""
        passage = self.passage
        if passage.whole is not None:
            return [(passage.whole, clip)]
        if self._clips is None and passage.run:
            written = [phrase.written for phrase in passage.run]
            clips = cut_each(self._timing_of(clip), written)
            pairs, trusted = zip(passage.run, clips, strict=True), len(clips) < 2 or self._trusted
            self._clips = [(phrase, _tagged(phrase, it)) for phrase, it in pairs if it and trusted]
            if not self._clips:
                self.lookup.uncut.add(self.lookup.revision)
                self._clips = [(self.lookup.beside(passage.run, passage.text), clip)]
        return self._clips or []

    async def _timed(self, latency: Latency, asked: float) -> AsyncGenerator[bytes | Mark | Done]:
        text, now = self.request.text, asyncio.get_running_loop().time
        words, seconds, waiting = 0, 0.0, True
        # After a short first clause, the third word may wait for a model to write its sentence.
        first = self.passage.run[0].text if self.passage.run else self.passage.text
        needed = math.inf if self.synthesizer.word_times and openings(first, LENGTHS) else 0.0
        async with aclosing(self._render()) as items:
            async for item in items:
                if isinstance(item, bytes):
                    if not seconds:
                        latency.record_sound(text, now() - asked)
                    seconds += len(item) / self.request.format.bytes_per_second
                elif isinstance(item, Mark) and (words := words + 1) == LENGTHS[0]:
                    needed = min(needed, item.end + AFTER_SEAM)
                if waiting and (seconds > needed or isinstance(item, Done)):
                    waiting = False
                    latency.record_voice(text, now() - asked)
                yield item

    async def _render(self) -> AsyncGenerator[bytes | Mark | Done]:
        """The voice's stream as whole samples in the wanted format, and words placed in the text.

        Audio that was cut short is an error. If it is unfit to store, its `Done` says so.
        """
        request, passage, stream = self.request, self.passage, self._open()
        converter, aligner = Converter(request.format), Aligner(passage.text)
        given: list[bytes | Mark] = []
        try:
            async for item in stream:
                if isinstance(item, Audio):
                    for at in range(0, len(item.data), _SLICE):
                        if at:
                            await asyncio.sleep(0)
                        if audio := converter.feed(Audio(item.data[at : at + _SLICE], item.format)):
                            given.append(audio)
                            yield audio
                elif isinstance(item, Word):
                    aligner.extend(passage.text)
                    for mark in aligner.place(item):
                        given.append(mark)
                        yield mark
                elif isinstance(item, Done):
                    if audio := converter.finish():
                        given.append(audio)
                        yield audio
                    yield await self._judged(item, as_clip(given))
                else:
                    kind = type(item).__name__
                    raise ProviderError(f"a synthesizer yields Audio, Word and Done, not {kind}")
        finally:
            if aclose := getattr(stream, "aclose", None):
                await aclose()

    def _open(self) -> AsyncIterator[Audio | Word | Done]:
        if self.passage.written is None:
            return self.synthesizer.synthesize(self.request)
        voice = cast(StreamingSynthesizer, self.synthesizer)
        return voice.synthesize_stream(replace(self.request, text=""), self.passage.deltas())

    async def _judged(self, done: Done, whole: Clip) -> Done:
        if not whole.audio:
            raise ProviderError("the synthesizer returned no audio")
        if done.truncated or not self.passage.all_sent:
            raise ProviderError("the synthesizer cut its audio short")
        await self.passage.looked_up()
        speed = speed_in(
            {"speed": getattr(self.synthesizer, "speed", None), **self.request.settings}
        )
        respelt = self.passage.respelt  # the word times are placed in the written text
        said = (Clip(whole.audio), respelt) if respelt else (whole, self.passage.text)
        fit = fit_to_store(*said, self.request.format, speed)
        if fit and (self.openings or sum(it.key is not None for it in self.passage.run) > 1):
            timing = self._timing_of(whole)
            if timing.spells_text():
                await self.lookup.records.add(self.lookup.track_record, timing.is_borne_out)
        return done if fit else replace(done, storable=False)


def _tagged(phrase: Phrase, clip: Clip) -> Clip:
    """With its word times placed in the text that is keyed, which repeats the tags in force."""
    if not (added := phrase.added[0]):
        return clip
    return Clip(clip.audio, tuple(it._replace(offset=it.offset + added) for it in clip.marks))
