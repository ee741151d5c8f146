"""The semantic tier: `VoiceCache(answers=Answers(...))`. It needs the `semantic` extra."""

from voicecache._answers.embedder import Embedder, OnnxEmbedder
from voicecache._answers.options import Answers, Approved, Match

__all__ = ["Answers", "Approved", "Embedder", "Match", "OnnxEmbedder"]
