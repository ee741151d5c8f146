"""Each vendor's real TTS service against an emulator of its protocol."""

import asyncio
import contextlib
import importlib
import itertools
import re
from collections import defaultdict
from types import SimpleNamespace

import aiohttp
import pytest
from pipecat.frames.frames import LLMFullResponseEndFrame, LLMTextFrame, TTSUpdateSettingsFrame
from pipecat.services.azure import tts as azure
from pipecat.services.inworld.tts import InworldHttpTTSService
from pipecat.services.piper import tts as piper
from pipecat.services.tts_service import TextAggregationMode

from tests.runtimes.pipecat.rig import Line, each, until
from tests.vendors import words
from tests.vendors.sockets import PROTOCOLS
from tests.vendors.tones import Tones
from voicecache._emulators.cartesia import Speech
from voicecache._emulators.wire import Fault

SENTENCES = ["Good morning.", "Parcel found.", "Anything else?"]
TEXT = " ".join(SENTENCES)
BY_SENTENCE = {"text_aggregation_mode": TextAggregationMode.SENTENCE}
#: The class, the parameter that takes its address, and what else it needs.
SOCKETS = {
    "assemblyai": ("assemblyai.tts.AssemblyAITTSService", "url", {}),
    "bland": ("bland.tts.BlandTTSService", "url", BY_SENTENCE),
    "deepgram": ("deepgram.tts.DeepgramTTSService", "base_url", {}),
    "dialogue": ("elevenlabs.dialogue.tts.ElevenLabsDialogueTTSService", "url", {}),
    "flux": ("deepgram.flux.tts.DeepgramFluxTTSService", "url", BY_SENTENCE),
    "gradium": ("gradium.tts.GradiumTTSService", "url", {}),
    "inworld": ("inworld.tts.InworldTTSService", "url", {}),
    "resemble": ("resembleai.tts.ResembleAITTSService", "url", {"sample_rate": 24000}),
    "rime": ("rime.tts.RimeTTSService", "url", {}),
    "rime-v1": (
        "rime.tts_v1.RimeV1TTSService",
        "websocket_url",
        {"websocket_protocol": "json"},
    ),
    "sarvam": ("sarvam.tts.SarvamTTSService", "url", {"sample_rate": 24000}),
    "soniox": ("soniox.tts.SonioxTTSService", "url", {}),
    "xai": ("xai.tts.XAITTSService", "base_url", {}),
}
every_vendor = pytest.mark.parametrize("name", [*SOCKETS, "azure", "inworld-http"])
ONE_CONTEXT = set(SOCKETS) - {"resemble"}


class AzureSynthesizer:
    """Stands in for the SDK's, which is native code that connects by itself."""

    def __init__(self, speech_config, audio_config):
        self.vendors, self.loop = speech_config.vendors, asyncio.get_running_loop()
        self.handlers, self.tasks = {}, []

    def __getattr__(self, signal):
        return SimpleNamespace(connect=lambda handler: self.handlers.update({signal: handler}))

    def tell(self, signal, **result):
        self.handlers[signal](SimpleNamespace(result=SimpleNamespace(**result)))

    def speak_ssml_async(self, ssml):
        text = re.sub("<[^>]*>", "", ssml).strip()
        self.tasks.append(asyncio.create_task(self.speak(text, list(self.tasks))))

    async def speak(self, text, earlier):
        def cancelled(reason):
            details = SimpleNamespace(reason=reason, error_details="")
            self.tell("synthesis_canceled", cancellation_details=details)

        try:
            await asyncio.gather(*earlier, return_exceptions=True)
            at = itertools.count(0, self.vendors.word_seconds * 10**7)
            async for word, pcm in self.vendors.say(Speech("azure", text, "alloy", 24000, {})):
                boundary = SimpleNamespace(text=word, audio_offset=next(at))
                self.handlers["synthesis_word_boundary"](boundary)
                self.tell("synthesizing", audio_data=pcm)
            self.tell("synthesis_completed", audio_duration=None)
        except Fault:
            cancelled(azure.CancellationReason.Error)
        except asyncio.CancelledError:
            cancelled(azure.CancellationReason.CancelledByUser)

    def stop_speaking_async(self):
        for task in self.tasks:
            task.cancel()
        return SimpleNamespace(get=lambda: None)


@pytest.fixture(autouse=True)
def without_azures_sdk(monkeypatch):
    def config(subscription, region):
        ignored = ("set_speech_synthesis_output_format", "set_service_property")
        return SimpleNamespace(vendors=EMULATORS[region], **dict.fromkeys(ignored, lambda *_: None))

    monkeypatch.setattr(azure, "SpeechConfig", config)
    monkeypatch.setattr(azure, "SpeechSynthesizer", AzureSynthesizer)
    yield
    EMULATORS.clear()


EMULATORS = {}


def service(name, vendors, session, **options):
    options = {"api_key": "test", "stop_frame_timeout_s": 60} | options
    if name == "azure":
        EMULATORS[vendors.url] = vendors
        return azure.AzureTTSService(region=vendors.url, **options)
    if name == "inworld-http":
        tts = InworldHttpTTSService(aiohttp_session=session, **options)
        tts._base_url = vendors.url + "/inworld"  # it takes no address
        return tts
    path, address, more = SOCKETS[name]
    module, _, kind = path.rpartition(".")
    kind = getattr(importlib.import_module(f"pipecat.services.{module}"), kind)
    if name != "sarvam":
        model = {"model": "coda"} if name == "rime-v1" else {}
        options["settings"] = kind.Settings(voice="alloy", **model)
    return kind(**{address: f"{vendors.ws_url}/sockets/{name}/coda/ws"} | more | options)


@contextlib.asynccontextmanager
async def dial(cache, vendors, name, *, cached=True, **options):
    line = Line(cache, vendors, rate=PROTOCOLS[name].rate if name in PROTOCOLS else 24000)
    async with aiohttp.ClientSession() as session:
        line.tts = service(name, vendors, session, **options)
        if cached:
            line.call.tts(line.tts, revision="1")
        async with line.running():
            yield line
    await cache.flush()


async def say(cache, vendors, name, *texts, **options):
    vendors.speech.clear()
    async with dial(cache, vendors, name, **options) as line:
        for text in texts:
            await line.reply(text)
    return line


@every_vendor
async def test_hits_and_misses_play_in_order_and_enter_history_once(name, caplog):
    async def case(cache, vendors, stored):
        if name == "resemble":  # Pipecat's output drops up to 40 ms at the end of each context
            vendors.word_seconds = 0.2
        await say(cache, vendors, name, *itertools.compress(SENTENCES, stored))
        line = await say(cache, vendors, name, TEXT)
        assert (line.heard, line.remembered, line.errors) == (words(TEXT), words(TEXT), [])
        missed = [it for it, hit in zip(SENTENCES, stored, strict=True) if not hit]
        if name in ONE_CONTEXT and missed:
            first, last = (SENTENCES.index(missed[at]) for at in (0, -1))
            assert vendors.spoken in (SENTENCES[first : last + 1], SENTENCES[first:])
        else:
            assert vendors.spoken == missed

    await each(case, [(1, 1, 1), (1, 0, 1), (0, 1, 0), (1, 1, 0)])
    assert "not cached" not in caplog.text


@pytest.mark.parametrize("name", sorted(ONE_CONTEXT))
async def test_a_reply_with_no_hit_is_sent_as_without_the_cache_and_then_hits(cache, vendors, name):
    def shape(message):
        """Without ids, and white space at the end of a text."""
        if isinstance(message, list):
            return [shape(it) for it in message]
        if isinstance(message, dict):
            return {key: shape(it) for key, it in message.items()}
        if isinstance(message, str) and len(message) > 30:
            return ids[message]
        return message.strip() if isinstance(message, str) else message

    sent = []
    for cached in (False, True):
        ids = defaultdict(itertools.count().__next__)
        vendors.received.clear()
        vendors.delay = 0.1  # so that Rime has all the text before it is done with any
        await say(cache, vendors, name, TEXT, cached=cached)
        sent.append(shape(vendors.received))
    assert sent[0] == sent[1]
    vendors.received.clear()
    assert (await say(cache, vendors, name, TEXT)).heard == words(TEXT)
    assert vendors.spoken == [] and "voicecache-" not in str(vendors.received)


@every_vendor
async def test_late_audio_of_an_interrupted_request_is_neither_played_nor_stored(
    cache, vendors, name
):
    hold = vendors.hold("found")
    async with dial(cache, vendors, name) as line:
        await line.start_reply("Parcel found.")
        await hold.reached.wait()
        await line.barge_in()
        line.ear.audio, ends, second = b"", line.ends, vendors.hold("morning")
        await line.start_reply("Good morning.")
        await until(lambda: "Good morning." in str([vendors.received, vendors.spoken]))
        hold.release()
        await second.reached.wait()
        second.release()
        await until(lambda: line.ends > ends)
    assert (line.heard, line.errors) == (words("Good morning."), [])
    line = await say(cache, vendors, name, "Good morning.", "Parcel found.")
    assert (line.heard, vendors.spoken) == (words("Good morning. Parcel found."), ["Parcel found."])


@every_vendor
async def test_a_request_that_fails_midway_is_reported_and_not_stored(name):
    text = "Your parcel was found at our depot today."

    async def case(cache, vendors, how):
        vendors.fail("today", how)
        # Nothing but silence shows these failures.
        silent = (name, how) in [("deepgram", "error"), ("flux", "drop")]
        async with dial(cache, vendors, name, stop_frame_timeout_s=2 if silent else 60) as line:
            await line.reply(text)
            await until(lambda: line.errors)
        line = await say(cache, vendors, name, text)
        assert (line.heard, vendors.spoken) == (words(text), [text])

    await each(case, ["error", "drop"])


@pytest.mark.parametrize("crossing", [False, True])
async def test_rimes_done_for_one_sentence_does_not_end_the_next(cache, vendors, crossing):
    vendors.done_delay = 0.2 * crossing
    async with dial(cache, vendors, "rime") as line:
        await line.start_reply("Good morning. Parcel", end=False)
        await until(lambda: "morning" in line.heard)
        await line.send(LLMTextFrame(" found."), LLMFullResponseEndFrame())
        await until(lambda: line.ends)
    again = await say(cache, vendors, "rime", "Good morning. Parcel found.")
    assert line.heard == again.heard == words("Good morning. Parcel found.")
    assert (line.errors, vendors.spoken) == ([], [])


async def test_rimes_inline_speed_is_not_stored_under_the_plain_text(cache, vendors):
    for _ in range(2):
        vendors.speech.clear()
        async with dial(cache, vendors, "rime") as line:
            await line.reply(f"Good {line.tts.INLINE_SPEED('morning', 0.5)} to you.")
        assert len(vendors.spoken) == 1


async def test_piper_is_keyed_on_the_voice_that_it_loaded(cache, vendors, monkeypatch, tmp_path):
    def load(path, use_cuda):
        def synthesize(text):
            for word, pcm in ((it, tones.render(path.stem, it, 24000, 0.2)) for it in text.split()):
                rendered.append((path.stem, word))
                yield SimpleNamespace(audio_int16_bytes=pcm)

        return SimpleNamespace(synthesize=synthesize, config=SimpleNamespace(sample_rate=24000))

    async def voices(loaded, update):
        (tmp_path / f"{loaded}.onnx").touch()
        line, settings = Line(cache, vendors, rate=24000), piper.PiperTTSService.Settings
        tts = piper.PiperTTSService(settings=settings(voice=loaded), download_dir=tmp_path)
        line.tts = line.call.tts(tts, revision="1")
        async with line.running():
            await line.send(TTSUpdateSettingsFrame(delta=settings(voice=update)))
            await line.reply("Hello.")
        await cache.flush()
        return [voice for voice, _ in tones.decode(line.ear.audio, 24000)]

    tones, rendered = Tones(), []
    monkeypatch.setattr(piper.PiperVoice, "load", load)
    for loaded, update in [("amy", "joe"), ("joe", "joe"), ("amy", "amy"), ("joe", "amy")]:
        assert await voices(loaded, update) == [loaded]
    assert len(rendered) == 2
