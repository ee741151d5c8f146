"""Which clauses of a sentence play from the cache. `voicecache estimate` shares these rules.

A name or a value that is synthesized without the words around it is easily garbled. So a sentence
is split between the cache and the voice only where the voice's part can stand alone.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from voicecache._speech.text.normalisation import fold

#: "your order is ready" has enough, and "74 dollars and 50 cents" has not.
MIN_PLAIN_WORDS = 4
#: Where words have no spaces between them, two characters count as one.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3000-\u9fff]+")
_MARKUP = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")
_NUMBER = re.compile(
    r"[\d@零〇一二三四五六七八九十百千万]|\b(?:zero|one|two|three|five|ten|eleven|twelve|hundred"
    r"|thousand|million|(?:four|six|seven|eight|nine)|(?:twen|thir|four?|for|fif|six|seven|eigh|nine)"
    r"t(?:een|y))\b"
)


class ClauseRun(NamedTuple):
    """The next clauses of a sentence, which make one piece."""

    clauses: int
    #: It is one clause that is stored, or that is synthesized alone to be shared.
    apart: bool


def next_run(
    clauses: Sequence[str], apart: Sequence[bool], unfinished: str | None, *, one_context: bool
) -> ClauseRun | None:
    """What comes next in a sentence, or None if more must be known.

    `clauses` are the complete ones that are not yet planned. `apart` says for the first few whether
    they could play on their own. `unfinished` follows them, and is None if they end the sentence.
    With `one_context`, a voice that gets any text gets all the rest.
    """

    def can_leave(at: int) -> bool | None:
        """Whether the rest of the sentence does without this clause."""
        if stands_alone(" ".join([*clauses[at + 1 :], unfinished or ""])):
            return True
        if unfinished is not None or (len(apart) < len(clauses) and all(apart[at:])):
            return None
        return all(apart[at:])

    for at, is_apart in enumerate(apart):
        if is_apart and (at == 0 or stands_alone(" ".join(clauses[:at]))):
            if (leaves := can_leave(at)) is None:
                return None
            if leaves:
                return ClauseRun(at or 1, apart=at == 0)
        if one_context:
            return ClauseRun(len(clauses), apart=False)
    known = unfinished is None and len(apart) == len(clauses)
    return ClauseRun(len(clauses), apart=False) if known else None


def may_end_request(said: str, rest: str) -> bool:
    """Whether the start of a sentence may be synthesized apart from the `rest` of it."""
    return is_phrase(said) and stands_alone(rest)


def stands_alone(text: str) -> bool:
    """Whether it has enough words that are neither names nor values."""
    return sum(_plain(text)) >= MIN_PLAIN_WORDS


def is_phrase(text: str) -> bool:
    """Whether it may be synthesized alone to be shared: "Sure," may, and "Pete," may not."""
    plain = _plain(text)
    return sum(plain) >= MIN_PLAIN_WORDS or 2 * sum(plain) > len(plain)


def _plain(text: str) -> list[bool]:
    words = _WORD.findall(fold(_MARKUP.sub(" ", text).strip(), "en"))
    return [
        (word == word.lower() or word.startswith(("I'", "I’")) or word == "I")
        and not _NUMBER.search(word)
        for word in words
        if any(map(str.isalnum, word))
    ]
