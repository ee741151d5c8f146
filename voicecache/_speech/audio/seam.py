"""The handover from a stored opening to the live rendering of the same sentence.

Both renderings say the opening's words, so the cut can fall anywhere in the part that has not been
played, and the sound after it is then the same on both sides. Word times give the rough place in
the live audio. The cut goes where spectrum and pitch agree best, the waveforms are brought into
phase and crossfaded, and the live voice glides from the opening's pitch and level to its own.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voicecache._speech.audio import samples
from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.joins import FADE, matching_gain
from voicecache._speech.audio.loudness import Loudness, stretches
from voicecache._speech.audio.samples import Signal
from voicecache.ports import AudioFormat

# In seconds.
_HOP, _WINDOW = 0.01, 0.04
#: The stretch that is searched for a cut, which bounds the work.
_SEARCH = 0.5
#: How wrong word times may be.
_SLACK = 0.04
_CROSSFADE = 0.012
_GLIDE = 0.25
#: Earlier voiced sound that still sets the pitch which a listener expects.
_MEMORY = 0.15

#: How many times longer than the opening another rendering of its words may be.
_SLOWER = 1.5
_LOWEST, _HIGHEST = 65, 420  # pitch, in Hz
_VOICED = 0.6
_BANDS = 14
#: In semitones. Resampling moves the timbre too, so a larger step is only reduced.
_MAX_BEND = 2.0
#: What a semitone of pitch costs, beside a decibel of spectrum.
_PITCH_WEIGHT = 1.5


class Seam(NamedTuple):
    #: Takes the place of the opening's unplayed part, and of the live audio before `resume`.
    audio: bytes
    resume: int
    #: The time in the opening at which the live voice takes over.
    at: float
    #: What to add to the times of the live words from there on.
    shift: float


def hand_over(opening: Clip, played: int, live: Clip, format: AudioFormat) -> Seam | None:
    """Join `live` to an opening of which `played` bytes are out. None if no shared word is left."""
    rate = format.rate
    theirs = {mark.offset: mark for mark in live.marks}
    pairs = [(mark, theirs[mark.offset]) for mark in opening.marks if mark.offset in theirs]
    if not pairs or runs_late(opening, live, format):
        return None
    old, new = samples.signal(opening.audio, format), samples.signal(live.audio, format)
    first = played // format.sample_bytes
    cut = min(len(old), round(pairs[-1][0].end * rate))
    entry = round(pairs[-1][1].end * rate) - (round(pairs[-1][0].end * rate) - cut)
    overlap, semitones = round(FADE * rate), 0.0
    if not (first + overlap <= cut and overlap <= entry <= len(new)):
        return None
    # A voice that gives words the same lengths in any sentence leaves nothing to search for.
    if any(abs((a.end - a.start) - (b.end - b.start)) > 0.001 for a, b in pairs):
        times = np.array([(a[side], b[side]) for a, b in pairs for side in (1, 2)]) * rate
        if best := _best_cut(old[:cut], new, first, np.maximum.accumulate(times), rate):
            cut, entry, semitones = best
            overlap = round(_CROSSFADE * rate)
    heard = min(cut, entry, round(_GLIDE * rate))
    gain = matching_gain(_level(new[entry - heard : entry]), _level(old[cut - heard : cut]))
    glide, used = _glide(new[entry - overlap :], semitones, gain, overlap, rate)
    ramp = np.linspace(0, 1, overlap)
    glide[:overlap] = glide[:overlap] * ramp + old[cut - overlap : cut] * (1 - ramp)
    kept = opening.audio[played : (cut - overlap) * format.sample_bytes]
    return Seam(
        audio=kept + samples.audio(glide, format),
        resume=(entry - overlap + used) * format.sample_bytes,
        at=cut / rate,
        shift=(cut - entry + len(glide) - used) / rate,
    )


def runs_late(opening: Clip, live: Clip, format: AudioFormat) -> bool:
    """Whether going on where the live times end the opening's words could skip part of the rest."""
    marks = [mark for mark in live.marks if mark.offset <= opening.marks[-1].offset]
    if not marks:
        return False
    said = opening.marks[-1].end - opening.marks[0].start
    start = live.audio[: samples.size(marks[-1].end + _HOP, format)]
    if not len(speech := stretches(Loudness(start, format).speech)):
        return False
    onset, word = speech[0, 0], said / len(opening.marks)
    return bool(marks[0].start - onset > word / 4 or marks[-1].end - onset > _SLOWER * said)


def _best_cut(
    old: Signal, new: Signal, first: int, times: Signal, rate: int
) -> tuple[int, int, float] | None:
    """A sample of each rendering, and how far the opening's pitch lies above the live one there."""
    hop, half, slack = round(_HOP * rate), round(_WINDOW * rate / 2), round(_SLACK / _HOP)
    earliest = max(first + round(_CROSSFADE * rate), len(old) - round(_SEARCH * rate))
    ours = np.arange(max(half, earliest - round(_MEMORY * rate)), len(old) - half, hop)
    if not len(ours) or ours[-1] < earliest:
        return None
    expected = np.interp(ours, times[:, 0], times[:, 1]).astype(int)
    last = min(expected[-1] + slack * hop, len(new) - half - hop)
    theirs = np.arange(max(half + hop, expected[0] - slack * hop), last, hop)
    if not len(theirs):
        return None
    (old_bands, old_pitch), (new_bands, new_pitch) = (
        _describe(old, ours, rate),
        _describe(new, theirs, rate),
    )
    distance = np.abs(old_bands[:, None] - new_bands[None]).mean(axis=2)
    # The sounds just before and after must agree too, or a cut could skip or repeat one.
    padded = np.pad(distance, 2, mode="edge")
    distance = (padded[:-4, :-4] + distance + padded[4:, 4:]) / 3
    steps = np.nan_to_num(old_pitch[:, None] - new_pitch[None])
    cost = distance + _PITCH_WEIGHT * np.abs(steps)
    cost[(abs(expected[:, None] - theirs[None]) > slack * hop) | (ours < earliest)[:, None]] = (
        np.inf
    )
    row, column = np.unravel_index(np.argmin(cost), cost.shape)
    if np.isinf(cost[row, column]):
        return None
    cut, entry = int(ours[row]), int(theirs[column])
    around = new[entry - half - hop // 2 : entry + hop // 2]
    entry += int(np.argmax(np.correlate(around, old[cut - half : cut]))) - hop // 2
    return cut, entry, float(np.clip(steps[row, column], -_MAX_BEND, _MAX_BEND))


def _describe(signal: Signal, centres: np.ndarray, rate: int) -> tuple[Signal, Signal]:
    """At each centre: band levels in decibels, and the latest pitch in semitones or NaN."""
    window, size, bands, taper = _tables(rate)
    frames = sliding_window_view(signal, len(window))[centres - len(window) // 2]
    spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window, size)
    power = spectra.real**2 + spectra.imag**2
    # The floor keeps the noise in two silences from looking like a difference.
    levels = 10 * np.log10(np.add.reduceat(power, bands, axis=1) / len(window) / size + 100)
    lags = np.arange(rate // _HIGHEST, rate // _LOWEST)
    correlation = np.fft.irfft(power, size)
    likeness = correlation[:, lags] / (correlation[:, :1] + 1) / taper[lags]
    # A multiple of the period fits nearly as well as the period, so shorter lags are favoured.
    best = np.argmax(likeness - 0.06 * np.log2(lags), axis=1)
    places = np.arange(len(centres))
    loud = correlation[:, 0] > 0.003 * correlation[:, 0].max()
    voiced = loud & (likeness[places, best] > _VOICED) & (best > 0)
    latest = np.maximum.accumulate(np.where(voiced, places, -len(places) - _MEMORY / _HOP))
    pitch = 12 * np.log2(rate / lags[best[latest.clip(0).astype(int)]])
    return levels, np.where(places - latest <= _MEMORY / _HOP, pitch, np.nan)


@cache
def _tables(rate: int) -> tuple[Signal, int, np.ndarray, Signal]:
    """A window, a transform size, each band's first bin, and the window's own autocorrelation."""
    window = np.hanning(2 * round(_WINDOW * rate / 2)).astype(np.float32)
    size = -(-(len(window) + rate // _LOWEST) // 256) * 256
    bands = np.geomspace(400, 400 + min(rate / 2, 8000), _BANDS, endpoint=False) - 400
    taper = np.fft.irfft(abs(np.fft.rfft(window, size)) ** 2, size)
    return window, size, (bands * size / rate).astype(int), taper / taper[0]


def _glide(
    live: Signal, semitones: float, gain: float, least: int, rate: int
) -> tuple[Signal, int]:
    """The start of `live`, eased from another pitch and level, and the samples that it used."""
    length = min(round(_GLIDE * rate), int((len(live) - 1) / 2 ** (_MAX_BEND / 12)))
    if length <= least or (not semitones and gain == 1):
        return live[:least].copy(), least
    fading = (1 + np.cos(np.linspace(0, np.pi, length))) / 2
    places = np.cumsum(2 ** (semitones * fading / 12))
    used = round(places[-1])
    places = (places - places[0]) * (used - 1) / (places[-1] - places[0])
    return np.interp(places, np.arange(used), live[:used]) * gain**fading, used


def _level(signal: Signal) -> float:
    return float(np.sqrt(np.mean(signal**2)))
