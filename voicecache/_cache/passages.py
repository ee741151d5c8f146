"""Finding words in a text, whatever their case, accents, punctuation, markup or escapes."""

import html
import re
import unicodedata
from functools import cached_property
from itertools import accumulate

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[bfnrt])")
_TAG = re.compile(r"</?[A-Za-z][^<>\n]*>|\[[^\[\]\n]*\]")
_WORD = re.compile(r"[^\W_]+")


class SearchText:
    def __init__(self, text: str) -> None:
        self._text = text
        self._words = _WORD.findall(unicodedata.normalize("NFKD", text).upper().casefold())
        self.letters = "".join(self._words)

    def holds(self, other: "SearchText") -> bool:
        """Whether `other` begins at a word. "Ann" is in "Ann's" and "A-N-N", not in "cannot"."""
        return any(form._has(other.letters, whole=False) for form in self._forms)

    def quotes(self, other: "SearchText") -> bool:
        """Whether all of `other` is in this text, as whole words."""
        return any(
            form._has(each.letters, whole=True) for form in self._forms for each in other._forms
        )

    def begins_with(self, other: "SearchText") -> bool:
        return any(form._words[: len(other._words)] == other._words for form in self._forms)

    def ends_with(self, other: "SearchText") -> bool:
        return any(form._words[-len(other._words) :] == other._words for form in self._forms)

    @cached_property
    def _forms(self) -> list["SearchText"]:
        """As it stands, with JSON's and HTML's escapes undone, and also without markup."""
        plain = _ESCAPE.sub(lambda escape: chr(int(escape[1] or "20", 16)), self._text)
        plain = html.unescape(plain)
        return [self, *map(SearchText, {plain, _TAG.sub(" ", plain)} - {self._text})]

    @cached_property
    def _breaks(self) -> set[int]:
        return {0, *accumulate(map(len, self._words))}

    def _has(self, letters: str, *, whole: bool) -> bool:
        at = self.letters.find(letters) if letters else -1
        while at >= 0:
            if self._is_break(at) and (not whole or self._is_break(at + len(letters))):
                return True
            at = self.letters.find(letters, at + 1)
        return False

    def _is_break(self, at: int) -> bool:
        # Other scripts may have no spaces, or join a preposition to a name.
        pair = self.letters[at - 1 : at + 1]
        return at in self._breaks or not (pair.isascii() and pair.isalpha())
