"""Every text model of both runtimes, built with dummy keys and never started."""

import importlib
import inspect
import re
import socket
from pathlib import Path

import pipecat.services
import pytest
from google.auth.credentials import AnonymousCredentials
from livekit import plugins
from livekit.agents import inference

from tests.support import context
from voicecache import AllowAll, VoiceCache
from voicecache.runtimes import livekit as in_livekit
from voicecache.runtimes import pipecat as in_pipecat

DOCS = Path(__file__).parents[2] / "docs"
URL = "http://127.0.0.1:9/v1"
SPEECH_TO_SPEECH = {"realtime", "live", "gemini_live", "voice_live", "nova_sonic", "ultravox"}
#: What a constructor is given, if it has a parameter of that name.
DUMMIES = {
    "api_key": "test",
    "api_secret": "a dummy secret of thirty-two bytes",
    "access_token": "test",
    "aws_access_key": "test",
    "aws_secret_key": "test",
    "base_url": URL,
    "endpoint": URL,
    "endpoint_url": URL,
    "endpoint_id": "1",
    "project_id": "test",
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a constructor tried to connect")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def documented(page):
    """The names in each row of the page's table of models."""
    table = (DOCS / page).read_text().partition("| Models | Which |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (Cached|Passed through) \|(.*)$", table, re.MULTILINE)
    return {outcome: set(re.findall(r"`([\w.]+)`", names)) for outcome, names in rows}


def build(kind, **more):
    named = set(inspect.signature(kind).parameters)
    if "kwargs" in named and "aws_region" not in named and "project_id" not in named:
        named.add("api_key")
    return kind(**{name: it for name, it in DUMMIES.items() if name in named} | more)


def classes(root, package, pattern):
    for path in sorted(root.rglob("*llm.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if SPEECH_TO_SPEECH.isdisjoint(parts):
            for name in re.findall(pattern, path.read_text(), re.MULTILINE):
                yield parts, getattr(importlib.import_module(".".join([package, *parts])), name)


async def test_pipecats_models_are_cached_as_documented(caplog, monkeypatch):
    from pipecat.services.google.vertex.llm import GoogleVertexLLMService

    # Its constructor would exchange a key for a token at Google.
    anonymous = staticmethod(lambda *_: AnonymousCredentials())
    monkeypatch.setattr(GoogleVertexLLMService, "_get_credentials", anonymous)
    found = {"Cached": set(), "Passed through": set()}
    root = Path(pipecat.services.__file__).parent
    async with VoiceCache("memory://") as cache:
        call = in_pipecat.CachedCall(cache, context(), authority=AllowAll())
        for _, kind in classes(root, "pipecat.services", r"^class (?!BaseO|_)(\w+LLMService)\("):
            call.llm(build(kind), revision="1")
            passed = f"{kind.__name__} is not cached" in caplog.text
            name = kind.__name__.removesuffix("LLMService")
            found["Passed through" if passed else "Cached"].add(name)
        await call.aclose()
    assert found == documented("pipecat.md")


async def test_livekits_models_are_cached_as_documented():
    models = {"inference.LLM": build(inference.LLM, model="openai/gpt-4.1")}
    for parts, kind in classes(Path(*plugins.__path__), "livekit.plugins", r"^class (\w*LLM)\("):
        more = {"project": "test"} if parts[-1] == "aiplatform_llm" else {}
        models[".".join([*parts[:-1], kind.__name__])] = build(kind, **more)
    async with VoiceCache("memory://") as cache:
        call = in_livekit.CachedCall(cache, context(), authority=AllowAll())
        wrapped = {name: call.llm(it, revision="1") for name, it in models.items()}
        await call.aclose()
    cached = {name for name, it in wrapped.items() if it is not models[name]}
    assert {"Cached": cached} == documented("livekit.md") and cached == set(models)
    for model in models.values():
        await model.aclose()
