"""Times for the written words, from Piper's times for phonemes.

Piper's words are not the text's: "in the" becomes one, and "7:30" two. So each written word is
phonemized alone, and the two sequences are matched. Where they cannot be told apart for certain,
several written words share one `Word`.
"""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import TYPE_CHECKING

from voicecache.ports import Word

if TYPE_CHECKING:
    from piper import AudioChunk

_SILENT = frozenset("^$ ,.;:!?")
_STRESS = str.maketrans("", "", "ˈˌ")


def spoken_words(phonemes: Sequence[str]) -> list[str]:
    runs = groupby(phonemes, _SILENT.__contains__)
    return ["".join(run).translate(_STRESS) for silent, run in runs if not silent]


def word_times(
    text: str, chunks: Sequence["AudioChunk"], alone: Callable[[str], list[str]]
) -> list[Word]:
    if any(chunk.phoneme_alignments is None for chunk in chunks):
        return []
    heard, written = list(_timed(chunks)), text.split()
    expected: list[str] = []
    written_by: dict[int, int] = {}  # after so many spoken words, so many written ones are done
    for count, word in enumerate(written, 1):
        expected += alone(word)
        written_by[len(expected)] = count
    words, first_written, first_heard = [], 0, 0
    for said, last_heard in _anchors(expected, [word.text for word in heard]):
        if said in written_by and last_heard > first_heard:
            covered = " ".join(written[first_written : written_by[said]])
            words.append(Word(covered, heard[first_heard].start, heard[last_heard - 1].end))
            first_written, first_heard = written_by[said], last_heard
    return words


def _timed(chunks: Sequence["AudioChunk"]) -> Iterator[Word]:
    offset = 0
    for chunk in chunks:
        at, rate = offset, chunk.sample_rate
        for silent, run in groupby(
            chunk.phoneme_alignments or (), lambda it: it.phoneme in _SILENT
        ):
            phonemes = list(run)
            start, at = at, at + sum(int(each.num_samples) for each in phonemes)
            if not silent:
                [word] = spoken_words([each.phoneme for each in phonemes])
                yield Word(word, start / rate, at / rate)
        offset += len(chunk.audio_float_array)


def _anchors(expected: list[str], heard: list[str]) -> Iterator[tuple[int, int]]:
    """Pairs of positions at which both sequences have said the same."""
    for _, first, last, first_heard, last_heard in SequenceMatcher(
        None, expected, heard, autojunk=False
    ).get_opcodes():
        if last - first == last_heard - first_heard:  # the same words, some in a weak form
            yield from zip(range(first + 1, last), range(first_heard + 1, last_heard), strict=True)
        yield last, last_heard
