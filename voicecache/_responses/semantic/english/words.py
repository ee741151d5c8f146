"""From a transcript to plain words: contractions spelled out, hesitations and repeats gone."""

import re
import unicodedata
from itertools import pairwise

from voicecache._responses.semantic.english.lexicon import (
    AUXILIARIES,
    NEGATIONS,
    QUESTION_WORDS,
    SUBJECTS,
    is_past,
)
from voicecache._responses.semantic.english.numerals import is_number, with_digits

# Whatever is neither a word nor plain punctuation stays, so that "c++" is not "c".
_TOKEN = re.compile(
    r"""\.?\d+(?:[.,:/-]\d+)*(?:(?:st|nd|rd|th)\b)?
      | [^\W\d_]+(?:'[^\W\d_]+)*
      | -(?=\s?[\d$£€.])
      | (?<=\d)[!'"]
      | [^\s.,;:!?"'“”()…—–-]""",
    re.VERBOSE,
)
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_CLOCK = re.compile(r"\b([ap])\.m\b\.?")
#: "Don't, cancel it" is the opposite of "don't cancel it", so this one mark is kept.
_AFTER_NEGATION = re.compile(r"(\b(?:no|not|never|dont)|n't)(?:\s*[,.;:!?…—–]|\s+-)(?=\W*\w)")
_SYMBOLS = {"%": "percent", "&": "and", "okay": "ok"}
_CURRENCIES = {"$": "dollars", "£": "pounds", "€": "euros"}

_ENDINGS = {"n't": "not", "'re": "are", "'ve": "have", "'ll": "will", "'m": "am", "'d": "would"}
_TAKE_IS = QUESTION_WORDS | SUBJECTS | {"that", "here"}
#: "Who's paid" may be "who is paid" or "who has paid", so it is neither.
_IS_OR_HAS = frozenset({"who's", "whos", "he's", "she's"})
# Spellings without the apostrophe count only where they are no other word: not "were" or "ill".
_SPELLED_OUT = (
    {f"{verb}nt": f"{verb} not" for verb in AUXILIARIES - {"can", "will", "am"}}
    | {f"{word}s": f"{word} is" for word in (*QUESTION_WORDS, "that", "there")}
    | dict.fromkeys(["can't", "cant", "cannot"], "can not")
    | dict.fromkeys(["won't", "wont"], "will not")
    | {"shan't": "shall not", "ain't": "is not", "let's": "let us"}
    | {"im": "i am", "ive": "i have", "youre": "you are", "theyre": "they are"}
    | {"wanna": "want to", "gonna": "going to", "gotta": "got to", "gimme": "give me"}
)
_HESITATION = re.compile(r"u+[hm]+|erm+|h+m+|mmm+|ahh+|err+r")
#: Also a unit or the name of a ward, so these count as hesitations only before these words.
_DOUBTFUL_HESITATIONS = frozenset({"er", "ah", "eh", "mm"})
_AFTER_HESITATION = QUESTION_WORDS | SUBJECTS | {"the", "a", "an", "my", "your"}
_LONGEST_REPEAT = 6


def plain_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", text).lower().replace("’", "'").replace("‘", "'")
    tokens = _TOKEN.findall(_AFTER_NEGATION.sub(r"\1 | ", _CLOCK.sub(r"\1m", text)))
    words = [word for pair in pairwise([*tokens, ""]) for word in _spelled_out(*pair)]
    return _without_repeats(_with_units(with_digits(_without_hesitations(words))))


def _spelled_out(token: str, following: str) -> list[str]:
    if token in _IS_OR_HAS and is_past(following) and following != "got":
        return [token.replace("'", "")[:-1], "'s"]
    if token in _SPELLED_OUT:
        return _SPELLED_OUT[token].split()
    if token.endswith("'s"):
        return [token[:-2], "is" if token[:-2] in _TAKE_IS else "'s"]
    for ending, word in _ENDINGS.items():
        if token.endswith(ending) and token != ending:
            return [token.removesuffix(ending), word]
    return [token.replace(",", "") if _GROUPED.fullmatch(token) else _SYMBOLS.get(token, token)]


def _without_hesitations(words: list[str]) -> list[str]:
    kept: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        doubtful = word in _DOUBTFUL_HESITATIONS and (
            not kept or (following in _AFTER_HESITATION and kept[-1] in AUXILIARIES | {"so", "ok"})
        )
        if not doubtful and not _HESITATION.fullmatch(word):
            kept.append(word)
    return kept


def _with_units(words: list[str]) -> list[str]:
    for at in range(1, len(words)):
        before, word = words[at - 1 : at + 1]
        if before in _CURRENCIES and is_number(word):
            words[at - 1 : at + 1] = word, _CURRENCIES[before]
        elif word in ("am", "pm") and is_number(before):
            words[at] = f"{word[0]}.m."
        elif before in ("is", "would") and word in ("been", "got"):
            words[at - 1] = "has" if before == "is" else "had"
    return words


def _without_repeats(words: list[str]) -> list[str]:
    kept: list[str] = []
    for word in words:
        kept.append(word)
        for size in range(1, min(_LONGEST_REPEAT, len(kept) // 2) + 1):
            run = kept[-size:]
            if run == kept[-2 * size : -size] and not _counts_twice(run):
                del kept[-size:]
                break
    return kept


def _counts_twice(run: list[str]) -> bool:
    """Digits and letters that are read out, sums, and words that build on themselves."""
    if len(run) == 1 and run[0] in NEGATIONS | {"oh", "great", "double", "dot", "dash", "star"}:
        return True
    return any(is_number(word) or (len(word) == 1 and word not in "ia") for word in run)
