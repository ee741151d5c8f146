"""Turns a synthesizer's chunks, as they come, into whole samples in the sink's format."""

import io

import numpy as np
import soundfile
import soxr

from voicecache._model.errors import ProviderError
from voicecache._speech.audio import samples
from voicecache._speech.audio.decoder import Container, Decoder, Layout
from voicecache.ports import Audio, AudioFormat


class Converter:
    def __init__(self, target: AudioFormat) -> None:
        self._target = target
        self._stated: AudioFormat | None = None
        self._decoder = Decoder(target)
        self._part_sample = b""
        self._resampler: soxr.ResampleStream | None = None

    @property
    def container(self) -> Container | None:
        return self._decoder.container

    def feed(self, audio: Audio) -> bytes:
        if self._stated is None:
            self._stated, self._decoder = audio.format, Decoder(audio.format)
        elif self._stated != audio.format:
            raise ProviderError("the synthesizer changed its audio format within one request")
        return self._convert(self._decoder.feed(bytes(audio.data)))

    def finish(self) -> bytes:
        rest = b"".join(map(self._convert, self._decoder.finish()))
        if self._part_sample:
            raise ProviderError("the synthesizer's audio ended in the middle of a sample")
        if self._resampler is None:
            return rest
        tail = self._resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        return rest + samples.audio(tail, self._target)

    def _convert(self, data: bytes) -> bytes:
        source, data = self._decoder.layout, self._part_sample + data
        whole = len(data) - len(data) % source.frame_bytes
        data, self._part_sample = data[:whole], data[whole:]
        if not data or source == Layout.of(self._target):
            return data
        signal = _mono(data, source)
        if source.rate != self._target.rate:
            # In floats: soxr dithers integers, and the same input should give the same bytes.
            if self._resampler is None:
                self._resampler = soxr.ResampleStream(source.rate, self._target.rate, 1)
            signal = self._resampler.resample_chunk(signal)
        return samples.audio(signal, self._target)


def _mono(data: bytes, layout: Layout) -> samples.Signal:
    if layout[1:] == ("PCM_16", 1):  # nearly all audio, and opening a file costs more than this
        return np.frombuffer(data, "<i2").astype(np.float32)
    rate, subtype, channels = layout
    with soundfile.SoundFile(
        io.BytesIO(data), "r", rate, channels, subtype, "LITTLE", "RAW"
    ) as raw:
        frames = np.nan_to_num(raw.read(dtype="float32", always_2d=True)).clip(-1, 1)
    return np.asarray(frames.mean(axis=1) * 32768, np.float32)
