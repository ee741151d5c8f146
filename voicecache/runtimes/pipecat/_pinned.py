"""Renders a tenant's pinned phrases with a Pipecat service, in a pipeline of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.services.tts_service import TTSService
from pipecat.workers.runner import WorkerRunner

from voicecache import AllowAll, AudioFormat, Context, InputError, ProviderError, VoiceCache
from voicecache._call.opening import held_open
from voicecache.caches import RenderProgress
from voicecache.runtimes.pipecat._call import CachedCall
from voicecache.runtimes.pipecat._speech import CachedTTS
from voicecache.runtimes.pipecat._vendors import obstacle


async def render_pinned(
    cache: VoiceCache,
    context: Context,
    service: TTSService,
    *,
    revision: str,
    sample_rate: int = 24000,
    progress: Callable[[RenderProgress], object] | None = None,
) -> RenderProgress:
    """Render the pinned phrases that calls would lack. `progress` is called after each.

    Make `service` as a call does: this uses it up. `revision` is that of `call.tts`, and
    `sample_rate` the calls' `audio_out_sample_rate`. Of `context`, the tenant, locale, voice, its
    settings and policy revision count.
    """
    params = PipelineParams(audio_out_sample_rate=AudioFormat(sample_rate).rate)
    async with held_open(cache), CachedCall(cache, context, authority=AllowAll()) as call:
        call.tts(service, revision=revision)
        if not isinstance(service, CachedTTS):
            raise InputError(f"{type(service).__name__} cannot be cached: {obstacle(service)}")
        async with _running(service, params):
            voice, format = service._cached.voices.current(quiet=True), service.sample_rate
            # A service takes one request at a time.
            return await cache.phrases.render(
                context, voice, format=AudioFormat(format), progress=progress, concurrency=1
            )


@asynccontextmanager
async def _running(service: TTSService, params: PipelineParams) -> AsyncIterator[None]:
    worker = PipelineWorker(
        Pipeline([service]), params=params, enable_rtvi=False, cancel_on_idle_timeout=False
    )
    started = asyncio.get_running_loop().create_future()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set_result(None))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run = asyncio.create_task(runner.run())
    try:
        await asyncio.wait([started, run], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise ProviderError("the TTS service did not start") from run.exception()
        yield
    finally:
        if not run.done():
            await worker.cancel()
            await asyncio.wait([run])
