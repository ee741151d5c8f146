"""The three caches and the gate inside a LiveKit Agents session. Needs the extra `livekit`."""

from voicecache.runtimes._extras import require

require("livekit", "livekit-agents", tested=(1, 8))

from voicecache._call.tools import idempotency_key  # noqa: E402
from voicecache.runtimes.livekit._call import CachedCall  # noqa: E402
from voicecache.runtimes.livekit._pinned import render_pinned  # noqa: E402
from voicecache.runtimes.livekit._synthesizer import PluginSynthesizer  # noqa: E402

__all__ = ["CachedCall", "PluginSynthesizer", "idempotency_key", "render_pinned"]
