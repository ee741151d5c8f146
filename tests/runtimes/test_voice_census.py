"""Every voice of both runtimes, built with dummy keys and never started."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import aiohttp
import pipecat.services
import pytest
from google.auth.credentials import AnonymousCredentials
from livekit import plugins
from livekit.agents import inference
from pipecat.services.tts_service import TextAggregationMode

from tests.runtimes.guard import loopback_only  # noqa: F401
from tests.support import context
from voicecache import AllowAll, VoiceCache
from voicecache.runtimes import livekit as in_livekit
from voicecache.runtimes import pipecat as in_pipecat

DOCS = Path(__file__).parents[2] / "docs"
SERVICES = Path(pipecat.services.__file__).parent
PLUGINS = Path(*plugins.__path__)
PLUGIN_FILES = sorted(PLUGINS.rglob("*tts.py"))
URL = "http://127.0.0.1:9/coda/ws"
#: SDKs that need torch, a later Python, or versions that the other extras exclude.
ABSENT = """
    aws_sdk_sagemaker_runtime_http2.models pipecat.services.aws.sagemaker.bidi_client
    hume hume.tts hume.tts.types pocket_tts torch
    riva riva.client riva.client.proto riva.client.proto.riva_tts_pb2
    riva.client.proto.riva_audio_pb2
"""


def documented(page):
    """The names in each row of the page's table of voices."""
    table = (DOCS / page).read_text().partition("| Voices | Which |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| ([A-Z][^|]*) \|(.*)$", table, re.MULTILINE)
    return {outcome: set(re.findall(r"`([\w.]+)`", names)) for outcome, names in rows}


@pytest.fixture
async def build(monkeypatch, tmp_path):
    """Builds a service of Pipecat's, with nothing that would load a model or fetch a token."""

    def module(name):
        return importlib.import_module(f"pipecat.services.{name}")

    def build(kind, secret="test", voice="alloy", **more):
        given = {
            **dict.fromkeys(["api_key", "aws_access_key_id", "aws_session_token"], secret),
            **dict.fromkeys(["base_url", "url"], URL),
            "websocket_url": URL.replace("http", "ws"),
            "aiohttp_session": session,
            "region": "eu-west-1",
            "endpoint_name": "test",
            "group_id": "test",
            "download_dir": tmp_path,
            "model_path": tmp_path / "alloy.onnx",
            "voices_path": tmp_path / "nova.onnx",
        }
        named = inspect.signature(kind.__init__).parameters
        given = {name: it for name, it in given.items() if name in named}
        model = {"model": "coda"} if "websocket_url" in named else {}
        return kind(settings=kind.Settings(voice=voice, **model), **given | more)

    for name in ABSENT.split():
        monkeypatch.setitem(sys.modules, name, MagicMock())
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    for name in ("alloy", "nova"):
        (tmp_path / f"{name}.onnx").write_text(name)
    monkeypatch.setattr(module("piper.tts").PiperVoice, "load", lambda *_, **__: object())
    kokoro = importlib.import_module("kokoro_onnx")

    def configure(self, *files):
        self.config, self.voices = kokoro.KoKoroConfig(*files), ["alloy", "nova"]

    monkeypatch.setattr(kokoro.Kokoro, "__init__", configure)
    google = module("google.tts")
    monkeypatch.setattr(google, "default", lambda **_: (AnonymousCredentials(), "test"))
    client = SimpleNamespace(TextToSpeechAsyncClient=lambda **_: object())
    monkeypatch.setattr(google, "texttospeech_v1", client)
    async with aiohttp.ClientSession() as session:
        yield build


def pipecats_voices():
    for path in sorted(SERVICES.glob("*/**/tts*.py")):
        module = ".".join(["pipecat.services", *path.relative_to(SERVICES).with_suffix("").parts])
        for name in re.findall(r"^class (\w+(?<!Base)TTSService)\(", path.read_text(), re.M):
            yield getattr(importlib.import_module(module), name)


@pytest.fixture
async def key_of():
    """A service's part of the key, or None if it passes through."""
    async with VoiceCache("memory://") as cache:
        call = in_pipecat.CachedCall(cache, context(), authority=AllowAll())

        def key_of(service):
            state = getattr(call.tts(service, revision="1"), "_cached", None)
            return state and state.voices.current().revision

        yield key_of
        await call.aclose()


async def test_pipecats_voices_are_cached_as_documented_and_keyed_on_the_voice(build, key_of):
    found, wrong = {}, []
    for kind in pipecats_voices():
        outcome, options = "Cached", {}
        if not (key := key_of(build(kind))):
            outcome = "Cached by sentence"
            if "text_aggregation_mode" in inspect.signature(kind.__init__).parameters:
                options = {"text_aggregation_mode": TextAggregationMode.SENTENCE}
                key = key_of(build(kind, **options))
        name = re.sub("((?<!^X)TTS)?Service$", "", kind.__name__)
        found.setdefault(outcome if key else "Passed through", set()).add(name)
        if key:
            rotated = key_of(build(kind, secret="rotated", **options))
            if not rotated == key != key_of(build(kind, voice="nova", **options)):
                wrong.append(name)
    assert (found, wrong) == (documented("pipecat.md"), [])


async def test_pollys_region_and_kokoros_files_are_keyed(build, key_of, tmp_path):
    from pipecat.services.aws.tts import AWSPollyTTSService
    from pipecat.services.kokoro.tts import KokoroTTSService

    keys = {key_of(build(AWSPollyTTSService, region=it)) for it in ("eu-west-1", "us-west-2")}
    keys.add(key_of(build(KokoroTTSService)))
    for name in ("alloy", "nova"):
        (tmp_path / f"{name}.onnx").write_text("retrained")
        keys.add(key_of(build(KokoroTTSService)))
    assert len(keys - {None}) == 5


async def test_audio_that_is_not_16_bit_pcm_passes_through(build, key_of):
    tried = 0
    for kind in pipecats_voices():
        for name in {"encoding", "codec", "audio_format"} & {
            *inspect.signature(kind.__init__).parameters
        }:
            assert key_of(build(kind, **{name: "mulaw"})) is None, kind
            tried += 1
    assert tried > 10


async def test_livekits_voices_are_cached_as_documented():
    def build(kind, **more):
        secret = "a dummy secret of thirty-two bytes"
        given = {"api_key": "test", "api_secret": secret, "base_url": URL, "region": "eu-west-1"}
        named = inspect.signature(kind.__init__).parameters
        return kind(**{name: it for name, it in given.items() if name in named} | more)

    voices = {"inference.TTS": build(inference.TTS, model="cartesia/sonic-3")}
    for path in PLUGIN_FILES:
        parts = path.relative_to(PLUGINS).with_suffix("").parts
        kind = importlib.import_module(".".join(["livekit.plugins", *parts])).TTS
        voices[".".join([*parts[:-1], "GeminiTTS" if "gemini_tts" in parts else "TTS"])] = build(
            kind
        )
    async with VoiceCache("memory://") as cache:
        call = in_livekit.CachedCall(cache, context(), authority=AllowAll())
        cached = {name for name, it in voices.items() if call.tts(it, revision="1") is not it}
        await call.aclose()
    assert {"Cached": cached} == documented("livekit.md") and cached == set(voices)
    for voice in voices.values():
        await voice.aclose()
