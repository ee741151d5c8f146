"""Measuring and smoothing the edges at which pieces are joined."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voicecache._speech.audio import samples
from voicecache._speech.audio.clip import Clip, Edges
from voicecache._speech.audio.samples import Signal
from voicecache.ports import AudioFormat

#: The pause between two clauses of a sentence is brought within these bounds, in seconds.
MIN_PAUSE, MAX_PAUSE = 0.16, 0.4
#: In decibels. Clauses of one rendering differ by the first, and no gain exceeds the second.
LEVEL_TOLERANCE, MAX_GAIN = 2.0, 9.0
FADE = 0.005
MEASURED = 2.0
_WINDOW = 0.01
#: Quiet is 26 dB under the loudest window, and anything under -54 dB of full scale.
_QUIET, _FLOOR = 0.05, 64.0


def measure(clip: Clip, end: Literal["start", "finish"], format: AudioFormat) -> Edges:
    """The edges of `MEASURED` seconds at one end."""
    if end not in clip.ends:
        size = samples.size(MEASURED, format)
        clip.ends[end] = edges(clip.audio[:size] if end == "start" else clip.audio[-size:], format)
    return clip.ends[end]


def edges(audio: bytes, format: AudioFormat) -> Edges:
    levels = _levels(samples.signal(audio, format), format)
    loud = np.flatnonzero(levels > max(_FLOOR, _QUIET * levels.max(initial=0)))
    if not len(loud):
        seconds = len(audio) / format.bytes_per_second
        return Edges(seconds, seconds, 0.0, 0.0)
    level = float(np.sqrt(np.mean(levels[loud] ** 2)))
    trailing = len(levels) - 1 - int(loud[-1])
    return Edges(int(loud[0]) * _WINDOW, trailing * _WINDOW, len(loud) * _WINDOW, level)


def matching_gain(level: float, wanted: float) -> float:
    """The factor that brings one level to another, or 1 if they are close enough."""
    if not level or not wanted:
        return 1.0
    decibels = 20 * np.log10(wanted / level)
    if abs(decibels) <= LEVEL_TOLERANCE:
        return 1.0
    return float(10 ** (np.clip(decibels, -MAX_GAIN, MAX_GAIN) / 20))


def amplified(audio: bytes, gain: float, format: AudioFormat) -> bytes:
    return samples.audio(samples.signal(audio, format) * np.float32(gain), format)


def silence(size: int, format: AudioFormat) -> bytes:
    """`size` bytes of it."""
    return (b"\xff" if format.encoding == "mulaw" else b"\0") * size


def faded(audio: bytes, format: AudioFormat, *, start: bool = False, end: bool = False) -> bytes:
    """With a ramp at either edge, so that a cut through sound does not click."""
    size = min(samples.size(FADE, format), len(audio))
    ramp = np.linspace(0, 1, size // format.sample_bytes, dtype=np.float32)
    if start:
        audio = samples.audio(samples.signal(audio[:size], format) * ramp, format) + audio[size:]
    if end and size:
        tail = samples.signal(audio[-size:], format) * ramp[::-1]
        audio = audio[:-size] + samples.audio(tail, format)
    return audio


def _levels(signal: Signal, format: AudioFormat) -> NDArray[np.float32]:
    width = round(_WINDOW * format.rate)
    windows = signal[: len(signal) // width * width].reshape(-1, width)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", windows, windows) / width), np.float32)
