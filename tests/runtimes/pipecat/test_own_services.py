"""Services that an application has written or configured itself, and what their keys must show."""

import asyncio
import weakref

import pytest
from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService

from tests.runtimes.pipecat.rig import SERVICES, Line, each, warm
from tests.support import survivors
from tests.vendors import Vendors, words
from voicecache import LeasedAuthority, VoiceCache
from voicecache._emulators.cartesia import Speech


class Own(TTSService):
    """Keeps its voice out of `settings`, and yields its audio."""

    def __init__(self, vendors, speaker="alloy", api_key="test", **options):
        nothing = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=nothing, **options)
        self._vendors, self._api_key, self.speaker, self.requests = vendors, api_key, speaker, 0

    async def audio(self, text, context_id):
        self.requests += 1
        speech = Speech("own", text, self.speaker, self.sample_rate, {})
        async for _, audio in self._vendors.say(speech):
            yield TTSAudioRawFrame(audio, self.sample_rate, 1, context_id=context_id)

    async def run_tts(self, text, context_id):
        async for frame in self.audio(text, context_id):
            yield frame


async def say(cache, vendors, service, text="Hello."):
    line = Line(cache, vendors)
    line.tts = line.call.tts(service, revision="1")
    async with line.running():
        await line.reply(text)
    await cache.flush()
    return line


async def test_the_constructors_options_are_in_the_key_and_credentials_are_not(cache, vendors):
    class Renamed(Own):
        def __init__(self, vendors, who):
            super().__init__(vendors)
            self._profile = {"name": who}

    for options in ({}, {"speaker": "nova"}, {"api_key": "rotated"}):
        line = await say(cache, vendors, Own(vendors, **options))
        assert vendors.voices(line.ear.audio, 8000) == [options.get("speaker", "alloy")]
    assert len(vendors.spoken) == 2
    for who in ("ann", "bob", "ann"):
        await say(cache, vendors, Renamed(vendors, who))
    assert len(vendors.spoken) == 4


async def test_an_option_that_is_assigned_in_mid_call_misses(cache, vendors):
    line = Line(cache, vendors)
    line.tts = line.call.tts(Own(vendors), revision="1")
    async with line.running():
        for line.tts.speaker in ("alloy", "nova", "alloy"):
            await line.reply("Hello.")
            await cache.flush()
    assert vendors.voices(line.ear.audio, 8000) == ["alloy", "nova", "alloy"]
    assert line.tts.requests == 2


async def test_another_endpoint_misses():
    async def case(cache, vendors, service):
        async with Vendors() as others:
            for server in (vendors, others):
                async with Line(cache, server).with_llm().running(service) as line:
                    await line.ask("hi")
                await cache.flush()
                assert (len(server.chats), server.spoken) == (1, ["Hello there."])

    await each(case, SERVICES)


@pytest.mark.parametrize(
    ("service", "options"),
    [("elevenlabs-ws", {"enable_ssml_parsing": True}), ("openai", {"sample_rate": 8000})],
)
async def test_a_vendors_option_outside_its_settings_misses(cache, vendors, service, options):
    await warm(cache, vendors, service, "Hello.")
    async with Line(cache, vendors).running(service, **options) as line:
        await line.reply("Hello.")
    assert vendors.spoken == ["Hello."]


@pytest.mark.parametrize("ending", ["stop frame", "removal", "silence"])
async def test_audio_that_comes_after_run_tts_is_played_and_not_stored(
    cache, vendors, caplog, ending
):
    class Later(Own):
        async def deliver(self, text, context_id):
            async for frame in self.audio(text, context_id):
                await self.append_to_audio_context(context_id, frame)
            if ending == "stop frame":
                await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id))
            if ending != "silence":
                await self.remove_audio_context(context_id)

        async def run_tts(self, text, context_id):
            self.create_task(self.deliver(text, context_id))
            yield None

    for _ in range(2):
        service = Later(vendors, stop_frame_timeout_s=0.5 if ending == "silence" else 20)
        line = await say(cache, vendors, service, "Hello there.")
        assert (line.heard, line.remembered, line.errors) == (*[words("Hello there")] * 2, [])
    assert len(vendors.spoken) == 2
    assert caplog.text.count("Later is not cached: it does not yield its audio") == 2


async def test_audio_that_is_pushed_and_not_yielded_keeps_its_place(cache, vendors):
    class Pushing(Own):
        async def run_tts(self, text, context_id):
            async for frame in self.audio(text, context_id):
                await self.push_frame(frame)
            yield None

    for text in ("One. Three.", "One. Two. Three."):
        line = await say(cache, vendors, Pushing(vendors), text)
        assert (line.heard, line.errors) == (words(text), [])
    assert vendors.spoken == ["One.", "Three.", "Two."]


@pytest.mark.parametrize("how", ["raise", "frame", "report", "frame after stop", "nothing"])
async def test_no_kind_of_failure_is_stored(cache, vendors, how):
    class Failing(Own):
        async def run_tts(self, text, context_id):
            if how == "nothing":
                self.requests += 1
                return
            async for frame in self.audio(text, context_id):
                yield frame
            if how == "raise":
                raise OSError("lost")
            if how == "frame after stop":
                await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id))
                await asyncio.sleep(0.05)
            if how == "report":
                await self.push_error("lost")
            else:
                yield ErrorFrame("lost")

    for _ in range(2):
        patience = 0.2 if how == "nothing" else 20
        line = await say(cache, vendors, Failing(vendors, stop_frame_timeout_s=patience))
        assert line.tts.requests == 1
        assert line.errors


async def test_a_model_service_that_builds_its_own_request_passes_through(cache, vendors, caplog):
    class Retrieving(OpenAILLMService):
        async def get_chat_completions(self, context):
            found = {"role": "system", "content": f"The caller owes {len(vendors.chats)}."}
            return await super().get_chat_completions(LLMContext([*context.messages, found]))

    vendors.reply = lambda body: body["messages"][-1]["content"]
    for owed in range(2):
        async with Line(cache, vendors).with_llm(kind=Retrieving).running() as line:
            await line.ask("hi")
        await cache.flush()
        assert line.contents("assistant") == [f"The caller owes {owed}."]
    assert "Retrieving is not cached: it overrides get_chat_completions" in caplog.text


async def test_an_empty_reply_is_not_stored(cache, vendors):
    vendors.reply = lambda body: ""
    for _ in range(2):
        async with Line(cache, vendors).with_llm().running("cartesia-ws") as line:
            await line.ask("hi")
        await cache.flush()
        assert line.heard == line.errors == []
    assert len(vendors.chats) == 2


async def test_calls_that_are_cut_off_leave_nothing_behind(vendors):
    async def allow(context, action):
        return True

    async def call(service):
        hold = vendors.hold("there")
        line = Line(cache, vendors, authority=authority, subject=service).with_llm()
        async with line.running(service):
            await line.ask("hi", steps=0)
            await hold.reached.wait()
            await line.worker.cancel()
        hold.release()
        return weakref.ref(line.call)

    cache, authority = VoiceCache("memory://"), LeasedAuthority(allow, lease=60, timeout=20)
    calls = [await call(service) for service in SERVICES]
    assert await survivors(calls) == []
    assert not authority._watchers
