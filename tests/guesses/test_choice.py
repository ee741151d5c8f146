"""The guesser, the choice of guesses and the budget, without a call."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voicecache._guesses.budget import MAX_CREDIT, affords
from voicecache._guesses.choice import MAX_GUESSES, MAX_PARTIALS, Chooser
from voicecache._guesses.guesser import Guesser, Partial, cues
from voicecache._guesses.phrases import Speaker
from voicecache._guesses.words import Wording

ENGLISH = Wording("en", {}, {})
seeded = settings(derandomize=True, deadline=None, max_examples=100)


def turn(said="Anything else?"):
    chooser = Chooser(ENGLISH)
    chooser.follow(said, "")
    return chooser


def taught(exchanges, partials=lambda words: range(1, len(words))):
    guesser = Guesser()
    for number, (said, text) in enumerate(exchanges):
        chooser, words = turn(said), text.split()
        for count in partials(words):
            chooser.hear(" ".join(words[:count]), final=False)
        guesser.learn(chooser.lesson(text), Speaker(f"caller-{number}", 3, repr))
    return guesser


def chosen(guesser, heard="", said="Anything else?", credit=MAX_CREDIT / 2):
    chooser = turn(said)
    chooser.hear(heard, final=False)
    return [text for text, _ in chooser.choose(guesser, credit)]


def test_the_form_of_a_question_that_was_never_asked_decides_the_guess():
    pairs = (("Is that {} right?", "yes"), ("Which size of {}?", "large"))
    guesser = taught((said.format(n), text) for n in range(20) for said, text in pairs)
    assert chosen(guesser, said="Is that mocha right?") == ["yes"]
    assert chosen(guesser, said="Which size of mocha?") == ["large"]


def test_a_common_ending_completes_words_that_nobody_has_said():
    guesser = taught(("Anything else?", f"a drink{n} with oat milk") for n in range(20))
    assert chosen(guesser, "One Mocha, with") == ["One Mocha, with oat milk"]
    assert chosen(guesser) == []


def test_an_unsure_guess_waits_for_more_words_only_if_partial_transcripts_come():
    texts = [f"{first} is what I would like" for first in "abcdef"] * 15
    exchanges = [("Anything else?", text) for text in texts]
    assert chosen(taught(exchanges), credit=12) == []
    assert chosen(taught(exchanges), "b is what I") == ["b is what I would like"]
    assert chosen(taught(exchanges, lambda words: ()), credit=MAX_CREDIT)


@pytest.mark.parametrize("is_whole", [True, False])
def test_it_is_learned_whether_a_partial_transcript_with_a_stop_is_whole(is_whole):
    exchanges = [("Anything else?", f"Item {n}." + " More" * (not is_whole)) for n in range(30)]
    guesser = taught(exchanges, lambda words: (1, 2))
    assert chosen(guesser, "Some cake.") == ["Some cake."] * is_whole


def test_a_final_transcript_is_chosen_once_for_each_history_even_with_the_last_request():
    chooser = turn()
    chooser.hear("Two  teas.", final=True)
    assert chooser.choose(None, 0.9) == []
    assert (chooser.choose(None, 1), chooser.choose(None, 1)) == ([("Two teas.", 1)], [])
    chooser.start_over()
    assert chooser.choose(None, 1) == [("Two teas.", 1)]


def test_guesses_are_capped_and_a_final_transcript_is_not():
    chooser = turn()
    assert sum(chooser.admits(MAX_CREDIT, 0.99) for _ in range(50)) == MAX_GUESSES
    assert chooser.admits(MAX_CREDIT, 1)


def test_a_turn_holds_a_bounded_number_of_partial_transcripts():
    chooser = turn()
    for count in range(1, 2000, 7):
        chooser.hear("word " * count, final=False)
    assert 0 < len(chooser.lesson("word").partials) <= MAX_PARTIALS
    assert chooser.choose(None, MAX_CREDIT) == []


@seeded
@given(st.floats(-5, MAX_CREDIT), st.floats(0, 1), st.floats(0, 5), st.floats(0, 1))
def test_the_budget_never_overdraws_and_more_credit_or_chance_never_hurts(credit, chance, more, up):
    if affords(credit, chance):
        assert credit >= (1 if chance == 1 else 2)
        assert affords(credit + more, min(1, chance + up))


@seeded
@given(st.lists(st.sampled_from(["yes", "yeah", "yes but", "no", "a b c", "b c"]), max_size=25))
def test_chances_are_of_different_words_sum_to_less_than_one_and_survive_storing(texts):
    guesser, asked = taught(("So?", text) for text in texts), cues("So?", "", ENGLISH)
    stored = Guesser.from_bytes(guesser.to_bytes())
    for words in [(), ("yes",), ("a", "b"), ("z",)]:
        guesses = guesser.guess(asked, Partial(words), ENGLISH)
        assert guesses == stored.guess(asked, Partial(words), ENGLISH)
        assert len({ENGLISH.same_as(it) for it, _ in guesses}) == len(guesses)
        assert all(it[: len(words)] == words and chance > 0 for it, chance in guesses)
        assert sum(chance for _, chance in guesses) < 1


@seeded
@given(st.text(), st.text())
def test_any_text_can_be_heard_learned_and_stored(said, text):
    guesser = taught([(said, text)] * 3)
    assert list(Guesser.from_bytes(guesser.to_bytes()).phrases) == list(guesser.phrases)
    for guess in chosen(guesser, text, said):
        assert guess.strip()
