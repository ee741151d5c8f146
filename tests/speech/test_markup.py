from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import context, open_cache, speak, virtual
from voicecache import Sharing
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


ANGRY, SAD, FAST = '<emotion value="angry"/>', '<emotion value="sad" />', '<speed ratio="1.5"/>'
SLOW = '<prosody rate="slow">'


async def requests(*texts, **options):
    """What is sent for some replies to one caller. Each reply's pieces must add up to it."""
    async with open_cache() as cache:
        voice = FakeSynthesizer(**options)
        for text in texts:
            pieces, _ = await speak(cache, context(), voice, text)
            assert "".join(it.text for it in pieces).replace(" ", "") == "".join(text.split())
    return [request.text for request in voice.requests]


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        (f"{ANGRY}That is wrong. Fix it now.", [f"{ANGRY}That is wrong.", f"{ANGRY}Fix it now."]),
        (
            f"{ANGRY}{FAST}One. {SAD}Two. Three.",
            [f"{ANGRY}{FAST}One.", f"{FAST}{SAD}Two.", f"{FAST}{SAD}Three."],
        ),
        (f"{ANGRY}\nOne.\nTwo.", [f"{ANGRY} One.", f"{ANGRY}Two."]),
        (f"One. {ANGRY}", ["One."]),
        (
            "[sad] [whispers] One. [laughs] Two. [excited] Three. Four.",
            [
                "[sad] [whispers] One.",
                "[sad] [whispers] [laughs] Two.",
                "[excited] Three.",
                "[excited] Four.",
            ],
        ),
        ("<|emotion:anger|>One. Two.", ["<|emotion:anger|>One.", "<|emotion:anger|>Two."]),
        (
            f"{SLOW}One. <b>Two.</b> </prosody> Three.",
            [f"{SLOW}One.</prosody>", f"{SLOW}<b>Two.</b> </prosody>", "Three."],
        ),
        ("<whisper>One. Two.</whisper>", ["<whisper>One.</whisper>", "<whisper>Two.</whisper>"]),
        ("<speak>One</speak><speak>Two</speak>", ["<speak>One</speak>", "<speak>Two</speak>"]),
        ("[sighs] One. <laugh> Two. Three.", ["[sighs] One.", "<laugh> Two.", "Three."]),
        ("See [1] or [quiet](a.html). Two.", ["See [1] or [quiet](a.html).", "Two."]),
        ("[like a pirate] One. Two.", ["[like a pirate] One. Two."]),
        ("Hello, [Name]. Two.", ["Hello, [Name].", "Two."]),
        ("Get a [Fast Pass]. Two.", ["Get a [Fast Pass].", "Two."]),
    ],
)
@virtual
async def test_each_request_carries_the_tags_that_last_and_no_others(text, sent):
    assert await requests(text) == sent


@pytest.mark.parametrize("word_times", [True, False])
@pytest.mark.parametrize("styled", ["[whispers] Stay quiet. {}", f"{ANGRY}Well, {{}}"])
@virtual
async def test_styled_and_plain_speech_never_serve_each_other(styled, word_times):
    plain, styled = "Lock the door.", styled.format("Lock the door.")
    alone = await requests(styled, word_times=word_times)
    assert await requests(plain, styled, plain, styled, word_times=word_times) == [plain, *alone]
    assert await requests(styled, plain, word_times=word_times) == [*alone, plain]
    assert plain not in alone


@virtual
async def test_nothing_after_an_unknown_tag_is_looked_up_or_stored():
    text = "Well [as a pirate] hello. Lock the door."
    sent = await requests(text, "Lock the door.", text)
    assert sent.count("Lock the door.") == 3


@virtual
async def test_the_tags_of_what_was_said_before_stay_in_force():
    async with open_cache() as cache:
        for before in ["", "", f"{ANGRY}One. Two."]:
            await speak(cache, context(), voice := FakeSynthesizer(), "Three.", before=before)
    assert [it.text for it in voice.requests] == [f"{ANGRY}Three."]


@pytest.mark.parametrize("styled", [f"{SLOW}{{}}</prosody>", f"{ANGRY}{{}}", "[whispers] {}"])
@virtual
async def test_word_times_are_of_the_written_text_live_and_stored(styled):
    async with open_cache() as cache:
        for source in ["computed", "hit"]:
            text = styled.format("That is wrong. Fix it now. Go.")
            (_, piece, _), _ = await speak(cache, context(), FakeSynthesizer(), text)
            assert (piece.text, piece.source) == ("Fix it now.", source)
            assert [word.text for word in piece.words] == ["Fix", "it", "now."]


SENTENCES = [f"This is sentence {n} of the notice, from us &amp; our team." for n in range(30)]
BREAK = ' <break time="1.5s"/> '
ROOT = '<speak version="1.0"\n  xml:lang="en-US">'


@pytest.mark.parametrize("prolog", ["", '<?xml version="1.0" encoding="UTF-8"?>\n'])
@pytest.mark.parametrize(
    "body",
    [
        " ".join(SENTENCES),
        "\n".join(f"<p><s>{it}</s></p><!-- a note. -->" for it in SENTENCES),
        f'<voice name="a">{SLOW}{BREAK.join(SENTENCES)}</prosody></voice>',
        " ".join(SENTENCES).replace(".", ""),
        f'<say-as interpret-as="characters">{" ".join(SENTENCES)}</say-as>',
        '<mark name="a rather long name"/>word' * 60,
    ],
    ids=["plain", "paragraphs", "nested", "no stops", "one unit", "no spaces"],
)
@virtual
async def test_a_long_document_is_sent_as_valid_documents_with_every_word(prolog, body):
    def words(document):
        root = ElementTree.fromstring(document)
        assert (root.tag, root.get("version")) == ("speak", "1.0")
        return "".join("".join(root.itertext()).split())

    document = f"{prolog}{ROOT}{body}</speak>"
    async with open_cache() as cache:
        await speak(cache, context(), voice := FakeSynthesizer(), document, sharing=Sharing.NONE)
    sent = [request.text for request in voice.requests]
    assert max(map(len, sent)) < 1200
    assert "".join(map(words, sent)) == words(document)


FRAGMENTS = [
    *" \n.,[]<>(",
    *("<speak>", "</speak>", SLOW, "</prosody>", "<spell>", "</spell>", "<odd>", "</odd>"),
    *(ANGRY, SAD, "[whispers]", "[laughs]", "[odd]", "<?xml v?>", "<!-- a. -->", "<voice\n", "<!"),
    *("word", "Word. ", "x" * 390),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40), st.integers(1, 5))
def test_chunking_changes_no_tag_in_force(fragments, size):
    text, segmenter = "".join(fragments), Segmenter()
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    streamed = [clause for chunk in chunks for clause in segmenter.feed(chunk)]
    assert streamed + segmenter.finish() == segment(text)


def test_tags_that_never_end_do_not_grow_each_request_without_bound():
    assert max(len(it.standalone) for it in segment("<b>Hello. " * 2000)) < 3000
