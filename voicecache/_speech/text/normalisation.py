"""The stated normalisation of text, and counting that survives it."""

import re
import unicodedata

from voicecache._model.errors import InputError
from voicecache._speech.text.markup import without_tags

MAX_TEXT = 65_536

_QUOTES = str.maketrans("‘’“”", "''\"\"")
_FIRST_WORD = re.compile(r"[A-Z][a-z]*(?![\w.-])|[A-Z][a-z]+(?=\.$)")
# English words that sound the same with or without their capital. "May", "Polish", "Nice", "Will"
# and "A" (the letter) are among those that do not belong.
_COMMON_OPENERS = frozenset(
    """about absolutely actually after again all alright also an and any anything are as at awesome
    because before both but by can certainly check could did do does don enjoy everything excellent
    fine first for from give glad go good goodbye got great had has have he hello here hey hi how
    however if in is it its just let like looks maybe my next no not now of oh okay on once one or
    otherwise our perfect pick please right see shall she should since so sorry sounds sure take
    tell thank thanks that the their then there these they this those to today unfortunately wait
    was we welcome well were what when where which while who why with would yeah yes you your
    """.split()  # noqa: SIM905
)


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"text must be a string, not {type(text).__name__}")
    if len(text) > MAX_TEXT:
        raise InputError(f"text is longer than {MAX_TEXT} characters")
    if not text.strip():
        raise InputError("text must not be empty")
    return text


def normalise(text: str) -> str:
    """NFC and single spaces, nothing more: NFKC would turn 10² into 102."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str, locale: str) -> str:
    """Drop from a speech key what cannot change the sound. The length stays the same."""
    if not text.isascii():
        text = text.translate(_QUOTES)
    if locale == "en" or locale.startswith("en-"):
        word = _FIRST_WORD.match(text)
        if word and word[0].lower() in _COMMON_OPENERS:
            return text[0].lower() + text[1:]
    return text


def speakable(text: str) -> bool:
    return any(map(str.isalnum, without_tags(text, keep_sounds=True)))


def visible_length(text: str) -> int:
    """Characters other than white space: a measure that segmenting does not change."""
    return sum(map(len, text.split()))


def visible_prefix(text: str, length: int) -> str:
    """The start of `text` that holds `length` visible characters."""
    if length <= 0:
        return ""
    for word in re.finditer(r"\S+", text):
        length -= len(word[0])
        if length <= 0:
            return text[: word.end() + length].lstrip()
    return text.strip()
