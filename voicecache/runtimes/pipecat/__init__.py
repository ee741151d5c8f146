"""The three caches and the gate inside a Pipecat pipeline. See docs/pipecat.md."""

from voicecache.runtimes._extras import require

require("pipecat", "pipecat-ai", tested=(1, 15))

from voicecache._call.tools import idempotency_key  # noqa: E402
from voicecache.runtimes.pipecat._call import CachedCall  # noqa: E402
from voicecache.runtimes.pipecat._pinned import render_pinned  # noqa: E402

__all__ = ["CachedCall", "idempotency_key", "render_pinned"]
