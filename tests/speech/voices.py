"""A voice that behaves like a real one where joins care: pauses, pitch, level and uneven words."""

import asyncio
import zlib

import numpy as np

from voicecache._speech.audio import samples
from voicecache.ports import Audio, Done, Word


class Humming:
    """Hums each word. Its length varies with the sentence unless the voice is `steady`."""

    revision = "humming"
    word_times = True
    #: The words before which the sound dips.
    dips = slice(3, None)

    def __init__(self, *, pitch=200, level=6000, edge=0.03, pause=0.2, steady=False, delay=0.2):
        self.pitch, self.level, self.edge, self.pause = pitch, level, edge, pause
        self.steady, self.delay = steady, delay

    async def synthesize(self, request):
        await asyncio.sleep(self.delay)
        rate, at, sounding = request.format.rate, self.edge, []
        for word in request.text.split():
            uneven = 0 if self.steady else zlib.crc32((word + request.text).encode()) % 50 / 1000
            sounding.append(Word(word, at, at + 0.25 + uneven))
            at = sounding[-1].end + (self.pause if word.endswith(",") else 0)
            yield sounding[-1]
        times = np.arange(round((sounding[-1].end + self.edge) * rate)) / rate
        on = sum((times >= word.start) & (times < word.end) for word in sounding)
        for word in sounding[self.dips]:
            on = on * np.where(abs(times - word.start - 0.006) < 0.01, 0.2, 1)
        hum = sum(np.sin(2 * np.pi * self.pitch * n * times) / n for n in (1, 2, 3))
        yield Audio(samples.audio(self.level * on * hum, request.format), request.format)
        yield Done()


def signal(frames, format):
    return samples.signal(b"".join(frames), format)


def longest_silence(sound, format):
    """In seconds, between the first and the last sound."""
    return np.diff(np.flatnonzero(abs(sound) > 100)).max() / format.rate


def decibels(sound):
    return 10 * np.log10(np.mean(sound[abs(sound) > 100] ** 2))


def pitches(sound, format):
    """Of a hum, in semitones, for each of its periods."""
    rising = np.flatnonzero((sound[:-1] < 0) & (sound[1:] >= 0))
    crossings = rising + sound[rising] / (sound[rising] - sound[rising + 1])
    return 12 * np.log2(format.rate / np.diff(crossings))
