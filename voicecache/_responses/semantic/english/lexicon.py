"""The closed word classes of English, and a stemmer that is enough to compare two questions."""

from functools import lru_cache


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _set("a an the")
QUESTION_WORDS = _set("what when where which who whom whose why how")
BE = _set("am is are was were")
DO = _set("do does did")
HAVE = _set("have has had")
MODALS = _set("can could will would shall should may might must")
AUXILIARIES = BE | DO | HAVE | MODALS
SUBJECTS = _set("i you he she it we they there")
NEGATIONS = _set("not no never none nothing nobody nowhere neither nor without except non")
SUBORDINATORS = _set(
    "if unless because while when whenever although though since until once after before but or "
    "then whether"
)
PREPOSITIONS = _set(
    "about above across after against along around at before behind below between by during for "
    "from in inside into near of off on onto out outside over past per since than through till to "
    "toward towards under until up down upon via with within without instead"
)

PERSONS = {
    word: forms.split()[0]
    for forms in (
        "i me my mine myself",
        "we us our ours ourselves",
        "you your yours yourself yourselves",
        "he him his himself",
        "she her hers herself",
        "they them their theirs themselves",
    )
    for word in forms.split()
}

FUNCTION_WORDS = (
    ARTICLES
    | QUESTION_WORDS
    | AUXILIARIES
    | SUBJECTS
    | NEGATIONS
    | SUBORDINATORS
    | PREPOSITIONS
    | frozenset(PERSONS)
    | _set("be been being its this that these those and so as some any 's")
)

#: Words that a letter can follow as a name: the "a" of "plan a" or "the a train" is no article.
LETTERED = _set(
    "block building category class concourse exit flu form gate grade group hall hep hepatitis "
    "influenza letter level lot model option part plan platform row schedule seat section series "
    "size strep terminal tier type unit vitamin ward wing zone an the my our your their which"
)

WEEKDAYS = _set("monday tuesday wednesday thursday friday saturday sunday")
MONTHS = _set(
    "january february march april may june july august september october november december"
)
#: These name a time on their own.
DAYS = (
    WEEKDAYS | {day + "s" for day in WEEKDAYS} | _set("today tomorrow tonight yesterday now later")
)
#: These name a time after a word such as "this" or "in".
PERIODS = MONTHS | _set(
    "morning afternoon evening night noon midnight week weekend weekday month year spring summer "
    "autumn fall winter mornings afternoons evenings nights weekends weekdays christmas easter"
)
DEICTICS = _set("this next last every")

_IRREGULAR = """
    become became|begin began begun|bite bitten|blow blew blown|break broke broken|bring brought
    |build built|buy bought|catch caught|choose chose chosen|come came|deal dealt|draw drew drawn
    |drink drank drunk|drive drove driven|eat ate eaten|fall fell fallen|feed fed|feel felt
    |find found|fly flew flown|forget forgot forgotten|freeze froze frozen|get got gotten
    |give gave given|go went gone|grow grew grown|hang hung|have had|hear heard|hide hid hidden
    |hold held|keep kept|know knew known|lead led|leave left|lend lent|lose lost|make made
    |mean meant|meet met|pay paid|ride rode ridden|ring rang rung|rise rose risen|run ran|say said
    |see saw seen|sell sold|send sent|show shown|sing sang sung|sit sat|sleep slept
    |speak spoke spoken|spend spent|stand stood|steal stole stolen|stick stuck|take took taken
    |teach taught|tear tore torn|tell told|think thought|throw threw thrown|understand understood
    |wake woke woken|wear wore worn|win won|withdraw withdrew withdrawn|write wrote written|do done
"""
_PRESENT_OF = {past: verb.split()[0] for verb in _IRREGULAR.split("|") for past in verb.split()[1:]}


def is_past(word: str) -> bool:
    """Whether a word looks like a past tense or a past participle."""
    return word in _PRESENT_OF or (len(word) > 3 and word.endswith("ed") and word[-3] != "e")


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    """The same for a word's plural, third person and past. It need not be a word."""
    word = "have" if word == "has" else _PRESENT_OF.get(word, word)
    if word in FUNCTION_WORDS or not word.isalpha():
        return word
    if is_past(word):
        word = word[:-2]
    elif len(word) > 3 and word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if len(word) > 2:
        word = word.removesuffix("e")
    if len(word) > 3 and word[-1] == word[-2]:
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 2 and word.endswith("y") else word
