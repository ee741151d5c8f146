"""Which first words of a sentence can give a head start. `voicecache estimate` shares this rule.

Telling a caller a synthesized sentence counts toward one opening of it: the shortest that is not
yet shared. So an opening grows as its words prove common. Until one is shared, the sentence also
counts toward its first two words, which cover less of a wait and are common much sooner.
"""

from voicecache._speech.text.normalisation import speakable

#: In words. A longer opening covers a slower synthesizer.
LENGTHS, FALLBACK_LENGTHS = (3, 5, 8), (2,)
_MARKUP = frozenset("<[")


def opening_groups(clause: str) -> list[list[str]]:
    """The openings of a sentence's first clause. A group is used if none before it is shared."""
    return [group for it in (LENGTHS, FALLBACK_LENGTHS) if (group := openings(clause, it))]


def openings(clause: str, lengths: tuple[int, ...] = FALLBACK_LENGTHS + LENGTHS) -> list[str]:
    """The openings of a sentence's first clause, shortest first.

    A word of the clause follows each: words that end a clause are said differently. Markup
    changes how words sound, or is not said at all, so no opening reaches into it.
    """
    found, words = [], 0
    tokens = clause.split(" ", 2 * lengths[-1])
    for place, token in enumerate(tokens[:-1]):
        if _MARKUP.intersection(token + tokens[place + 1][:1]):
            break
        if speakable(token):
            words += 1
            # After a stop, only the whole of the next word may show whether the clause goes on.
            if words in lengths and speakable(tokens[place + 1]) and not token.endswith("."):
                found.append(" ".join(tokens[: place + 1]))
    return found
