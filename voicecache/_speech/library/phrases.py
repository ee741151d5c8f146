"""The phrase library as an operator uses it."""

import asyncio
import re
from collections.abc import Callable, Mapping

from voicecache._fills.core import Core
from voicecache._model.context import Context, checked_name
from voicecache._model.errors import InputError, StoreError
from voicecache._model.keys import BLANK
from voicecache._model.outcomes import Sharing
from voicecache._speech.cache import SpeechCache
from voicecache._speech.library.catalog import Row
from voicecache._speech.library.editing import Editor, Target
from voicecache._speech.library.limits import MAX_PHRASE, MAX_PINS
from voicecache._speech.library.pinned import LOST_RECORDING, recording_key
from voicecache._speech.library.pins import Pin, PinTable, Scope, checked_phrase, comparable
from voicecache._speech.library.search import (
    ID_DIGITS,
    ID_PREFIX,
    ORDERS,
    ListedPhrase,
    Order,
    PhrasePage,
    Query,
    Ranking,
    listed,
)
from voicecache._speech.library.startup import Progress, RenderProgress, render_pins
from voicecache.ports import AudioFormat, Selector, Synthesizer

_ID = re.compile(f"{ID_PREFIX}([0-9a-f]{{{ID_DIGITS}}})")
#: So many rows are checked against the store at once.
_CHECKED = 500


class PhraseLibrary:
    """The speech that each tenant shares. Private speech is never in it.

    A `phrase` is its text as the agent says it, or the `id` of a listed one. Without a `voice` or a
    `locale`, a text means every one. A change reaches all processes within `purge_bound`. Every
    method raises `StoreError` if the store fails.
    """

    def __init__(self, core: Core, speech: SpeechCache) -> None:
        self._core, self._speech, self._state = core, speech, speech._library
        #: Each search takes a slice of every turn of the event loop, so they run one at a time.
        self._searching = asyncio.Lock()

    async def search(
        self,
        tenant: str,
        query: str = "",
        *,
        voice: str | None = None,
        locale: str | None = None,
        pinned: bool | None = None,
        order: Order = "uses",
        offset: int = 0,
        limit: int = 50,
    ) -> PhrasePage:
        """The phrases that hold every word of `query`, whatever their case or accents."""
        if not isinstance(query, str) or len(query) > MAX_PHRASE:
            raise InputError(f"query must be a string of at most {MAX_PHRASE:,} characters")
        if order not in ORDERS:
            raise InputError(f"order must be one of: {', '.join(ORDERS)}")
        if not all(type(it) is int and 0 <= it < 2**31 for it in (offset, limit)):
            raise InputError("offset and limit must be whole numbers, from 0")
        wanted, editor = Query(query, Scope.checked(voice, locale), pinned, order), self._of(tenant)
        await self._state.usage.save()
        table, pruned = await self._state.pins.read(tenant), False
        while True:
            ranking = Ranking(wanted, table, offset + limit)
            async with self._searching:
                await ranking.read(editor.catalog, self._core.clock())
                page = await ranking.page(offset)
            phrases, gone = await self._checked(editor, table, page)
            if pruned or 2 * len(gone) <= len(page):
                await editor.catalog.drop(gone)
                total = ranking.total - len(gone)
                return PhrasePage(phrases=tuple(phrases), total=total, pins_lost=table.lost)
            await editor.catalog.prune()
            pruned = True

    async def wav(
        self, tenant: str, phrase: str, *, voice: str | None = None, locale: str | None = None
    ) -> bytes:
        """A 16-bit WAV file of what callers hear. Of several clips, it is the latest in use."""
        from voicecache._speech.audio.samples import to_wav
        from voicecache._speech.library.recordings import StoredRecording

        editor = self._of(tenant)
        table = await self._state.pins.read(tenant)
        target = await self._target(editor, table, phrase, voice, locale)
        rows = [target.row] if target.row else await editor.rows({comparable(target.text)})
        for row in sorted(rows, key=lambda it: (it.pinned, it.last_used, it.expires), reverse=True):
            named = row.topic == target.pin.take if target.pin else True
            covered = target.scope.covers(row.voice.voice, row.voice.locale)
            if named and covered and (clip := await editor.clip(row)):
                return to_wav(clip.audio, row.voice.format)
        pins = [target.pin] if target.pin else _pins_for(table, target)
        if pin := next((it for it in pins if it.recorded), None):
            key = recording_key(editor.catalog.tenant, pin)
            [stored] = await self._core.vault.records.read([key])
            if stored is None:
                raise StoreError(LOST_RECORDING)
            return StoredRecording.from_bytes(bytes(stored.body)).wav
        raise InputError(
            "this phrase is pinned, and no bot has rendered it yet"
            if pins
            else "the tenant shares no such phrase"
        )

    async def pin(
        self, tenant: str, *phrases: str, voice: str | None = None, locale: str | None = None
    ) -> int:
        """Declare phrases public: each is shared from its first rendering, and never expires.

        Gives how many were not pinned before.
        """
        editor = self._of(tenant)
        if len(phrases) > MAX_PINS:
            raise InputError(f"a tenant may have at most {MAX_PINS:,} pinned phrases")
        table = await self._state.pins.read(tenant)
        targets = [await self._target(editor, table, it, voice, locale) for it in phrases]
        added = await editor.pin(targets)
        await self._state.pins.make_durable()
        return added

    async def replace(
        self,
        tenant: str,
        phrase: str,
        *,
        say: str | Mapping[str, str] | None = None,
        recording: bytes | None = None,
        voice: str | None = None,
        locale: str | None = None,
    ) -> None:
        """Pin a phrase with other audio. History keeps the written text.

        `say` is what the voice is sent in its place, or maps its words to their respellings.
        `recording` is an audio file's bytes. With neither, the next call renders it anew.
        A clip's id means its own voice and locale, or those of its respelling or recording.
        """
        from voicecache._speech.library.recordings import checked_recording

        if say is not None and recording is not None:
            raise InputError("replace a phrase with a respelling or a recording, not both at once")
        editor = self._of(tenant)
        wav = None if recording is None else await asyncio.to_thread(checked_recording, recording)
        table = await self._state.pins.read(tenant)
        target = await self._target(editor, table, phrase, voice, locale)
        earlier = [target.pin] if target.pin else _pins_for(table, target)
        respelt = next((it.say for it in earlier if it.scope.covers(*target.scope)), "")
        said = "" if wav else _respelt(target.text, respelt, say)
        if target.row and target.pin and not target.pin.replaced:
            target = _clip_target(target.row)  # the pin's other voices keep their clips
        await editor.replace(target, said, wav)
        await self._changed()

    async def remove(
        self, tenant: str, phrase: str, *, voice: str | None = None, locale: str | None = None
    ) -> int:
        """Delete a phrase's clips, its pin and its recording, and count the rows that were listed.

        It is shared again once enough callers have heard a new rendering.
        """
        editor = self._of(tenant)
        table = await self._state.pins.read(tenant)
        removed = await editor.remove(await self._target(editor, table, phrase, voice, locale))
        await self._changed()
        return removed

    async def render(
        self,
        context: Context,
        synthesizer: Synthesizer,
        *,
        format: AudioFormat,
        progress: Progress | None = None,
        concurrency: int = 4,
    ) -> RenderProgress:
        """Render the pinned phrases that calls with such a context and format would lack.

        `progress` is called after each. A phrase that fails is reported, and raises nothing.
        """
        if type(concurrency) is not int or not 1 <= concurrency <= 64:
            raise InputError("concurrency must be a whole number from 1 to 64")
        lookup = self._speech._lookup(context, synthesizer, format, Sharing.TENANT, None)
        return await render_pins(lookup, synthesizer, progress, concurrency)

    async def _unpin(self, tenant: str, doomed: Callable[[Pin], bool], dry_run: bool) -> int:
        """For a purge by text."""
        count = sum(map(doomed, (await self._state.pins.read(tenant)).by_take.values()))
        return len(await self._of(tenant).unpin(doomed)) if count and not dry_run else count

    async def _tenant_purged(self, tenant: str) -> None:
        self._state.usage.forget(self._of(tenant).catalog.tenant)
        await self._state.pins.purged(tenant)

    async def _clips_purged(self, tenant: str) -> None:
        """Take the text of purged clips out of the catalog."""
        catalog = self._of(tenant).catalog
        await self._state.usage.save()
        if await catalog.prune():
            # It selects nothing, but clears SQLite's log of the rows.
            await self._core.vault.purge(Selector(catalog.tenant, BLANK), dry_run=False)

    async def _changed(self) -> None:
        self._speech._forget()
        await self._state.pins.make_durable()

    def _of(self, tenant: str) -> Editor:
        return Editor(self._core, self._state, checked_name("tenant", tenant))

    async def _target(
        self, editor: Editor, table: PinTable, phrase: str, voice: str | None, locale: str | None
    ) -> Target:
        text = checked_phrase(phrase)
        if (named := _ID.fullmatch(text)) is None:
            return Target(text, Scope.checked(voice, locale))
        if voice is not None or locale is not None:
            raise InputError("a voice or a locale goes with a phrase's text, not with its id")
        await self._state.usage.save()
        row = await editor.catalog.find(named[1])
        take = row.topic if row else named[1]
        if pin := next((it for it in table.by_take.values() if it.take.startswith(take)), None):
            return Target(pin.text, pin.scope, pin, row)
        if row is None or row.pinned:
            raise InputError("the tenant has no phrase with this id: list them again")
        return _clip_target(row)

    async def _checked(
        self, editor: Editor, table: PinTable, page: list[Row | Pin]
    ) -> tuple[list[ListedPhrase], list[Row]]:
        """The phrases of a page whose audio the store still has, and the other rows."""
        phrases, gone, tenant = [], [], editor.catalog.tenant
        for at in range(0, len(page), _CHECKED):
            part = page[at : at + _CHECKED]
            pins = [table.by_take.get(it.topic) if isinstance(it, Row) else it for it in part]
            keys = [it.key(tenant) for it in part if isinstance(it, Row)]
            keys += [recording_key(tenant, pin) for pin in pins if pin and pin.recorded]
            present = dict(zip(keys, await self._core.vault.records.present(keys), strict=True))
            for item, pin in zip(part, pins, strict=True):
                row = item if isinstance(item, Row) else None
                if row is not None and not present[row.key(tenant)]:
                    gone.append(row)
                else:
                    lost = pin is not None and not present.get(recording_key(tenant, pin), True)
                    phrases.append(listed(row, pin, lost=lost))
        return phrases, gone


def _clip_target(row: Row) -> Target:
    return Target(row.text, Scope(row.voice.voice, row.voice.locale), None, row)


def _pins_for(table: PinTable, target: Target) -> list[Pin]:
    """The pins of the text that hold in any of the target's voices, the narrowest first."""
    text, (voice, locale) = comparable(target.text), target.scope
    pins = [
        pin
        for (name, scope), pin in table.named().items()
        if name == text and scope.covers(voice or scope.voice, locale or scope.locale)
    ]
    return sorted(pins, key=lambda pin: (pin.voice is None, pin.locale is None))


def _respelt(text: str, earlier: str, say: str | Mapping[str, str] | None) -> str:
    """What the voice is to be sent, or nothing if that is the text. Words add to `earlier`."""
    if isinstance(say, Mapping):
        words = {checked_phrase(word): checked_phrase(said) for word, said in say.items()}
        # Other scripts may have no spaces between words.
        patterns = {
            word: rf"(?<![^\W\u0e00-\uffff]){re.escape(word)}(?![^\W\u0e00-\uffff])"
            for word in words
        }
        base = (
            earlier if earlier and all(re.search(it, earlier) for it in patterns.values()) else text
        )
        if not (words and all(re.search(it, base) for it in patterns.values())):
            raise InputError("each word to respell must be in the phrase, in the same letter case")
        longest_first = sorted(words, key=len, reverse=True)
        say = re.sub("|".join(patterns[it] for it in longest_first), lambda it: words[it[0]], base)
    said = earlier if say is None else checked_phrase(say)
    return "" if said == text else said
