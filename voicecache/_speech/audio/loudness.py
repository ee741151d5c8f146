"""Where audio holds speech, and where it pauses."""

import numpy as np
from numpy.typing import NDArray

from voicecache._speech.audio import samples
from voicecache.ports import AudioFormat

#: In seconds. Each level is measured over two hops.
HOP = 0.005
#: As shares of the usual level: speech is within 20 dB of it, and a pause 24 dB under it.
_SPEECH, _PAUSE = 0.1, 0.06
#: -54 dB of full scale, and the level that zero bytes have in mu-law.
_FAINTEST, _LOUDEST = 64.0, 32000.0


class Loudness:
    def __init__(self, audio: bytes, format: AudioFormat) -> None:
        self.seconds = len(audio) / format.bytes_per_second
        power = np.square(samples.signal(audio, format)) if audio else np.zeros(1)
        hops = np.rint(np.arange(max(1, int(self.seconds / HOP))) * HOP * format.rate).astype(int)
        means = np.add.reduceat(power, hops) / np.diff(hops, append=len(power))
        #: Level `n` is centred on `n * HOP` seconds.
        self.levels = np.sqrt((means + np.concatenate((means[:1], means[:-1]))) / 2)
        sound = np.sort(self.levels[(self.levels > _FAINTEST) & (self.levels < _LOUDEST)])
        #: The level of a vowel. Infinite if there is no sound.
        self.usual = float(sound[len(sound) * 9 // 10]) if len(sound) else np.inf
        self.speech = self.levels > _SPEECH * self.usual
        self.quiet = self.levels <= _PAUSE * self.usual

    def during(self, start: float, end: float) -> slice:
        """The levels between two times. It holds at least one, unless they are past the end."""
        first = max(0, round(start / HOP))
        return slice(first, max(first, round(end / HOP)) + 1)

    def pauses(self) -> NDArray[np.float64]:
        """The start and end of each stretch of quiet that has sound on both sides."""
        runs = stretches(self.quiet)
        return runs[(runs[:, 0] > 0) & (runs[:, 1] < (len(self.levels) - 1.5) * HOP)]


def stretches(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each run of true levels, the times of its first and its last."""
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return np.asarray((runs - (0, 1)) * HOP, np.float64)
