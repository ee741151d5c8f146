"""What the caches take and return when you use them without the conversation controller.

You get these objects from a `VoiceCache`. Only `Question` is yours to construct.
"""

from voicecache._archive.report import ArchiveReport
from voicecache._model.gate import Gate
from voicecache._responses.cache import Question, ResponseCache, Step
from voicecache._speech.cache import SpeechCache, Utterance
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.library.search import ListedPhrase, PhrasePage
from voicecache._speech.library.startup import RenderProgress
from voicecache._speech.pieces import Piece
from voicecache._tools.cache import ReadResult, ToolCache, Write, WriteResult

__all__ = [
    "ArchiveReport",
    "Gate",
    "ListedPhrase",
    "PhraseLibrary",
    "PhrasePage",
    "Piece",
    "Question",
    "ReadResult",
    "RenderProgress",
    "ResponseCache",
    "SpeechCache",
    "Step",
    "ToolCache",
    "Utterance",
    "Write",
    "WriteResult",
]
