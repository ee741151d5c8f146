"""Audio bytes as samples, and back."""

import io
from functools import cache
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from voicecache.ports import AudioFormat

Samples = NDArray[np.int16]
#: Samples to calculate with, on the same scale.
Signal = NDArray[np.floating[Any]]


def decode(data: bytes, format: AudioFormat) -> Samples:
    if format.encoding == "mulaw":
        return _from_mulaw()[np.frombuffer(data, np.uint8)]
    return np.frombuffer(data, "<i2")


def encode(samples: Samples, format: AudioFormat) -> bytes:
    if format.encoding == "mulaw":
        return _to_mulaw()[samples.astype(np.int32) + 32768].tobytes()
    return samples.astype("<i2", copy=False).tobytes()


def signal(data: bytes, format: AudioFormat) -> Signal:
    return decode(data, format).astype(np.float32)


def audio(signal: Signal, format: AudioFormat) -> bytes:
    return encode(np.rint(signal).clip(-32768, 32767).astype(np.int16), format)


def size(seconds: float, format: AudioFormat) -> int:
    """The bytes of the nearest whole number of samples."""
    return round(seconds * format.rate) * format.sample_bytes


def to_wav(data: bytes, format: AudioFormat) -> bytes:
    """A 16-bit PCM WAV file."""
    file = io.BytesIO()
    soundfile.write(file, decode(data, format), format.rate, "PCM_16", format="WAV")
    return file.getvalue()


@cache
def _from_mulaw() -> Samples:
    codes = io.BytesIO(bytes(range(256)))
    table, _ = soundfile.read(
        codes, dtype="int16", samplerate=8000, channels=1, subtype="ULAW", format="RAW"
    )
    return np.asarray(table, np.int16)


@cache
def _to_mulaw() -> NDArray[np.uint8]:
    # libsndfile negates a sample to look it up, which -32768 does not survive.
    samples = np.arange(-32768, 32768).clip(-32767).astype(np.int16)
    codes = io.BytesIO()
    soundfile.write(codes, samples, 8000, "ULAW", format="RAW")
    return np.frombuffer(codes.getvalue(), np.uint8)
