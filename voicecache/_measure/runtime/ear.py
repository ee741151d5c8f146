"""The caller's ear: it plays audio as it arrives, and knows when there was sound."""

import asyncio

import numpy as np

#: What Pipecat and LiveKit send by default.
RATE = 24000
_BLOCK = RATE // 200
_AUDIBLE = 100


class Ear:
    def __init__(self) -> None:
        #: When the audio so far will have played, on the loop's clock.
        self.busy_until = 0.0
        self._runs: list[tuple[float, bytearray]] = []

    def play(self, audio: bytes) -> None:
        now = asyncio.get_running_loop().time()
        if now > self.busy_until or not self._runs:
            self.busy_until = max(now, self.busy_until)
            self._runs.append((self.busy_until, bytearray()))
        self._runs[-1][1].extend(audio)
        self.busy_until += len(audio) / 2 / RATE

    def take_sounds(self) -> list[tuple[float, float]]:
        """The start and end of each stretch of sound since this was last called, to 5 ms."""
        sounds: list[tuple[float, float]] = []
        for start, audio in self._runs:
            samples = np.frombuffer(audio, "<i2", len(audio) // 2 // _BLOCK * _BLOCK)
            audible = np.abs(samples.reshape(-1, _BLOCK)).max(axis=1, initial=0) > _AUDIBLE
            edges = np.flatnonzero(np.diff(audible, prepend=False, append=False))
            times = (start + edges * _BLOCK / RATE).tolist()
            sounds += zip(times[::2], times[1::2], strict=True)
        self._runs.clear()
        return sounds
