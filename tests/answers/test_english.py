import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicecache._responses.semantic.english.contrasts import terms
from voicecache._responses.semantic.english.wording import MAX_QUESTION, read
from voicecache._responses.semantic.english.words import plain_words
from voicecache._responses.semantic.table import spelling


def same(one, other):
    return read(one).same(read(other)) and read(other).same(read(one))


@pytest.mark.parametrize(
    ("spoken", "plain"),
    [
        ("a hundred and five", "105"),
        ("two million three hundred thousand and six", "2300006"),
        ("nineteen hundred", "1900"),
        ("one hundred and first", "101st"),
        ("the eleventh", "the 11th"),
        ("zero point two five", "0.25"),
        ("six fifteen", "6 15"),
        ("one one two", "1 1 2"),
        ("five hundred and some", "500 and some"),
        ("$1,200 at 5 P.M.", "1200 dollars at 5 p.m."),
        ("it's been -3", "it has been - 3"),
    ],
)
def test_numbers(spoken, plain):
    assert " ".join(plain_words(spoken)) == plain


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("where is the er", "where is the"),
        ("is it 5 mm", "is it 5"),
        ("what is a deductible", "what is the deductible"),
        ("is vitamin a safe", "is vitamin safe"),
        ("i have a few", "i have few"),
        ("how do you say thank you", "how do you say"),
        ("how do you spell please", "how do you spell"),
        ("do you know the way", "do the way"),
        ("you are open", "are you open"),
        ("well water tests", "water tests"),
        ("yes i want it", "i want it"),
        ("do you fix windows", "do you fix window"),
        ("tell me when it closed", "when does it close"),
        ("tell me when it closes", "when did it close"),
        ("is 1,5 enough", "is 15 enough"),
        ("what is 5!", "what is 5"),
        ("what is 10²", "what is 102"),
        ("is it my great great aunt", "is it my great aunt"),
        ("can i move it from monday to friday", "can i move it to monday from friday"),
        ("is there a shop in the station in leeds", "is there a shop in leeds in the station"),
        ("is josé in", "is jose in"),
        ("how fast is the train", "how is the fast train"),
        ("how long does the route run", "how does the long route run"),
        ("tell me how fast the train is", "how is the fast train"),
        ("tell me how the fast train is", "how fast is the train"),
        ("when is the a train due", "when is the train due"),
        ("do you give the hep a shot", "do you give the hep shot"),
        ("is Route A open", "is route open"),
        ("let me know if it is delayed", "is it delayed"),
        ("can you let me know when the parcel ships", "when does the parcel ship"),
        ("don't, cancel it", "don't cancel it"),
        ("No. Refund", "no refund"),
        ("can i just pay the interest", "can i pay the interest"),
        ("who's paid", "who is paid"),
    ],
)
def test_what_only_looks_like_a_rewording(one, other):
    assert not same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("tell me how fast the train is", "how fast is the train"),
        ("tell me how much parking is", "how much is parking"),
        ("do you know when buses leave the station", "when do buses leave the station"),
        ("tell me what time the shop opens", "what time does the shop open"),
        ("can i just ask where the lift is", "where is the lift"),
        ("what's included", "what is included"),
        ("who's got my order", "who has got my order"),
        ("why not?", "why not"),
    ],
)
def test_rewordings_beside_those(one, other):
    assert same(one, other)


def test_a_listed_question_keeps_its_decimal_point():
    assert spelling(".5 mg?") != spelling("5 mg?") == spelling("¿5 MG")


@pytest.mark.parametrize("text", ["um", "hello, please", "?!", "a " * MAX_QUESTION])
def test_nothing_to_compare(text):
    assert read(text) is None


WORDS = (
    "um please can you tell me if the a in at on monday is do not what one hundred and point $ 's"
)


@given(st.text(max_size=60) | st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join))
def test_any_text_can_be_read_and_is_the_same_as_itself(text):
    wording = read(text)
    assert wording is None or (wording.same(wording) and isinstance(terms(wording), tuple))
