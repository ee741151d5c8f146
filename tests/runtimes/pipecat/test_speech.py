"""What the caller hears, and what the vendor is paid for, through each real TTS service."""

import asyncio
import itertools

import pytest
from pipecat.frames.frames import (
    LLMFullResponseEndFrame,
    LLMTextFrame,
    ManuallySwitchServiceFrame,
    MetricsFrame,
    TTSSpeakFrame,
    TTSUpdateSettingsFrame,
)
from pipecat.metrics.metrics import TTSUsageMetricsData
from pipecat.pipeline.service_switcher import ServiceSwitcher
from pipecat.services.tts_service import TextAggregationMode

from tests.runtimes.pipecat.rig import SERVICES, WORD_TIMED, Line, each, tts_service, until, warm
from tests.vendors import words
from voicecache import Settings, VoiceCache

SENTENCES = ["Good morning.", "Parcel found.", "Anything else?"]
TEXT = " ".join(SENTENCES)


@pytest.mark.parametrize("service", SERVICES)
async def test_every_pattern_of_hits_and_misses_plays_in_order(service, caplog):
    async def case(cache, vendors, stored, rate):
        await warm(cache, vendors, service, *itertools.compress(SENTENCES, stored), rate=rate)
        vendors.delay = 0.03
        async with Line(cache, vendors, rate=rate).running(service) as line:
            await line.reply(TEXT)
        assert line.heard == words(TEXT)
        assert line.contents("assistant") == [TEXT]
        assert vendors.spoken == [it for it, hit in zip(SENTENCES, stored, strict=True) if not hit]
        assert not line.errors

    await each(case, itertools.product([False, True], repeat=3), [8000, 24000])
    assert "not cached" not in caplog.text


async def test_barge_in_at_each_position_cuts_audio_and_history():
    async def case(cache, vendors, service, stored, position):
        vendors.word_seconds = seconds = 0.2
        if stored:
            await warm(cache, vendors, service, TEXT)
        async with Line(cache, vendors, paced=True).running(service) as line:
            await line.start_reply(TEXT)
            await until(lambda: len(line.ear.audio) > (2 * position + 0.5) * seconds * 16000)
            await line.barge_in()
            begun = int((line.ear.interruptions[0] - line.ear.began) / seconds + 1.25)
            await line.reply("Yes?")
        assert line.heard[-1] == line.remembered[-1] == "yes"
        heard, remembered = line.heard[:-1], line.remembered[:-1]
        assert heard == words(TEXT)[: len(heard)]
        assert remembered == words(TEXT)[: len(remembered)]
        assert len(heard) <= begun + 1
        assert 2 * position <= len(remembered) <= begun + 1
        assert not line.errors

    await each(case, SERVICES, [False, True], range(3))


async def test_speech_that_was_interrupted_is_not_stored_and_never_plays_late():
    async def case(cache, vendors, service):
        hold = vendors.hold("found")
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply(TEXT)
            await hold.reached.wait()
            await line.barge_in()
            await line.reply("Yes?")
            hold.release()
            assert "found" not in line.heard + line.remembered
            line.ear.audio = b""
            await line.reply(TEXT)
        assert line.heard == words(TEXT)
        assert vendors.spoken == [*SENTENCES[:2], "Yes?", *SENTENCES[1:]]

    await each(case, SERVICES)


async def test_a_failure_midway_is_reported_once_and_not_stored():
    async def case(cache, vendors, service, how):
        await warm(cache, vendors, service, SENTENCES[2])
        vendors.fail("found", how)
        # Pipecat's client ignores this vendor's error message, so only silence shows it.
        silent = (service, how) == ("elevenlabs-ws", "error")
        options = {"stop_frame_timeout_s": 2} if silent else {}
        async with Line(cache, vendors).running(service, **options) as line:
            await line.reply(TEXT)
            await until(lambda: line.errors)
        assert [it for it in line.heard if it != "parcel"] == words("good morning anything else")
        assert len(line.errors) == 1
        async with Line(cache, vendors).running(service) as line:
            await line.reply(TEXT)
        assert line.heard == words(TEXT)
        assert vendors.spoken == [*SENTENCES[:2], SENTENCES[1]]

    await each(case, SERVICES, ["error", "drop"])


async def test_a_miss_streams_before_it_is_complete():
    async def case(cache, vendors, service):
        vendors.word_seconds = 0.3  # the OpenAI service reads half a second at a time
        hold = vendors.hold("today")
        async with Line(cache, vendors, rate=24000).running(service) as line:
            await line.start_reply("It comes today.")
            await until(lambda: "it" in line.heard)
            hold.release()
        assert line.heard == words("It comes today.")

    await each(case, [it for it in SERVICES if it != "cartesia-http"])


async def test_a_change_of_voice_misses_and_a_change_back_hits():
    async def case(cache, vendors, service):
        async with Line(cache, vendors).running(service) as line:
            for voice in ("alloy", "nova", "alloy"):
                await line.send(TTSUpdateSettingsFrame(delta=line.tts.Settings(voice=voice)))
                await line.reply("Hello.")
                await cache.flush()
        assert vendors.voices(line.ear.audio, 8000) == ["alloy", "nova", "alloy"]
        assert [it.voice for it in vendors.speech] == ["alloy", "nova"]

    await each(case, SERVICES)


async def test_a_change_of_settings_in_the_middle_of_a_reply_misses(cache, vendors):
    await warm(cache, vendors, "elevenlabs-ws", TEXT)
    async with Line(cache, vendors).running("elevenlabs-ws") as line:
        await line.start_reply("Good morning. Parcel", end=False)
        await line.send(
            TTSUpdateSettingsFrame(delta=line.tts.Settings(speed=1.1)),
            LLMTextFrame(" found."),
            LLMFullResponseEndFrame(),
        )
    assert line.heard == words("Good morning. Parcel found.")
    assert [(it.text, it.body["voice_settings"]) for it in vendors.speech] == [
        ("Parcel found.", {"speed": 1.1})
    ]


@pytest.mark.parametrize("other", [{"tenant": "globex"}, {"subject": "caller-2"}])
async def test_nobody_else_hears_a_callers_speech(other):
    async def case(cache, vendors, service):
        await warm(cache, vendors, service, "Hello.")
        async with Line(cache, vendors, **other).running(service) as line:
            await line.reply("Hello.")
        assert vendors.spoken == ["Hello."]

    await each(case, SERVICES)


async def test_a_clause_that_three_callers_heard_is_shared_without_their_names():
    async def case(cache, vendors, service):
        for name in ("Ann", "Bob", "Cy"):
            await warm(cache, vendors, service, f"Welcome back, {name}.", subject=name)
        async with Line(cache, vendors, subject="Di").running(service) as line:
            await line.reply("Welcome back, Di.")
        assert line.heard == words("Welcome back, Di.")
        assert line.contents("assistant") == ["Welcome back, Di."]
        assert vendors.spoken == ["Di."]

    await each(case, SERVICES)


async def test_a_stored_clause_plays_before_its_sentence_has_ended():
    async def case(cache, vendors, service):
        await warm(cache, vendors, service, "Of course,")
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply("Of course, the", end=False)
            await until(lambda: line.heard == ["of", "course"])
            await line.send(LLMTextFrame(" red one, then."), LLMFullResponseEndFrame())
        assert line.heard == words("Of course, the red one, then.")
        assert line.contents("assistant") == ["Of course, the red one, then."]
        assert vendors.spoken == ["the red one, then."]

    await each(case, SERVICES)


async def test_a_head_start_plays_while_the_vendor_is_still_silent(vendors):
    async with VoiceCache("memory://", settings=Settings(head_start=True)) as cache:
        for name in ("Ann", "Bob", "Cy"):
            await warm(cache, vendors, "cartesia-ws", f"I have booked {name} in.", subject=name)
        hold = vendors.hold("I")
        async with Line(cache, vendors, subject="Di").running("cartesia-ws") as line:
            await line.start_reply("I have booked Di in.")
            await until(lambda: line.heard)
            hold.release()
    assert line.heard == line.remembered == words("I have booked Di in.")


async def test_words_after_a_gap_do_not_enter_history_early():
    async def case(cache, vendors, service):
        vendors.word_seconds = 0.2
        await warm(cache, vendors, service, "Sure,", "one two three.")
        loop = asyncio.get_running_loop()
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply("Sure, ", end=False)
            await until(lambda: line.ear.words)
            await asyncio.sleep(0.7)
            resumed = loop.time()
            await line.send(LLMTextFrame("one two three."), LLMFullResponseEndFrame())
            await until(lambda: "three" in line.ear.words)
            assert loop.time() - resumed > 0.35

    await each(case, WORD_TIMED)


async def test_the_key_holds_the_text_after_pipecats_transforms(cache, vendors):
    for name in ("Ann", "Bob", "Ann"):

        async def fill_in(text, _, name=name):
            return text.replace("NAME", name)

        line = Line(cache, vendors)
        async with line.running("cartesia-ws", text_transforms=[("*", fill_in)]):
            await line.reply("Hello NAME.")
        assert line.heard == words(f"Hello {name}")
    assert vendors.spoken == ["Hello Ann.", "Hello Bob."]


async def test_fixed_prompts_are_cached_and_a_new_revision_misses(cache, vendors):
    for revision in ("1", "1", "2"):
        async with Line(cache, vendors).running("cartesia-ws", revision=revision) as line:
            await line.send(TTSSpeakFrame("Hello there."), TTSSpeakFrame("Please hold."))
        assert line.heard == line.ear.words == words("Hello there. Please hold.")
    assert len(vendors.spoken) == 4


async def test_elevenlabs_is_told_the_cached_sentence_before_a_miss(cache, vendors):
    await warm(cache, vendors, "elevenlabs-http", SENTENCES[0])
    async with Line(cache, vendors).running("elevenlabs-http") as line:
        await line.reply(TEXT)
    said = [SENTENCES[0], " ".join(SENTENCES[:2])]
    assert [it.body["previous_text"] for it in vendors.speech] == said


async def test_an_abandoned_contexts_word_times_never_cut_a_clause(cache, vendors):
    """ElevenLabs finishes a closed context, and Pipecat adds its times to the next one's."""
    async with Line(cache, vendors).running("elevenlabs-ws") as line:
        old, new = vendors.hold("late"), vendors.hold("back")
        await line.start_reply("Too late.")
        await old.reached.wait()
        await line.barge_in()
        await line.start_reply("Welcome back, Ann Lee.")
        await new.reached.wait()
        old.release()
        await asyncio.sleep(0.05)
        new.release()
    await cache.flush()
    async with Line(cache, vendors).running("elevenlabs-ws") as line:
        await line.reply("Welcome back, Bob.")
    assert line.heard == words("Welcome back, Bob.")


async def test_token_mode_passes_through_with_one_warning(cache, vendors, caplog):
    line = Line(cache, vendors)
    async with line.running("cartesia-ws", text_aggregation_mode=TextAggregationMode.TOKEN):
        await line.reply("Hello.")
        await line.reply("Hello.")
    assert line.heard == words("Hello. Hello.")
    assert vendors.spoken == ["Hello.", "Hello."]
    assert caplog.text.count("CartesiaTTSService is not cached: it is sent single tokens") == 1


async def test_usage_metrics_count_only_what_the_vendor_was_sent():
    async def case(cache, vendors, service):
        await warm(cache, vendors, service, SENTENCES[0])
        line, frames = Line(cache, vendors), []
        line.params = {"enable_metrics": True, "enable_usage_metrics": True}
        line.ear.add_event_handler("on_after_push_frame", lambda _, frame: frames.append(frame))
        async with line.running(service):
            await line.reply(TEXT)
        data = [it for frame in frames if isinstance(frame, MetricsFrame) for it in frame.data]
        usage = [it.value for it in data if isinstance(it, TTSUsageMetricsData)]
        assert usage == [len(it) for it in SENTENCES[1:]]

    await each(case, SERVICES)


async def test_services_behind_a_switcher_keep_their_own_audio(cache, vendors):
    line = Line(cache, vendors)
    names = ["cartesia-ws", "elevenlabs-ws"]
    services = [line.call.tts(tts_service(it, vendors, None), revision="1") for it in names]
    line.tts = ServiceSwitcher(services)
    async with line.running():
        for service in services * 2:
            await line.barge_in()  # which the idle service does not see
            await line.send(ManuallySwitchServiceFrame(service))
            await line.reply("Hello.")
    assert line.heard == line.remembered == ["hello"] * 4
    assert [it.route for it in vendors.speech] == names
