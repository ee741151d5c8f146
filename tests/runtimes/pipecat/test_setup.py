"""Setting a call up: the manual's examples, the agent to copy, and what is refused."""

import asyncio
import json
import runpy
import subprocess
import sys
from importlib import metadata
from unittest import mock

import pytest
from pipecat.services.asyncai.tts import AsyncAITTSService
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.nvidia.omni.llm import NvidiaOmniLLMService

from tests.docs_examples import ROOT, blocks, run_block
from tests.runtimes.pipecat.rig import Line, tts_service
from tests.support import context
from tests.vendors import Call, words
from voicecache import AllowAll, InputError, MissingExtraError, VoiceCacheError
from voicecache.providers import Piper
from voicecache.runtimes.pipecat import CachedCall

SPEECH, RESPONSES, TOOLS, GATE = blocks("docs/pipecat.md")


async def test_five_lines_cache_speech_across_calls(cache, vendors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert SPEECH.count("\n") - SPEECH.count("\n\n") <= 5
    for _ in range(2):
        line = Line(cache, vendors).with_llm(revision=None)
        service = tts_service("cartesia-ws", vendors, None)
        names = await run_block(SPEECH, llm=line.llm, tts=service, caller_id="caller-1")
        line.tts = names["tts"]
        async with line.running():
            await line.reply("Hello there.")
        assert line.heard == words("Hello there.")
        with pytest.raises(VoiceCacheError, match="has ended"):
            names["call"].switch(names["call"].context)
    assert vendors.spoken == ["Hello there."]


async def test_the_other_examples_work_together(cache, vendors):
    class Bank:
        funds = 100

        async def balance(self, subject):
            return self.funds

        async def pay(self, subject, amount, key):
            self.funds -= amount

    def reply(body):
        last = body["messages"][-1]
        calls = {"pay": Call("pay", {"amount": 30}), "balance": Call("balance")}
        return calls.get(last["content"], "Done.")

    class Transport:
        def output(self):
            return line.ear

    vendors.reply = reply
    line = Line(cache, vendors).with_llm(revision=None)
    code = RESPONSES + TOOLS + GATE
    names = await run_block(code, call=line.call, llm=line.llm, bank=Bank(), transport=Transport())
    line.chat = names["history"]
    async with line.running("cartesia-http"):
        for said in ("balance", "pay", "balance"):
            await line.ask(said, steps=2)
    assert [json.loads(it).get("balance") for it in line.contents("tool")] == [100, None, 70]
    assert names["output"] is line.ear


async def test_the_offline_agent_asks_for_nothing_the_second_time(tmp_path, capsys, piper):
    agent, store = ROOT / "adapters" / "pipecat_agent.py", f"sqlite:///{tmp_path}/agent.db"
    with mock.patch.object(Piper, "load", mock.AsyncMock(return_value=piper)):
        await runpy.run_path(str(agent))["offline"](store)
    command = [sys.executable, agent, "--offline", "--store", store]
    again = await asyncio.to_thread(subprocess.check_output, command, text=True, timeout=120)
    first, second = (json.loads(it.splitlines()[-1]) for it in (capsys.readouterr().out, again))
    assert (first["tts_requests"], first["llm_requests"]) == (4, 3)
    assert (second["tts_requests"], second["llm_requests"]) == (0, 0)
    assert second["audio_seconds"] == pytest.approx(first["audio_seconds"], abs=0.2)
    assert first["audio_seconds"] > 4


async def test_what_cannot_be_cached_says_why(cache, caplog):
    async with CachedCall(cache, context(), authority=AllowAll()) as call:
        call.tts(AsyncAITTSService(api_key="test"), revision="1")
        call.tts(CartesiaHttpTTSService(api_key="test", encoding="pcm_mulaw"), revision="1")
        call.llm(NvidiaOmniLLMService(api_key="test"), revision="1")
    assert [it.getMessage() for it in caplog.records if it.name == "voicecache"] == [
        "AsyncAITTSService is not cached: it is not known how its stream marks complete audio: "
        "use the vendor's HTTP service",
        "CartesiaHttpTTSService is not cached: its audio is not raw 16-bit PCM",
        "NvidiaOmniLLMService is not cached: it is not a text model whose stream is known",
    ]


async def test_misuse_is_refused_when_the_call_is_set_up(cache):
    service = CartesiaTTSService(api_key="test")
    async with CachedCall(cache, context(), authority=AllowAll()) as call:
        with pytest.raises(InputError, match="tenant must not be empty"):
            CachedCall(cache, context(tenant=""), authority=AllowAll())
        with pytest.raises(InputError, match="expected a Pipecat LLMService"):
            call.llm(service, revision="1")
        with pytest.raises(InputError, match="revision"):
            call.tts(service, revision="")
        with pytest.raises(InputError, match="async function"):
            call.read(revision="1", ttl=1)(lambda params: None)
        assert call.tts(service, revision="1") is service
        assert isinstance(service, CartesiaTTSService)
    async with CachedCall(cache, context(tenant="globex"), authority=AllowAll()) as other:
        with pytest.raises(InputError, match="already belongs to a call"):
            other.tts(service, revision="1")


@pytest.mark.parametrize("version", [None, "1.14.0", "2.0.0"])
def test_a_missing_or_unsupported_pipecat_says_what_to_install(monkeypatch, version):
    def installed(name):
        if version is None:
            raise metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(metadata, "version", installed)
    monkeypatch.delitem(sys.modules, "voicecache.runtimes.pipecat")
    with pytest.raises(MissingExtraError, match=r"^[^\n]*voicecache\[pipecat\][^\n]*$"):
        __import__("voicecache.runtimes.pipecat")
