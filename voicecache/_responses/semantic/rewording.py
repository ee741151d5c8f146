"""The conservative match: the guards say that two questions are the same, and the embedder too."""

from voicecache._responses.semantic.embedder import Embedder, unit_vectors
from voicecache._responses.semantic.english.wording import ParsedQuestion

#: Raised with any change to what matches, which retires the aliases that earlier rules made.
RULES = 1


def has_guards(locale: str) -> bool:
    return locale.partition("-")[0] == "en"


def closeness(embedder: Embedder, one: ParsedQuestion, other: ParsedQuestion) -> float:
    """The cosine, rounded so that equal texts give exactly 1."""
    vectors = unit_vectors(embedder, list(dict.fromkeys([one.text, other.text])))
    return round(float(vectors[0] @ vectors[-1]), 4)
