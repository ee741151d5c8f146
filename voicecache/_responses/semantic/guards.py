"""Whether an answer's own phrasings vouch for a question that the classifier gave to it.

An embedding barely moves when one word changes, so the words are checked apart from it. Nothing
says in advance whether a town or a number matters to an answer: its phrasings do. If they name
many towns, another may stand there. If they all name one, no other may.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from voicecache._responses.semantic.english.contrasts import (
    BOUNDS,
    ROLES,
    Kind,
    Term,
    Terms,
    opposites,
)

#: How many different numbers, dates or open places show that an answer does not depend on them.
VARIED = 3
#: A word in at most this many phrasings is incidental to the answer.
RARE = 2
#: How many rare words, each after the same word, show that place to be open to any word.
OPEN = 5
#: A word in more than this fraction of the phrasings is what the answer is about.
CENTRAL = 0.2
#: With this many phrasings, the score can be trusted with a new word outside a close pair.
MANY = 50
#: Two questions are a close pair if at most this many words of each differ.
CLOSE = 2

_CONTENT = (Kind.WORD, Kind.NUMBER, Kind.DATE)
_EDGE = Term(Kind.CARRIER, "")


class _Edit(NamedTuple):
    """What a phrasing has where the question has its terms from `start` to `end`."""

    removed: Terms
    start: int
    end: int


class Phrasings:
    """What the questions of one answer have in common, and where they vary."""

    def __init__(self, questions: Sequence[Terms]) -> None:
        self._size = len(questions)
        self._counts = Counter(form for each in questions for form in set(_forms(each)))
        self._pasts = {term.form for each in questions for term in each if term.past}
        self._denied = {form for each in questions for form in _denied(each)}
        self._pairs: set[tuple[str, str]] = set()
        self._roles: dict[str, set[str]] = defaultdict(set)
        values: dict[Kind, set[str]] = defaultdict(set)
        followers: dict[str, set[str]] = defaultdict(set)
        for question in questions:
            for before, term in pairwise((_EDGE, *question, _EDGE)):
                values[term.kind].add(term.form)
                self._pairs.add((before.form, term.form))
                if term.kind is Kind.WORD and self._counts[term.form] <= RARE:
                    followers[before.form].add(term.form)
            for role, form in _roles(question):
                self._roles[form].add(role)
        self._open_after = {form for form, rare in followers.items() if len(rare) >= OPEN}
        self._free = {Kind.CARRIER, Kind.PREPOSITION}
        self._free |= {kind for kind in (Kind.NUMBER, Kind.DATE) if len(values[kind]) >= VARIED}
        if len(self._open_after) >= VARIED or self._size >= MANY:
            self._free.add(Kind.WORD)
        self._required = {
            term.form
            for term in questions[0]
            if term.kind in (*_CONTENT, Kind.NEGATION) and self._counts[term.form] == self._size
        }

    def objections(self, question: Terms, nearest: Sequence[Terms]) -> Iterator[str]:
        """The ways in which a question departs from the phrasings, given the nearest of them."""
        if not self._required.issubset(_forms(question)):
            yield "missing word"
        yield from self._unattested(question)
        if any(self._counts[form] > RARE for form in set(_denied(question)) - self._denied):
            yield Kind.NEGATION
        if self._reordered(question, nearest):
            yield "argument order"
        edits = {phrasing: _edits(phrasing, question) for phrasing in nearest}
        least = min(CLOSE, *map(_distance, edits.values()))
        contrasts = [
            [*self._retensed(question, phrasing)]
            + [found for edit in each for found in self._contrasts(question, edit)]
            for phrasing, each in edits.items()
            if _distance(each) == least
        ]
        # One closest phrasing that differs harmlessly is enough, unless another says the reverse.
        for found in contrasts:
            yield from (it for it in found if all(contrasts) or it in (Kind.NEGATION, "opposite"))

    def _unattested(self, question: Terms) -> Iterator[str]:
        """Terms that no phrasing has, of kinds in which the phrasings do not vary."""
        in_open_place = False
        for before, term in pairwise((_EDGE, *question)):
            count = self._counts[term.form]
            in_open_place = (
                term.kind is Kind.WORD
                and count <= RARE
                and (in_open_place or before.form in self._open_after)
            )
            if count:
                continue
            if term.kind is not Kind.PREPOSITION and opposites(term.form) & self._counts.keys():
                yield "opposite"
            elif term.kind not in self._free and not in_open_place:
                yield term.kind

    def _reordered(self, question: Terms, nearest: Sequence[Terms]) -> bool:
        for role, form in _roles(question):
            if self._counts[form] > RARE and role not in self._roles.get(form, (role,)):
                return True
        order, roles = _arguments(question), set(_roles(question))
        agrees = []
        for each in nearest:
            if _frame(each) == _frame(question) and sorted(_arguments(each)) == sorted(order):
                agrees.append(_arguments(each) == order)
            elif sorted(each) == sorted(question):
                agrees.append(set(_roles(each)) == roles)
        return bool(agrees) and not any(agrees)

    def _contrasts(self, question: Terms, edit: _Edit) -> Iterator[str]:
        """In a close pair, each change must have been seen beside one of its neighbours."""
        padded = (_EDGE, *question, _EDGE)
        removed, added = edit.removed, question[edit.start : edit.end]
        gone, come = {term.kind for term in removed}, {term.kind for term in added}
        if (Kind.NEGATION in gone) != (Kind.NEGATION in come):
            yield Kind.NEGATION
        if "did" in _forms(removed) and Kind.TENSE in come:
            yield Kind.TENSE
        if not added:
            yield from (kind for kind in (Kind.NUMBER, Kind.DATE) if kind in gone - self._free)
        opens_alike = ("", question[0].form) in self._pairs
        if Kind.QUESTION_WORD in gone and not added and not opens_alike:
            yield Kind.QUESTION_WORD
        for at in range(edit.start, edit.end):
            before, term, after = padded[at : at + 3]
            leads = (term.form, after.form) in self._pairs
            follows = (before.form, term.form) in self._pairs
            if opposites(term.form).intersection(_forms(removed)) and not (leads and follows):
                yield "opposite"
            elif term.kind is Kind.WORD:
                if not self._counts[term.form] and not self._replaces(removed, padded[edit.start]):
                    yield Kind.WORD
            elif not leads and _redirects(term, gone):
                yield Kind.PRONOUN if term.form == "it" else term.kind

    def _replaces(self, removed: Terms, before: Term) -> bool:
        """Whether a new word takes the place of an incidental one, where such words vary."""
        counts = [self._counts[term.form] for term in removed if term.kind is Kind.WORD]
        incidental = any(count <= CENTRAL * self._size for count in counts)
        return incidental and before.form in self._open_after

    def _retensed(self, question: Terms, phrasing: Terms) -> Iterator[str]:
        for term in question:
            if term.past and term.form not in self._pasts and term._replace(past=False) in phrasing:
                yield Kind.TENSE


def _redirects(term: Term, replaced: set[Kind]) -> bool:
    if term.kind is Kind.PRONOUN or term.form == "it":
        return Kind.PRONOUN in replaced
    if term.kind is Kind.PREPOSITION:
        return Kind.PREPOSITION in replaced and term.form in BOUNDS
    return term.kind in (Kind.QUESTION_WORD, Kind.CLAUSE) or term.form in ("did", "will")


def _forms(terms: Terms) -> list[str]:
    return [term.form for term in terms]


def _denied(terms: Terms) -> Iterator[str]:
    """The first content word after each negation."""
    negated = False
    for term in terms:
        if negated and term.kind is Kind.WORD:
            yield term.form
        negated = term.kind is Kind.NEGATION or (negated and term.kind is not Kind.WORD)


def _edits(phrasing: Terms, question: Terms) -> list[_Edit]:
    steps = SequenceMatcher(None, _forms(phrasing), _forms(question), False).get_opcodes()
    return [_Edit(phrasing[a:b], start, end) for tag, a, b, start, end in steps if tag != "equal"]


def _distance(edits: list[_Edit]) -> int:
    """A whole phrasing with one run of words added is close, however long the run."""
    removed, added = sum(len(it.removed) for it in edits), sum(it.end - it.start for it in edits)
    return min(added, CLOSE) if len(edits) == 1 and not removed else max(removed, added)


def _is_argument(term: Term) -> bool:
    return term.kind in _CONTENT or term.kind is Kind.PRONOUN


def _arguments(terms: Terms) -> list[str]:
    return [term.form for term in terms if _is_argument(term)]


def _frame(terms: Terms) -> list[str]:
    """The sentence with a blank for each run of arguments."""
    return [form for form, _ in groupby("" if _is_argument(it) else it.form for it in terms)]


def _roles(terms: Terms) -> Iterator[tuple[str, str]]:
    role = ""
    for term in terms:
        if role and term.kind in _CONTENT:
            yield role, term.form
        if term.kind is not Kind.PRONOUN:
            role = ROLES.get(term.form, "")
