"""Times for the written words, from Piper's times for phonemes.

Piper's words are not the text's: "in the" becomes one, and "7:30" two. So each written word is
phonemized alone, and the two sequences are matched. Where they cannot be told apart for certain,
several written words share one `Word`.
"""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from voicecache.ports import Word

if TYPE_CHECKING:
    from piper import AudioChunk

_SILENT = frozenset("^$ ,.;:!?")
_STRESS = frozenset("ˈˌ")
#: Words that were run together keep this share of their phonemes. Others were read another way.
_ALIKE = 0.5


def spoken_words(phonemes: Sequence[str]) -> list[str]:
    runs = groupby((it for it in phonemes if it not in _STRESS), _SILENT.__contains__)
    return ["".join(run) for silent, run in runs if not silent]


def word_times(
    text: str, chunks: Sequence["AudioChunk"], alone: Callable[[str], list[str]]
) -> list[Word]:
    if any(chunk.phoneme_alignments is None for chunk in chunks):
        return []
    heard, written = [word for word in _timed(chunks) if word], text.split()
    phonemes = [phoneme for word in heard for phoneme in word]
    expected: list[str] = []
    written_by: dict[int, int] = {}  # after so many spoken words, so many written ones are done
    for count, word in enumerate(written, 1):
        expected += alone(word)
        written_by[len(expected)] = count
    words, first_written, first = [], 0, 0
    for said, last in _anchors(expected, ["".join(it.text for it in word) for word in heard]):
        if said in written_by and last > first:
            covered = " ".join(written[first_written : written_by[said]])
            words.append(Word(covered, phonemes[first].start, phonemes[last - 1].end))
            first_written, first = written_by[said], last
    return words


def _timed(chunks: Sequence["AudioChunk"]) -> Iterator[list[Word]]:
    """Piper's words, each as its timed phonemes.

    The model puts a filler after every symbol. A sound begins in the filler before its symbol, and
    a word's first sound as early as the filler before the space. So the filler and the space both
    count toward what follows: otherwise a cut would keep the start of the next word.
    """
    offset = 0
    for chunk in chunks:
        durations = iter(() if chunk.phoneme_id_samples is None else chunk.phoneme_id_samples)
        word: list[Word] = []
        rate, at, start = chunk.sample_rate, offset, offset
        for symbol in chunk.phoneme_alignments or ():
            lengths = [int(next(durations)) for _ in symbol.phoneme_ids]
            before, at = at, at + sum(lengths)
            if symbol.phoneme not in _SILENT:
                if symbol.phoneme not in _STRESS:
                    end = at - lengths[-1]
                    word += [Word(letter, start / rate, end / rate) for letter in symbol.phoneme]
                    start = end
                continue
            if symbol.phoneme not in " ^":  # a pause, in which the last sound dies away
                word[-1:] = [Word(last.text, last.start, before / rate) for last in word[-1:]]
                start = at
            yield word
            word = []
        offset += len(chunk.audio_float_array)


def _anchors(expected: list[str], heard: list[str]) -> Iterator[tuple[int, int]]:
    """Counts of expected words and of heard phonemes by which both have said the same."""
    ends = [0, *accumulate(map(len, heard))]
    for _, first, last, first_heard, last_heard in SequenceMatcher(
        None, expected, heard, autojunk=False
    ).get_opcodes():
        more = (last - first) - (last_heard - first_heard)
        if not more:  # the same words, some in a weak form
            yield from zip(range(first + 1, last), ends[first_heard + 1 : last_heard], strict=True)
        elif more > 0:
            for said, at in _splits(expected[first:last], "".join(heard[first_heard:last_heard])):
                yield first + said, ends[first_heard] + at
        yield last, ends[last_heard]


def _splits(words: list[str], merged: str) -> Iterator[tuple[int, int]]:
    """Where words that were run together meet, as far as a phoneme next to the place shows it."""
    if words[-1] == "eɪ" and merged[1:].endswith(("ə", "ɐ")):  # alone, "a" is read as the letter
        if len(words) > 2:
            yield from _splits(words[:-1], merged[:-1])
        yield len(words) - 1, len(merged) - 1
        return
    matcher = SequenceMatcher(None, "".join(words), merged, autojunk=False)
    blocks = matcher.get_matching_blocks()[:-1] if matcher.ratio() >= _ALIKE else []
    for said, end in enumerate(accumulate(map(len, words[:-1])), 1):
        places = [at + end - first for first, at, size in blocks if first <= end <= first + size]
        if places and 0 < places[-1] < len(merged):
            yield said, places[-1]
