"""One caller's view of the stored speech: what is there, and where new speech belongs."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from voicecache._fills.audience import KIND as AUDIENCE
from voicecache._fills.audience import RECORD, Audience
from voicecache._fills.causes import Miss
from voicecache._fills.core import Core
from voicecache._fills.fills import Admission
from voicecache._fills.slot import Slot
from voicecache._fills.traces import Request
from voicecache._model.context import Context
from voicecache._model.events import Events
from voicecache._model.keys import BLANK
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Lookup, Sharing
from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.unchecked import read_clip
from voicecache._speech.comparison import clip_parts
from voicecache._speech.library.pins import PinSet
from voicecache._speech.library.state import LibraryState
from voicecache._speech.text.normalisation import fold
from voicecache._speech.text.opening import opening_groups
from voicecache._speech.text.segmenter import Clause
from voicecache._speech.track_record import KIND as TIMING
from voicecache._speech.track_record import TrackRecords
from voicecache._storage.vault import Codec, Entry, Fence, Found
from voicecache.ports import AudioFormat, Key

CLIP = Codec(Clip.to_bytes, Clip.from_bytes, decode_view=Clip.from_bytes)
OPENING = "opening"

#: The keys of clauses that were lately hits, by text and then by all else that is in a key.
#: Computing one takes longer than the rest of a hit.
Recent = dict[str, dict[Hashable, Key]]
_RECENT_TEXTS, _RECENT_SCOPES = 2048, 16

_MISS_STANDS = 0.25
# An enum is slow to hash and to give its members, and a hit needs these.
_NONE, _TENANT = Sharing.NONE, Sharing.TENANT
_OWN, _SHARED, _BOTH = (Sharing.SUBJECT,), (Sharing.TENANT,), (Sharing.TENANT, Sharing.SUBJECT)


@dataclass(slots=True, repr=False)
class Phrase:
    """Text that was looked up: where it would be stored and shared, and what was there."""

    text: str
    key: Key | None = None
    #: Set if telling this caller counts toward sharing.
    shared: Key | None = None
    found: Found[Clip] | None = None
    #: How many characters at the start and the end of `text` are tags that were not written there.
    added: tuple[int, int] = (0, 0)
    #: The key of its entry, if that is a shared one.
    hit: Key | None = None
    #: Set for a pinned phrase, whose rendering is stored by this.
    keep: Callable[[Clip], Awaitable[None]] | None = None

    @property
    def written(self) -> str:
        return self.text[self.added[0] : len(self.text) - self.added[1]]

    @property
    def entry(self) -> Entry[Clip] | None:
        return self.found.entry if self.found else None

    @property
    def fence(self) -> Fence | None:
        return self.found.fence if self.found else None


@dataclass(slots=True, repr=False)
class SpeechLookup:
    core: Core
    audience: Audience
    recent: Recent
    #: The revisions whose word times have failed to show where two clauses meet.
    uncut: set[str]
    records: TrackRecords
    library: LibraryState
    context: Context
    revision: str
    format: AudioFormat
    sharing: Sharing
    gate: Admission | None
    #: The options of a runtime's service, which are all in `revision`.
    options: Mapping[str, object] | None = None
    #: What `anticipate` found missing, and when.
    _missed: dict[Key, tuple[Key, Found[Clip], float]] | None = None
    _lineage: Lineage = field(init=False)

    def __post_init__(self) -> None:
        self._lineage = Lineage() if self.gate is None else self.gate._lineage

    @property
    def events(self) -> Events:
        return self.core.events_of(self.context, self.gate)

    async def find(self, text: str, *, clause: bool = True, report: bool = True) -> Phrase:
        """The shared entry, or else the subject's own. New speech goes under the narrower key."""
        core, sharing = self.core, self.sharing
        if sharing is _NONE:
            return Phrase(text)
        if self.gate is not None:
            await self.gate.admit()
        reader = self.context if report else None
        scopes = (_SHARED if sharing is _TENANT else _BOTH) if core.sharing_allowed else _OWN
        known, computed, keys = self.recent.get(text, {}), {}, []
        for scope in scopes:
            where = known.get(name := self.name(scope))
            if where is None:
                where = computed[name] = self.key(text, scope)
            keys.append(where)
            if found := core.peek(reader, where, self.gate):
                break
        else:
            where, found = await self._fetch(reader, keys, text)
        self._lineage.saw(where, found.fence)
        if computed and clause and found.entry is not None:
            if len(self.recent) >= _RECENT_TEXTS:
                self.recent.clear()
            self.recent[text] = computed if len(known) >= _RECENT_SCOPES else known | computed
        if found.entry is not None and where.owner == BLANK:
            return Phrase(text, keys[-1], None, found, (0, 0), where)
        if found.fence and scopes is not _OWN and not core.vault.journal.attend():
            # The journal may tell of a new pin. Its read was sent beside the lookup.
            await core.vault.journal.refresh()
        counts = len(keys) == 2 and self._counts
        return Phrase(text, keys[-1], keys[0] if counts else None, found)

    async def find_clause(self, clause: Clause, *, report: bool = True) -> Phrase:
        text = clause.standalone
        phrase = await self.find(text, report=report) if clause.reusable else Phrase(text)
        phrase.added = len(clause.opens), len(clause.closes)
        return phrase

    async def pins(self) -> PinSet | None:
        """The phrases that are pinned for this caller, if any."""
        if self.sharing is Sharing.NONE:
            return None
        return await self.library.pins.for_call(self.context)

    async def find_pinned(self, key: Key) -> Found[Clip]:
        if self.gate is not None:
            await self.gate.admit()
        core, reader = self.core, None if self._lineage.ahead else self.context
        found = core.peek(reader, key, self.gate)
        found = found or (await core.fetch(reader, [key], CLIP, self.gate))[1]
        self._lineage.saw(key, found.fence)
        return found

    async def find_openings(self, clause: str, *, report: bool = True) -> list[Phrase]:
        """The openings that hearing the clause counts toward. The last holds any shared entry."""
        if self.sharing is Sharing.NONE or not self.audience.enabled:
            return []
        groups = [(texts, self._opening_keys(texts)) for texts in opening_groups(clause)]
        if groups and any(self.core.peek(None, key) for key in groups[0][1]):
            return [await self._find_opening(*groups[0], report)]
        found = await asyncio.gather(*(self._find_opening(*it, report) for it in groups))
        return found[:1] if found and found[0].entry else found

    def _opening_keys(self, texts: list[str]) -> list[Key]:
        """One topic for all lengths, so that one read finds them."""
        keys = [self.key(text, Sharing.TENANT, OPENING) for text in texts]
        return [key._replace(topic=keys[0].topic) for key in keys]

    async def _find_opening(self, texts: list[str], keys: list[Key], report: bool) -> Phrase:
        """Its entry is the longest shared opening, and its text the next one to be shared."""
        where, found = await self._first(keys[::-1], report)
        self._lineage.saw(where, found.fence)
        longer = keys.index(where) + 1 if found.entry else 0
        if longer == len(keys) or not self._counts:
            return Phrase("", found=found)
        return Phrase(texts[longer], shared=keys[longer], found=found)

    async def find_run(self, run: Sequence[Phrase], text: str, *, report: bool = True) -> Phrase:
        """Several clauses as one clip, for a voice without word times."""
        if not all(phrase.key for phrase in run):
            return Phrase(text)
        return await self.find(text, clause=False, report=report)

    def beside(self, run: Sequence[Phrase], text: str) -> Phrase:
        """The phrase for a run that could not be cut. Under the topic of its first miss, it has
        that clause's fence, and so needs no read before it is stored.
        """
        # Not a hit: its key may be a shared one, and the run holds this caller's words too.
        first = next((phrase for phrase in run if phrase.entry is None), Phrase(""))
        if (own := first.key) is None or not all(phrase.key for phrase in run):
            return Phrase(text)
        scope = Sharing.TENANT if own.owner == BLANK else Sharing.SUBJECT
        key, shared = (
            self.key(text, it)._replace(topic=own.topic) for it in (scope, Sharing.TENANT)
        )
        return Phrase(text, key, shared if first.shared else None, first.found)

    async def find_beside(self, run: Sequence[Phrase], text: str) -> Phrase | None:
        """A run that was stored uncut."""
        phrase = self.beside(run, text)
        if phrase.key is None:
            return None
        keys = [phrase.key]
        if phrase.key.owner != BLANK and self.core.sharing_allowed:
            keys.insert(0, self.key(text, Sharing.TENANT)._replace(topic=phrase.key.topic))
        where, found = await self._first(keys, report=True)
        shared = phrase.shared if where is phrase.key else None
        hit = where if where.owner == BLANK else None
        return Phrase(text, phrase.key, shared, found, hit=hit) if found.entry else None

    async def anticipate(self, clause: str, first: str | None) -> None:
        """Look up a clause that only waits for the next token to confirm its end.

        A hit is then in memory, where it is checked afresh, and a miss needs no second read.
        After a miss, the same goes for the opening of `first`.
        """
        self._missed = {}
        if (await self.find(clause, report=False)).entry is None and first is not None:
            await self.find_openings(first, report=False)

    def slot(self, text: str, run: Sequence[Phrase]) -> tuple[Hashable, Fence | None] | None:
        """Where this call holds a rendering of the text, if it has prepared one."""
        if self._lineage.prepared is None or self.sharing is Sharing.NONE:
            return None
        fence = next((phrase.fence for phrase in run if phrase.fence), None)
        return (self.name(Sharing.SUBJECT), text), fence

    def holds(self, text: str, run: Sequence[Phrase]) -> bool:
        """Whether a prepared rendering can still be used: a purge changes its slot."""
        return bool(self._lineage.prepared.holds(self.slot(text, run)))

    def first_sounds(self) -> list[str]:
        """The texts that this call has prepared in this voice."""
        if (prepared := self._lineage.prepared) is None or self.sharing is Sharing.NONE:
            return []
        return [
            text for name, text in prepared.keys("speech") if name == self.name(Sharing.SUBJECT)
        ]

    def missed(self, phrase: Phrase) -> None:
        """The phrase is being synthesized. If it was looked up in vain, find out why."""
        key, found = phrase.key, phrase.found
        if key is None or found is None or found.entry is not None:
            return
        also_shared = key.owner != BLANK and self.core.sharing_allowed
        miss = Miss(
            context=self.context,
            keys=[phrase.shared or self.key(phrase.text, Sharing.TENANT)] * also_shared + [key],
            outcome=found.outcome,
            fence=found.fence,
            describe=partial(self._describe, phrase.text),
            events=self.core.events_for(self.context, self.gate),
            hearers=phrase.shared and phrase.shared._replace(kind=AUDIENCE),
            text=phrase.text,
        )
        self.core.causes.explain(miss)

    def not_stored(self, phrases: Sequence[Phrase], why: str) -> None:
        for phrase in phrases:
            if phrase.key is not None and phrase.entry is None:
                self._slot(phrase.key, phrase.fence, phrase.text).not_stored(why)

    def entry(self, key: Key, clip: Clip) -> Entry[Clip]:
        return self.core.vault.entry(key, clip, self.core.settings.speech_ttl)

    async def store(self, phrase: Phrase, clip: Clip) -> None:
        if phrase.keep is not None:
            await phrase.keep(clip)
        elif (key := phrase.key) is not None:
            await self._store(key, phrase.fence, phrase.text, self.entry(key, clip))

    def note(self, key: Key, text: str, entry: Entry[Clip], uses: int) -> None:
        """Tell the library of a shared clip that was stored, or is about to play."""
        self.library.usage.add(
            key, text, entry, self.context, self.revision, self.format, uses, self.options
        )

    async def would_share(self, phrase: Phrase) -> bool:
        if phrase.shared is None or phrase.fence is None:
            return False
        return await self.audience.would_share(self.context, phrase.shared)

    def count(self, phrase: Phrase, entry: Entry[Clip] | None) -> None:
        """The caller was told this text. If that makes enough subjects, share `entry`."""
        if phrase.shared is not None and phrase.fence is not None:
            share = self._share(phrase.text, phrase.shared, entry, phrase.fence)
            self._lineage.counting += (self.core.background.start(share),)

    async def _first(self, keys: list[Key], report: bool) -> tuple[Key, Found[Clip]]:
        if self.gate is not None:
            await self.gate.admit()
        reader = self.context if report else None
        for key in keys:
            if found := self.core.peek(reader, key, self.gate):
                return key, found
        return await self._fetch(reader, keys)

    async def _fetch(
        self, reader: Context | None, keys: list[Key], text: str = ""
    ) -> tuple[Key, Found[Clip]]:
        core, missed = self.core, self._missed
        if missed and (earlier := missed.pop(keys[0], None)):
            where, found, when = earlier
            purged = found.fence is not None and found.fence.void
            if core.clock() - when < _MISS_STANDS and not purged:
                core._report(reader, where, found, 0.0, self.gate)
                return where, found
        where, found = await core.fetch(reader, keys, self._codec(text), self.gate)
        if found.outcome is Lookup.CORRUPT and await self._is_public(where):
            where, found = await core.fetch(reader, keys, self._codec(text, True), self.gate)
        if missed is not None and reader is None and found.entry is None:
            missed[keys[0]] = where, found, core.clock()
        return where, found

    def _codec(self, text: str, public: bool = False) -> Codec[Clip]:
        read = partial(read_clip, text, self.format, public=public)
        return Codec(Clip.to_bytes, read, decode_view=read)

    async def _is_public(self, key: Key) -> bool:
        """Whether a clip was warmed or declared public: it is shared, and no hearers explain it."""
        if key.owner != BLANK or key.kind == OPENING:
            return False
        [hearers] = await self.core.vault.read([key._replace(kind=AUDIENCE)], [RECORD])
        return hearers.outcome is Lookup.MISSING

    async def _share(self, text: str, shared: Key, entry: Entry[Clip] | None, fence: Fence) -> None:
        if not await self.core.unpurged(self._lineage, fence):
            return
        hearers = await self.audience.count(self.context, shared, fence)
        if hearers and entry is not None:
            await self._store(shared, fence, text, entry, hearers)

    async def _store(
        self,
        key: Key,
        fence: Fence | None,
        text: str,
        entry: Entry[Clip],
        hearers: Sequence[str] = (),
    ) -> None:
        stored = await self._slot(key, fence, text).store(entry, text, hearers)
        if stored and key.owner == BLANK and key.kind != OPENING:
            self.note(key, text, entry, uses=0)

    def _slot(self, key: Key, fence: Fence | None, text: str) -> Slot[Clip]:
        slot = Slot(self.core, self.context, self.gate, CLIP, key, fence, self._lineage)
        slot.describe = None if key.kind == OPENING else partial(self._describe, text)
        return slot

    def _describe(self, text: str) -> Request:
        return clip_parts(self.context, text, self.options, self.revision, self.format)

    @property
    def track_record(self) -> Key:
        return self.key(TIMING, Sharing.TENANT, TIMING)

    @property
    def _counts(self) -> bool:
        return self.audience.enabled and not self.context.anonymous

    def name(self, sharing: Sharing) -> Hashable:
        """All of a key but its text. Settings go in as text, where 1, 1.0 and True differ."""
        context = self.context
        return (
            context.tenant,
            None if sharing is _TENANT else (context.subject, context.call),
            context.policy_revision,
            context.locale,
            context.voice,
            context.voice_settings and repr(context.voice_settings),
            self.revision,
            self.format.rate,
            self.format.encoding,
        )

    def key(self, text: str, sharing: Sharing, kind: str = "speech") -> Key:
        return self.core.keys.speech(
            self.context,
            sharing,
            revision=self.revision,
            text=fold(text, self.context.locale),
            format=self.format,
            kind=kind,
        )
