"""A clip's request in the parts that the cause of a miss can name."""

from collections.abc import Mapping

from voicecache._fills.requests import speech_parts
from voicecache._fills.traces import Request
from voicecache._model.context import Context
from voicecache._speech.text.normalisation import fold
from voicecache.ports import AudioFormat


def clip_parts(
    context: Context,
    text: str,
    options: Mapping[str, object] | None,
    revision: str,
    format: AudioFormat,
) -> Request:
    about = fold(text, "en")  # in one way, so that it is recognized in another locale
    rate = format.rate, format.encoding
    return speech_parts(context, about, options or {}, rate=rate, revision=revision)
