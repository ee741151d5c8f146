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

SENTENCES = ["Good morning.", "Parcel found.", "Anything else?"]
TEXT = " ".join(SENTENCES)
SOCKETS = ["cartesia-ws", "elevenlabs-ws"]


@pytest.mark.parametrize("service", SERVICES)
async def test_every_pattern_of_hits_and_misses_plays_in_order(service, caplog):
    async def case(cache, vendors, stored, rate):
        await warm(cache, vendors, service, *itertools.compress(SENTENCES, stored), rate=rate)
        vendors.delay = 0.03
        async with Line(cache, vendors, rate=rate).running(service) as line:
            await line.reply(TEXT)
        assert line.heard == words(TEXT)
        assert line.contents("assistant") == [TEXT]
        missed = [it for it, hit in zip(SENTENCES, stored, strict=True) if not hit]
        if service in SOCKETS and missed:
            assert len({it.context for it in vendors.speech}) == 1
            first, last = (SENTENCES.index(missed[at]) for at in (0, -1))
            assert vendors.spoken in (SENTENCES[first : last + 1], SENTENCES[first:])
        else:
            assert vendors.spoken == missed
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
        again = SENTENCES if service in SOCKETS else SENTENCES[1:]
        assert vendors.spoken[-len(again) :] == again
        assert vendors.spoken.count(SENTENCES[0]) == 1 + (service in SOCKETS)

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
        heard = [it for it in line.heard if it != "parcel"]
        assert (
            heard == words("good morning anything else")[: len(heard) if service in SOCKETS else 4]
        )
        assert len(line.errors) == 1
        vendors.speech.clear()
        async with Line(cache, vendors).running(service) as line:
            await line.reply(TEXT)
        assert line.heard == words(TEXT)
        assert vendors.spoken[: 1 + (service in SOCKETS)] == SENTENCES[service not in SOCKETS : 2]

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


async def test_a_clause_that_three_callers_heard_is_shared_and_no_name_is_sent_alone():
    async def case(cache, vendors, service):
        for name in ("Ann", "Bob", "Cy"):
            await warm(
                cache, vendors, service, f"Welcome back, it is so late {name}.", subject=name
            )
        async with Line(cache, vendors, subject="Di").running(service) as line:
            for text in ("Welcome back, it is so late Di.", "Welcome back, Di."):
                line.ear.audio = b""
                await line.reply(text)
                assert line.contents("assistant")[-1] == text
        assert line.heard[-3:] == words("Welcome back, Di.")
        assert vendors.spoken == ["it is so late Di.", "Welcome back, Di."]

    await each(case, SERVICES)


async def test_a_stored_clause_plays_before_its_sentence_has_ended():
    async def case(cache, vendors, service):
        vendors.word_seconds = 0.3
        await warm(cache, vendors, service, "Of course I can do that,")
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply("Of course I can do that, you can have the", end=False)
            await until(lambda: line.heard == words("Of course I can do that"))
            await line.send(LLMTextFrame(" red one, then."), LLMFullResponseEndFrame())
        text = "Of course I can do that, you can have the red one, then."
        assert (line.heard, line.contents("assistant")) == (words(text), [text])
        assert vendors.spoken == ["you can have the red one, then."]

    await each(case, SERVICES)


async def test_a_head_start_plays_before_the_first_sentence_has_ended():
    async def case(cache, vendors, service):
        vendors.delay, vendors.word_seconds = 0.06, 0.5
        for name in ("Ann", "Bob", "Cy"):
            await warm(cache, vendors, service, f"I have booked {name} in.", subject=name)
        async with Line(cache, vendors, subject="Di").running(service) as line:
            await line.start_reply("I have", end=False)
            for token in (" booked", " Di", " at", " last"):
                await asyncio.sleep(0.05)
                await line.send(LLMTextFrame(token))
            await until(lambda: line.heard)
            assert not vendors.spoken
            await line.send(LLMTextFrame("."), LLMFullResponseEndFrame())
        assert line.heard == line.remembered == words("I have booked Di at last.")
        assert vendors.spoken == ["I have booked Di at last."]

    await each(case, WORD_TIMED)


async def test_a_reply_that_a_model_is_still_writing_has_one_context():
    async def case(cache, vendors, service):
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply(f"{SENTENCES[0]} Parcel", end=False)
            await until(lambda: line.ear.words == words(SENTENCES[0]))
            await line.send(LLMTextFrame(f" found. {SENTENCES[2]}"), LLMFullResponseEndFrame())
        assert line.heard == line.remembered == words(TEXT)
        assert (vendors.spoken, len({it.context for it in vendors.speech})) == (SENTENCES, 1)
        await cache.flush()
        async with Line(cache, vendors).running(service) as line:
            await line.reply(SENTENCES[1])
        assert (line.heard, vendors.spoken) == (words(SENTENCES[1]), SENTENCES)

    await each(case, SOCKETS)


async def test_words_after_a_gap_do_not_enter_history_early():
    async def case(cache, vendors, service):
        vendors.word_seconds = 0.2
        await warm(cache, vendors, service, "Sure.", "One two three.")
        loop = asyncio.get_running_loop()
        async with Line(cache, vendors).running(service) as line:
            await line.start_reply("Sure. One", end=False)
            await until(lambda: line.ear.words)
            await asyncio.sleep(0.7)
            resumed = loop.time()
            await line.send(LLMTextFrame(" two three."), LLMFullResponseEndFrame())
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
    assert [it.body["previous_text"] for it in vendors.speech] == SENTENCES[:2]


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
        assert usage == [len(it) + (service in SOCKETS) for it in SENTENCES[1:]]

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
