"""Numbers in words, rewritten as digits."""

from collections.abc import Sequence

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_SMALL_ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth
    eleventh twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

_CARDINALS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_ORDINALS = {word: value for value, word in enumerate(_SMALL_ORDINALS.split())} | {
    word[:-1] + "ieth": 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_VALUES = _CARDINALS | _ORDINALS
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_MULTIPLIERS = {"hundred", *_SCALES}


def is_number(word: str) -> bool:
    return word[:1].isdigit()


def with_digits(words: Sequence[str]) -> list[str]:
    """Numbers that are read out one after another, as in "six fifteen", stay apart."""
    padded = [*words, "", ""]
    rewritten, at = [], 0
    while at < len(words):
        if padded[at] in _VALUES or (padded[at] == "a" and padded[at + 1] in _MULTIPLIERS):
            number, at = _number(padded, at)
        else:
            number, at = padded[at], at + 1
        rewritten.append(number)
    return rewritten


def _number(words: list[str], at: int) -> tuple[str, int]:
    total, ceiling = 0, 10**12
    while True:
        group, at = _below_thousand(words, at)
        if words[at - 1] in _ORDINALS:
            return _ordinal(total + group), at
        scale = _SCALES.get(words[at], ceiling)
        if scale >= ceiling:
            return _with_decimals(total + group, words, at)
        total, ceiling = total + group * scale, scale
        if (rest := _continued(words, at + 1)) is None:
            return str(total), at + 1
        at = rest


def _below_thousand(words: list[str], at: int) -> tuple[int, int]:
    value, at = (1, at + 1) if words[at] == "a" else _below_hundred(words, at)
    if words[at] != "hundred" or words[at - 1] in _ORDINALS:
        return value, at
    if (rest := _continued(words, at + 1)) is None:
        return 100 * value, at + 1
    small, at = _below_hundred(words, rest)
    return 100 * value + small, at


def _below_hundred(words: list[str], at: int) -> tuple[int, int]:
    if _CARDINALS.get(words[at], 0) >= 20 and 0 < _VALUES.get(words[at + 1], 0) < 10:
        return _VALUES[words[at]] + _VALUES[words[at + 1]], at + 2
    return _VALUES[words[at]], at + 1


def _continued(words: list[str], at: int) -> int | None:
    """Where a number goes on after "hundred" or "thousand", if it does."""
    at += words[at] == "and"
    return at if _VALUES.get(words[at]) else None


def _with_decimals(whole: int, words: list[str], at: int) -> tuple[str, int]:
    end = at + 1
    while words[at] == "point" and _CARDINALS.get(words[end], 10) < 10:
        end += 1
    decimals = "".join(str(_CARDINALS[word]) for word in words[at + 1 : end])
    return (f"{whole}.{decimals}", end) if decimals else (str(whole), at)


def _ordinal(value: int) -> str:
    teen = 10 < value % 100 < 14
    return f"{value}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(value % 10, 'th')}"
