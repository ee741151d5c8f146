"""A pinned greeting from start-up to a full store, in each host."""

import time

import aiohttp
import pytest
from pipecat.frames.frames import TTSSpeakFrame

from tests.docs_examples import blocks, run_block
from tests.hosts.drivers import Host
from tests.library.support import DAY, GREETING, pitch, say, tone, voice
from tests.runtimes.livekit import rig as livekit_rig
from tests.runtimes.pipecat import rig as pipecat_rig
from tests.runtimes.pipecat.rig import tts_service
from tests.stores.support import real_cache
from tests.support import FORMAT, context, until
from tests.vendors import words
from voicecache import AllowAll, AudioFormat
from voicecache.providers import OpenAISpeech
from voicecache.runtimes import livekit, pipecat

CAP = 2**21


async def start_up(name, rig, cache, progress=None):
    if name == "pipecat":
        service = tts_service("cartesia-ws", rig.vendors, rig.http)
        return await pipecat.render_pinned(
            cache, context(), service, revision="1", sample_rate=8000, progress=progress
        )
    if name == "livekit":
        plugin = rig.plugin()
        return await livekit.render_pinned(
            cache, context(), plugin, revision="1", progress=progress
        )
    async with cache, OpenAISpeech(rig.vendors.url + "/v1", model="tts", revision="1") as tts:
        return await cache.phrases.render(context(), tts, format=FORMAT, progress=progress)


def pitch_heard(name, call):
    if name == "controller":
        return pitch(b"".join(call.sink.played))
    ear = call.line.ear
    return pitch(ear.audio if name == "pipecat" else ear.played, ear.sample_rate)


async def test_a_pinned_greeting_is_rendered_replaced_and_kept(host, rig, tmp_path):
    url, later, seen = f"sqlite:///{tmp_path}/cache.db", 0, []

    def process():
        return real_cache(url, clock=lambda: time.time() + later, store_bytes=CAP)

    async def greeted(subject):
        async with process() as rig.cache, Host(host.name, rig).call(subject=subject) as call:
            await call.say(GREETING)
            assert words(call.history[-1]) == words(GREETING) and not rig.vendors.speech
            return call

    async with process() as operator:
        await operator.phrases.pin("acme", GREETING)
        done = await start_up(host.name, rig, process(), seen.append)
        assert seen == [done] and done.rendered == 1
        assert words(" ".join(rig.vendors.spoken)) == words(GREETING)
        rig.vendors.speech.clear()
        assert (await greeted("ann")).heard == words(GREETING)

        await operator.phrases.replace("acme", GREETING, recording=tone(0.5, format="FLAC"))
        assert pitch_heard(host.name, await greeted("bob")) == 440

        later = 30 * DAY
        for number in range(150):
            text = f"Filler {number} " + "word " * 20
            await say(operator, voice(), text, sharing=("subject", "tenant")[number % 2])
        assert (await operator.stats())["speech"].entries < 75
        assert pitch_heard(host.name, await greeted("cat")) == 440
        [row] = (await operator.phrases.search("acme", pinned=True)).phrases
        assert (row.text, row.recorded, row.uses) == (GREETING, True, 2)


@pytest.mark.parametrize("name", ["pipecat", "livekit"])
async def test_a_call_that_opens_its_own_cache_reads_the_pins_at_once(name, tmp_path):
    async with real_cache(url := f"sqlite:///{tmp_path}/cache.db") as operator:
        await operator.phrases.pin("acme", GREETING)
    runtime, cache = {"pipecat": pipecat, "livekit": livekit}[name], real_cache(url)
    async with runtime.CachedCall(cache, context(), authority=AllowAll()):
        await until(
            lambda: cache._state and not cache.speech._library.pins.may_hold(context(), "Hi")
        )


async def test_what_any_pipecat_service_renders_at_start_up_is_a_hit():
    async def case(cache, vendors, name):
        await cache.phrases.pin("acme", GREETING)
        async with aiohttp.ClientSession() as http:
            service = tts_service(name, vendors, http)
            await pipecat.render_pinned(cache, context(), service, revision="1", sample_rate=24000)
        vendors.speech.clear()
        async with pipecat_rig.Line(cache, vendors, rate=24000).running(name) as line:
            await line.send(TTSSpeakFrame(GREETING))
        assert line.heard == words(GREETING) and not vendors.speech

    await pipecat_rig.each(case, pipecat_rig.SERVICES)


@pytest.mark.parametrize("name", livekit_rig.SERVICES)
async def test_what_any_livekit_plugin_renders_at_start_up_is_a_hit(rig, name):
    await rig.cache.phrases.pin("acme", GREETING)
    # Outside a job, as at start-up, a plugin has no HTTP session.
    http, rig.http = rig.http, None
    done = await livekit.render_pinned(rig.cache, context(), rig.plugin(name), revision="1")
    rig.http = http
    rig.vendors.speech.clear()
    assert await (await rig.line(name)).say(GREETING) == words(GREETING)
    assert done.rendered == 1 and not rig.vendors.speech


async def test_the_examples_of_the_manual(rig, capsys):
    in_pipecat, in_livekit, in_code = blocks("docs/phrases.md")
    names = {"cache": rig.cache, "context": context(), "AudioFormat": AudioFormat}
    await run_block(in_code, tts=voice(), **names)
    await run_block(in_pipecat, tts=tts_service("openai", rig.vendors, rig.http), **names)
    await run_block(in_livekit, tts=rig.plugin(), **names)
    assert capsys.readouterr().out.count("1 of 1 pinned phrases: 1 rendered") == 3


async def test_a_respelling_is_heard_after_a_miss_and_history_keeps_the_text(host):
    reply = "Hi Pete. Doctor Nguyen is in. Go on."
    await host.cache.phrases.replace("acme", "Doctor Nguyen is in.", say={"Nguyen": "Win"})
    host.vendors.reply = lambda body: reply
    for subject in "ann", "bob":
        async with host.call(subject=subject) as call:
            await call.ask("Who is in?")
            assert call.heard == words(reply.replace("Nguyen", "Win"))
            assert words(call.history[-1]) == words(reply)
    assert sum("Win" in text for text in host.vendors.spoken) == 1
