"""When two transcripts are the same words.

Letter case, hesitations and punctuation between words are ignored, and nothing inside a number or
a name. Plain ways to say yes count as one, and so do plain ways to say no.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence

Words = tuple[str, ...]

#: For each language: plain yeses, plain noes and hesitations. The first yes and no are guessed.
_LISTS = {
    "en": (
        "yes|yeah|yep|yup|yes please|yeah please|correct|that's right|that is right|that's correct|"
        "that is correct|yes that's right|yes that is right|yes that's correct|yes that is correct|"
        "yes correct|yeah that's right|yes it is",
        "no|nope|nah|no thanks|no thank you",
        "um|umm|uh|uhm|erm",
    ),
    "de": ("ja|ja bitte|ja genau|genau|richtig", "nein|nee|nein danke", "äh|ähm"),
    "es": ("sí|sí por favor|correcto", "no|no gracias", "ehm"),
    "fr": ("oui|ouais|oui s'il vous plaît", "non|non merci", "euh"),
    "it": ("sì|sì grazie|esatto", "no|no grazie", "ehm"),
    "nl": ("ja|ja graag|klopt", "nee|nee bedankt", "uh|uhm|ehm"),
    "pt": ("sim|sim por favor", "não|não obrigado|não obrigada", "ahn"),
}
_PAUSES = ",.;:!…，。、；：！"
_NUMBER = re.compile(r"\d")


class Wording:
    """The rules for one locale. `yes` and `no` replace the lists of the languages they name."""

    def __init__(
        self, locale: str, yes: Mapping[str, Sequence[str]], no: Mapping[str, Sequence[str]]
    ) -> None:
        language = locale.split("-")[0]
        yeses, noes, hesitations = (it.split("|") for it in _LISTS.get(language, ("", "", "")))
        self._hesitations = frozenset(hesitations)
        #: From each plain phrase to the first of its list.
        self._plain: dict[Words, Words] = {}
        for phrases in (yes.get(language, yeses), no.get(language, noes)):
            spoken = [words for phrase in phrases if (words := self.split(phrase))]
            self._plain |= dict.fromkeys(spoken, spoken[0]) if spoken else {}

    def split(self, text: str) -> Words:
        """A question mark stays with its word, and so does a pause between two numbers."""
        tokens = unicodedata.normalize("NFC", text).replace("’", "'").split()
        words = []
        for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
            bare = token.rstrip(_PAUSES)
            if bare != token and _NUMBER.match(bare[-1:]) and _NUMBER.match(following):
                bare = token
            # "UM" may be someone's initials, and the case of a code may matter.
            if bare and (bare.isupper() or bare.lower() not in self._hesitations):
                words.append(bare if _NUMBER.search(bare) else bare.lower())
        return tuple(words)

    def is_plain(self, words: Words) -> bool:
        return words in self._plain

    def same_as(self, words: Words) -> Words:
        """The one form of all that count as these words."""
        return self._plain.get(words, words)
