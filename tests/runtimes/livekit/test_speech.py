import asyncio
import itertools

import pytest
from livekit.agents import APIStatusError, tts
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from tests.runtimes.livekit.rig import SERVICES, Rig, until
from tests.vendors import words
from voicecache import Sharing

SENTENCES = ["Your parcel left today.", "It arrives on Friday.", "Someone must sign there."]
TEXT = " ".join(SENTENCES)
ROUTES = dict(
    zip(SERVICES, ["cartesia-ws", "cartesia-http", "elevenlabs-ws", "openai"], strict=True)
)

SOCKETS = [it for it, route in ROUTES.items() if route.endswith("-ws")]

every_service = pytest.mark.parametrize("service", SERVICES)


@every_service
@pytest.mark.parametrize("rate", [8000, 24000])
async def test_every_pattern_of_hits_and_misses_plays_in_order(rig, service, rate, caplog):
    line = await rig.line(service, rate)
    for number, stored in enumerate(itertools.product([False, True], repeat=3)):
        line.call.switch(line.call.context.replace(policy_revision=f"fresh {number}"))
        for sentence in itertools.compress(SENTENCES, stored):
            await line.say(sentence)
        rig.vendors.speech.clear()
        assert await line.say(TEXT) == words(TEXT)
        missing = [it for it, hit in zip(SENTENCES, stored, strict=True) if not hit]
        if service in SOCKETS and missing:
            assert len({speech.context for speech in rig.vendors.speech}) == 1
            first, last = (SENTENCES.index(missing[at]) for at in (0, -1))
            assert rig.vendors.spoken in (SENTENCES[first : last + 1], SENTENCES[first:])
        else:
            assert sorted(rig.vendors.spoken) == sorted(missing)
        assert {speech.route for speech in rig.vendors.speech} <= {ROUTES[service]}
        assert line.history[-1] == TEXT
    assert not line.errors
    assert not [record for record in caplog.records if record.name == "voicecache"]


@pytest.mark.parametrize(
    ("service", "options"),
    [("openai", {"response_format": "mp3"}), ("elevenlabs", {"encoding": "mp3_22050_32"})],
)
async def test_the_default_mp3_is_stored_decoded(rig, service, options):
    rig.vendors.word_seconds = 0.15
    plugin = rig.plugin(service, **options)
    line = await rig.line(plugin, plugin.sample_rate)
    # With or without a cache, LiveKit's decoder drops the first tone of these files.
    assert (await line.say(SENTENCES[0]))[-3:] == words("parcel left today")
    live = line.ear.played
    await line.say(SENTENCES[0])
    assert line.ear.played.rstrip(b"\0") == live.rstrip(b"\0")
    assert len(rig.vendors.spoken) == 1


@every_service
async def test_a_miss_streams_and_a_later_hit_waits_for_it(rig, service):
    line = await rig.line(service)
    await line.say(SENTENCES[1])
    hold = rig.vendors.hold("today")
    saying = asyncio.create_task(line.say(TEXT))
    await until(lambda: line.ear.seconds >= 0.28)
    assert rig.vendors.heard(line.ear.buffered, 24000) == words("Your parcel left")
    hold.release()
    assert await saying == words(TEXT)


@every_service
async def test_a_stored_first_clause_plays_before_its_sentence_has_ended(rig, service):
    for subject in ("ann", "bob", "cyd"):
        line = await rig.line(service, subject=subject)
        await line.say(f"Thanks for waiting, it is under the name {subject}.")
    line = await rig.line(service, subject="dee")
    rig.vendors.speech.clear()
    rig.vendors.reply = lambda body: "Thanks for waiting, here is what we have as your new code."
    hold = rig.vendors.hold("code", kind="chat")
    asking = asyncio.create_task(line.ask("hello"))
    await until(lambda: line.ear.seconds >= 0.29)
    assert rig.vendors.heard(line.ear.buffered, 24000) == words("Thanks for waiting")
    assert rig.vendors.spoken == []
    hold.release()
    assert await asking == words("Thanks for waiting, here is what we have as your new code.")
    assert rig.vendors.spoken == ["here is what we have as your new code."]


@every_service
async def test_neighbouring_misses_are_one_request_and_hit_next_time(rig, service):
    line, text = await rig.line(service), "Thanks for waiting, here is your new code."
    assert await line.say(text) == await line.say(text) == words(text)
    assert rig.vendors.spoken == [text]
    assert line.history == [text, text]


async def test_a_head_start_plays_while_the_vendor_is_silent():
    async with Rig() as rig:
        rig.vendors.delay = 0.06
        for subject in ("ann", "bob", "cyd"):
            await (await rig.line(subject=subject)).say(f"I can help with {subject} today.")
        line, text = await rig.line(subject="dee"), "I can help with refunds now."
        hold = rig.vendors.hold("I")
        saying = asyncio.create_task(line.say(text))
        await until(lambda: line.ear.seconds > 0)
        hold.release()
        assert await saying == words(text)
        assert line.history == [text]
        assert rig.sources("speech")[-1] == "head_start"


@every_service
@pytest.mark.parametrize("place", range(3))
async def test_a_barge_in_stores_nothing_of_the_sentence_that_it_cuts(rig, service, place):
    line = await rig.line(service)
    hold = rig.vendors.hold(SENTENCES[place].split()[2])
    speech = line.session.say(TEXT)
    await until(lambda: line.ear.seconds >= 0.4 * place + 0.09)
    await line.session.interrupt()
    hold.release()
    await speech
    assert line.heard in (words(TEXT)[: 4 * place + 1], words(TEXT)[: 4 * place + 2])
    rig.vendors.speech.clear()
    assert await line.say(TEXT) == words(TEXT)
    assert SENTENCES[place] in rig.vendors.spoken
    assert service in SOCKETS or not set(SENTENCES[:place]) & set(rig.vendors.spoken)
    assert not line.errors


@every_service
async def test_a_barge_in_clears_a_hit_at_each_position(rig, service):
    line = await rig.line(service)
    await line.say(TEXT)
    for count in (2, 6, 10):
        line.ear.stall, line.ear.played = count / 10, b""
        line.session.say(TEXT)
        await until(lambda: line.ear.seconds >= 1.2)
        await line.session.interrupt()
        assert line.heard == words(TEXT)[:count]
    assert len(rig.vendors.spoken) == 3


async def test_a_hit_replays_the_word_times_of_its_miss(rig):
    line = await rig.line()

    async def timed():
        async with line.session.tts.synthesize(TEXT) as stream:
            frames = [event.frame async for event in stream]
        await rig.cache.flush()
        strings = [it for frame in frames for it in frame.userdata[USERDATA_TIMED_TRANSCRIPT]]
        return [(it.strip(), round(it.start_time, 2), round(it.end_time, 2)) for it in strings]

    expected = [(word, at / 10, (at + 1) / 10) for at, word in enumerate(TEXT.split())]
    assert await timed() == await timed() == expected
    assert rig.sources("speech") == ["computed"] + ["hit"] * 3


@every_service
@pytest.mark.parametrize("how", ["error", "drop"])
async def test_a_failure_midway_is_reported_and_neither_stored_nor_skipped(rig, service, how):
    line = await rig.line(service, retries=2)
    await line.say(SENTENCES[0])
    await line.say(SENTENCES[2])
    rig.vendors.fail("Friday", how)
    rig.vendors.reply = lambda body: TEXT
    heard = await line.ask("hello")
    assert heard == words(TEXT)[: len(heard)] and 4 <= len(heard) <= 7
    assert len(line.errors) == 1
    rig.vendors.speech.clear()
    assert await line.say(TEXT) == words(TEXT)
    assert rig.vendors.spoken in ([SENTENCES[1]], SENTENCES[1:] if service in SOCKETS else None)


@every_service
async def test_a_retry_is_heard_once_and_not_stored(rig, service):
    line = await rig.line(service, retries=2)
    rig.vendors.fail("Your")
    assert await line.say(SENTENCES[0]) == await line.say(SENTENCES[0]) == words(SENTENCES[0])
    assert len(rig.vendors.spoken) == 3
    assert not line.errors


@every_service
async def test_tenants_share_nothing_even_when_it_is_declared_public(rig, service):
    for tenant, subject, paid in [("acme", "ann", 3), ("acme", "bob", 3), ("globex", "ann", 6)]:
        line = await rig.line(service, tenant=tenant, subject=subject, tts={"sharing": "tenant"})
        assert await line.say(TEXT) == words(TEXT)
        assert len(rig.vendors.spoken) == paid


async def test_speech_stays_with_its_subject_by_default(rig):
    for subject in ("ann", "bob"):
        await (await rig.line(subject=subject)).say(SENTENCES[0])
    assert len(rig.vendors.spoken) == 2


def change_voice(line, service, voice):
    line.session.tts.update_options(**{"voice_id" if service == "elevenlabs" else "voice": voice})


@every_service
async def test_a_change_of_voice_misses_and_a_change_back_hits(rig, service):
    line = await rig.line(service)
    for voice, paid in [("ada", 1), ("ben", 2), ("ada", 2)]:
        change_voice(line, service, voice)
        await line.say(SENTENCES[0])
        assert set(rig.vendors.voices(line.ear.played, 24000)) == {voice}
        assert len(rig.vendors.spoken) == paid


@every_service
async def test_a_change_of_voice_within_a_reply_is_stored_under_the_new_voice(rig, service):
    line = await rig.line(service)
    await line.say(SENTENCES[2])

    async def text():
        yield f"{SENTENCES[0]} It "
        await until(lambda: line.ear.seconds >= 0.4)
        change_voice(line, service, "ben")
        yield f"arrives on Friday. {SENTENCES[2]}"

    assert await line.say(text()) == words(TEXT)
    # As without a cache, a socket's open context keeps its voice.
    later = "ada" if service in SOCKETS else "ben"
    assert rig.vendors.voices(line.ear.played, 24000) == ["ada"] * 4 + [later] * 8
    assert line.history[-1] == TEXT
    change_voice(line, service, "ada")
    await line.say(TEXT)
    assert rig.vendors.voices(line.ear.played, 24000) == ["ada"] * 12


async def test_settings_and_the_revision_are_in_the_key_and_the_api_key_is_not(rig):
    for options, revision, paid in [
        ({}, "1", 1),
        ({"speed": 1.2}, "1", 2),
        ({}, "2", 3),
        ({"api_key": "rotated"}, "1", 3),
    ]:
        line = await rig.line(rig.plugin(**options), tts={"revision": revision})
        await line.say(SENTENCES[0])
        assert len(rig.vendors.spoken) == paid


async def test_usage_counts_only_what_the_vendor_bills(rig):
    line = await rig.line()
    await line.say(SENTENCES[0])
    await line.say(SENTENCES[0])
    [usage] = line.session.usage.model_usage
    assert usage.characters_count == len(SENTENCES[0])


async def test_a_reply_with_nothing_to_say_is_no_failure(rig):
    line = await rig.line()
    assert await line.say("...") == []
    assert not line.errors and not rig.vendors.spoken


class Homemade(tts.TTS):
    """A plugin that keeps its options to itself, and can end a stream with status 499."""

    def __init__(self, quits=False):
        able = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=able, sample_rate=24000, num_channels=1)
        self.quits, self.requests = quits, 0

    def synthesize(self, text, *, conn_options):
        self.requests += 1
        return HomemadeStream(tts=self, input_text=text, conn_options=conn_options)


class HomemadeStream(tts.ChunkedStream):
    async def _run(self, emitter):
        emitter.initialize(request_id="1", sample_rate=24000, num_channels=1, mime_type="audio/pcm")
        emitter.push(b"\x00\x10\x00\xf0" * 4800 + bytes(960))
        await asyncio.sleep(0.01)
        if self._tts.quits:
            raise APIStatusError("closed", status_code=499)


async def test_a_plugin_with_unreadable_options_passes_through_with_one_warning(rig, caplog):
    plugin = Homemade()
    line = await rig.line(plugin)
    await line.say(SENTENCES[0])
    await line.say(SENTENCES[0])
    assert plugin.requests == 2
    [warning] = [record.getMessage() for record in caplog.records if record.name == "voicecache"]
    assert "Homemade is not cached" in warning and "options=" in warning


@pytest.mark.parametrize(("quits", "requests"), [(False, 1), (True, 2)])
async def test_given_its_options_it_is_cached_unless_it_merely_stopped(rig, quits, requests):
    plugin = Homemade(quits)
    line = await rig.line(
        plugin, tts={"options": lambda: {"voice": "a"}, "sharing": Sharing.TENANT}
    )
    await line.ask("hello")
    await line.ask("hello")
    assert plugin.requests == requests


async def test_plugins_are_cached_inside_a_fallback_adapter(rig):
    line = await rig.line()
    inner = [line.call.tts(rig.plugin(it), revision="1") for it in ("cartesia", "openai")]
    async with tts.FallbackAdapter(inner) as either:
        for _ in range(2):
            async with either.synthesize(TEXT) as stream:
                frame = await stream.collect()
            await rig.cache.flush()
            assert rig.vendors.heard(frame.data.tobytes(), 24000) == words(TEXT)
    assert len(rig.vendors.spoken) == 3


async def test_cartesia_audio_without_word_times_is_played_but_not_stored(rig, caplog):
    plugin = rig.plugin()
    plugin._opts.word_timestamps = False  # as for a language that it does not time
    line = await rig.line(plugin)
    assert await line.say(TEXT) == await line.say(TEXT) == words(TEXT)
    assert (len(rig.vendors.spoken), line.history, line.errors) == (6, [TEXT, TEXT], [])
    [warning] = [record.getMessage() for record in caplog.records if record.name == "voicecache"]
    assert "word_timestamps=False" in warning


async def test_an_opening_plays_before_its_clause_has_arrived():
    async with Rig() as rig:
        rig.vendors.delay = 0.06
        line, written, early = await rig.line(), [], []

        async def text(number, patience):
            written[:] = [f"I can help with order {number} for "]
            yield written[-1]
            for more in range(patience):
                await asyncio.sleep(0.04)
                if line.ear.seconds:
                    early.append(number)
                    break
                written.append(f"item{more} ")
                yield written[-1]
            written.append("today.")
            yield written[-1]

        # The cache first learns the opening, and how long text takes to arrive.
        for number, patience in enumerate([1] * 12 + [25]):
            line.call.switch(line.call.context.replace(subject=f"caller {number}"))
            assert await line.say(text(number, patience)) == words("".join(written))
            assert line.history[-1] == "".join(written)
        assert early[-1:] == [12]
