"""Whether a punctuation mark, or a space in Thai or Lao, ends a clause."""

import re
from collections.abc import Callable

from voicecache._speech.text import abbreviations
from voicecache._speech.text.normalisation import fold, speakable

_OPENERS = "(\"'“‘„«¿¡*"
_QUOTE_ENDS = "\"'’”“»«)」』）"
_CLOSERS = "\"'’”»)」』）*_"
# The wide marks need no space after them.
_WIDE_STOPS = "。！？।॥។။።"
_WIDE_PAUSES = "，、；："
_STOPS = ".!?…؟۔։"
_PAUSES = ",;:—،؛"
#: The marks that may end a clause, and those of them that end no sentence.
ENDS = tuple(_STOPS + _PAUSES + _WIDE_STOPS + _WIDE_PAUSES)
PAUSES = _PAUSES + _WIDE_PAUSES

_THAI_OR_LAO = "\u0e01-\u0e4e\u0e81-\u0ecd"
#: Besides `ENDS`, `cuts` should be asked about these spaces.
THAI_SPACE = f" (?<=[{_THAI_OR_LAO}] )"
# Not the sign that repeats the word before it.
_THAI_WORD = re.compile(f"(?![ๆໆฯ])[{_THAI_OR_LAO}]")
_THAI_ENDINGS = ("ครับ", "ค่ะ", "คะ")
#: Spaces also set off names and the items of a list, so a shorter stretch is no sentence.
_THAI_SENTENCE = 25

# German ends a quotation with the marks that begin one in English and French.
_MARKS = re.compile(f"[{_STOPS}{_WIDE_STOPS}]*(?:[{re.escape(_CLOSERS)}]|(?<=[.!?])[“«])*")
_NEXT_CHARACTER = re.compile(r"\S|\n")
_NEXT_WORD = re.compile(r"[^\S\n]*(\S*)")
_SHORT_QUOTATION = re.compile(r'\w,? ["“„«]\w[^"“”„«»]{0,40}$')
_PLAIN_WORD = re.compile(r"[^\W_][^\W_]+(?:['’][^\W\d_]+)?")
_CAPITALISED = re.compile(r"([^\W\d_]+)(?:['’][^\W\d_]+)?[,.!?]?")
_DOMAINS = frozenset({"Com", "Org", "Net", "Edu", "Gov", "Io", "Ai", "Js"})


def mark_end(text: str, at: int) -> int:
    """The end of a run such as `?!"`."""
    marks = None if text[at] == " " else _MARKS.match(text, at + 1)
    return marks.end() if marks else at + 1


def looks_finished(text: str, language: str) -> bool:
    """Whether the text ends as a sentence does, and not as a number or an address may go on."""
    text = text.rstrip()
    unquoted = text.rstrip(_CLOSERS + "“«")
    at = len(unquoted.rstrip(_STOPS + _WIDE_STOPS))
    if at == len(unquoted) or not speakable(text[:at]):
        return text.endswith(_THAI_ENDINGS)
    if text[at:] == ".":
        *earlier, word = text[:at].split()
        if word[-1:].isdigit() or word == "www" or "@" in word or "://" in word:
            return False
        if abbreviations.abbreviates_before_number(word):
            return word == "no" or (word == "No" and not earlier)
    return bool(cuts(f"{text} The ", at, len(text), True, language))


def cuts(text: str, at: int, end: int, final: bool, language: str) -> bool | None:
    """Whether the mark at `at:end` ends a clause, or None if it is too early to say.

    A word must come before it.
    """
    mark, lead = text[at], text[:at]
    if end == len(text) and not final:
        return None
    if end == len(text):
        return True
    if mark == " ":
        ended = lead.endswith(_THAI_ENDINGS) or len(lead) >= _THAI_SENTENCE
        return ended and _THAI_WORD.match(text, end) is not None
    if mark in _WIDE_PAUSES:
        return not (text[at - 1].isdigit() and text[end].isdigit())
    if mark in _WIDE_STOPS:
        if text[end - 1] not in "」』”）":
            return True
        # A quotation is a sentence only if it is all of one: not 「止まれ！」と言った.
        begun = max(map(lead.rfind, "「『“（"))
        return not speakable(lead[: max(begun, 0)]) and text[end] not in "とっ"

    words = lead.rsplit(maxsplit=2)
    word = words[-1].lstrip(_OPENERS)
    if not text[end].isspace():
        # A model that resumes after a tool call often leaves out the space: "a look.It seems".
        if mark not in ".!?" or end > at + 1 or not text[end].isupper():
            return False
        if not _PLAIN_WORD.fullmatch(word) or word.isupper() or not _may_end(words, language):
            return False
        return _next_word(text, end, final, _starts_sentence)
    if mark == "," and any(map(str.isdigit, word)):  # "May 5, 2024" is read as one date
        return _next_character(text, end, final, lambda it: not it.isdigit())
    if mark == ":":  # in "press: #" the key would be a clause without words, and go unsaid
        return _next_character(text, end, final, lambda it: it != "#")
    if mark in _PAUSES:
        return True
    if text[end - 1] in _QUOTE_ENDS:
        if mark in "!?" and language == "en":  # a name may follow: "Stop!" Ann said.
            return _next_word(text, end, final, _is_opener)
        return _next_character(text, end, final, lambda it: not it.islower())
    if mark != "." or text[at + 1] == ".":
        return not _SHORT_QUOTATION.search(lead[-45:])
    if word.lower().endswith(("a.m", "p.m")):  # "p.m. Is" ends a sentence, "p.m. Friday" not
        return _next_word(text, end, final, _is_opener)
    if not _may_end(words, language):
        return False
    if abbreviations.abbreviates_before_number(word):
        return _next_character(text, end, final, lambda it: not it.isdigit())
    if word.isdigit() and len(word) <= 2 and language in abbreviations.ORDINAL_STOPS:
        return _next_word(text, end, final, lambda it: not abbreviations.follows_ordinal(it))
    return True


def _next_word(text: str, at: int, final: bool, test: Callable[[str], bool]) -> bool | None:
    """Test the next word once all of it has arrived. The end of the line passes."""
    found = _NEXT_WORD.match(text, at)
    if found is None or (found.end() == len(text) and not final):
        return None
    return not found[1] or test(found[1])


def _next_character(text: str, at: int, final: bool, test: Callable[[str], bool]) -> bool | None:
    if found := _NEXT_CHARACTER.search(text, at):
        return test(found[0])
    return True if final else None


def _may_end(words: list[str], language: str) -> bool:
    """Whether a full stop after these words can be the end of a sentence."""
    word = words[-1].lstrip(_OPENERS)
    if not word.isdigit():
        return not abbreviations.is_abbreviation(word, language)
    if len(words) == 1:  # the number of a list item
        return False
    return len(word) > 2 or not abbreviations.precedes_ordinal(words[-2])


def _is_opener(word: str) -> bool:
    return fold(word, "en") != word


def _starts_sentence(word: str) -> bool:
    found = _CAPITALISED.fullmatch(word)
    return found is not None and found[1].istitle() and found[1] not in _DOMAINS
