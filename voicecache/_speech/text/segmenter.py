"""Cuts streaming text into clauses and sentences.

A cut depends only on the text up to one word past it, and waits for that word
where it matters. So the way that the text was chunked never changes the result.
"""

import re
from typing import NamedTuple

from voicecache._speech.text.normalisation import fold, normalise, speakable

#: A sentence with no stop is cut at the next space after this many characters,
SOFT_LIMIT = 400
#: and here in any case.
HARD_LIMIT = 1000

_CLOSERS = "\"'’”»)」』）*_"
_WIDE_STOPS = "。！？।॥"
_WIDE_PAUSES = "，、；："
_STOPS = ".!?…؟۔"
_PAUSES = ",;:—،؛"
#: The marks that may end a clause.
ENDS = tuple(_STOPS + _PAUSES + _WIDE_STOPS + _WIDE_PAUSES)
_CANDIDATE = re.compile(f"[{_STOPS}{_PAUSES}{_WIDE_STOPS}{_WIDE_PAUSES}\n<\\[]")
_MARKS = re.compile(f"[{_STOPS}{_WIDE_STOPS}]*[{re.escape(_CLOSERS)}]*")
_VISIBLE = re.compile(r"\S|\n")
_NEXT_WORD = re.compile(r"[^\S\n]*(\S*)")
_SPACE = re.compile(r"\s")
_TITLES = frozenset(
    """mr mrs ms mx dr prof sr sra jr st mt ft rev gen capt sgt lt col hon messrs mme mlle vs
    approx apt ave blvd rd dept inc ltd co corp etc jan feb aug sept oct nov dec nr bzw ca
    """.split()  # noqa: SIM905
)
_BEFORE_NUMBERS = frozenset({"no", "ext", "mar", "apr", "jun", "jul", "sep", "fig", "vol"})
# In German, a number of one or two digits after these is an ordinal: "am 3. Mai".
_BEFORE_ORDINALS = frozenset({"am", "im", "vom", "zum", "zur", "der", "die", "das", "dem", "den"})
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+")
# An address such as <help@example.com> is not a tag.
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]*)(?=\s|/?>)[^<>]*?(/?)>")
_EMPTY_ELEMENTS = ("br", "hr", "break")
_SSML_DOCUMENT = re.compile(r"\s*<speak[\s>]")
_OPEN_TAG = re.compile(r"<(?:/?[A-Za-z][^<>]*|/)?")
_LINK = re.compile(r"\[[^\[\]\n]*\]")
_OPEN_LINK = re.compile(r"\[[^\[\]\n]*")


class Clause(NamedTuple):
    text: str
    ends_sentence: bool


class Segmenter:
    """Feed it text as it arrives, then call `finish`."""

    def __init__(self, *, clauses: bool = True) -> None:
        self._clauses = clauses
        self._text = ""
        self._scanned = 0
        self._sentence_length = 0
        self._open_elements = 0

    @property
    def pending(self) -> str:
        """The text after the latest cut."""
        return self._text

    def feed(self, text: str) -> list[Clause]:
        clauses: list[Clause] = []
        # In slices, so that a long text is not copied once for each of its clauses.
        for start in range(0, len(text), HARD_LIMIT):
            self.push(text[start : start + HARD_LIMIT])
            clauses += iter(self.pop, None)
        return clauses

    def finish(self) -> list[Clause]:
        """The rest. The last clause ends a sentence, and is empty if only that was left to say."""
        return list(iter(lambda: self.pop(final=True), None))

    def push(self, text: str) -> None:
        """Add text without looking at it. `pop` then does only the work of one clause."""
        self._text += text

    def pop(self, *, final: bool = False) -> Clause | None:
        """The next clause, if it is known to be complete. `final` says that no text will follow."""
        while self._text or (final and self._sentence_length):
            cut = self._next_cut(final)
            if cut is None and not final:
                break
            end, ends_sentence = cut or (len(self._text), True)
            text, was_open = normalise(self._text[:end]), self._sentence_length > 0
            self._text, self._scanned, self._open_elements = self._text[end:], 0, 0
            self._sentence_length = 0 if ends_sentence else self._sentence_length + end
            if text or was_open:
                return Clause(text, ends_sentence)
        return None

    def _next_cut(self, final: bool) -> tuple[int, bool] | None:
        # Only this window is looked at, however much has arrived behind it.
        full = len(self._text) >= HARD_LIMIT
        text = self._text[:HARD_LIMIT]
        final = final or full
        while True:
            found = _CANDIDATE.search(text, self._scanned)
            at = found.start() if found else len(text)
            if not self._open_elements:
                start = max(self._scanned, SOFT_LIMIT)
                if space := _SPACE.search(text, start, at):
                    return space.end(), True
            self._scanned = at
            if found is None:
                return (HARD_LIMIT, True) if full else None
            mark = text[at]
            if mark == "\n":
                # Elsewhere a line ends any element, because cues such as <laugh> never close.
                if not (self._open_elements and _SSML_DOCUMENT.match(text)):
                    return at + 1, True
                self._scanned = at + 1
                continue
            end = self._skip_markup(text, at, final) if mark in "<[" else _mark_end(text, at, final)
            if end is None:
                return None
            if mark not in "<[" and not self._open_elements:
                stops = mark in _STOPS or mark in _WIDE_STOPS
                cuts = (stops or self._clauses) and _cuts(text, at, end, final)
                if cuts is None:
                    return None
                if cuts:
                    return end, stops or self._sentence_length + end > SOFT_LIMIT
            self._scanned = end

    def _skip_markup(self, text: str, at: int, final: bool) -> int | None:
        """Where a tag or a bracketed cue ends, or None while it may still be arriving."""
        whole, partial = (_TAG, _OPEN_TAG) if text[at] == "<" else (_LINK, _OPEN_LINK)
        line = text[at:].partition("\n")
        if found := whole.match(line[0]):
            if whole is _TAG and not found[3] and found[2].lower() not in _EMPTY_ELEMENTS:
                self._open_elements = max(0, self._open_elements + (-1 if found[1] else 1))
            return at + found.end()
        return None if not final and not line[1] and partial.fullmatch(line[0]) else at + 1


def _mark_end(text: str, at: int, final: bool) -> int | None:
    """The end of a run such as `?!"`, or None while it may still grow."""
    marks = _MARKS.match(text, at + 1)
    end = marks.end() if marks else at + 1
    return end if final or end < len(text) else None


def _cuts(text: str, at: int, end: int, final: bool) -> bool | None:
    """Whether the punctuation at `at:end` ends a clause, or None if it is too early to say."""
    mark = text[at]
    if not speakable(text[:at]):
        return False
    if end == len(text):
        return True
    if mark in _WIDE_STOPS or mark in _WIDE_PAUSES:
        return not (mark in _WIDE_PAUSES and text[at - 1].isdigit() and text[end].isdigit())
    if not text[end].isspace():
        return False
    words = text[:at].split()
    word = words[-1].lstrip("(\"'“‘*")
    if mark == "." and text[at + 1] != ".":
        if word.lower().endswith(("a.m", "p.m")):  # "p.m. Is" ends a sentence, "p.m. Friday" not
            return _opener_follows(text, end, final)
        if word.lower() in _TITLES or (word != "I" and _INITIALS.fullmatch(word + ".")):
            return False
        if word.isdigit() and len(words) == 1:  # the number of a list item
            return False
        if word.isdigit() and len(word) <= 2 and words[-2].lower() in _BEFORE_ORDINALS:
            return False
        if word.lower() in _BEFORE_NUMBERS:
            return _no_number_follows(text, end, final)
    if mark == "," and any(map(str.isdigit, word)):  # "May 5, 2024" is read as one date
        return _no_number_follows(text, end, final)
    if mark == ":":  # in "press: #" the key would be a clause without words, and go unsaid
        following = _VISIBLE.search(text, end)
        return following[0] != "#" if following else (True if final else None)
    return True


def _no_number_follows(text: str, end: int, final: bool) -> bool | None:
    following = _VISIBLE.search(text, end)
    if following is None:
        return True if final else None
    return not following[0].isdigit()


def _opener_follows(text: str, end: int, final: bool) -> bool | None:
    following = _NEXT_WORD.match(text, end)
    if following is None or (following.end() == len(text) and not final):
        return None
    return not following[1] or fold(following[1], "en") != following[1]


def segment(text: str, *, clauses: bool = True) -> list[Clause]:
    segmenter = Segmenter(clauses=clauses)
    return segmenter.feed(text) + segmenter.finish()
