import pytest

from tests.support import context, open_cache, speak, virtual
from voicecache._speech.text.segmenter import Segmenter, segment
from voicecache.testing import FakeSynthesizer


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '<speak>\n  Hello there.\n  <break time="1s"/>\n  Bye.\n</speak>\nMore.',
            ['<speak> Hello there. <break time="1s"/> Bye. </speak>', "More."],
        ),
        ("<laugh> Fine.\nNext. Bye.", ["<laugh> Fine.", "Next.", "Bye."]),
        ("Write to <help@example.com>. Bye.", ["Write to <help@example.com>.", "Bye."]),
        ("See <https://example.com>. Bye.", ["See <https://example.com>.", "Bye."]),
        ("One<br>two. Bye.", ["One<br>two.", "Bye."]),
        ("So x<y. And y>z. Bye.", ["So x<y.", "And y>z.", "Bye."]),
        ("To confirm, press: #", ["To confirm,", "press: #"]),
        ("Options:\n# One: two", ["Options:", "# One:", "two"]),
    ],
)
def test_markup_holds_back_only_what_it_encloses_in_any_chunking(text, expected):
    segmenter = Segmenter()
    streamed = [clause for letter in text for clause in segmenter.feed(letter)]
    assert streamed + segmenter.finish() == segment(text)
    assert [clause.text for clause in segment(text) if clause.text] == expected


@pytest.mark.parametrize(
    ("ending", "sent"),
    [('<break time="1s"/>', False), ("<br>", False), ("</prosody>", False), ("<laugh>", True)],
)
@virtual
async def test_a_tag_that_makes_no_sound_is_not_synthesized_alone(ending, sent):
    async with open_cache() as cache:
        await speak(cache, context(), voice := FakeSynthesizer(), f"Hello. {ending}")
    assert [request.text for request in voice.requests] == ["Hello.", ending][: 1 + sent]
