"""Cutting clauses and openings out of a rendering, where its audio bears out its word times.

A cut in the wrong place puts one caller's words into a clip that others hear. A dip at the cut does
not rule that out: times that are off by a whole word find one too. So all the times must fit first.
Shifted or drifting times leave speech untimed at one end, or a word without sound at the other.
Times that collapse or restart give some word a length that its letters cannot have.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from voicecache._speech.audio import samples
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.fitness import usual_seconds
from voicecache._speech.audio.joins import faded
from voicecache._speech.audio.loudness import HOP, Loudness, stretches
from voicecache._speech.text.markup import without_tags
from voicecache.ports import AudioFormat

#: How wrong a time may be: in seconds, and as a share of the median word.
_SLACK, _SLACK_SHARE = 0.12, 0.4
#: Limits on a word's sound, as a share of what its letters take at the rendering's pace.
_ANY, _LAST = (0.15, 5.0), (0.6, 2.7)
#: Lengths or paces within this factor are even. A voice that is even must stay so to its last word.
_EVEN = 1.4
#: In seconds. Quiet this long is a pause, and no longer the closure before a "p" or a "t".
_PAUSE = 0.13
#: In seconds. A clearer pause this near to a cut may be where the clause really ends.
_NEAR = 0.8
#: Between two words of a clause, the level must fall to this share of the softer word's peak.
_DIP = 0.5


def cut(clip: Clip, text: str, clauses: Sequence[str], format: AudioFormat) -> list[Clip] | None:
    """One clip for each clause of `text`, or None unless every boundary is borne out."""
    clips = [it for it in cut_each(Timing(clip, text, format), clauses) if it is not None]
    return clips if len(clips) == len(clauses) else None


def cut_each(timing: "Timing", clauses: Sequence[str]) -> list[Clip | None]:
    """For each clause of the text its clip, or None unless both of its ends are borne out."""
    clip, text, format = timing.clip, timing.text, timing.format
    if not timing.is_borne_out:
        return [None] * len(clauses)
    clips: list[Clip | None] = []
    offset = first = 0
    begin: int | None = 0
    for clause in clauses:
        offset = text.index(clause, offset)
        last, end = clip.words_up_to(text, offset + len(clause)), None
        if last == len(clip.marks):
            end = len(clip.audio)
        elif last and (pause := timing.pause_after(last)):
            end = samples.size(pause, format)
        if begin is None or end is None or end <= begin or last <= first:
            clips.append(None)
        else:
            shift, seconds = begin / format.bytes_per_second, end / format.bytes_per_second
            marks = tuple(
                Mark(it.offset - offset, it.start, min(it.end, seconds)).shifted(-shift)
                for it in clip.marks[first:last]
            )
            audio = faded(clip.audio[begin:end], format, start=begin > 0, end=end < len(clip.audio))
            clips.append(Clip(audio, marks))
        offset, first, begin = offset + len(clause), last, end
    return clips


def cut_opening(timing: "Timing", opening: str) -> Clip | None:
    """The audio of the first words and nothing after them, or None unless that is borne out."""
    clip, format = timing.clip, timing.format
    count = clip.words_up_to(timing.text, len(opening))
    if not (0 < count < len(clip.marks) and timing.is_borne_out and timing.dips_after(count)):
        return None
    end = samples.size(min(clip.marks[count - 1].end, clip.marks[count].start), format)
    return Clip(clip.audio[:end], clip.marks[:count]) if 0 < end <= len(clip.audio) else None


class Timing:
    """A rendering's word times beside its loudness."""

    def __init__(self, clip: Clip, text: str, format: AudioFormat) -> None:
        self.clip, self.text, self.format = clip, text, format
        self._marks, self._sound = clip.marks, Loudness(clip.audio, format)
        said, offsets = without_tags(text), [0, *(mark.offset for mark in clip.marks)]
        self._words = [said[start:end].strip() for start, end in pairwise(offsets)]
        self._untimed = said[offsets[-1] :]
        self._starts = np.array([mark.start for mark in clip.marks])
        self._ends = np.array([mark.end for mark in clip.marks])
        lengths = sorted(self._ends - self._starts) or [0.0]
        self._slack = min(_SLACK, _SLACK_SHARE * lengths[len(lengths) // 2])
        self._pauses = self._sound.pauses()

    def spells_text(self) -> bool:
        guessed = any(it.guessed for it in self._marks)
        return bool(self._marks) and not (guessed or any(map(str.isalnum, self._untimed)))

    @cached_property
    def is_borne_out(self) -> bool:
        marks, slack = self._marks, self._slack
        if not self.spells_text():
            return False
        in_order = (self._starts[1:] >= self._ends[:-1] - slack / 2).all()
        in_audio = marks[-1].end <= self._sound.seconds + slack / 2
        return bool(in_order and in_audio) and self._covers_speech() and self._lengths_fit()

    def pause_after(self, count: int) -> float | None:
        """The middle of the pause after so many words, which a voice may count as part of one."""
        pauses, distances = self._pauses, self._distances(count)
        lengths = pauses[:, 1] - pauses[:, 0]
        if not (close := distances <= self._slack).any():
            return None
        best = np.argmax(np.where(close, lengths - distances, -np.inf))
        rivals = (distances < _NEAR) & (lengths > 1.2 * lengths[best] + 2 * HOP)
        for other, word in enumerate(self._words[:-1], 1):
            if rivals.any() and other != count and not word[-1:].isalnum():
                rivals &= self._distances(other) > self._slack  # its punctuation explains it
        return None if rivals.any() else float(pauses[best].mean())

    def dips_after(self, count: int) -> bool:
        sound, (before, after) = self._sound, self._marks[count - 1 : count + 1]
        peak = min(sound.levels[sound.during(it.start, it.end)].max() for it in (before, after))
        said, resumes = sorted((before.end, after.start))
        gap = sound.during(said - self._slack / 4, resumes + self._slack / 4)
        return bool(sound.levels[gap].min() <= _DIP * peak)

    def _distances(self, count: int) -> np.ndarray:
        """How far each pause is from the gap that the times put after so many words."""
        said, resumes = self._ends[count - 1], self._starts[count]
        return np.asarray(
            np.maximum(self._pauses[:, 0] - resumes, said - self._pauses[:, 1]).clip(0)
        )

    def _covers_speech(self) -> bool:
        """Whether all speech lies in some word, and no pause lies in the middle of one."""
        sound, margin, pauses = self._sound, self._slack / 2, self._pauses
        untimed = sound.speech.copy()
        long = pauses[pauses[:, 1] - pauses[:, 0] > _PAUSE].tolist()
        for mark, word in zip(self._marks, self._words, strict=True):
            untimed[sound.during(mark.start - margin, mark.end + margin)] = False
            # A number, a code or an abbreviation is several words to the voice.
            single = word.rstrip(".,;:!?").isalpha() and not word.isupper()
            if single and any(mark.start + margin < a and b < mark.end - margin for a, b in long):
                return False
        # A click of the lips is not a word.
        return bool(np.diff(stretches(untimed)).max(initial=-1) < margin / 3)

    def _lengths_fit(self) -> bool:
        heard = np.concatenate(([0], np.cumsum(~self._sound.quiet))) * HOP
        hops = np.rint(np.array([self._starts, self._ends]) / HOP).astype(int)
        first, last = heard[hops.clip(0, len(heard) - 1)]
        usual = np.array([usual_seconds(word) for word in self._words])
        lengths, usual = (last - first)[usual > 0], usual[usual > 0]  # a tag has no length
        if not len(lengths) or lengths.min() <= HOP:
            return False
        if _are_even(lengths):  # such as one syllable each
            return True
        # Some hosts end the last word where the audio ends, so it takes up any error in the rest.
        paces = lengths / usual
        if len(paces) > 4 and (_are_even(lengths[:-1]) or _are_even(paces[:-1])):
            return _are_even(paces)
        paces /= np.median(paces[:-1])
        fits = _ANY[0] <= paces.min() and paces.max() <= _ANY[1]
        return bool(fits and _LAST[0] <= paces[-1] <= _LAST[1])


def _are_even(values: np.ndarray) -> bool:
    return bool(values.max() <= _EVEN * values.min())
