"""Cutting a rendering where clauses meet, and measuring the edges at which pieces are joined."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voicecache._speech.audio import samples
from voicecache._speech.audio.clip import Clip, Edges, Mark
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


def cut(clip: Clip, text: str, clauses: Sequence[str], format: AudioFormat) -> list[Clip] | None:
    """One clip for each clause of `text`, or None unless the word times show every boundary."""
    clips = []
    offset = first = begin = 0
    in_pause = False
    for clause in clauses:
        offset = text.index(clause, offset)
        limit = offset + len(clause)
        last = clip.words_up_to(text, limit)
        if last <= first:
            return None
        after_pause, in_pause, end = in_pause, False, len(clip.audio)
        if last < len(clip.marks):
            said, resumes = clip.marks[last - 1].end, clip.marks[last].start
            end, in_pause = _pause(clip.audio, said, resumes, format), resumes > said
        elif any(map(str.isalnum, text[limit:])):  # the times stop here, but the speech goes on
            return None
        if not begin < end <= len(clip.audio):
            return None
        shift = begin / format.bytes_per_second
        seconds = (end - begin) / format.bytes_per_second
        marks = tuple(
            Mark(mark.offset - offset, max(0.0, mark.start - shift), min(seconds, mark.end - shift))
            for mark in clip.marks[first:last]
        )
        audio = faded(clip.audio[begin:end], format, start=after_pause, end=in_pause)
        clips.append(Clip(audio, marks))
        offset, first, begin = limit, last, end
    return clips


def cut_opening(clip: Clip, text: str, opening: str, format: AudioFormat) -> Clip | None:
    """The audio of the first words and nothing after them, if the word times show their end."""
    count = clip.words_up_to(text, len(opening))
    if not 0 < count < len(clip.marks):
        return None
    end = samples.size(min(clip.marks[count - 1].end, clip.marks[count].start), format)
    return Clip(clip.audio[:end], clip.marks[:count]) if 0 < end <= len(clip.audio) else None


def _pause(audio: bytes, said: float, resumes: float, format: AudioFormat) -> int:
    """Where to cut between two clauses, in bytes: as far from both their words as can be.

    That is the middle of the quiet, which some synthesizers count as part of the word before.
    """
    step, limit = samples.size(_WINDOW, format), samples.size(resumes, format)
    begin = samples.size(max(0.0, min(said, resumes) - MAX_PAUSE), format)
    levels = _levels(samples.signal(audio[begin:limit], format), format)
    gap = (samples.size(said, format) - begin) // step
    quiet = levels <= max(_FLOOR, _QUIET / 2 * levels.max(initial=0))
    runs = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    runs = runs[runs[:, 1] >= min(gap, len(levels))]  # quiet that ends earlier lies inside a word
    if len(runs):
        middle = runs[np.argmax(np.diff(runs))].mean()
    elif gap < len(levels) and resumes > said:
        middle = gap + np.argmin(levels[gap:]) + 0.5
    else:
        return limit
    return begin + round(float(middle) * step / format.sample_bytes) * format.sample_bytes


def _levels(signal: Signal, format: AudioFormat) -> NDArray[np.float32]:
    width = round(_WINDOW * format.rate)
    windows = signal[: len(signal) // width * width].reshape(-1, width)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", windows, windows) / width), np.float32)
