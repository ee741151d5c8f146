import asyncio
import logging
import sys
from importlib import metadata

import pytest
from livekit.agents import Agent, AgentSession

from tests.runtimes.livekit.rig import LOCAL, SERVICES, Ear, until
from tests.support import context
from tests.vendors import words
from voicecache import (
    AllowAll,
    InputError,
    LeasedAuthority,
    MissingExtraError,
    Verdict,
    VoiceCache,
    VoiceCacheError,
)
from voicecache.runtimes._extras import require
from voicecache.runtimes.livekit import CachedCall

TEXT = "Your balance is ninety dollars. Your card ends in seven."


async def allow(context, action):
    return True


class Unannounced(AllowAll):
    """An authority that changes its mind and tells nobody."""

    verdict = Verdict.ALLOWED

    def check(self, context, action):
        return self.verdict


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("stored", [False, True])
async def test_a_revocation_mid_sentence_clears_the_buffer(rig, service, stored):
    authority = LeasedAuthority(allow, lease=60)
    line = await rig.line(service, authority=authority)
    if stored:
        await line.say(TEXT)
    else:
        rig.vendors.hold("ninety")
    line.ear.stall, line.ear.played = 0.2, b""
    speech = line.session.say(TEXT, allow_interruptions=False)
    queued = line.session.say("Anything else?", allow_interruptions=False)
    await until(lambda: line.ear.seconds >= (1.0 if stored else 0.28))
    authority.revoke("acme", "caller-1")
    assert speech.interrupted and queued.interrupted
    await speech
    await queued
    assert line.heard == words("Your balance")
    assert not line.errors


@pytest.mark.parametrize("service", ["cartesia", "openai"])
@pytest.mark.parametrize("cause", ["barge-in", "revocation"])
async def test_history_is_cut_where_a_hit_was_stopped(rig, service, cause):
    # LiveKit cuts by the wall clock, so the rest of the text is long and the cut is loose.
    authority, text = LeasedAuthority(allow, lease=60), "Hello there. " + "More to come. " * 40
    await (await rig.line(service)).say(text)
    line = await rig.line(service, authority=authority, synchronized=True)
    line.ear.stall = 0.5
    speech = line.session.say(text)
    await until(lambda: "More" in line.captions.text)
    authority.revoke("acme") if cause == "revocation" else line.session.interrupt()
    await speech
    [kept] = line.history
    assert text.startswith(kept) and len("Hello there") <= len(kept) < len(text) / 2


async def test_a_denied_caller_hears_no_hit_and_none_enters_history(rig):
    authority = LeasedAuthority(allow, lease=60)
    line = await rig.line(authority=authority)
    await line.ask("hello")
    await line.say(TEXT)
    history, lookups = line.history, len([it for it in rig.events if it.name == "lookup"])
    authority.revoke("acme")
    for _ in range(5):  # more than the errors after which LiveKit hangs up
        assert await line.say(TEXT) == await line.ask("hello") == []
    assert line.history == history and not line.errors
    assert len([it for it in rig.events if it.name == "lookup"]) == lookups
    authority.restore("acme")
    assert await line.say(TEXT) == words(TEXT)


@pytest.mark.parametrize("verdict", [Verdict.REVOKED, Verdict.UNKNOWN])
async def test_buffered_audio_stops_when_a_verdict_changes_unannounced(rig, verdict):
    authority = Unannounced()
    line = await rig.line(authority=authority)
    line.ear.stall = 0.2
    speech = line.session.say(TEXT)
    await until(lambda: line.ear.seconds >= 1.0)
    authority.verdict = verdict
    await speech
    assert speech.interrupted and line.heard == words("Your balance")


@pytest.mark.parametrize("cause", ["denial", "barge-in"])
async def test_no_frame_is_handed_over_after(rig, cause):
    authority = Unannounced()
    line = await rig.line(authority=authority)
    await line.say(TEXT)
    frames, capture = [], line.ear.capture_frame

    async def stop_at_the_first(frame):
        frames.append(frame)
        await capture(frame)
        await asyncio.sleep(0.05)  # the rest of the hit is now queued behind this frame
        if cause == "denial":
            authority.verdict = Verdict.REVOKED
        else:
            line.session.interrupt()

    line.ear.capture_frame = stop_at_the_first
    await line.say(TEXT)
    assert len(frames) == 1


async def test_another_locale_goes_on_speaking_and_a_lost_permission_interrupts(rig):
    line = await rig.line()
    line.ear.stall = 0.2
    speech = line.session.say(TEXT)
    await until(lambda: line.ear.seconds > 0)
    line.call.switch(context(locale="en-GB"))
    await until(lambda: line.ear.seconds >= 1.0)
    assert rig.vendors.heard(line.ear.buffered, 24000) == words(TEXT)
    assert not speech.interrupted
    line.call.switch(context(permissions=[]))
    assert speech.interrupted
    with pytest.raises(InputError, match="tenant"):
        line.call.switch(context(tenant="globex"))


async def short_call(rig, cache):
    call = CachedCall(cache, context(), authority=AllowAll())
    session = AgentSession(tts=call.tts(rig.plugin(), revision="1"), **LOCAL)
    call.gate(session)
    session.output.audio = ear = Ear(24000)
    await session.start(Agent(instructions=""), record=False)
    await session.say(TEXT)
    await session.aclose()
    await call.aclose()
    assert rig.vendors.heard(ear.played, 24000) == words(TEXT)


async def test_a_cache_that_is_not_open_lasts_as_long_as_its_calls(rig, tmp_path):
    cache = VoiceCache(f"sqlite:///{tmp_path}/voice.db", settings=rig.cache.settings)
    async with CachedCall(cache, context(), authority=AllowAll()):
        await short_call(rig, cache)
        assert await cache.stats()
    with pytest.raises(VoiceCacheError, match="not open"):
        await cache.stats()
    await short_call(rig, cache)
    assert len(rig.vendors.spoken) == 2


async def test_a_cache_that_will_not_open_does_not_cost_the_call(rig, tmp_path, caplog):
    await short_call(rig, VoiceCache(f"sqlite:///{tmp_path}"))
    [record] = [record for record in caplog.records if record.name == "voicecache"]
    assert record.levelno == logging.ERROR and "did not open" in record.getMessage()


async def test_mistakes_are_refused_when_the_call_is_set_up(rig):
    line = await rig.line()
    call = CachedCall(rig.cache, context(), authority=AllowAll())
    late = AgentSession(**LOCAL)
    await late.start(Agent(instructions=""), record=False)
    for mistake, message in [
        (lambda: CachedCall(rig.cache, context(tenant=""), authority=AllowAll()), "tenant"),
        (lambda: CachedCall(rig.cache, None, authority=AllowAll()), "Context"),
        (lambda: CachedCall(rig.cache, context(), authority=None), "authority"),
        (lambda: CachedCall("memory://", context(), authority=AllowAll()), "VoiceCache"),
        (lambda: call.tts("cartesia/sonic-3", revision="1"), "TTS plugin"),
        (lambda: call.tts(line.session.tts, revision="1"), "not wrapped"),
        (lambda: call.tts(rig.plugin(), revision=""), "revision"),
        (lambda: call.llm(rig.model(), revision="1", standalone="yes"), "standalone"),
        (lambda: call.read(revision="1", ttl=0), "ttl"),
        (lambda: call.write(revision="1", confirm=print, invalidates="balance"), "list"),
        (lambda: call.write(revision="1", confirm=None), "confirm"),
        (lambda: call.read(revision="1", ttl=1)(lambda: 1), "async"),
        (lambda: call.gate(line.session), "one call"),
        (lambda: call.gate(late), "before session.start"),
    ]:
        with pytest.raises(VoiceCacheError, match=message):
            mistake()
    await late.aclose()


async def test_a_forgotten_gate_is_warned_of_once(rig, caplog):
    cached = CachedCall(rig.cache, context(), authority=AllowAll()).tts(rig.plugin(), revision="1")
    for _ in range(2):
        async with cached.synthesize(TEXT) as stream:
            await stream.collect()
    [record] = [record for record in caplog.records if record.name == "voicecache"]
    assert "call.gate(session)" in record.getMessage()


@pytest.mark.parametrize("version", ["1.7.9", "1.9.0", "2.0.0rc1", "0.12"])
def test_an_unsupported_version_says_what_to_install(monkeypatch, version):
    monkeypatch.setattr(metadata, "version", lambda name: version)
    with pytest.raises(MissingExtraError, match=rf"^livekit-agents {version} .*\[livekit\]'$"):
        require("livekit", "livekit-agents", tested=(1, 8))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **names: iter(()))
    monkeypatch.delitem(sys.modules, "voicecache.runtimes.livekit")
    with pytest.raises(MissingExtraError, match=r"^[^\n]*pip install '\.\[livekit\]'$"):
        __import__("voicecache.runtimes.livekit")
