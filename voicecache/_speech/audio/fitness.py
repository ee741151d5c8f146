"""Whether audio can be all of its text, and nothing else. What cannot is spoken but not stored."""

import unicodedata
from collections.abc import Mapping

import numpy as np

from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.loudness import Loudness, stretches
from voicecache._speech.text.markup import TAG, without_tags
from voicecache.ports import AudioFormat

#: The names that vendors give to a factor on the speed of speech.
_SPEED = ("speed", "speaking_rate", "speakingRate", "rate", "pace")

# In seconds, at normal speed.
#: What a letter usually takes.
_LETTER = 0.065
#: No voice gets through a word faster on average, but a text's faint ends may go unmeasured.
_WORD, _ENDS = 0.098, 0.075
#: The longest silence, and the time that any text may take on top of its own.
_SILENCE = 2.5
#: What a tag may add, as a pause or a sound.
_TAG = 10.0

#: As shares of the usual time: the most, and the least for audio that stops in mid-sound.
_SLOWEST, _BROKEN_OFF = 4.0, 0.45


def usual_seconds(text: str) -> float:
    """Roughly how long plain text takes to say. A digit or an ideograph is a syllable or more."""
    letters = sum(
        3 if it.isdigit() or unicodedata.east_asian_width(it) == "W" else it.isalpha()
        for it in text
    )
    return _LETTER * (letters + len(text.split()))


def speed_in(settings: Mapping[str, object]) -> float:
    """How many times faster than normal a request's settings ask the voice to speak."""
    factors = {
        name: float(it)
        for name in (*_SPEED, "length_scale")
        if isinstance(it := settings.get(name), int | float) and 0.1 <= it <= 10
    }
    return next((factors[it] for it in _SPEED if it in factors), 1 / factors.get("length_scale", 1))


def fit_to_store(clip: Clip, text: str, format: AudioFormat, speed: float = 1.0) -> bool:
    """False for silence, and for audio that is far too short or too long for the text."""
    sound, words = Loudness(clip.audio, format), without_tags(text)
    if not len(speech := stretches(sound.speech)):
        return False
    usual, tags = usual_seconds(words), len(TAG.findall(text))
    # A setting only widens the limits, since a vendor may ignore it.
    slow, fast = min(speed, 1.0), max(speed, 1.0)
    # A code is spelled out and a symbol has a name, so every character is given time.
    most = _SLOWEST * max(usual, _LETTER * len(words)) + _SILENCE + _TAG * tags
    silence = np.diff(stretches(sound.quiet)).max(initial=0)
    if sound.seconds > most / slow or silence > (_SILENCE + _TAG * tags) / slow:
        return False
    spoken = speech[-1, 1] - speech[0, 0]
    count = sum(any(map(str.isalnum, word)) for word in words.split())
    ideographs = sum(it.isalpha() and unicodedata.east_asian_width(it) == "W" for it in words)
    if spoken + _ENDS < max(_WORD * max(count, ideographs / 2), usual / 12) / fast:
        return False
    # Speech dies away. Sound that is still level at the very end was probably broken off.
    abrupt = sound.speech[-1] and sound.levels[-1] > 0.75 * sound.levels[-4:].max()
    if abrupt and spoken < _BROKEN_OFF * usual / fast:
        return False
    return not _stops_early(clip, words, speech[-1, 1])


def _stops_early(clip: Clip, text: str, end: float) -> bool:
    """Whether the speech ends with a timed word, although the text goes on."""
    if not clip.marks:
        return False
    last = clip.marks[-1]
    return end <= last.end + _LETTER and any(map(str.isalnum, text[last.offset :]))
