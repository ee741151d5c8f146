import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache._speech.text.segmenter import Segmenter, segment
from voicecache.testing import FakeSynthesizer

THAI = "สวัสดีครับ |พัสดุของคุณออกจากคลังสินค้าแล้วเมื่อเช้านี้ |ราคา 750 บาทครับ |ขอบคุณมาก ๆ ครับ"


async def arriving(*deltas):
    """Strings are tokens, and numbers are seconds of waiting."""
    for delta in deltas:
        if isinstance(delta, str):
            yield delta
        else:
            await asyncio.sleep(delta)


def slowly(text):
    return arriving(*(it for letter in text for it in (letter, 0.1)))


async def timed(text, locale="en-US"):
    """Each piece's text, and the seconds until it could be played."""
    now, pieces = asyncio.get_running_loop().time, []
    async with open_cache() as cache:
        began, caller = now(), context(locale=locale)
        async with cache.speech.speak(caller, FakeSynthesizer(), text, format=FORMAT) as said:
            async for piece in said:
                pieces.append((piece.text, now() - began))
    return pieces


@pytest.mark.parametrize(
    ("locale", "expected"),
    [
        ("en-IN", "It costs Rs. 750 today. |OK. |Call me. |Bye."),
        ("de", "Das gilt bis 7. März. |Es sind 3. |Gut."),
        ("de-AT", "Zehn Euro inkl. Versand und zzgl. MwSt. Ihrer Wahl. |Danke."),
        ("da", "Den kommer 7. marts. |Tak."),
        ("ru", "Это на ул. Мира в кв. 5. |Спасибо."),
        ("uk", "Це на вул. Миру. |Дякую."),
        ("es-MX", "Es la Dra. Ruiz en Av. Juárez. |No. |Gracias."),
        ("pt-BR", "Fica na Av. Paulista. |Obrigada."),
        ("it", "È il dott. Rossi per te. |Grazie."),
        ("nl", "Dank u. |Het is dhr. Jansen."),
        ("en", 'He shouted "Stop!" and ran. |She said "Go!" |Then she left.'),
        ("en", '"Stop!" Ann said. |He yelled "No! Wait!" at her.'),
        ("en", "It is free (really!) this week. |Enjoy."),
        ("de", "Er rief „Halt!“ und ging. |Sie rief „Los!“ |Dann ging sie."),
        ("ja", "「止まれ！」と言った。|はい。"),
        ("zh", "他喊“停！”然后走了。|好。"),
        ("en", "Let me have a look.|It seems fine.|I'm done!|Anything else?"),
        ("en", "Ask Dr.Lee about Node.Js at Example.Com or ann.Lee@example.com in the U.S.A now."),
        ("th", THAI),
    ],
)
@virtual
async def test_sentences_end_where_a_reader_would_end_them(locale, expected):
    text, sentences = expected.replace("|", ""), [it.strip() for it in expected.split("|")]
    for source in (text, slowly(text)):
        assert [said for said, _ in await timed(source, locale)] == sentences


@pytest.mark.parametrize(
    "sentence",
    [
        "Let me check that.",
        "Sure, let me check that. ",
        "No.",
        "Is it gate 3?",
        "请稍等。",
        "รอสักครู่นะคะ",
        '<prosody rate="slow">Let me check that.</prosody>',
        "<speak>Let me check that.",
        "[like a pirate] Let me check that.",
    ],
)
@virtual
async def test_a_finished_sentence_is_spoken_while_the_model_pauses(sentence):
    (first, when), (second, _) = await timed(arriving(sentence, 5, " Found it."))
    assert (first, second) == (sentence.strip(), "Found it.")
    assert when < 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("It is 3.", "5 percent."),
        ("It is $1,203.", "50 now."),
        ("Ask Dr.", " Lee."),
        ("It is Rs.", " 750."),
        ("Take room No.", " 5."),
        ("Write to ann@example.", "com."),
        ("Let me", " check."),
        ('Wait <mark name="a.', 'b"/> now.'),
        ("It is <spell>AB.", "CD</spell>."),
    ],
)
@virtual
async def test_a_pause_splits_nothing_that_may_go_on(before, after):
    assert [text for text, _ in await timed(arriving(before, 5, after))] == [before + after]


@pytest.mark.parametrize(
    ("locale", "text"),
    [("en", "Let me have a look.It seems that it left this morning."), ("th", THAI)],
)
@virtual
async def test_the_first_sentence_does_not_wait_for_the_second(locale, text):
    (_, when), *_ = await timed(slowly(text.replace("|", "")), locale)
    assert when < 0.1 * len(text) / 2


@virtual
async def test_leaving_during_a_pause_stops_reading_the_model():
    ended = []

    async def text():
        try:
            yield "Let me check that."
            await asyncio.sleep(60)
        finally:
            ended.append(True)

    async with open_cache() as cache:
        async with cache.speech.speak(context(), FakeSynthesizer(), text(), format=FORMAT) as said:
            await anext(said)
        assert ended


@virtual
async def test_a_sentence_spoken_in_a_pause_has_its_usual_key():
    async with open_cache() as cache:
        await speak(cache, context(), voice := FakeSynthesizer(), "One moment. Found it.")
        await speak(cache, context(), voice, arriving("One moment.", 5, " Found it."))
    assert len(voice.requests) == 2


FRAGMENTS = [*' \n.!?,"“„」。7', "It", "look", "März", "ул", "no", "ครับ", "ๆ", " Then ", "x" * 390]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40), st.sampled_from(["en", "de", "ru"]))
def test_chunking_changes_no_cut_in_any_language(fragments, locale):
    segmenter = Segmenter(locale=locale)
    streamed = []
    for fragment in fragments:
        streamed += segmenter.feed(fragment)
        assert segmenter.looks_finished in (True, False)
    assert streamed + segmenter.finish() == segment("".join(fragments), locale=locale)
