"""Ready-made models and voices."""

from voicecache.providers._openai import OpenAIChat, OpenAISpeech
from voicecache.providers._piper import Piper

__all__ = ["OpenAIChat", "OpenAISpeech", "Piper"]
