"""Tags and sentence ends in a LiveKit session."""

import asyncio
from xml.etree import ElementTree

import pytest

from tests.runtimes.livekit.rig import until


@pytest.mark.parametrize("service", ["cartesia", "openai"])
@pytest.mark.parametrize("tag", ['<emotion value="angry"/>', "[whispers] "])
async def test_a_tag_lasts_for_its_reply_and_no_longer(rig, service, tag):
    line = await rig.line(service)
    await line.say("Fix it now.")
    rig.vendors.speech.clear()
    await line.say(f"{tag}That is wrong. Fix it now.")
    assert any("Fix it now." in text for text in rig.vendors.spoken)
    # A socket's one context needs the tag only once.
    starts = rig.vendors.spoken[: 1 if service == "cartesia" else None]
    assert all(text.startswith(tag.strip()) for text in starts)
    assert line.history[-1].endswith("That is wrong. Fix it now.")
    assert line.history[-1].count(tag.strip()) <= 1
    rig.vendors.speech.clear()
    await line.say("Fix it now.")
    assert not rig.vendors.spoken
    assert not line.errors


@pytest.mark.parametrize(
    ("locale", "text", "first"),
    [
        ("en-US", "Let me check that.", "Let me check that."),
        ("en-US", "Let me have a look.It seems that it left", "Let me have a look."),
        (
            "de",
            "Das gilt bis 7. März inkl. Versand. Und dann",
            "Das gilt bis 7. März inkl. Versand.",
        ),
        ("th", "สวัสดีครับ พัสดุของคุณ", "สวัสดีครับ"),
    ],
)
async def test_a_finished_sentence_does_not_wait_for_the_rest(rig, locale, text, first):
    async def written():
        yield text
        await resume.wait()

    line, resume = await rig.line("openai"), asyncio.Event()
    line.call.switch(line.call.context.replace(locale=locale))
    saying = asyncio.create_task(line.say(written()))
    try:
        await until(lambda: rig.vendors.spoken)
    finally:
        resume.set()
        await saying
    assert rig.vendors.spoken[0] == first


async def test_a_long_document_is_sent_as_valid_documents(rig):
    sentences = [f"This is sentence number {n} of a rather long notice." for n in range(32)]
    line = await rig.line("openai")
    await line.say(f'<?xml version="1.0"?><speak>{" ".join(sentences)}</speak>')
    said = " ".join("".join(ElementTree.fromstring(it).itertext()) for it in rig.vendors.spoken)
    assert sorted(said.split()) == sorted(" ".join(sentences).split())
