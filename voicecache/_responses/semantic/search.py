"""The search after an exact miss: an alias, then an approved answer, then a learned one."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

from voicecache._fills.core import Core
from voicecache._model.events import logger
from voicecache._model.outcomes import Lookup, Source
from voicecache._responses.cache import Asked, StoredStep, Substitute
from voicecache._responses.semantic.aliases import Aliases, Pointer
from voicecache._responses.semantic.book import NEVER, Book
from voicecache._responses.semantic.english.wording import read
from voicecache._responses.semantic.library import Library
from voicecache._responses.semantic.options import Answers, Match
from voicecache._responses.semantic.rewording import RULES, closeness, has_guards
from voicecache._responses.withdrawals import is_withdrawn
from voicecache._speech.text.normalisation import normalise
from voicecache._storage.vault import Entry
from voicecache.ports import Key

T = TypeVar("T")


class _Candidate(NamedTuple):
    pointer: Pointer
    substitute: Substitute


class Tier:
    def __init__(self, answers: Answers, library: Library, core: Core) -> None:
        self._answers = answers
        self._library = library
        self._core = core
        self._aliases = Aliases(core)
        # Its own thread, so that a stuck embedder starves nobody else. The thread starts on first
        # use, and ends when the tier is dropped.
        self._thread = ThreadPoolExecutor(1, "voicecache-answers")
        self._revision = core.keys.digest((RULES, library.embedder.revision, answers.similarity))
        self._warned: set[str] = set()
        self._shadowing: dict[Key, asyncio.Task[Substitute | None]] = {}
        for note in library.notes:
            self._warn(note)

    async def find(self, asked: Asked) -> Substitute | None:
        if self._answers.shadow is None:
            return await self._find(asked)
        task = self._shadowing[asked.key] = self._core.background.start(self._find(asked))
        task.add_done_callback(lambda _: self._shadowing.pop(asked.key, None))
        return None

    async def learn(self, asked: Asked, entry: Entry[StoredStep]) -> None:
        # A search that is still under way would find this answer in place of the earlier one.
        if search := self._shadowing.get(asked.key):
            await asyncio.wait([search])
        if self._learns(asked) and (wording := read(asked.text)):
            await self._aliases.index(asked, wording.key, self._revision, entry)

    async def _find(self, asked: Asked) -> Substitute | None:
        loop = asyncio.get_running_loop()
        started, purges = loop.time(), self._core.vault.purges
        try:
            outcome, found = await self._search(asked)
            if found and purges != self._core.vault.purges:
                outcome, found = "missing", None
            if found and (shadow := self._answers.shadow):
                outcome = "shadow"
                shadow(_match(asked, found))
        except Exception as error:
            outcome, found = "unavailable", None
            self._warn(f"matching failed with {type(error).__name__}, which counts as a miss")
        kind = found.substitute.source if found else ""
        asked.events.emit("match", kind=kind, outcome=outcome, seconds=loop.time() - started)
        return found.substitute if found else None

    async def _search(self, asked: Asked) -> tuple[str, _Candidate | None]:
        context = asked.context
        book = self._library.book(context.tenant, context.locale, asked.dialogue_state)
        learns = self._learns(asked)
        if book is None and not learns:
            return "missing", None
        revision = self._core.keys.digest((self._revision, learns, book and book.revision))
        alias = await self._aliases.read(asked, revision)
        if alias.fence is None:
            return "unavailable", None
        if alias.entry and (found := await self._follow(asked, alias.entry.value, book)):
            return "alias", found._replace(substitute=replace(found.substitute, lookup=Lookup.HIT))
        found = None
        if book is not None:
            ruling = await self._in_thread(lambda: book.match(asked.text))
            if ruling.reason == NEVER:
                return "missing", None
            mark = book.mark(ruling.answer) if ruling.answer else ""
            found = await self._follow(asked, Pointer(None, mark, ruling.score, ""), book)
        if found is None and learns:
            found = await self._learned(asked)
        if found is None:
            return "missing", None
        if await is_withdrawn(self._core, context.tenant, normalise(asked.text)):
            return "withdrawn", None
        if self._answers.shadow is None:
            core, pointer = self._core, replace(found.pointer, revision=revision)
            expires = min(found.substitute.expires, core.clock() + core.settings.response_ttl)
            core.background.start(self._aliases.promote(asked, pointer, expires, alias))
        return "matched", found

    async def _learned(self, asked: Asked) -> _Candidate | None:
        wording = read(asked.text)
        pointer = wording and await self._aliases.by_form(asked, wording.key, self._revision)
        if not wording or not pointer or pointer.source == asked.key:
            return None
        found = await self._follow(asked, pointer, None)
        other = found and read(found.substitute.reply.question)
        if not other or not wording.same(other):
            return None
        score = await self._in_thread(lambda: closeness(self._library.embedder, wording, other))
        if score < self._answers.similarity:
            return None
        # Again, because the source may have gone while the embedder worked.
        return await self._follow(asked, replace(pointer, score=score), None)

    async def _follow(self, asked: Asked, pointer: Pointer, book: Book | None) -> _Candidate | None:
        if pointer.source is None:
            if book is None or not (text := book.marked(pointer.mark)):
                return None
            substitute = Substitute(StoredStep(text), Source.APPROVED, Lookup.MISSING, math.inf)
        else:
            entry = await self._aliases.follow(pointer)
            if entry is None or not entry.value.only_proposes(asked.reads):
                return None
            if self._core.effective(asked.sharing) is not asked.sharing:
                return None  # sharing was switched off during the search
            substitute = Substitute(entry.value, Source.SIMILAR, Lookup.MISSING, entry.expires)
        return _Candidate(pointer, substitute)

    def _learns(self, asked: Asked) -> bool:
        guarded = has_guards(asked.context.locale)
        if not guarded:
            language = asked.context.locale.partition("-")[0]
            self._warn(f"there are no guards for the language {language!r}, so matching is exact")
        return guarded and self._answers.learn

    async def _in_thread(self, work: Callable[[], T]) -> T:
        async with asyncio.timeout(self._answers.timeout):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("semantic tier: %s", message)


def _match(asked: Asked, found: _Candidate) -> Match:
    return Match(
        tenant=asked.context.tenant,
        dialogue_state=asked.dialogue_state,
        question=asked.text,
        answer=found.substitute.reply.text,
        source=found.substitute.source,
        score=found.pointer.score,
    )
