"""Setting a call up: the manual's examples, the agent to copy, and what is refused."""

import asyncio
import json
import runpy
import subprocess
import sys
from functools import partial
from importlib import metadata
from types import SimpleNamespace
from unittest import mock

import pytest
from pipecat.frames.frames import LLMMessagesAppendFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.filters.identity_filter import IdentityFilter
from pipecat.services.asyncai.tts import AsyncAITTSService
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.nvidia.omni.llm import NvidiaOmniLLMService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from tests.docs_examples import ROOT, blocks, commands, run_block
from tests.runtimes.pipecat.rig import Ear, Line, tts_service, until
from tests.support import context
from tests.vendors import Call, words
from voicecache import AllowAll, InputError, MissingExtraError, VoiceCache, VoiceCacheError
from voicecache.providers import Piper
from voicecache.runtimes.pipecat import CachedCall

BOT, CACHE, PIN, TIMELINE, RESPONSES, TOOLS, GATE = blocks("docs/pipecat.md")


async def greeted(code, vendors):
    """Run the page's bot with real services. Gives its names, and the reply that a caller hears."""
    ear, turns = Ear(paced=False), ExternalUserTurnStrategies()
    voice = partial(CartesiaTTSService, url=vendors.ws_url + "/tts/websocket")
    voice.Settings = CartesiaTTSService.Settings
    names = await run_block(
        code,
        OpenAILLMService=partial(OpenAILLMService, base_url=vendors.url + "/v1"),
        CartesiaTTSService=voice,
        LLMContext=LLMContext,
        LLMContextAggregatorPair=partial(
            LLMContextAggregatorPair,
            user_params=LLMUserAggregatorParams(user_turn_strategies=turns),
        ),
        Pipeline=Pipeline,
        transport=SimpleNamespace(input=IdentityFilter, output=lambda: ear),
        stt=IdentityFilter(),
        openai_key="test",
        cartesia_key="test",
        voice_id="alloy",
        caller_id="caller-1",
    )
    worker = PipelineWorker(names["pipeline"], enable_rtvi=False)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await worker.queue_frame(LLMMessagesAppendFrame([{"role": "user", "content": "hi"}], True))
    running = asyncio.create_task(runner.run())
    try:
        await until(lambda: len(names["history"].messages) == 2)
    finally:
        await worker.stop_when_done()
        await asyncio.wait_for(running, 20)
    return names, vendors.heard(ear.audio, ear.sample_rate)


async def test_the_bot_works_without_the_cache(vendors):
    vendors.reply = lambda body: "Hello there."
    assert (await greeted(BOT, vendors))[1] == words("Hello there.")


async def test_five_lines_cache_the_bot_across_calls(vendors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CACHE.count("\n") - CACHE.count("\n\n") <= 5
    replies = iter(["Hello there."])
    vendors.reply = lambda body: next(replies, "The model was asked again.")
    for _ in range(2):
        names, heard = await greeted(BOT + CACHE + TIMELINE + GATE, vendors)
        assert heard == words("Hello there.")
        with pytest.raises(VoiceCacheError, match="has ended"):
            names["call"].switch(names["call"].context)
        await names["call"].aclose()
    assert vendors.spoken == ["Hello there."]
    assert len(list(tmp_path.glob("calls/*.html"))) == 2


async def test_the_first_caller_gets_the_pinned_greeting(vendors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vendors.reply = lambda body: "Thanks for calling."
    anyone = context(voice="main", policy_revision="1")
    spare = tts_service("cartesia-ws", vendors, None)
    await run_block(PIN, VoiceCache=VoiceCache, context=anyone, spare_tts=spare)
    vendors.speech.clear()
    names, heard = await greeted(BOT + CACHE, vendors)
    await names["call"].aclose()
    assert (heard, vendors.spoken) == (words("Thanks for calling."), [])


async def test_the_shared_answers_and_the_tools(cache, vendors):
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

    vendors.reply = reply
    line = Line(cache, vendors).with_llm(revision=None)
    await run_block(RESPONSES + TOOLS, call=line.call, llm=line.llm, history=line.chat, bank=Bank())
    async with line.running("cartesia-http"):
        for said in ("balance", "pay", "balance"):
            await line.ask(said, steps=2)
    assert [json.loads(it).get("balance") for it in line.contents("tool")] == [100, None, 70]


async def test_the_offline_agent_asks_for_nothing_the_second_time(
    tmp_path, monkeypatch, capsys, piper
):
    monkeypatch.chdir(tmp_path)
    [(_, agent, *options)] = commands("docs/pipecat.md")
    with mock.patch.object(Piper, "load", mock.AsyncMock(return_value=piper)):
        await runpy.run_path(str(ROOT / agent))["offline"](options[-1])
    command = [sys.executable, ROOT / agent, *options]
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
