import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicecache._speech.text.normalisation import fold, normalise, visible_prefix
from voicecache._speech.text.segmenter import HARD_LIMIT, SOFT_LIMIT, Clause, Segmenter, segment


def cuts(text, **options):
    return "|".join(clause.text for clause in segment(text, **options) if clause.text)


@pytest.mark.parametrize(
    "expected",
    [
        "Sure,|that is 3.5 percent.|Anything else?",
        "Dr. Lee will see you.|Bring 1,200 dollars.",
        "J. R. Smith flies to the U.S. on May 5, 2024.",
        "It leaves at 7:30;|do not be late!",
        'She said "stop."|Then she left.',
        "It is at 7 p.m.|Is 9a.m. Friday or 8 P.M. EST better?",
        "Really?!|Well...|fine.",
        "Room No. 5 is free.|No.|It is not.",
        "1. Trip type:|one way.",
        "Am 3. Mai oder bis zum 21. Juni.|Es sind 3.|Gut.",
        "See example.com/a,b for more.",
        '<say-as format="m.d, y">1. 2, 3</say-as> is the day.|Good.',
        'Wait <break time="1.5s"/> now,|please.',
        "[laughs, softly] Fine.|Is 3 < 4?|Yes.",
        "नमस्ते।|आप कैसे हैं?",
        "مرحبا،|كيف حالك؟|بخير",
    ],
)
def test_text_is_cut_at_clauses_and_nowhere_else(expected):
    assert cuts(expected.replace("|", " ")) == expected


def test_wide_stops_need_no_space_after_them():
    assert cuts("你好，今天是3.5度。「好吗？」谢谢！") == "你好，|今天是3.5度。|「好吗？」|谢谢！"


def test_without_clauses_only_sentences_are_cut():
    assert cuts("Sure, at nine. Fine; bye\nnow", clauses=False) == "Sure, at nine.|Fine; bye|now"


def test_a_clause_is_given_as_soon_as_the_next_character_settles_it():
    segmenter = Segmenter()
    assert segmenter.feed("Sure,") == []
    assert segmenter.feed(" it") == [Clause("Sure,", False)]
    assert segmenter.feed(" is.\n") == [Clause("it is.", True)]


@pytest.mark.parametrize(("unit", "limit"), [("word ", SOFT_LIMIT + 5), ("字", HARD_LIMIT)])
def test_text_without_stops_is_cut_by_length(unit, limit):
    assert max(len(clause.text) for clause in segment(unit * 3000)) <= limit


FRAGMENTS = [
    *' \n.,?!:"<>[]。，।',
    "Dr",
    "p.m.",
    " Is",
    "No",
    "3",
    "a",
    "word ",
    "<b>",
    "</b>",
    "<i/>",
    "x" * 390,
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60), st.integers(1, 9), st.booleans())
def test_chunking_changes_no_cut_and_no_character_is_lost(fragments, size, clauses):
    text, segmenter = "".join(fragments), Segmenter(clauses=clauses)
    streamed = [
        it for at in range(0, len(text), size) for it in segmenter.feed(text[at : at + size])
    ]
    streamed += segmenter.finish()
    assert streamed == segment(text, clauses=clauses)
    assert "".join("".join(it.text for it in streamed).split()) == "".join(text.split())
    assert not streamed or streamed[-1].ends_sentence


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("caf\u00e9", "cafe\u0301", True),
        (" a \t b\u00a0c", "a b c", True),
        ("it’s “fine”", 'it\'s "fine"', True),
        ("Please hold.", "please hold.", True),
        ("Thanks.", "thanks.", True),
        ("10²", "102", False),
        ("US flights", "us flights", False),
        ("IT is closed", "it is closed", False),
        ("Polish it", "polish it", False),
        ("No. 5", "no. 5", False),
        ("Hold Please", "Hold please", False),
        ("Yes.", "Yes?", False),
    ],
)
def test_a_speech_key_folds_only_what_cannot_change_the_sound(one, other, same):
    assert (fold(normalise(one), "en-US") == fold(normalise(other), "en-US")) == same


def test_capitals_are_folded_in_english_only():
    assert fold("Was ist das", "de-DE") == "Was ist das"


def test_a_prefix_keeps_the_spacing_of_its_text():
    assert [visible_prefix(" ab\n c d", n) for n in (0, 2, 3, 9)] == [
        "",
        "ab",
        "ab\n c",
        "ab\n c d",
    ]
