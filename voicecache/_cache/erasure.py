"""What a purge by tenant, subject, tool or text deletes.

Keys show an entry's tenant, owner and tool. For the rest, a purge reads each entry's origin.
Where it cannot tell, it deletes: that costs a miss.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol

from voicecache._cache.passages import SearchText
from voicecache._fills import audience
from voicecache._fills.core import Core
from voicecache._fills.traces import TRACE, entry_name
from voicecache._guesses import habits
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError
from voicecache._model.keys import BLANK
from voicecache._model.origin import UNKNOWN
from voicecache._speech import latencies
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.text.normalisation import checked_text
from voicecache._speech.text.segmenter import segment
from voicecache._storage import kept
from voicecache._storage.vault import Scanned
from voicecache.ports import Key, Selector

_SPEECH = ("speech", "opening")
#: The kinds of entry that hold words.
_CONTENT = (*_SPEECH, "response", "tool", habits.KIND)
#: Calls go on during a purge, and may keep storing the purged text anew.
MAX_SCANS = 4


@dataclass(slots=True)
class Erased:
    """Counts of entries."""

    #: Those that were deleted by their keys alone.
    selected: int = 0
    #: Those that were read and found to match, by kind.
    found: Counter[str] = field(default_factory=Counter)
    #: Those that could not be ruled out, as they have no origin or were imported.
    unknown: int = 0
    #: The topics of those that were read and deleted.
    topics: set[str] = field(default_factory=set)

    @property
    def total(self) -> int:
        return self.selected + self.found.total() + self.unknown


class _Search(Protocol):
    scope: Selector

    def matches(self, scanned: Scanned) -> bool | None:
        """None if it cannot tell."""

    def widen(self) -> None:
        """After a scan, also look for what derives from its matches."""

    async def spare(self, scanned: Scanned) -> bool:
        """Take what matches out of an entry, and say whether it may now stay."""


async def erase(
    core: Core,
    library: PhraseLibrary,
    tenant: str,
    subject: str | None,
    tool: str | None,
    text: str | None,
    dry_run: bool,
) -> Erased:
    erased = await _erase(core, tenant, subject, tool, text, dry_run)
    if text is not None and subject is None:
        doomed = partial(_is_held, SearchText(text))
        if count := await library._unpin(tenant, lambda it: doomed(it.text, it.say), dry_run):
            erased.found[kept.PINS] = count
    if not dry_run and tool is None and None in (subject, text):
        whole = subject is None and text is None
        await (library._tenant_purged if whole else library._clips_purged)(tenant)
    if erased.total and not dry_run and core.settings.causes:
        keys, marks = core.keys, core.causes.purges
        label, owner = keys.tenant(tenant), None if subject is None else keys.owner(tenant, subject)
        if text is None:
            await marks.leave(label, owner, [keys.tool_topic(tenant, tool)] if tool else [])
        if erased.topics:
            await marks.leave(label, None if text is None else owner, erased.topics)
    return erased


async def _erase(
    core: Core, tenant: str, subject: str | None, tool: str | None, text: str | None, dry_run: bool
) -> Erased:
    if tool is not None and text is not None:
        raise InputError("purge by tool or by text, not both at once")
    keys, vault = core.keys, core.vault
    scope = Selector(keys.tenant(checked_name("tenant", tenant)))
    if subject is not None:
        scope = scope._replace(owner=keys.owner(tenant, checked_name("subject", subject)))
    if tool is not None:
        scope = scope._replace(topic=keys.tool_topic(tenant, checked_name("tool", tool)))
    search: _Search
    if text is not None:
        search = _TextSearch(scope, checked_text(text), keys.text_topic(tenant, text))
        selected = scope._replace(kind=BLANK)  # no entry has that kind, so only the fence changes
    elif subject is not None and tool is None:
        search, selected = _SubjectSearch(core, scope, subject), scope
    else:
        if tool is None and not dry_run:
            core.ledger.forget(tenant)
        return Erased(await vault.purge(scope, dry_run=dry_run))
    if not vault.scannable:
        suspects = [
            search.scope._replace(kind=kind)
            for kind in (*_CONTENT, audience.KIND, latencies.KIND, kept.TRACE)
        ]
        return Erased(unknown=await vault.purge(selected, *suspects, dry_run=dry_run))
    # The fence changes before each scan, which refuses the fills in flight, and after each that
    # deleted, which drops the copies in memory. In between, another process may have copied a
    # doomed entry to a key that the scan had passed, so the last scan must find nothing.
    erased, seen = Erased(await vault.purge(selected, dry_run=dry_run)), set[Key]()
    for _ in range(MAX_SCANS):
        traces = _Traces()
        matched = await _scan(core, search, erased, seen, traces, dry_run)
        if not dry_run and (matched or traces.doomed):
            await vault.delete(traces.doomed)
            erased.selected += await vault.purge(selected, dry_run=False)
        if not matched:
            break
        search.widen()
    return erased


def _is_held(words: SearchText, *texts: str) -> bool:
    return any(SearchText(text).holds(words) for text in texts)


class _Traces:
    """A trace holds no words to search, so it stays only beside an entry that was ruled out."""

    def __init__(self) -> None:
        self.entries: dict[Key, list[str]] = {}
        #: Whether each entry that was read stays.
        self.stays: dict[str, bool] = {}

    def add(self, scanned: Scanned) -> None:
        variants = TRACE.decode(bytes(scanned.entry.value)) if scanned.entry else []
        self.entries[scanned.key] = [it.entry for it in variants]

    @cached_property
    def doomed(self) -> list[Key]:
        verdicts = {key: set(map(self.stays.get, it)) for key, it in self.entries.items()}
        return [key for key, stays in verdicts.items() if stays - {None} != {True}]


async def _scan(
    core: Core, search: _Search, erased: Erased, seen: set[Key], traces: _Traces, dry_run: bool
) -> bool:
    """Delete and count what matches, and say whether anything did."""
    matched = False
    async for batch in core.vault.scan(search.scope):
        doomed = []
        for scanned in batch:
            key = scanned.key
            if key.kind == kept.TRACE:
                traces.add(scanned)
            if key.kind == kept.TRACE or (dry_run and key in seen):
                continue
            verdict = search.matches(scanned)
            if key.kind in _CONTENT:
                traces.stays[entry_name(key)] = verdict is False
            if verdict is False:
                continue
            matched = True
            if not (dry_run or await search.spare(scanned)):
                doomed.append(key)
                erased.topics.add(key.topic)
            if key not in seen:
                seen.add(key)
                if verdict:
                    erased.found[key.kind] += 1
                else:
                    erased.unknown += 1
        if doomed:
            await core.vault.delete(doomed)
    return matched


class _SubjectSearch:
    """The shared entries that are due to a subject, and the counts that they are in."""

    def __init__(self, core: Core, own: Selector, subject: str) -> None:
        self.scope = own._replace(owner=BLANK)
        self._core = core
        self._subject = subject
        # Others may have been the first to hear a reply that only this subject was given.
        self._replies: list[str] = []
        self._replied = SearchText("")

    def matches(self, scanned: Scanned) -> bool | None:
        key, entry, origin = scanned
        who = self._core.keys.contributor(key, self._subject)
        if key.kind == audience.KIND:
            return None if entry is None else who in audience.RECORD.decode(bytes(entry.value))
        if key.kind == habits.KIND and entry is not None:
            return bool(habits.due_to(self._core, key, bytes(entry.value), self._subject))
        if origin is None:
            return None if key.kind in _CONTENT else False
        if who in origin.contributors:
            if key.kind == "response":
                self._replies.append(origin.text)
            return True
        if UNKNOWN in origin.contributors:
            return None
        is_speech = key.kind in _SPEECH and bool(self._replied.letters)
        return is_speech and self._replied.quotes(SearchText(origin.text))

    def widen(self) -> None:
        self._replied = SearchText("\n".join(self._replies))

    async def spare(self, scanned: Scanned) -> bool:
        key = scanned.key
        if key.kind == habits.KIND:
            return await habits.unlearn(self._core, key, self._subject)
        return key.kind == audience.KIND and await audience.uncount(self._core, key, self._subject)


class _TextSearch:
    """The entries that hold some words, speech that is a part of them, and the counts of both."""

    def __init__(self, scope: Selector, text: str, topic: str) -> None:
        words = SearchText(text)
        if not words.letters:
            raise InputError("text must hold a letter or a digit")
        self.scope = scope
        self._words = words
        # Speech is stored by the clause, so the words may begin in one clip and end in another.
        clauses = [it for clause in segment(text) if (it := SearchText(clause.text)).letters]
        self._ends = (clauses[0], clauses[-1]) if len(clauses) > 1 else None
        self._topics = {topic}
        self._found: set[str] = set()

    def matches(self, scanned: Scanned) -> bool | None:
        key, entry, origin = scanned
        if key.kind in (kept.PINNED_SPEECH, kept.RECORDING):
            return origin is not None and _is_held(self._words, origin.text, origin.written)
        if key.kind not in _CONTENT:
            return key.topic in self._topics
        if key.kind == "tool" and entry is not None:
            return SearchText(str(entry.value, errors="replace")).holds(self._words)
        if origin is None or origin.written == UNKNOWN:
            return None
        if not (
            _is_held(self._words, origin.text, origin.written)
            or (key.kind in _SPEECH and self._overlaps(SearchText(origin.text)))
        ):
            return False
        self._found.add(key.topic)
        return True

    def _overlaps(self, speech: SearchText) -> bool:
        ends = self._ends
        at_an_end = ends is not None and (speech.ends_with(ends[0]) or speech.begins_with(ends[1]))
        return at_an_end or self._words.quotes(speech)

    def widen(self) -> None:
        self._topics |= self._found

    async def spare(self, scanned: Scanned) -> bool:
        return False
