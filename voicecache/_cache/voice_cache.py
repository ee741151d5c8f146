"""The object that an application opens once: a store with the three caches on it."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

from voicecache._archive.report import ArchiveReport
from voicecache._cache.erasure import Erased, erase
from voicecache._fills.core import Core
from voicecache._fills.savings import Savings
from voicecache._guesses.habits import Habits
from voicecache._model.context import Context, checked_context, checked_name
from voicecache._model.errors import InputError, VoiceCacheError
from voicecache._model.events import Event, Events
from voicecache._model.gate import Gate
from voicecache._model.settings import Settings
from voicecache._model.tally import Tally
from voicecache._responses.cache import ResponseCache
from voicecache._responses.semantic.options import Answers, Approved
from voicecache._responses.semantic.tier import open_tier
from voicecache._speech import latencies
from voicecache._speech.cache import SpeechCache
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._storage import Opened, kept, open_store
from voicecache._tools.cache import ToolCache
from voicecache.ports import Authority, Store, Usage

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

CLOSE_GRACE = 10.0


@dataclass(frozen=True, slots=True)
class _Open:
    opened: Opened
    core: Core
    responses: ResponseCache
    speech: SpeechCache
    tools: ToolCache
    phrases: PhraseLibrary
    #: For the tenants that have a call open.
    habits: WeakValueDictionary[str, Habits] = field(default_factory=WeakValueDictionary)


class VoiceCache:
    """The response, speech and tool caches on one store. Open it with `async with`.

    `store` is `memory://`, `sqlite:///FILE`, a Redis URL, a `redis.asyncio` client or a `Store` of
    your own. `secret` defaults to `VOICECACHE_SECRET`; without either, the embedded stores make
    their own. `answers` switches on the semantic tier. `clock` gives Unix time.
    A cache belongs to the event loop that opened it.
    """

    def __init__(
        self,
        store: "str | Store | Redis | RedisCluster" = "sqlite:///voicecache.db",
        *,
        secret: str | None = None,
        settings: Settings | None = None,
        answers: Answers | None = None,
        on_event: Callable[[Event], None] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not isinstance(settings, Settings | None):
            raise InputError(f"settings must be a Settings, not {type(settings).__name__}")
        self.settings = settings or Settings()
        self._store = store
        self._secret = secret
        self._answers = answers
        self._events = Events(on_event, Tally(clock) if self.settings.savings else None)
        self._clock = clock
        self._state: _Open | None = None

    async def __aenter__(self) -> Self:
        if self._state is not None:
            raise VoiceCacheError("this cache is already open")
        opened = await open_store(self._store, self._secret, self.settings, self._clock)
        core = Core(opened, self.settings, self._clock, self._events)
        try:
            await core.vault.journal.open()
            tier = None if self._answers is None else await open_tier(self._answers, core)
        except BaseException:
            await _close(opened, core)
            raise
        responses, speech = ResponseCache(core, tier), SpeechCache(core)
        phrases = PhraseLibrary(core, speech)
        self._state = _Open(opened, core, responses, speech, ToolCache(core), phrases)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        state, self._state = self._open, None
        state.speech._library.usage.close()
        await _close(state.opened, state.core)

    @property
    def responses(self) -> ResponseCache:
        return self._open.responses

    @property
    def speech(self) -> SpeechCache:
        return self._open.speech

    @property
    def tools(self) -> ToolCache:
        return self._open.tools

    @property
    def phrases(self) -> PhraseLibrary:
        return self._open.phrases

    def gate(
        self, context: Context, authority: Authority, current: Callable[[], bool] = lambda: True
    ) -> Gate:
        """The live checks for one turn. `current` says whether the turn still has the floor."""
        events = self._events.of(checked_context(context).tenant, context.call)
        return Gate(context, authority, current, self._clock, events)

    async def flush(self) -> None:
        """Wait for the fills in flight and for the writes behind them."""
        await self._core.background.drain()

    async def purge(
        self,
        tenant: str,
        *,
        subject: str | None = None,
        tool: str | None = None,
        text: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Delete a tenant's entries, or those of one subject, tool or text, and count them.

        No more is stored of the tenant's replies that are under way. Raises `StoreError` if the
        store fails.
        """
        return (await self._erase(tenant, subject, tool, text, dry_run)).total

    async def _erase(
        self, tenant: str, subject: str | None, tool: str | None, text: str | None, dry_run: bool
    ) -> Erased:
        erased = await erase(self._core, self.phrases, tenant, subject, tool, text, dry_run)
        if not dry_run:
            self._core.fills.forget()
            self.speech._forget()
            self._events.of(tenant).emit("purge", amount=erased.total)
            await self._core.vault.journal.make_durable()
        return erased

    async def export_archive(
        self,
        tenant: str,
        file: str | os.PathLike[str],
        *,
        approved: Sequence[Approved] | None = None,
    ) -> ArchiveReport:
        """Write a tenant's shared speech, pins, approved answers and guesses to a ZIP file.

        `approved` defaults to the files that this cache serves.
        """
        from voicecache._archive.exporting import export_archive

        files = self._approved if approved is None else approved
        await self.flush()
        return await export_archive(
            self._core, self.phrases, checked_name("tenant", tenant), Path(file), files
        )

    async def import_archive(
        self,
        file: str | os.PathLike[str],
        *,
        tenant: str | None = None,
        answers: str | os.PathLike[str] = "answers",
        replace: bool = False,
    ) -> ArchiveReport:
        """Add an archive to this store. A damaged one raises `InputError`, and changes nothing.

        `tenant` defaults to the archive's own, and `answers` is the folder for its approved
        answers. With `replace`, its pins replace the respellings and recordings that are here.
        """
        from voicecache._archive.importing import checked

        async with checked(Path(file)) as archive:
            return await archive.import_into(
                self._core, self.phrases, tenant, self._approved, Path(answers), replace
            )

    async def set_sharing(self, on: bool) -> None:
        """Stop or resume all sharing between subjects, in every process within `purge_bound`.

        Shared entries are kept, unread. Raises `StoreError` if the store cannot be told.
        """
        if not isinstance(on, bool):
            raise InputError("set_sharing takes True or False")
        await self._core.switch.set(on)

    async def stats(self) -> Mapping[str, Usage]:
        """The entries and bytes in the store, by kind."""
        usage = await self._open.opened.store.usage()
        own = kept.SWITCH, kept.PINS, latencies.KIND, *kept.UNCOUNTED
        return {kind: usage[kind] for kind in sorted(usage) if kind not in own}

    async def savings(self, tenant: str, *, days: int = 30) -> list[Savings]:
        """What the tenant saved on each of the last `days` on which it was used, oldest first.

        Other processes' counts come within ten seconds. Raises `StoreError` if the store fails.
        """
        return await self._core.ledger.read(checked_name("tenant", tenant), days)

    def _habits(self, tenant: str) -> Habits:
        known = self._open.habits
        return known.get(tenant) or known.setdefault(tenant, Habits(self._core, tenant))

    @property
    def _approved(self) -> Sequence[Approved]:
        return self._answers.approved if self._answers else ()

    @property
    def _core(self) -> Core:
        return self._open.core

    @property
    def _open(self) -> _Open:
        if self._state is None:
            raise VoiceCacheError("this cache is not open: use `async with VoiceCache(...)`")
        return self._state


async def _close(opened: Opened, core: Core) -> None:
    try:
        core.fills.abort()
        core.vault.journal.hand_over()
        core.background.start(core.ledger.aclose())
        await core.background.aclose(CLOSE_GRACE)
    finally:
        core.vault.store.close()
        if opened.owned:
            await opened.store.aclose()
