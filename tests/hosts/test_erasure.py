"""Purges and anonymous callers, in each host."""

import asyncio

import pytest
from livekit.agents import Agent, text_transforms
from pipecat.frames.frames import TTSSpeakFrame

from tests.hosts import drivers
from tests.hosts.drivers import Host, read
from tests.runtimes.livekit import rig as livekit_rig
from tests.runtimes.pipecat import rig as pipecat_rig
from tests.runtimes.pipecat.rig import until
from tests.stores.support import real_cache
from tests.support import context
from tests.vendors import Call


async def test_calls_that_are_given_one_anonymous_context_share_nothing(host, monkeypatch):
    guest, codes = context(anonymous=True), iter(["Code one.", "Code two."])
    for module in (drivers, livekit_rig, pipecat_rig):
        monkeypatch.setattr(module, "context", lambda: guest)
    host.vendors.reply = lambda body: next(codes)
    for _ in range(2):
        async with host.call() as call:
            await call.ask("My code?")
            for _ in range(2):
                await call.say("Goodbye.")
                await host.cache.flush()
    assert len(host.vendors.chats) == 2
    assert sum("Goodbye" in text for text in host.vendors.spoken) == 2


async def test_nothing_of_a_reply_is_stored_after_another_process_purges(host, rig, tmp_path):
    reading, purged = asyncio.Event(), asyncio.Event()

    @read()
    async def code():
        reading.set()
        await purged.wait()
        return "1234"

    def reply(body):
        return "It is 1234. Goodbye." if body["messages"][-1]["role"] == "tool" else Call("code")

    url, host.vendors.reply = f"sqlite:///{tmp_path}/cache.db", reply
    async with real_cache(url) as rig.cache, real_cache(url) as operator:
        async with Host(host.name, rig).call(code) as call:
            asking = asyncio.create_task(call.ask("My code?", steps=2))
            await until(reading.is_set)
            await operator.purge("acme", subject="caller-1")
            purged.set()
            await asking
            assert "goodbye" in str(call.heard).lower()
        await rig.cache.flush()
        assert not {"speech", "response", "tool", "audience"} & set(await operator.stats())


async def only_the_changed_sentence_is_found(rig):
    await rig.cache.flush()
    assert any("Win" in text for text in rig.vendors.spoken)
    assert (await rig.cache.stats())["speech"].entries == 2
    await rig.cache.purge("acme", text="ms nguyen")
    assert (await rig.cache.stats())["speech"].entries == 1


@pytest.mark.parametrize("streamed", [True, False])
async def test_words_that_pipecat_transformed_are_found(rig, streamed):
    async def pronounce(text, kind):
        return text.replace("Nguyen", "Win")

    text = "Hello Ms Nguyen. Please hold."
    async with Host("pipecat", rig).call() as call:
        call.line.tts.add_text_transformer(pronounce)
        if streamed:
            await call.say(text)
        else:
            await call.line.send(TTSSpeakFrame(text))
            await until(lambda: "hold" in str(call.heard).lower())
    await only_the_changed_sentence_is_found(rig)


async def test_words_that_livekit_transformed_are_found(rig):
    class Pronouncing(Agent):
        def tts_node(self, text, settings):
            changed = text_transforms.replace({"Nguyen": "Win"})(text)
            return Agent.default.tts_node(self, changed, settings)

    line = await rig.line(agent=Pronouncing(instructions=""))
    await line.session.say("Hello Ms Nguyen. Please **hold**.")
    await only_the_changed_sentence_is_found(rig)
