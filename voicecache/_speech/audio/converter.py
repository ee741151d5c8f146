"""Turns a synthesizer's chunks, as they come, into whole samples in the sink's format."""

import numpy as np
import soxr

from voicecache._model.errors import ProviderError
from voicecache._speech.audio import samples
from voicecache._speech.audio.wav import WavStream
from voicecache.ports import Audio, AudioFormat


class Converter:
    def __init__(self, target: AudioFormat) -> None:
        self._target = target
        self._wav = WavStream()
        self._declared: AudioFormat | None = None
        self._odd_byte = b""
        self._resampler: soxr.ResampleStream | None = None

    def feed(self, audio: Audio) -> bytes:
        if self._declared not in (None, audio.format):
            raise ProviderError("the synthesizer changed its audio format within one request")
        self._declared = audio.format
        return self._convert(self._wav.feed(bytes(audio.data)), last=False)

    def finish(self) -> bytes:
        rest = self._convert(self._wav.finish(), last=True)
        if self._odd_byte:
            raise ProviderError("the synthesizer's audio ended in the middle of a sample")
        return rest

    def _convert(self, data: bytes, *, last: bool) -> bytes:
        source = self._wav.format or self._declared
        if source is None or not (data or last):
            return b""
        data = self._odd_byte + data
        whole = len(data) - len(data) % source.sample_bytes
        data, self._odd_byte = data[:whole], data[whole:]
        if source == self._target:
            return data
        decoded = samples.decode(data, source)
        if source.rate != self._target.rate:
            # In floats: soxr dithers integers, and the same input should give the same bytes.
            if self._resampler is None:
                self._resampler = soxr.ResampleStream(source.rate, self._target.rate, 1)
            resampled = self._resampler.resample_chunk(decoded.astype(np.float32), last=last)
            decoded = np.rint(resampled).clip(-32768, 32767).astype(np.int16)
        return samples.encode(decoded, self._target)
