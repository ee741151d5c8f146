"""Speech that a test can read back: each word of each voice is a tone of its own pitch."""

import itertools
import re

import numpy as np

LOWEST, STEP, HIGHEST = 300, 20, 3300  # hertz, inside the telephone band
GAP = 0.01  # seconds of silence on each side of a tone


def words(text):
    """A text as `Tones.decode` gives it back: lower case, without markup or punctuation."""
    bare = (re.sub(r"\W", "", word).lower() for word in re.sub(r"<[^>]*>", "", text).split())
    return [word for word in bare if word]


class Tones:
    def __init__(self):
        self._said = []

    def render(self, voice, word, rate, seconds):
        """One word as 16-bit PCM. What has no letters or digits is silence."""
        samples = np.zeros(round(rate * seconds))
        if bare := words(word):
            if (voice, bare[0]) not in self._said:
                self._said.append((voice, bare[0]))
            pitch = LOWEST + STEP * self._said.index((voice, bare[0]))
            assert pitch <= HIGHEST, "too many distinct words for one emulator"
            gap = round(rate * GAP)
            time = np.arange(len(samples) - 2 * gap) / rate
            ramp = np.minimum(1, np.minimum(time, time[::-1]) / 0.003)
            samples[gap:-gap] = 9000 * ramp * np.sin(2 * np.pi * pitch * time)
        return samples.astype("<i2").tobytes()

    def decode(self, pcm, rate):
        """The (voice, word) of every tone that lasts about 40 ms or more. "?" is an unknown one."""
        samples = np.frombuffer(pcm, "<i2").astype(np.float32)
        size, hop = rate // 50 // 2 * 2, rate // 200
        if len(samples) < size:
            return []
        frames = np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]
        halves = np.sqrt((frames.reshape(len(frames), 2, -1) ** 2).mean(axis=2))
        steady = (halves.min(axis=1) > 200) & (halves.min(axis=1) > 0.6 * halves.max(axis=1))
        peaks = np.abs(np.fft.rfft(frames * np.hanning(size), rate // 5)).argmax(axis=1) * 5
        slots = np.rint((peaks - LOWEST) / STEP).astype(int).tolist()
        runs = itertools.groupby(s if ok else None for s, ok in zip(slots, steady, strict=True))
        return [
            self._said[slot] if 0 <= slot < len(self._said) else ("?", "?")
            for slot, run in runs
            if slot is not None and len(list(run)) >= 5
        ]
