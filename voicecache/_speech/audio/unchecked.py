"""Clips that were stored before cuts were checked. Only the uncut and the public are served."""

import re

from voicecache._speech.audio.clip import Clip, is_checked
from voicecache._speech.text.markup import without_tags
from voicecache.ports import AudioFormat

_SENTENCE_END = re.compile(r"(?:[^\W_]|(?<!\.)\.|[!?。！？।؟])[\s\"'”’»)]*\Z")


def read_clip(
    text: str, format: AudioFormat, data: bytes | memoryview, *, public: bool = False
) -> Clip:
    """Raises `ValueError` for a clip that may hold other words. An opening's `text` is empty.

    A `public` clip was cut from text that held nobody's private words, so it may be a clause.
    """
    clip = Clip.from_bytes(data)
    if not (is_checked(data) or _is_safe(clip, without_tags(text), format, public)):
        raise ValueError("the clip was cut by word times that nothing checked")
    return clip


def _is_safe(clip: Clip, text: str, format: AudioFormat, public: bool) -> bool:
    # These load numpy, which `import voicecache` should not pay for.
    from voicecache._speech.audio.cuts import Timing
    from voicecache._speech.audio.loudness import Loudness

    if not text.strip() or not Loudness(clip.audio, format).speech.any():
        return False
    if not clip.marks or any(map(str.isalnum, text[clip.marks[-1].offset :])):
        return True  # nothing was cut without a time for each word
    # A sentence's last clause can have the same key as a sentence, so its times must fit too.
    is_sentence = not text.lstrip()[0].islower() and _SENTENCE_END.search(text) is not None
    return (is_sentence or public) and Timing(clip, text, format).is_borne_out
