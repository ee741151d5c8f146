"""Renders a tenant's pinned phrases with a LiveKit plugin, outside any call."""

from collections.abc import Callable
from typing import Any

from livekit.agents.tts import TTS
from livekit.agents.utils import http_context

from voicecache import Context, InputError, VoiceCache
from voicecache._call.opening import held_open
from voicecache._model.context import checked_name
from voicecache.caches import RenderProgress
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes.livekit._options import Options
from voicecache.runtimes.livekit._synthesizer import Voice
from voicecache.runtimes.livekit._tts import CachedVoicePlugin


async def render_pinned(
    cache: VoiceCache,
    context: Context,
    service: TTS[Any],
    *,
    revision: str,
    options: Options | None = None,
    progress: Callable[[RenderProgress], object] | None = None,
) -> RenderProgress:
    """Render the pinned phrases that calls would lack. `progress` is called after each.

    Make `service` as a call does, but give it to none. `revision` and `options` are those of
    `call.tts`. Of `context`, the tenant, locale, voice, its settings and policy revision count.
    """
    if not isinstance(service, TTS) or isinstance(service, CachedVoicePlugin):
        raise InputError("service must be a LiveKit TTS plugin that is not wrapped yet")
    # Outside a job, a plugin finds no HTTP session. A voice looks for one as it is made.
    async with held_open(cache), http_context.open():
        try:
            voice = Voice(service, checked_name("revision", revision), options)
        except Unreadable as why:
            raise InputError(f"{service.label} cannot be cached: {why}") from None
        return await cache.phrases.render(context, voice, format=voice.format, progress=progress)
