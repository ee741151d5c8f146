"""Whether a punctuation mark ends a clause."""

import re

from voicecache._speech.text.normalisation import fold, speakable

_CLOSERS = "\"'’”»)」』）*_"
_WIDE_STOPS = "。！？।॥"
_WIDE_PAUSES = "，、；："
_STOPS = ".!?…؟۔"
_PAUSES = ",;:—،؛"
#: The marks that may end a clause.
ENDS = tuple(_STOPS + _PAUSES + _WIDE_STOPS + _WIDE_PAUSES)
PAUSES = _PAUSES + _WIDE_PAUSES
CANDIDATE = f"[{_STOPS}{_WIDE_STOPS}{PAUSES}]"
_MARKS = re.compile(f"[{_STOPS}{_WIDE_STOPS}]*[{re.escape(_CLOSERS)}]*")
_VISIBLE = re.compile(r"\S|\n")
_NEXT_WORD = re.compile(r"[^\S\n]*(\S*)")
_TITLES = frozenset(
    """mr mrs ms mx dr prof sr sra jr st mt ft rev gen capt sgt lt col hon messrs mme mlle vs
    approx apt ave blvd rd dept inc ltd co corp etc jan feb aug sept oct nov dec nr bzw ca
    """.split()  # noqa: SIM905
)
_BEFORE_NUMBERS = frozenset({"no", "ext", "mar", "apr", "jun", "jul", "sep", "fig", "vol"})
# In German, a number of one or two digits after these is an ordinal: "am 3. Mai".
_BEFORE_ORDINALS = frozenset({"am", "im", "vom", "zum", "zur", "der", "die", "das", "dem", "den"})
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+")


def mark_end(text: str, at: int) -> int:
    """The end of a run such as `?!"`."""
    marks = _MARKS.match(text, at + 1)
    return marks.end() if marks else at + 1


def looks_finished(text: str, language: str) -> bool:
    """Whether the text ends as a sentence does, and not as a number may go on."""
    text = text.rstrip()
    at = len(text.rstrip(_CLOSERS).rstrip(_STOPS + _WIDE_STOPS))
    if at == len(text.rstrip(_CLOSERS)) or (text[at:] == "." and text[at - 1 : at].isdigit()):
        return False
    return bool(cuts(f"{text} The ", at, len(text), True, language))


def cuts(text: str, at: int, end: int, final: bool, language: str) -> bool | None:
    """Whether the punctuation at `at:end` ends a clause, or None if it is too early to say."""
    mark = text[at]
    if end == len(text) and not final:
        return None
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
