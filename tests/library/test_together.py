"""Where the library meets scopes, head start and purges."""

import asyncio

import pytest

from tests.library.support import DAY, audio, listed, pitch, say, tone, voice
from tests.stores.support import RemoteStore
from tests.support import FORMAT, context, open_cache, virtual
from voicecache import Agent, AllowAll, InputError
from voicecache.ports import Selector
from voicecache.testing import FakeSink, FakeSynthesizer, heard_words

NAME = "Doctor Nguyen will see you now."


async def row_of(cache, **scope):
    [row] = (await cache.phrases.search("acme", **scope)).phrases
    return row


@pytest.mark.parametrize("other", [{"voice": "bea"}, {"locale": "en-GB"}], ids=str)
@virtual
async def test_a_recording_for_one_row_of_a_pin_plays_in_no_other_voice(other):
    tts = voice()
    async with open_cache() as cache:
        await cache.phrases.pin("acme", NAME)
        await audio(cache, tts, NAME)
        row, approved = await row_of(cache), await audio(cache, tts, NAME, **other)
        await cache.phrases.replace("acme", row.id, recording=tone())
        assert pitch(await audio(cache, tts, NAME)) == 440
        assert await audio(cache, tts, NAME, **other) == approved
        assert await listed(cache) == [NAME, NAME]


@virtual
async def test_a_voice_beside_an_id_is_not_ignored():
    async with open_cache() as cache:
        await cache.phrases.pin("acme", NAME)
        with pytest.raises(InputError, match="not with its id"):
            await cache.phrases.replace(
                "acme", (await row_of(cache)).id, recording=tone(), voice="bea"
            )


@pytest.mark.parametrize("order", [1, -1])
@virtual
async def test_a_plain_pin_of_a_voice_hides_no_recording_of_a_locale(order):
    async with open_cache() as cache:
        for step in [
            cache.phrases.replace("acme", NAME, recording=tone(), locale="en-US"),
            cache.phrases.pin("acme", NAME, voice="ada"),
        ][::order]:
            await step
        assert pitch(await audio(cache, voice(), NAME)) == 440


@virtual
async def test_a_removed_clip_leaves_no_opening_to_be_heard():
    async with open_cache(head_start=True) as cache:
        for who in "abc":
            await say(cache, FakeSynthesizer(), NAME, subject=who)
        assert await cache.phrases.remove("acme", NAME) == 1
        assert await say(cache, FakeSynthesizer(), NAME, subject="d") == [("computed", NAME)]


@virtual
async def test_a_clip_in_use_keeps_a_callers_reply_no_longer_than_its_first_life():
    async def held():
        vault, tenant = cache._core.vault, cache._core.keys.tenant("acme")
        return str([it.origin async for each in vault.scan(Selector(tenant)) for it in each])

    text, tts = "It costs five dollars.", voice()
    async with open_cache() as cache:
        gate = cache.gate(context(), AllowAll())
        gate._lineage.written = "Ann Lee, it costs $5."
        speech = cache.speech.speak(
            context(), tts, text, format=FORMAT, sharing="tenant", gate=gate
        )
        async with speech as pieces:
            assert heard_words([frame async for it in pieces async for frame in it]) == text
        for _ in range(8):
            await asyncio.sleep(DAY)
            assert await say(cache, tts, text, subject="bob") == [("hit", text)]
        assert "Ann Lee" not in await held()
        assert await cache.purge("acme", text="$5") == 1


@virtual
async def test_a_new_worker_reads_the_pins_as_a_call_opens_and_not_in_its_first_reply():
    store = RemoteStore()
    async with open_cache(store) as operator:
        await operator.phrases.pin("acme", NAME)
    store.log.clear()
    async with open_cache(store) as worker:
        agent = Agent(worker, synthesizer=voice(), authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as call:
            await asyncio.sleep(0.1)
            assert store.count("get", "pins") == 1
            await call.say("Hello.")
            assert store.count("get", "pins") == 1
