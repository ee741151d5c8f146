"""Audio that says where it came from, through gain, trimming, short fades and mu-law.

A word is a row of 10 ms ticks at 8 kHz. The signs of a tick's samples spell a start marker, the
word's serial number and the tick's place. The first and the last 10 ms spell nothing: each is half
silence and half tone, which a join is free to fade.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from voicecache.ports import AudioFormat

RATE = 8000
_START = "0" + "1" * 14 + "0"
# Each bit is a pair of opposite signs, so that the marker cannot occur among them.
_TICK = re.compile(f"{_START}([01]{{64}})".encode())
_NEGATIVE = {"pcm16": b"0" * 128 + b"1" * 128, "mulaw": b"1" * 128 + b"0" * 128}
_PAIRS = str.maketrans({"0": "01", "1": "10"})
_LEVELS = (4000, 6000, 9000)


def ticks_in(seconds: float) -> int:
    """The ticks of a word that carry its number."""
    return round(seconds * 100) - 2


@lru_cache(maxsize=1024)
def word(serial: int, ticks: int, level: int, rate: int) -> bytes:
    """16-bit PCM at a multiple of `RATE`. `level` picks one of a few loudnesses."""
    body = "".join(_START + f"{serial << 4 | tick:032b}".translate(_PAIRS) for tick in range(ticks))
    tone, peak = "01" * 20, _LEVELS[level % len(_LEVELS)]
    values = {"0": peak, "1": -peak, " ": 0}
    samples = {
        sign: value.to_bytes(2, "little", signed=True) * (rate // RATE)
        for sign, value in values.items()
    }
    return b"".join(map(samples.__getitem__, " " * 40 + tone + body + tone + " " * 40))


def read(audio: bytes, format: AudioFormat) -> Iterator[tuple[int, int, int]]:
    """Each tick's word, its place in that word, and the offset in bytes at which it ends."""
    width = format.sample_bytes * format.rate // RATE
    for tick in _TICK.finditer(audio[width - 1 :: width].translate(_NEGATIVE[format.encoding])):
        number = int(tick[1][::2], 2)
        yield number >> 4, number & 15, tick.end() * width
