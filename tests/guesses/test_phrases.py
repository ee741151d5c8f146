import json

from hypothesis import given, settings
from hypothesis import strategies as st

from voicecache._guesses import phrases as limits
from voicecache._guesses.phrases import START, Phrases, Speaker

SUBJECTS = ["ann", "bob", "cy", "di"]
turns = st.lists(
    st.tuples(
        st.sampled_from([*SUBJECTS, None]),
        st.lists(st.sampled_from("ab"), min_size=1, max_size=5).map(" ".join),
    ),
    max_size=40,
)
seeded = settings(derandomize=True, deadline=None, max_examples=150)


def counted(turns, phrases=None):
    phrases = phrases or Phrases()
    for who, text in turns:
        speaker = Speaker(who, 3, lambda phrase: f"{hash(phrase):x}")
        phrases.add(tuple(text.split()), speaker, plain=False)
    return phrases


def sayers(turns, phrase):
    return {who for who, text in turns if who and f" {text}".endswith(f" {phrase}")}


@seeded
@given(turns)
def test_a_phrase_is_known_only_once_three_subjects_have_said_it(turns):
    known = set(counted(turns))
    assert all(len(sayers(turns, phrase)) >= 3 for phrase in known)
    for _, text in turns:
        assert text in known or len({who for who, it in turns if who and it == text}) < 3


@seeded
@given(turns, st.sampled_from(SUBJECTS))
def test_what_is_left_after_forgetting_a_subject_is_due_to_three_others(turns, gone):
    phrases = counted(turns)
    phrases.forget(gone)
    assert gone not in json.dumps(phrases.to_json())
    assert all(len(sayers(turns, phrase) - {gone}) >= 3 for phrase in phrases)
    assert not phrases.forget(gone)


@seeded
@given(turns, turns)
def test_counts_go_on_after_a_round_trip_as_they_would_have(first, then):
    stored = Phrases.from_json(json.loads(json.dumps(counted(first).to_json())))
    assert counted(then, stored).to_json() == counted(first + then).to_json()


def test_only_the_ending_that_callers_share_is_kept_in_words():
    phrases = counted((who, f"i am {who}-surname thank you") for who in SUBJECTS)
    assert list(phrases) == ["thank you"]
    assert "surname" not in json.dumps(phrases.to_json())
    assert list(phrases.continuing(("no", "thank"))) == [(("thank",), {("you",): 4})]


def test_the_tables_are_bounded_and_keep_what_is_common(monkeypatch):
    for name, limit in {"MAX_KNOWN": 16, "MAX_WAITING": 32, "MAX_COUNT": 20}.items():
        monkeypatch.setattr(limits, name, limit)
    phrases = Phrases()
    for number in range(200):
        counted([(who, text) for who in SUBJECTS for text in ("hello", f"n{number}")], phrases)
        counted([("ann", f"rare {number}")], phrases)
        known, waiting = phrases.to_json()
        assert len(known) <= 16 and len(waiting) <= 32
    [(last, rests)] = phrases.continuing(())
    assert last == (START,) and max(rests, key=rests.get) == ("hello",)
    assert rests["hello",] <= 21


def test_a_very_long_word_is_not_kept():
    assert not list(counted((who, "x" * 100) for who in SUBJECTS))
