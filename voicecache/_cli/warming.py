"""Rendering phrases ahead of the first call, and checking that the store really holds them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from voicecache._cache.voice_cache import VoiceCache
from voicecache._cli.administration import administered, sharing_is_on
from voicecache._config import Config
from voicecache._config.factories import load_synthesizer
from voicecache._model.context import Context
from voicecache._model.errors import InputError, ProviderError, StoreError, VoiceCacheError
from voicecache._model.events import Event
from voicecache._model.outcomes import Lookup, Sharing, Source
from voicecache._speech.library.startup import MAX_FAILURES_IN_A_ROW
from voicecache.ports import Audio, AudioFormat, SpeechRequest, Synthesizer

#: A phrase in one format.
WarmedClip = tuple[str, AudioFormat]
#: Unless `speech_ttl` is set. After jitter it is still over 90 days.
WARMED_LIFE = 100 * 86400
NOT_FOR_RUNTIMES = (
    "Pipecat and LiveKit bots cannot use warmed speech, as only a bot knows its vendor's settings: "
    "for them, run `voicecache phrases pin`"
)


@dataclass(slots=True, kw_only=True)
class Warmed:
    present: int = 0
    characters: int = 0
    missing: list[WarmedClip] = field(default_factory=list)
    #: Why the synthesizer failed, for those of the missing where it did.
    causes: dict[WarmedClip, str] = field(default_factory=dict)


class _Absent:
    """Has a synthesizer's keys and renders nothing, to find out what is stored at no cost."""

    def __init__(self, synthesizer: Synthesizer) -> None:
        self.revision = synthesizer.revision
        self.word_times = synthesizer.word_times

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio]:
        raise ProviderError("not stored")


class Warming:
    def __init__(self, context: Context, clips: Sequence[WarmedClip], concurrency: int) -> None:
        self._context = context
        self._clips = clips
        self._concurrency = concurrency
        self._warmed = Warmed()
        self._store_failed = False

    async def run(self, config: Config, factory: str | None) -> Warmed:
        warmed = self._warmed
        if "speech_ttl" not in config.cache.model_fields_set:
            config = config.with_settings(speech_ttl=WARMED_LIFE)
        async with (
            _synthesizer(config, factory) as synthesizer,
            administered(config, create=True, on_event=self._watch) as cache,
            cache._core.vault.pinning(),
        ):
            if not (config.cache.sharing and await sharing_is_on(cache)):
                raise InputError("sharing is switched off, so no caller could use warmed speech")
            absent, cache.speech._library.usage.counting = _Absent(synthesizer), False
            warmed.missing = list(await self._speak_all(cache, absent, self._clips))
            warmed.present = len(self._clips) - len(warmed.missing)
            # Without word times a sentence is stored whole. If another phrase then stores one of
            # its clauses, a call looks for the rest alone, so that needs a second round.
            for _ in range(1 if synthesizer.word_times else 2):
                if wanted := [clip for clip in warmed.missing if clip not in warmed.causes]:
                    warmed.causes |= await self._speak_all(cache, synthesizer, wanted)
                    warmed.missing = list(await self._speak_all(cache, absent, self._clips))
        return warmed

    def _watch(self, event: Event) -> None:
        if event.name == "use" and event.outcome == Source.COMPUTED:
            self._warmed.characters += event.amount
        self._store_failed |= event.outcome == Lookup.UNAVAILABLE

    async def _speak_all(
        self, cache: VoiceCache, synthesizer: Synthesizer, clips: Sequence[WarmedClip]
    ) -> dict[WarmedClip, str]:
        """Why each clip that could not be spoken failed. It stops spending once nothing works."""
        queue, causes, in_a_row = iter(clips), {}, 0

        async def work() -> None:
            nonlocal in_a_row
            for clip in queue:
                if self._store_failed or in_a_row >= MAX_FAILURES_IN_A_ROW:
                    return
                try:
                    await self._speak(cache, synthesizer, clip)
                    in_a_row = 0
                except Exception as error:
                    ours = isinstance(error, VoiceCacheError)
                    causes[clip] = str(error) if ours else type(error).__name__
                    in_a_row += not isinstance(synthesizer, _Absent)

        await asyncio.gather(*(work() for _ in range(self._concurrency)))
        await cache.flush()
        if self._store_failed:
            raise StoreError("the store failed, so warming stopped; run it again to go on")
        if in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise ProviderError(f"the synthesizer keeps failing: {[*causes.values()][-1]}")
        return {clip: causes[clip] for clip in clips if clip in causes}

    async def _speak(self, cache: VoiceCache, synthesizer: Synthesizer, clip: WarmedClip) -> None:
        async with cache.speech.speak(
            self._context, synthesizer, clip[0], format=clip[1], sharing=Sharing.TENANT
        ) as utterance:
            async for piece in utterance:
                async for _ in piece:
                    pass


@asynccontextmanager
async def _synthesizer(config: Config, factory: str | None) -> AsyncIterator[Synthesizer]:
    async with AsyncExitStack() as stack:
        if factory is not None:
            made = await load_synthesizer("--synthesizer", factory, Path.cwd(), stack)
        elif config.speech is not None:
            made = await stack.enter_async_context(config.speech.open())
        else:
            needed = "warming needs a [speech] table in the configuration, or --synthesizer"
            raise InputError(f"{needed}. {NOT_FOR_RUNTIMES}")
        yield made
