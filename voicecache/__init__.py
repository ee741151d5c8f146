"""Response, speech and tool caches for voice agents, safe under barge-in and revocation."""

from voicecache._cache.voice_cache import VoiceCache
from voicecache._call.ahead.report import AheadReport
from voicecache._call.reply import Part
from voicecache._conversation.agent import Agent
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.tool import Tool
from voicecache._conversation.turn import Turn, TurnResult
from voicecache._fills.savings import Savings
from voicecache._model.authority import AllowAll, LeasedAuthority
from voicecache._model.context import Context
from voicecache._model.errors import (
    InputError,
    MissingExtraError,
    ProviderError,
    Refused,
    StoreError,
    VoiceCacheError,
    WriteRejected,
)
from voicecache._model.events import Event
from voicecache._model.outcomes import (
    Cause,
    Lookup,
    Outcome,
    Sharing,
    Source,
    Verdict,
    WriteOutcome,
)
from voicecache._model.settings import Settings
from voicecache.ports import AudioFormat

__all__ = [
    "Agent",
    "AheadReport",
    "AllowAll",
    "AudioFormat",
    "Cause",
    "Context",
    "Conversation",
    "Event",
    "InputError",
    "LeasedAuthority",
    "Lookup",
    "MissingExtraError",
    "Outcome",
    "Part",
    "ProviderError",
    "Refused",
    "Savings",
    "Settings",
    "Sharing",
    "Source",
    "StoreError",
    "Tool",
    "Turn",
    "TurnResult",
    "Verdict",
    "VoiceCache",
    "VoiceCacheError",
    "WriteOutcome",
    "WriteRejected",
]
