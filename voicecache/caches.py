"""What the caches take and return when you use them without the conversation controller.

You get these objects from a `VoiceCache`. Only `Question` is yours to construct.
"""

from voicecache._caches.pieces import Piece
from voicecache._caches.responses import Question, ResponseCache, Step
from voicecache._caches.speech import SpeechCache, Utterance
from voicecache._caches.tool_results import ReadResult, ToolCache, Write, WriteResult
from voicecache._gate import Gate

__all__ = [
    "Gate",
    "Piece",
    "Question",
    "ReadResult",
    "ResponseCache",
    "SpeechCache",
    "Step",
    "ToolCache",
    "Utterance",
    "Write",
    "WriteResult",
]
