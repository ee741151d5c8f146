"""Decides, clause by clause, what is played from the cache and what goes to the synthesizer.

A stored clause is handed on as soon as its text is known. Neighbouring misses wait for the end of
their run and go out as one request, which is then cut into clauses by its word times.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from voicecache._caches.audience import Audience
from voicecache._caches.core import Core
from voicecache._caches.fills import Admission, Fill, Job
from voicecache._caches.pieces import Piece, as_clip, render
from voicecache._caches.vault import Codec, Entry, Fence, Found
from voicecache._context import Context
from voicecache._errors import InputError
from voicecache._outcomes import Sharing, Source
from voicecache._speech.clip import Clip, Mark, cut
from voicecache._speech.segmenter import Clause, Segmenter
from voicecache._speech.text import MAX_TEXT, fold, speakable
from voicecache.ports import AudioFormat, Done, Key, SpeechRequest, Synthesizer

CLIP = Codec(Clip.to_bytes, Clip.from_bytes)
MAX_AUDIO_SECONDS = 180
_WIDE_PAUSES = tuple("，、；：")


@dataclass(frozen=True, slots=True, repr=False)
class _Wanted:
    """Text that was looked up: where it would be stored and shared, and what was there."""

    text: str
    key: Key | None = None
    shared: Key | None = None
    found: Found[Clip] | None = None

    @property
    def fence(self) -> Fence | None:
        return self.found.fence if self.found else None


@dataclass(slots=True, kw_only=True, repr=False)
class Planner:
    """The plan of one utterance."""

    core: Core
    audience: Audience
    context: Context
    synthesizer: Synthesizer
    revision: str
    format: AudioFormat
    sharing: Sharing
    gate: Admission | None
    per_call: bool
    _said: str = ""

    async def pieces(self, text: str | AsyncIterable[str]) -> AsyncGenerator[Piece]:
        run: list[_Wanted] = []
        async for clause in self._clauses(text):
            if speakable(clause.text):
                wanted = await self._find(clause.text)
                hit = wanted.found is not None and wanted.found.entry is not None
                if hit or await self._goes_alone(wanted, run, clause):
                    if run:
                        yield await self._piece(run, after=clause.text)
                    yield await self._piece([wanted])
                    run = []
                else:
                    run.append(wanted)
            elif clause.text:  # punctuation or an emoji, which a synthesizer answers with nothing
                if run:
                    yield await self._piece(run)
                events, run = self.core.events, []
                yield Piece(clause.text, Clip(b""), self.format, events, source=Source.COMPUTED)
            if run and clause.ends_sentence:
                yield await self._piece(run)
                run = []

    async def _clauses(self, text: str | AsyncIterable[str]) -> AsyncIterator[Clause]:
        segmenter = Segmenter(clauses=self.core.settings.clauses)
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

    async def _find(self, text: str) -> _Wanted:
        sharing = self.core.effective(self.sharing)
        if sharing is Sharing.NONE:
            return _Wanted(text)
        key = self._key(text, sharing)
        keys = [key]
        if sharing is Sharing.SUBJECT and self.core.sharing_allowed:
            keys.insert(0, self._key(text, Sharing.TENANT))
        where, found = await self.core.lookup(self.context, keys, CLIP, self.gate)
        counts = len(keys) == 2 and self.audience.enabled and not self.context.anonymous
        if found.entry is not None and where is not key:
            counts = False
        return _Wanted(text, key, keys[0] if counts else None, found)

    def _key(self, text: str, sharing: Sharing) -> Key:
        folded = fold(text, self.context.locale)
        return self.core.keys.speech(
            self.context, sharing, revision=self.revision, text=folded, format=self.format
        )

    async def _goes_alone(self, wanted: _Wanted, run: Sequence[_Wanted], clause: Clause) -> bool:
        """Without word times nothing can be cut out, so a clause about to be shared goes alone."""
        if self.synthesizer.word_times or wanted.shared is None or wanted.fence is None:
            return False
        if clause.ends_sentence and not run:
            return False
        return await self.audience.would_share(self.context, wanted.shared)

    async def _piece(self, run: Sequence[_Wanted], after: str = "") -> Piece:
        text = _joined([wanted.text for wanted in run])
        before, self._said = self._said, text
        whole = run[0] if len(run) == 1 else None
        if whole is None and not self.synthesizer.word_times:
            whole = await self._find(text)
        if whole is not None and whole.found is not None and (entry := whole.found.entry):
            return Piece(
                text,
                entry.value,
                self.format,
                self.core.events,
                source=Source.HIT,
                lookup=whole.found.outcome,
                expires=entry.expires,
                told=partial(self._count, whole, entry),
            )
        request = SpeechRequest(
            text=text,
            locale=self.context.locale,
            voice=self.context.voice,
            settings=dict(self.context.voice_settings),
            format=self.format,
            before=before,
            after=after,
        )
        return self._live(request, run, [whole] if whole else run)

    def _live(
        self, request: SpeechRequest, run: Sequence[_Wanted], parts: Sequence[_Wanted]
    ) -> Piece:
        """Synthesize `run`, and store it as `parts`: its clauses, or itself as a whole."""
        core = self.core

        def entries(items: Sequence[bytes | Mark]) -> list[tuple[_Wanted, Key, Entry[Clip]]]:
            clip, texts = as_clip(items), [part.text for part in parts]
            clips = [clip] if len(parts) == 1 else cut(clip, request.text, texts, self.format)
            return [
                (part, part.key, core.vault.entry(part.key, each, core.settings.speech_ttl))
                for part, each in zip(parts, clips or (), strict=False)
                if part.key is not None
            ]

        async def commit(items: list[bytes | Mark], done: Done) -> None:
            if any(part.fence for part in parts):
                for part, key, entry in entries(items):
                    await core.vault.put(key, CLIP, entry, part.fence)

        def told(fill: Fill[bytes | Mark]) -> None:
            if any(part.shared for part in parts):
                for part, _, entry in entries(fill.items):
                    self._count(part, entry)
            if len(parts) < len(run):
                for wanted in run:
                    self._count(wanted, None)

        keyed = all(part.key for part in parts)
        job: Job[bytes | Mark] = Job(
            kind="speech",
            tenant=self.context.tenant,
            provider=self.revision,
            produce=partial(render, self.synthesizer, request),
            commit=commit,
            size=lambda item: len(item) if isinstance(item, bytes) else 0,
            max_size=MAX_AUDIO_SECONDS * self.format.bytes_per_second,
            identity=(request.text, *((part.key, part.fence) for part in parts)) if keyed else None,
            per_call=self.per_call,
        )
        reader = core.fills.open(job, self.gate)
        return Piece(
            request.text,
            reader,
            self.format,
            core.events,
            source=reader.source,
            lookup=parts[0].found.outcome if parts[0].found else None,
            told=partial(told, reader.fill),
        )

    def _count(self, wanted: _Wanted, entry: Entry[Clip] | None) -> None:
        if wanted.shared is not None and wanted.fence is not None:
            self.core.background.start(self._share(wanted.shared, entry, wanted.fence))

    async def _share(self, shared: Key, entry: Entry[Clip] | None, fence: Fence) -> None:
        if await self.audience.count(self.context, shared, fence) and entry is not None:
            await self.core.vault.put(shared, CLIP, entry, fence)


def _joined(clauses: Sequence[str]) -> str:
    return "".join(text if text.endswith(_WIDE_PAUSES) else f"{text} " for text in clauses).strip()
