"""A hum with the rhythm of speech: about 170 words a minute, dips between words, and pauses."""

import functools
import zlib
from collections.abc import Iterator

import numpy as np

_PAUSES = {",": 0.16, ";": 0.2, ":": 0.2, ".": 0.3, "?": 0.3, "!": 0.3}
#: At each edge of a word, the time for which it is silent, and then the time to full loudness.
_DIP_SECONDS = 0.008
_RAMP_SECONDS = 0.03


def hummed(text: str, rate: int) -> Iterator[tuple[str, bytes]]:
    """Each word with its 16-bit audio. A pause has "" for its word."""
    for word in text.split():
        yield word, _word("".join(filter(str.isalnum, word.casefold())), rate)
        if pause := _PAUSES.get(word.rstrip("\"')”’*")[-1:]):
            yield "", bytes(2 * round(pause * rate))


@functools.lru_cache(maxsize=2048)
def _word(letters: str, rate: int) -> bytes:
    """Digits take longer to say than letters. A word without either is a moment of silence."""
    if not letters:
        return bytes(2 * (rate // 50))
    seconds = 0.1 + sum(0.25 if it.isdigit() else 0.045 for it in letters)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * (150 + zlib.crc32(letters.encode()) % 30) * time
    rise = (np.minimum(time, time[::-1]) - _DIP_SECONDS) / _RAMP_SECONDS
    loudness = 6000 * np.clip(rise, 0, 1)
    samples: bytes = (loudness * (np.sin(phase) + np.sin(2 * phase) / 2)).astype("<i2").tobytes()
    return samples
