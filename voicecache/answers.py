"""The semantic tier: `VoiceCache(answers=Answers(...))`. It needs the `semantic` extra."""

from voicecache._responses.semantic.embedder import Embedder, OnnxEmbedder
from voicecache._responses.semantic.options import Answers, Approved, Match

__all__ = ["Answers", "Approved", "Embedder", "Match", "OnnxEmbedder"]
