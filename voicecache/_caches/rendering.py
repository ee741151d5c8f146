"""A request to a synthesizer: its stream as a fill consumes it, and what is stored of it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from voicecache._caches.fills import Fill, Job
from voicecache._caches.head_start import AFTER_SEAM
from voicecache._caches.recording import as_clip
from voicecache._caches.shelf import CLIP, Place, Shelf
from voicecache._errors import ProviderError
from voicecache._speech.clip import Aligner, Clip, Mark
from voicecache._speech.converter import Converter
from voicecache._speech.joins import cut, cut_opening
from voicecache._speech.opening import LENGTHS
from voicecache.ports import Audio, Done, SpeechRequest, Synthesizer, Word

MAX_AUDIO_SECONDS = 180
#: A large chunk is converted in slices, so that its first frame does not wait for its last.
_SLICE = 16_384


@dataclass(frozen=True, slots=True, repr=False)
class Order:
    """One request for a run of clauses."""

    shelf: Shelf
    synthesizer: Synthesizer
    request: SpeechRequest
    run: Sequence[Place]
    #: What it is stored as: the clauses of `run`, or without word times all of it as one.
    parts: Sequence[Place]
    opening: Place | None

    def job(self, per_call: bool, ready: Callable[[], None] | None) -> Job[bytes | Mark]:
        """`ready` is called once the rendering could take over from the shortest opening."""
        request, identity = self.request, None
        if all(part.key for part in self.parts):
            fences = [place.fence for place in (*self.parts, self.opening) if place]
            identity = (request.text, *(part.key for part in self.parts), *fences)
        produce = partial(render, self.synthesizer, request)
        return Job(
            kind="speech",
            tenant=self.shelf.context.tenant,
            provider=self.shelf.revision,
            produce=produce if ready is None else partial(self._watched, ready),
            commit=self._commit,
            size=lambda item: len(item) if isinstance(item, bytes) else 0,
            max_size=MAX_AUDIO_SECONDS * request.format.bytes_per_second,
            identity=identity,
            per_call=per_call,
        )

    def told(self, fill: Fill[bytes | Mark]) -> None:
        """The caller has taken all of it, so it counts toward sharing."""
        shelf, opening, request = self.shelf, self.opening, self.request
        if len(self.parts) < len(self.run):
            for place in self.run:
                shelf.count(place, None)
        if not any(place and place.shared for place in (*self.parts, opening)):
            return
        whole = as_clip(fill.items)
        for part, clip in self._cut(whole):
            if part.key is not None:
                shelf.count(part, shelf.entry(part.key, clip))
        if opening is not None and opening.shared is not None:
            words = cut_opening(whole, request.text, opening.text, request.format)
            shelf.count(opening, shelf.entry(opening.shared, words) if words else None)

    async def _commit(self, items: list[bytes | Mark], done: Done) -> None:
        if any(part.fence for part in self.parts):
            for part, clip in self._cut(as_clip(items)):
                if part.key is not None:
                    entry = self.shelf.entry(part.key, clip)
                    await self.shelf.core.vault.put(part.key, CLIP, entry, part.fence)

    def _cut(self, clip: Clip) -> list[tuple[Place, Clip]]:
        """Each part with its audio, or the whole run if its word times do not show a boundary."""
        request, texts = self.request, [part.text for part in self.parts]
        clips = [clip] if len(texts) == 1 else cut(clip, request.text, texts, request.format)
        if clips is None:
            self.shelf.uncut.add(self.shelf.revision)
            return [(self.shelf.beside(self.parts[0], request.text), clip)]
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
    """A synthesizer's stream as whole samples in the wanted format, and words placed in text."""
    converter, aligner, heard = Converter(request.format), Aligner(request.text), False
    stream = synthesizer.synthesize(request)
    try:
        async for item in stream:
            if isinstance(item, Audio):
                for at in range(0, len(item.data), _SLICE):
                    if at:
                        await asyncio.sleep(0)
                    if audio := converter.feed(Audio(item.data[at : at + _SLICE], item.format)):
                        heard = True
                        yield audio
            elif isinstance(item, Word):
                if mark := aligner.place(item):
                    yield mark
            elif isinstance(item, Done):
                if audio := converter.finish():
                    yield audio
                elif not heard:
                    raise ProviderError("the synthesizer returned no audio")
                if item.truncated:
                    raise ProviderError("the synthesizer cut its audio short")
                yield item
            else:
                kind = type(item).__name__
                raise ProviderError(f"a synthesizer yields Audio, Word and Done, not {kind}")
    finally:
        if aclose := getattr(stream, "aclose", None):
            await aclose()
