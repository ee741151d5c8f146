"""Which words take a full stop without ending a sentence.

No library can make the cuts: they need whole texts, and know neither clauses nor markup. But
`sentencex`, which Pipecat also uses, has lists of abbreviations for many languages, and is asked
about one word at a time. Its English list is left out, because it holds "OK", "ID" and "me", with
which agents often end a sentence. Unicode's lists cover fewer languages, and need ICU (43 MB).
"""

import re

import sentencex


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These hold in any locale, as many applications leave the locale at its default.
_EVERYWHERE = _words(
    """mr mrs ms mx dr prof sr sra jr st mt ft rev gen capt sgt lt col hon messrs mme mlle vs
    approx apt ave blvd rd dept inc ltd co corp etc jan feb aug sept oct nov dec nr bzw ca
    rs smt pvt dra srta avda inkl zzgl ggf evtl ул डॉ रु"""
)
#: What `sentencex` lacks.
_ADDED = {
    "de": _words("exkl tel abs bspw"),
    "fr": _words("bd tél"),
    "nl": _words("mevr incl excl"),
    "pl": _words("godz tel"),
    "pt": _words("av tel"),
    "sv": _words("kl tel"),
    "tr": _words("cad sok mah"),
}
#: What it lists, but is more often a whole word.
_WHOLE_WORDS = _words("ok id me te fa via al art")
_BEFORE_NUMBERS = _words("no ext mar apr jun jul sep fig vol")
_INITIALS = re.compile(r"[^\W\d_](?:\.[^\W\d_])*")
_LONGEST = 8

# In German, a number of one or two digits after these is an ordinal: "am 3. Mai".
_BEFORE_ORDINALS = _words("am im vom zum zur beim der die das dem den ihr ihre ihrem ihren")
#: The languages that write an ordinal with a stop.
ORDINAL_STOPS = _words("bs cs da de et fi hr hu is lv nb nn no pl sk sl sr tr")
_GERMAN_MONTH = re.compile(
    r"(?:Jan(?:uar)?|Jänner|Feb(?:ruar)?|März|Apr(?:il)?|Mai|Ju[nl]i|Aug(?:ust)?|Okt(?:ober)?"
    r"|(?:Sept?|Nov|Dez)(?:ember)?)\b"
)


def is_abbreviation(word: str, language: str) -> bool:
    lower = word.lower()
    if lower in _EVERYWHERE or lower in _ADDED.get(language, ()):
        return True
    if _INITIALS.fullmatch(word):
        return word != "I" and (language, word) != ("nl", "u")
    if language == "en" or len(word) > _LONGEST or not word[:1].isalpha():
        return False
    if lower in _WHOLE_WORDS or lower in _BEFORE_NUMBERS:
        return False
    return len(sentencex.segment(language, f"xxx yyy {word}. Zzzz yyy")) == 1


def abbreviates_before_number(word: str) -> bool:
    """As "No." does in "No. 5"."""
    return word.lower() in _BEFORE_NUMBERS


def precedes_ordinal(word: str) -> bool:
    return word.lower() in _BEFORE_ORDINALS


def follows_ordinal(word: str) -> bool:
    return word[:1].islower() or word[:1].isdigit() or _GERMAN_MONTH.match(word) is not None
