"""A request to a synthesizer: its stream as a fill consumes it, and what is stored of it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from voicecache._fills.fills import Fill, Job
from voicecache._model.errors import ProviderError
from voicecache._speech.audio.aligner import Aligner
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.converter import Converter
from voicecache._speech.audio.cuts import cut, cut_opening
from voicecache._speech.audio.fitness import fit_to_store, speed_in
from voicecache._speech.head_start import AFTER_SEAM
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.recording import as_clip
from voicecache._speech.text.opening import LENGTHS
from voicecache.ports import Audio, Done, SpeechRequest, Synthesizer, Word

MAX_AUDIO_SECONDS = 180
#: A large chunk is converted in slices, so that its first frame does not wait for its last.
_SLICE = 16_384


@dataclass(frozen=True, slots=True, repr=False)
class Rendering:
    """One request for a run of clauses."""

    lookup: SpeechLookup
    synthesizer: Synthesizer
    request: SpeechRequest
    run: Sequence[Phrase]
    #: What it is stored as: the clauses of `run`, or without word times all of it as one.
    parts: Sequence[Phrase]
    opening: Phrase | None

    def job(self, per_call: bool, ready: Callable[[], None] | None) -> Job[bytes | Mark]:
        """`ready` is called once the rendering could take over from the shortest opening."""
        request, identity = self.request, None
        if all(part.key for part in self.parts):
            fences = [phrase.fence for phrase in (*self.parts, self.opening) if phrase]
            identity = (request.text, *(part.key for part in self.parts), *fences)
        produce = partial(render, self.synthesizer, request)
        return Job(
            kind="speech",
            tenant=self.lookup.context.tenant,
            provider=self.lookup.revision,
            produce=produce if ready is None else partial(self._watched, ready),
            commit=self._commit,
            size=lambda item: len(item) if isinstance(item, bytes) else 0,
            max_size=MAX_AUDIO_SECONDS * request.format.bytes_per_second,
            identity=identity,
            per_call=per_call,
        )

    def told(self, fill: Fill[bytes | Mark]) -> None:
        """The caller has taken all of it, so it counts toward sharing."""
        lookup, opening, request = self.lookup, self.opening, self.request
        if fill.done is None or not fill.done.storable:
            return
        if not any(phrase and phrase.shared for phrase in (*self.run, *self.parts, opening)):
            return
        whole = as_clip(fill.items)
        stored = self._cut(whole)
        if len(stored) < len(self.run):  # its clauses were heard, so a later cut may share them
            for phrase in self.run:
                lookup.count(phrase, None)
        for part, clip in stored:
            if part.key is not None:
                lookup.count(part, lookup.entry(part.key, clip))
        if opening is not None and opening.shared is not None:
            words = cut_opening(whole, request.text, opening.text, request.format)
            lookup.count(opening, lookup.entry(opening.shared, words) if words else None)

    async def _commit(self, items: list[bytes | Mark], done: Done) -> None:
        if any(part.fence for part in self.parts):
            for part, clip in self._cut(as_clip(items)):
                await self.lookup.store(part, clip)

    def _cut(self, clip: Clip) -> list[tuple[Phrase, Clip]]:
        """Each part with its audio, or the whole run if its word times do not show a boundary."""
        request, texts = self.request, [part.text for part in self.parts]
        clips = [clip] if len(texts) == 1 else cut(clip, request.text, texts, request.format)
        if clips is None:
            self.lookup.uncut.add(self.lookup.revision)
            return [(self.lookup.beside(self.parts[0], request.text), clip)]
        return list(zip(self.parts, clips, strict=True))

    async def _watched(self, ready: Callable[[], None]) -> AsyncGenerator[bytes | Mark | Done]:
        words, seconds, needed, waiting = 0, 0.0, math.inf, True
        async with aclosing(render(self.synthesizer, self.request)) as items:
            async for item in items:
                if isinstance(item, bytes):
                    seconds += len(item) / self.request.format.bytes_per_second
                elif isinstance(item, Mark) and (words := words + 1) == LENGTHS[0]:
                    needed = item.end + AFTER_SEAM
                if waiting and (seconds >= needed or isinstance(item, Done)):
                    waiting = False
                    ready()
                yield item


async def render(
    synthesizer: Synthesizer, request: SpeechRequest
) -> AsyncGenerator[bytes | Mark | Done]:
    """A synthesizer's stream as whole samples in the wanted format, and words placed in text.

    Audio that was cut short is an error. Audio that is unfit to store ends in a `Done` saying so.
    """
    converter, aligner = Converter(request.format), Aligner(request.text)
    given: list[bytes | Mark] = []
    stream = synthesizer.synthesize(request)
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
                for mark in aligner.place(item):
                    given.append(mark)
                    yield mark
            elif isinstance(item, Done):
                if audio := converter.finish():
                    given.append(audio)
                    yield audio
                if not (whole := as_clip(given)).audio:
                    raise ProviderError("the synthesizer returned no audio")
                if item.truncated:
                    raise ProviderError("the synthesizer cut its audio short")
                speed = speed_in({"speed": getattr(synthesizer, "speed", None), **request.settings})
                fit = fit_to_store(whole, request.text, request.format, speed)
                yield item if fit else replace(item, storable=False)
            else:
                kind = type(item).__name__
                raise ProviderError(f"a synthesizer yields Audio, Word and Done, not {kind}")
    finally:
        if aclose := getattr(stream, "aclose", None):
            await aclose()
