"""Tags and sentence ends, where Pipecat hands the cache one sentence at a time."""

from xml.etree import ElementTree

import pytest

from tests.runtimes.pipecat.rig import Line, each, until, warm
from tests.vendors import words
from voicecache.runtimes.pipecat._sentences import SentenceAggregator

ANGRY = '<emotion value="angry"/>'


@pytest.mark.parametrize("tag", [ANGRY, "[whispers] "])
async def test_a_tag_lasts_for_its_reply_and_no_longer(tag):
    async def case(cache, vendors, service):
        await warm(cache, vendors, service, "Fix it now.")
        async with Line(cache, vendors).running(service) as line:
            await line.reply(f"{tag}That is wrong. Look again. Fix it now.")
            styled = list(vendors.spoken)
            # A socket's one context needs the tag only once.
            starts = styled[:1] if service.endswith("-ws") else styled
            await line.reply("Look again.")
        assert "Fix it now." in styled[-1]
        assert all(text.startswith(tag.strip()) for text in starts)
        assert [text.strip() for text in vendors.spoken[len(styled) :]] == ["Look again."]
        assert line.remembered[-7:] == words("Look again. Fix it now. Look again.")
        assert not line.errors

    await each(case, ["cartesia-ws", "cartesia-http", "elevenlabs-http"])


@pytest.mark.parametrize("prolog", ["", '<?xml version="1.0"?>'])
async def test_each_sentence_of_a_document_is_sent_as_a_document(prolog):
    async def case(cache, vendors):
        async with Line(cache, vendors).running("openai") as line:
            await line.reply(f'{prolog}<speak>One. <prosody rate="slow">Two. Go.</prosody></speak>')
        said = " ".join("".join(ElementTree.fromstring(it).itertext()) for it in vendors.spoken)
        assert said.split() == ["One.", "Two.", "Go."]

    await each(case)


@pytest.mark.parametrize(
    ("locale", "text", "first"),
    [
        ("en-US", "Let me check that.", "Let me check that."),
        ("en-US", "Let me have a look.It seems that", "Let me have a look."),
        ("th", "สวัสดีครับ พัสดุของคุณ", "สวัสดีครับ"),
    ],
)
async def test_a_finished_sentence_does_not_wait_for_the_rest(locale, text, first):
    async def case(cache, vendors):
        async with Line(cache, vendors, locale=locale).running("openai") as line:
            await line.start_reply(text, end=False)
            await until(lambda: vendors.spoken)
            assert vendors.spoken[0].strip() == first
            await line.barge_in()

    await each(case)


@pytest.mark.parametrize(
    ("locale", "text"),
    [
        ("en-IN", "It costs Rs. 750 today."),
        ("de", "Das gilt bis 7. März inkl. Versand."),
        ("ru", "Это на ул. Мира."),
        ("es", "Es la Dra. Ruiz en Av. Juárez."),
        ("en-US", 'He shouted "Stop!" and ran.'),
    ],
)
async def test_an_abbreviation_or_a_quotation_ends_no_sentence(locale, text):
    async def case(cache, vendors):
        async with Line(cache, vendors, locale=locale).running("openai") as line:
            await line.reply(text)
        assert [it.strip() for it in vendors.spoken] == [text]

    await each(case)


async def test_a_line_of_a_list_does_not_wait_for_the_next():
    async def case(cache, vendors):
        async with Line(cache, vendors).running("openai") as line:
            await line.start_reply("Your flights:\n\n- To Oslo\n- To", end=False)
            await until(lambda: len(vendors.spoken) == 2)
            assert [it.strip() for it in vendors.spoken] == ["Your flights:", "- To Oslo"]
            await line.barge_in()

    await each(case)


async def test_a_filter_gets_whole_lines_as_soon_as_pipecat_would_give_it_any():
    aggregator = SentenceAggregator("en", lambda: "en-US", unfiltered=lambda: False)
    given = [it.text async for it in aggregator.aggregate("Your flights:\n\n1. To Oslo\n2. To")]
    assert given == ["Your flights:\n\n1. To Oslo\n"]
