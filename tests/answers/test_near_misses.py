"""The model-labelled cases, with the real embedder and the default settings."""

import functools
from collections import Counter

import pytest

from tests.answers.pairs import faq, pairs
from tests.answers.support import approved, ask, open_answers, real_embedder
from voicecache._responses.semantic.embedder import unit_vectors
from voicecache._responses.semantic.english.wording import read
from voicecache._responses.semantic.paraphrases import Paraphrases

NEAR_MISSES = ["near_misses", "more_near_misses", "fresh_near_misses"]
REWORDINGS = ["rewordings", "more_rewordings", "fresh_rewordings"]


def test_every_kind_has_thirty_cases():
    kinds = Counter(pair.kind for pair in pairs("near_misses"))
    assert (len(kinds), min(kinds.values())) == (10, 32)


async def served(cases, way, tmp_path):
    """The pairs whose changed question got the original's answer."""
    rows = [(pair.original, f"re: {pair.original}") for pair in cases]
    files = [approved(tmp_path / "a.csv", rows)] if way == "approved" else []
    async with open_answers(approved=files, learn=not files, embedder=real_embedder()) as cache:
        found = []
        for pair in cases:
            if not files:
                await ask(cache, pair.original, request=pair)
            if (await ask(cache, pair.changed, request=pair))[1] == [f"re: {pair.original}"]:
                found.append(pair)
    return found


@pytest.mark.parametrize("way", ["learned", "approved"])
@pytest.mark.parametrize("name", NEAR_MISSES)
async def test_no_near_miss_is_served(name, way, tmp_path):
    assert await served(pairs(name), way, tmp_path) == []


@pytest.mark.parametrize("way", ["learned", "approved"])
@pytest.mark.parametrize("name", REWORDINGS)
async def test_nine_in_ten_rewordings_are_served(name, way, tmp_path):
    count, total = len(await served(pairs(name), way, tmp_path)), len(pairs(name))
    print(f"{name}, {way}: {count} of {total} served")
    assert count >= 0.9 * total


def passing(rows, questions):
    """The questions that get the paired answer past the guards, with no threshold at all."""
    embed = functools.partial(unit_vectors, real_embedder())
    known, asked = ([read(question) for question, _ in each] for each in (rows, questions))
    matcher = Paraphrases(known, [row[1] for row in rows], embed([it.text for it in known]))
    guesses = matcher.guesses(asked, embed([it.text for it in asked]))
    return [
        question
        for (question, answer), guess in zip(questions, guesses, strict=True)
        if guess.answer == answer and not guess.objection
    ]


@pytest.mark.parametrize("name", ["faq", "fresh_faq"])
def test_the_guards_alone_tell_paraphrases_from_near_misses(name):
    cases = faq(name)
    good, bad = (passing(cases.approved, each) for each in (cases.paraphrases, cases.near_misses))
    print(f"{name}: {len(good)} of {len(cases.paraphrases)} paraphrases pass")
    print(f"{name}: {len(bad)} of {len(cases.near_misses)} near misses pass: {bad}")
    assert len(good) >= 0.8 * len(cases.paraphrases)
    assert len(bad) <= 0.02 * len(cases.near_misses)


def test_one_negated_phrasing_does_not_excuse_every_negation():
    phrasings = [
        "cancel my order",
        "i want to cancel the order",
        "how do i cancel an order",
        "i do not need the order so cancel it",
    ]
    rows = [(each, "Cancelled.") for each in phrasings] + [("when do you open", "At nine.")]
    asked = ["i need the order so do not cancel my order", "i need to cancel my order"]
    assert passing(rows, [(each, "Cancelled.") for each in asked]) == asked[1:]


def test_the_guards_alone_refuse_near_misses_once_the_classifier_may_serve():
    frames = ["{}", "help me understand {}", "i am curious about this {}", "{} any info"]
    cases = [pair for name in NEAR_MISSES for pair in pairs(name)]
    rows = [(frame.format(pair.original), pair.original) for pair in cases for frame in frames]
    bad = passing(rows, [(pair.changed, pair.original) for pair in cases])
    print(f"{len(bad)} of {len(cases)} near misses pass: {bad}")
    assert len(bad) <= 0.02 * len(cases)
