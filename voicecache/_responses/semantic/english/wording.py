"""A question reduced to what it asks, so that surface rewordings compare equal.

Only what a rule names is dropped or moved. Every other word stays, in its order, which is why a
different name, number, negation or clause needs no rule of its own to be refused.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from voicecache._responses.semantic.english import lexicon as lex
from voicecache._responses.semantic.english.numerals import is_number
from voicecache._responses.semantic.english.words import plain_words

#: Characters. Anything longer is a story, whose answer is not worth reusing.
MAX_QUESTION = 500


def _any(words: frozenset[str]) -> str:
    return f"(?:{'|'.join(sorted(words))})"


_WH, _AUX, _SUBJECT = _any(lex.QUESTION_WORDS), _any(lex.AUXILIARIES), _any(lex.SUBJECTS)
_STARTER = f"(?:{_WH}|{_AUX}|{_SUBJECT})"

# The patterns work on words that each end in a space.
_GREETING = (
    "(?:hi|hello|hey|hiya|howdy|greetings)(?: there(?! (?:is|are|was|were) (?!there|it|the|my)))?"
    "|good (?:morning|afternoon|evening|day)|excuse me|pardon me|by the way|let me (?:see|think)"
    "|(?:i am )?sorry(?: to (?:bother|trouble) you)?(?: but)?|please|kindly|basically|actually"
    "|(?:i have |just )?(?:a |1 )?(?:quick |more )?question(?: for you)?(?! \\d)|anyways?"
    f"|how are you(?: doing)?(?: today)?(?= (?:{_WH}|{_AUX}|i) )"
    f"|(?:morning|evening)(?= (?:{_WH}|is there) )"
)
_DISCOURSE = "so|well|ok|oh|and|like|right|alright|all right|i mean|you know|just|look|listen"
_OPENER = re.compile(
    f"(?:{_GREETING}) "
    f"|(?:{_DISCOURSE}|thanks|thank you) (?=(?:{_STARTER}|{_GREETING}|{_DISCOURSE}|tell|in|on|at) )"
    f"|(?:yeah|yes|yep) (?=(?:{_WH}|{_AUX}|{_GREETING}|so) )"
)
_CLOSER = re.compile(
    "(?<!say )(?<!for )(?<!spell )(?<!is )(?<!translate )(?<!no )(?<!to )"
    r"\b(?:(?:many )?thanks(?: a lot| so much| in advance)?|thank you(?: (?:very|so) much)?|cheers"
    "|by the way|if you do not mind|if you (?:could|would)|by any chance|sir|madam|ma'am) $"
)
_ASIDE = re.compile(
    r"\b(?:(?<!say )(?<!spell )(?<!to )(?<!word )please|kindly|actually|basically"
    "|(?:(?<=can i )|(?<=can you )|(?<=could i )|(?<=could you ))(?:like|maybe|possibly)"
    "|(?:(?<=can you )|(?<=could you ))just"
    "|(?:(?<=can i )|(?<=could i ))just(?= (?:ask|check) )"
    "|(?:(?<=where is )|(?<=when is )|(?<=much is ))like"
    "|just(?= (?:want|wanted|need|wondering|curious) )"
    "|(?<!do )(?<!did )(?<!if )(?<!let )(?<!would )(?<!will )(?<!that )(?<!not )(?<!should )"
    "you know(?= (?:the|a|an|my|your|like) |$)) "
)
_REQUEST = re.compile(
    "(?:i (?:was|am) wondering if you (?:can|could)|(?:can|could) you|would you be able to) "
    "(?!not )"
)
_SOFT_REQUEST = re.compile(r"\b(?:will|would) you (?=please |kindly |tell me |let me know )")
# "Let me know if it is late" asks for a notice later, and not for an answer now.
_TELL = (
    "tell me|(?:let|would you mind letting) me know(?! (?:if|when) (?!is |are |do |does ))"
    "|would you mind telling me|(?:can|could|may) i know"
    "|i (?:would like|would love|want|wanted|need) to (?:know|ask|check|find out)"
)
_INQUIRY = re.compile(
    f"(?:{_TELL}|(?:do|would) you (?:happen to )?know|(?:do you have )?any idea|i wonder(?:ed)?"
    "|(?:i (?:was|am) )?(?:wondering|curious)|(?:can|could|may) i ask(?: you)?"
    "|(?:check|see|find out|confirm)(?= (?:if|whether) )) "
    f"(?:(?:if|whether) |(?=(?:{_WH}|{_AUX}) ))"
)
_NOUN_INQUIRY = re.compile(f"(?:{_TELL}) (?=(?:the|my|your) )")
_BEFORE_CAPITAL_A = re.compile(r"\b([A-Za-z]*[a-z]) A\b")
_PERMISSION = re.compile("^(?:could|may) (?=(?:i|we) (?!have \\w+(?:ed|en) ))")

_DAY, _PERIOD = _any(lex.DAYS), _any(lex.PERIODS)
_DATE = (
    f"(?:(?:on |right )?(?:{_any(lex.DEICTICS)} )?{_DAY} "
    f"|(?:(?:in|on|at|over) (?:the )?|{_any(lex.DEICTICS)} ){_PERIOD} )"
    f"(?:(?!may ){_PERIOD} |(?:the )?\\d+(?:st|nd|rd|th) )*"
)
_HOUR = r"at \d[\d:]* (?:[ap]\.m\. |o'clock )?"
_NOUN = f"(?!(?:{_any(lex.FUNCTION_WORDS | lex.DAYS | lex.DEICTICS)}|tell|please) )\\S+ "
_PLACE = f"(?:in|at|near|on) (?:(?:the|a|my|your|our) )?(?:{_NOUN}){{1,3}}"
_ADJUNCT = f"(?P<date>{_DATE})|(?P<hour>{_HOUR})|(?P<place>{_PLACE})"
_FRONTED = re.compile(f"(?:{_ADJUNCT})(?=(?:{_STARTER}|{_DAY}|tell|in|at|on|this|next) )")
_TRAILING = re.compile(f"(?<= )(?:{_ADJUNCT})$")


@dataclass(frozen=True, slots=True, repr=False)
class ParsedQuestion:
    #: Equal for rewordings. Questions with equal keys still have to pass `same`.
    key: str
    #: The question without its courtesies, for the embedder.
    text: str
    #: What is left to compare, in order. A question's auxiliary is not among them.
    words: tuple[str, ...]
    #: The "do", "does" or "did" that only makes a question.
    support: str
    #: It was asked inside another sentence, so its verb carries the tense itself.
    indirect: bool
    #: It opened with "can you", which is gone from `text`.
    request: bool
    #: "What is a deductible" asks for a meaning, and "what is the deductible" for an amount.
    article: str
    #: The words in its question phrase, if that can be told: two in "how fast is the train", and
    #: one in "how is the fast train".
    lead: int | None

    def same(self, other: "ParsedQuestion") -> bool:
        if self.key != other.key or {self.article, other.article} == {"a", "the"}:
            return False
        if len({self.lead, other.lead} - {None}) > 1:
            return False
        direct, indirect = sorted((self, other), key=lambda wording: not wording.support)
        inflected = [b for a, b in zip(direct.words, indirect.words, strict=True) if a != b]
        if direct.support == indirect.support:
            return not inflected
        if not indirect.indirect or indirect.support:
            return False
        if direct.support == "do":
            return not inflected
        return len(inflected) == 1 and lex.is_past(inflected[0]) == (direct.support == "did")


def read(text: str) -> ParsedQuestion | None:
    """None where nothing is left to compare, as in "um, hello", or the text is too long."""
    if len(text) > MAX_QUESTION:
        return None
    sentence, indirect, request = _without_courtesies(
        "".join(f"{word} " for word in plain_words(text))
    )
    words = sentence.split()
    if not words:
        return None
    asks = indirect or words[0] in lex.QUESTION_WORDS or _opens_with_auxiliary(words)
    article = ""
    if words[:2] == ["what", "is"] and words[2:3] and words[2] in lex.ARTICLES:
        article = words[2].removesuffix("n")
    lettered = lex.LETTERED.union(map(str.lower, _BEFORE_CAPITAL_A.findall(text)))
    lead = _lead(words, indirect)
    words = _without_articles(words, lettered)
    support = _take_support(words) if asks else ""
    auxiliary = _take_auxiliary(words) if asks else ""
    if not words:
        return None
    key = " ".join(["?" if asks else ".", auxiliary, *map(lex.stem, words)])
    return ParsedQuestion(
        key, sentence.strip(), tuple(words), support, indirect, request, article, lead
    )


def _without_courtesies(sentence: str) -> tuple[str, bool, bool]:
    """Also puts phrases of time and place last, in a fixed order."""
    sentence = _ASIDE.sub("", _SOFT_REQUEST.sub("", sentence))
    while closer := _CLOSER.search(sentence):
        sentence = sentence[: closer.start()]
    indirect, request, fronted = False, False, []
    while True:
        if found := _OPENER.match(sentence):
            pass
        elif found := _REQUEST.match(sentence):
            request = True
        elif not indirect and (found := _INQUIRY.match(sentence)):
            indirect = True
        elif found := _FRONTED.match(sentence):
            fronted.append(found[0])
        else:
            break
        sentence = sentence[found.end() :]
    if noun := _NOUN_INQUIRY.match(sentence):
        sentence = "what is " + sentence[noun.end() :]
    sentence = _in_order(_PERMISSION.sub("can ", sentence) + "".join(fronted))
    return sentence, indirect, request and not indirect and not noun


def _in_order(sentence: str) -> str:
    """Two places or two dates keep their order, and one after "from" or "to" stays there."""
    phrases: list[tuple[str, str]] = []
    while found := _TRAILING.search(sentence):
        rest = sentence[: found.start()]
        if rest.split()[-1] in lex.PREPOSITIONS | lex.SUBORDINATORS | lex.NEGATIONS | {"and"}:
            break
        phrases.insert(0, (found.lastgroup or "", found[0]))
        sentence = rest
    return sentence + "".join(text for _, text in sorted(phrases, key=lambda phrase: phrase[0]))


def _opens_with_auxiliary(words: list[str]) -> bool:
    return words[0] in lex.AUXILIARIES and words[:2] != ["do", "not"]


def _lead(words: list[str], indirect: bool) -> int | None:
    """It ends at the auxiliary. Where that comes later, an article or a pronoun may show it."""
    if words[0] not in lex.QUESTION_WORDS:
        return None
    if not indirect:
        content = (word for word in words if word not in lex.ARTICLES)
        return next((at for at, word in enumerate(content) if word in lex.AUXILIARIES), None)
    for at, (before, word) in enumerate(pairwise(words[:4]), 1):
        if word in lex.ARTICLES or word in lex.PERSONS:
            if before in lex.AUXILIARIES:
                return at - 1
            return at if at <= 2 and before not in lex.PREPOSITIONS else None
    return None


def _without_articles(words: list[str], lettered: frozenset[str]) -> list[str]:
    def is_article(before: str, word: str, after: str) -> bool:
        if word != "a":
            return word in lex.ARTICLES and bool(after)
        spelled = is_number(before) or (len(before) == 1 and before != "i") or len(after) <= 1
        named = before in lettered or after in lex.FUNCTION_WORDS
        return not (spelled or named or after in ("few", "little"))

    around = zip(["", *words], words, [*words[1:], ""], strict=False)
    return [word for before, word, after in around if not is_article(before, word, after)]


def _take_support(words: list[str]) -> str:
    for at, word in enumerate(words[:-2]):
        if word in lex.DO:
            return words.pop(at)
        if word in lex.AUXILIARIES or word in lex.PERSONS or word == "to":
            break
    return ""


def _take_auxiliary(words: list[str]) -> str:
    """Its place is all that tells "where is it" from "tell me where it is"."""
    auxiliary = ""
    for at, word in enumerate(words):
        if at and word in lex.SUBORDINATORS | {"that", "and", "who", "which"}:
            return ""
        perfect = word in lex.HAVE and any(
            lex.is_past(later) or later == "been" for later in words[at + 1 :]
        )
        if word in lex.BE or word in lex.MODALS or perfect:
            auxiliary = words.pop(at)
            break
    one_clause = not lex.SUBORDINATORS.intersection(words) and "to" not in words
    if words[:1] == ["why"] and words.count("not") == 1 and one_clause:
        words.insert(1, words.pop(words.index("not")))
    return {"am": "is", "are": "is", "were": "was", "has": "have"}.get(auxiliary, auxiliary)
