"""The kinds of word that change what is asked, and the words that only carry a request."""

from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from voicecache._responses.semantic.english import lexicon as lex
from voicecache._responses.semantic.english.lexicon import stem
from voicecache._responses.semantic.english.numerals import is_number
from voicecache._responses.semantic.english.wording import ParsedQuestion


class Kind(StrEnum):
    WORD = "new word"
    NUMBER = "number"
    DATE = "date"
    NEGATION = "negation"
    PRONOUN = "pronoun"
    QUESTION_WORD = "question word"
    CLAUSE = "added clause"
    TENSE = "tense"
    PREPOSITION = "preposition"
    CARRIER = "carrier"


class Term(NamedTuple):
    kind: Kind
    #: What words of that kind are compared by: a stem, a person, a tense.
    form: str
    past: bool = False


Terms = tuple[Term, ...]


# Each word on the left is the opposite of each on the right.
_OPPOSITES = """
    on/off|up/down|in into/out|to into/from|with/without|before/after|over above/under below
    |inside indoor/outside outdoor|for/against|open/close shut
    |start begin resume/stop end finish pause|increase raise boost/decrease reduce lower cut
    |more most/less least fewer|maximum max/minimum min|high higher highest/low lower lowest
    |early earlier earliest/late later latest|first next/last previous
    |add put/remove delete erase drop|buy purchase/sell|send/receive|lend/borrow
    |deposit/withdraw withdrawal|accept approve allow/decline reject refuse deny forbid
    |book confirm renew keep/cancel|win/lose|arrive arrival/depart departure leave
    |enter entrance entry/exit|enable/disable|include/exclude|import/export|upload/download
    |upgrade/downgrade|incoming inbound/outgoing outbound|credit/debit|hot warm heat/cold cool
    |big large bigger larger/small smaller|long longer/short shorter|fast faster quick/slow slower
    |loud louder/quiet quieter soft softer|cheap cheaper cheapest/expensive
    |good better best/bad worse worst|new newest/old oldest
    |near nearest closest/far farthest furthest|right correct true/wrong false|left/right
    |north/south|east/west|top/bottom|front/back rear|full/empty|push/pull|show/hide|remember/forget
    |domestic local/international foreign|yes/no|public/private|always/never|safe/dangerous
    |pass succeed/fail|join/quit leave|charge/refund
"""
_REVERSING_PREFIXES = ("un", "dis", "de", "non", "in", "im", "ir", "il", "anti")


def _opposites() -> dict[str, set[str]]:
    table: dict[str, set[str]] = {}
    for entry in _OPPOSITES.split("|"):
        left, right = ({stem(word) for word in side.split()} for side in entry.split("/"))
        for one, other in (left, right), (right, left):
            for word in one:
                table.setdefault(word, set()).update(other)
    return table


_OPPOSITES_OF = _opposites()

#: Verbs of wanting and telling, and the like, which any request may be wrapped in.
_CARRIERS = """
    able about advise ahead also any anything assist assistance aware check could current currently
    curious detail exact exactly explain figure find get give go going got hear help idea info
    inform information just kind know learn let like look love make may mind much need now ok
    possible process procedure provide really say see show some something sort step sure take tell
    thing think try understand want way wish wonder
"""
_CARRIER_STEMS = frozenset(map(stem, _CARRIERS.split()))
_QUANTITIES = frozenset(["half", "twice", "double", "triple", "dozen", "minus", "-", "quarter"])
_DATES = (lex.DAYS | lex.PERIODS) - {"now", "may"}
_TENSES = dict.fromkeys(["was", "were", "did", "had", "could"], "did") | {"will": "will"}
#: Terms in "what is a deductible" or "what is a routing number".
_LONGEST_DEFINITION = 4
#: Prepositions that set a limit or a direction, where most others are a matter of idiom.
BOUNDS = frozenset(["by", "till", "within", "from", "over", "under", "above", "below", "past"])
#: Words that give the next one a role, which another of them would change.
ROLES = {"from": "from", "to": "to", "into": "to", "than": "than", "instead": "instead"}


def opposites(word: str) -> set[str]:
    """The stems that could be the opposite of a stem. Most of them are not words."""
    found = set(_OPPOSITES_OF.get(word, ()))
    for prefix in _REVERSING_PREFIXES:
        if len(word) > 2:
            found.add(prefix + word)
        if word.startswith(prefix) and len(word) > len(prefix) + 2:
            found.add(word.removeprefix(prefix))
    return found


def terms(wording: ParsedQuestion) -> Terms:
    words = (word for word in wording.text.split() if word not in lex.ARTICLES)
    found = tuple(map(_term, words))
    if wording.article == "a" and len(found) <= _LONGEST_DEFINITION:
        return (Term(Kind.QUESTION_WORD, "meaning"), *found[1:])
    return found


def swaps_actor(one: ParsedQuestion, other: ParsedQuestion) -> bool:
    """Whether one is "can I ..." and the other "can you ...", which reading has taken off."""
    own, request = sorted((one, other), key=lambda wording: wording.request)
    return request.request and terms(own) == (_term("can"), _term("i"), *terms(request))


@lru_cache(maxsize=65_536)
def _term(word: str) -> Term:
    if is_number(word) or word in _QUANTITIES:
        return Term(Kind.NUMBER, word)
    if word in _DATES:
        return Term(Kind.DATE, stem(word))
    if word in lex.NEGATIONS:
        return Term(Kind.NEGATION, "not")
    if word in lex.PERSONS:
        return Term(Kind.PRONOUN, lex.PERSONS[word])
    if word in lex.QUESTION_WORDS:
        return Term(Kind.QUESTION_WORD, {"which": "what", "whom": "who"}.get(word, word))
    if word in lex.SUBORDINATORS:
        return Term(Kind.CLAUSE, word)
    if word in lex.AUXILIARIES:
        return Term(Kind.TENSE, _TENSES.get(word, "do"))
    if word in lex.PREPOSITIONS:
        return Term(Kind.PREPOSITION, word)
    carries = word in lex.FUNCTION_WORDS or stem(word) in _CARRIER_STEMS
    return Term(Kind.CARRIER if carries else Kind.WORD, stem(word), lex.is_past(word))
