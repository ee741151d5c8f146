"""Places a synthesizer's timed words in the text, by their letters and digits."""

import re
from itertools import islice

from voicecache._speech.audio.clip import Mark
from voicecache._speech.text.markup import without_tags
from voicecache.ports import Word

_TOKEN = re.compile(r"\d+|[^\W\d_]+")
#: The most written words that are passed over to find the place again.
_REACH = 12


class Aligner:
    """A voice may time what it says and not what is written: "forty two dollars" for "$42".

    Such words count as the text up to the next word that fits. From there on the marks are
    `guessed`. At a time that runs backwards the marks stop for good.
    """

    def __init__(self, text: str) -> None:
        self._written = text
        self._text = without_tags(text)
        self._offset = 0
        #: When the written word at `_offset` began, if a part of it has been said.
        self._start: float | None = None
        self._end = 0.0
        #: Timed words since the last one that fitted.
        self._unplaced = 0
        self._guessed = self._lost = False

    def extend(self, text: str) -> None:
        """Go on in this text, which begins with the earlier one."""
        if text is not self._written:
            self._written, self._text = text, without_tags(text)

    def place(self, word: Word) -> list[Mark]:
        """The marks that this word completes."""
        letters = [letter.casefold() for letter in word.text if letter.isalnum()]
        if self._lost or not letters:
            return []
        if not 0 <= word.start <= word.end < 1e6 or word.end < self._end:
            self._lost = True
            return []
        marks = self._catch_up(letters) if self._unplaced else []
        offset = None
        if not self._unplaced:  # most synthesizers leave tags out of their words, but not all
            offset = _spelled(letters, self._text, self._offset)
            offset = offset or _spelled(letters, self._written, self._offset)
        start = word.start if self._start is None else self._start
        self._start, self._end = start, word.end
        if offset is None:
            self._unplaced += 1
            self._guessed = True
            return marks
        self._offset = offset
        if not self._inside_word(offset):  # such as after the "7" of "7:30"
            marks.append(Mark(offset, start, word.end, self._guessed))
            self._start = None
        return marks

    def _catch_up(self, letters: list[str]) -> list[Mark]:
        """Move on to a nearby written word with these letters, and mark the text passed over."""
        text, reach = self._text, min(self._unplaced + 2, _REACH)
        for token in islice(_TOKEN.finditer(text, self._offset), reach):
            end = _spelled(letters, text, token.start())
            if end is not None and not self._inside_word(end):
                passed = text[self._offset : token.start()].rstrip()
                mark = Mark(self._offset + len(passed), self._start or 0.0, self._end, True)
                self._offset, self._start, self._unplaced = token.start(), None, 0
                return [mark] if _TOKEN.search(passed) else []
        return []

    def _inside_word(self, offset: int) -> bool:
        following = self._text[offset : offset + 1]
        return following.isascii() and following.isalnum()


def _spelled(letters: list[str], text: str, offset: int) -> int | None:
    """Where these letters and the punctuation after them end, if they come next."""
    for letter in letters:
        while offset < len(text) and not text[offset].isalnum():
            offset += 1
        if offset == len(text) or text[offset].casefold() != letter:
            return None
        offset += 1
    while offset < len(text) and not (text[offset].isalnum() or text[offset].isspace()):
        offset += 1
    return offset
