"""Renders every pinned phrase in one voice, so that no caller waits for a first rendering."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from voicecache._model.errors import ProviderError, StoreError, VoiceCacheError
from voicecache._model.events import logger
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.pin_store import LOST_ADVICE
from voicecache._speech.library.pinned import LOST_RECORDING, PinnedSpeech
from voicecache._speech.library.pins import Pin
from voicecache._speech.lookup import SpeechLookup
from voicecache._storage.vault import Entry
from voicecache.ports import Synthesizer

MAX_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class RenderProgress:
    """How far the rendering of a tenant's pinned phrases has come."""

    total: int
    rendered: int = 0
    #: Those that the store already had.
    present: int = 0
    #: From a phrase to why it has no audio. A call that says it tries again.
    failed: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def done(self) -> int:
        return self.rendered + self.present + len(self.failed)

    def __str__(self) -> str:
        return (
            f"{self.done:,} of {self.total:,} pinned phrases: {self.rendered:,} rendered, "
            f"{self.present:,} already there, {len(self.failed):,} failed"
        )


Progress = Callable[[RenderProgress], object]


async def render_pins(
    lookup: SpeechLookup, synthesizer: Synthesizer, progress: Progress | None, concurrency: int
) -> RenderProgress:
    core, context = lookup.core, lookup.context
    table = await lookup.library.pins.read(context.tenant)
    pins = list(table.of(context.voice, context.locale).pins.values())
    state, waiting, in_a_row = RenderProgress(total=len(pins)), iter(pins), 0
    obstacle = LOST_ADVICE if table.lost else ""
    if not core.settings.sharing or core.vault.journal.switched_off:
        obstacle = "sharing is switched off"

    async def work() -> None:
        nonlocal state, obstacle, in_a_row
        while not obstacle and (pin := next(waiting, None)):
            try:
                rendered = await _make_ready(lookup, synthesizer, pin)
            except Exception as error:
                why = str(error) if isinstance(error, VoiceCacheError) else type(error).__name__
                state = replace(state, failed={**state.failed, pin.text: why})
                if (in_a_row := in_a_row + 1) >= MAX_FAILURES_IN_A_ROW:
                    obstacle = f"not tried, after {in_a_row} failures in a row"
            else:
                in_a_row *= not rendered
                counts = state.rendered + rendered, state.present + (not rendered)
                state = replace(state, rendered=counts[0], present=counts[1])
            if progress is not None:
                progress(state)

    workers = [asyncio.create_task(work()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    await lookup.library.usage.save()
    state = replace(state, failed={**state.failed, **{pin.text: obstacle for pin in waiting}})
    if state.failed or table.lost:
        logger.warning("%s (%s)", state, next(iter(state.failed.values()), obstacle))
    return state


async def _make_ready(lookup: SpeechLookup, synthesizer: Synthesizer, pin: Pin) -> bool:
    """Whether it had to be rendered."""
    speech, records = PinnedSpeech(lookup, pin), lookup.core.vault.records
    [stored] = await records.read([speech.key])
    if stored is not None:  # the catalog is not kept through a restart of Redis
        speech.add_to_catalog(Entry(Clip.from_bytes(stored.body), stored.created, stored.expires))
        return False
    clip = await (
        speech.convert() if pin.recorded else _synthesized(speech, lookup, synthesizer, pin)
    )
    if clip is None:
        raise StoreError(LOST_RECORDING)
    await speech.keep(clip)
    return True


async def _synthesized(
    speech: PinnedSpeech, lookup: SpeechLookup, synthesizer: Synthesizer, pin: Pin
) -> Clip:
    # These load numpy, which `import voicecache` should not pay for.
    from voicecache._speech.recording import as_clip
    from voicecache._speech.rendering import Rendering, speech_request

    passage, request = speech.unrendered(pin.text), speech_request(lookup, pin.say or pin.text)
    job = Rendering(lookup, synthesizer, request, passage).job(True, None)
    reader = lookup.core.fills.open(job, None)
    try:
        while await reader.next() is not None:
            pass
    finally:
        reader.close()
    if not (reader.fill.done and reader.fill.done.storable):
        raise ProviderError("the synthesizer's audio is unfit to store")
    return as_clip(reader.fill.items)
