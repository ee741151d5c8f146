"""The page's examples, the plugins as synthesizers, and the agent to copy."""

import json
import runpy
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from livekit import plugins
from livekit.agents import NOT_GIVEN, Agent, AgentSession, function_tool

from tests.docs_examples import ROOT, blocks, commands, run_block
from tests.runtimes.livekit.rig import LOCAL, SERVICES, Ear
from tests.support import context, speak
from tests.vendors import Call, words
from voicecache import AllowAll, InputError, ProviderError, VoiceCache
from voicecache.runtimes.livekit import CachedCall, PluginSynthesizer
from voicecache.testing import FakeSink, check_synthesizer

BOT, SPEECH, PIN, TIMELINE, RESPONSES, TOOLS, SYNTHESIZER = blocks("docs/livekit.md")
AGENT = str(ROOT / "adapters" / "livekit_agent.py")


async def started(session, agent):
    session.output.audio = Ear(24000)
    ear = session.output.audio
    await session.start(agent, record=False)
    return ear


async def test_the_agent_works_without_the_cache(rig):
    rig.vendors.reply = lambda body: "Hello there."
    ear = Ear(24000)

    def without_a_room(**options):
        session = AgentSession(**options)
        session.output.audio = ear
        session.start = partial(session.start, record=False)
        return session

    names = await run_block(
        BOT,
        Agent=Agent,
        AgentSession=without_a_room,
        cartesia=SimpleNamespace(TTS=rig.plugin),
        openai=SimpleNamespace(LLM=rig.model),
        your_options=LOCAL,
        room=NOT_GIVEN,
    )
    async with names["session"] as session:
        await session.generate_reply(user_input="hi")
    assert rig.vendors.heard(ear.played, 24000) == words("Hello there.")


async def greeted(code, rig):
    """Run the page's five lines, with any that follow. Gives the greeting that a caller hears."""
    names = await run_block(
        code,
        tenant="acme",
        account="ann",
        AgentSession=AgentSession,
        cartesia=SimpleNamespace(TTS=rig.plugin),
        openai=SimpleNamespace(LLM=rig.model),
        your_options=LOCAL,
    )
    async with names["call"], names["session"] as session:
        ear = await started(session, Agent(instructions=""))
        await session.say("Thanks for calling.")
    return rig.vendors.heard(ear.played, 24000)


async def test_five_lines_add_the_speech_cache(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len([line for line in SPEECH.splitlines() if line and "AgentSession" not in line]) == 5
    for _ in range(2):
        assert await greeted(SPEECH + TIMELINE, rig) == words("Thanks for calling.")
    assert rig.vendors.spoken == ["Thanks for calling."]
    assert len(list(tmp_path.glob("calls/*.html"))) == 2


async def test_the_first_caller_gets_the_pinned_greeting(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    anyone, cartesia = context(voice="main", policy_revision="1"), SimpleNamespace(TTS=rig.plugin)
    await run_block(PIN, VoiceCache=VoiceCache, tenant="acme", context=anyone, cartesia=cartesia)
    rig.vendors.speech.clear()
    assert (await greeted(SPEECH, rig), rig.vendors.spoken) == (words("Thanks for calling."), [])


async def test_the_responses_and_the_tools(rig):
    done = []

    async def record(*args, **keys):
        done.append((args, list(keys)))
        return 5

    def reply(body):
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        return Call("pay", {"cents": 5}) if "pay" in str(body["messages"][-1]) else Call("balance")

    rig.vendors.reply = reply
    call = CachedCall(rig.cache, context(), authority=AllowAll())
    names = await run_block(
        RESPONSES + TOOLS,
        call=call,
        Agent=Agent,
        function_tool=function_tool,
        openai=SimpleNamespace(LLM=rig.model),
        bank=SimpleNamespace(balance=record, pay=record),
    )
    session = AgentSession(llm=names["model"], **LOCAL)
    call.gate(session)
    async with call, session:
        await session.start(names["Teller"](instructions=""), record=False)
        for question in ("how much", "how much", "pay", "how much"):
            await session.generate_reply(user_input=question)
            await rig.cache.flush()
    read, write = (("caller-1",), []), (("caller-1", 5), ["key"])
    assert done == [read, write, read]


async def test_the_controller_speaks_through_a_plugin(rig):
    plugin = partial(plugins.cartesia.TTS, api_key="test", base_url=rig.vendors.url)
    sink = FakeSink()
    await run_block(
        SYNTHESIZER,
        cartesia=SimpleNamespace(TTS=plugin),
        cache=rig.cache,
        authority=AllowAll(),
        context=context(),
        sink=sink,
    )
    assert rig.vendors.heard(b"".join(sink.played), 8000) == words("Thanks for calling.")


@pytest.mark.parametrize("service", SERVICES)
async def test_a_plugin_keeps_the_contract_of_a_synthesizer(rig, service):
    tts = PluginSynthesizer({"ada": rig.plugin(service)}, revision="1")
    await check_synthesizer(tts, voice="ada", locale="en-US")
    for source in ("computed", "hit"):
        [piece], frames = await speak(rig.cache, context(), tts, "Thanks for calling.")
        assert piece.source == source
        assert rig.vendors.heard(b"".join(frames), 8000) == words("Thanks for calling.")


async def test_a_synthesizer_refuses_what_its_key_would_not_show(rig):
    plugin = rig.plugin()
    tts = PluginSynthesizer({"ada": plugin}, revision="1")
    for caller, message in [
        (context(voice="ben"), "one of: ada"),
        (context(voice_settings={"speed": 2}), "voice_settings"),
    ]:
        with pytest.raises(ProviderError, match=message):
            await speak(rig.cache, caller, tts, "Hello.")
    plugin.update_options(voice="ben")
    with pytest.raises(ProviderError, match="were changed"):
        await speak(rig.cache, context(), tts, "Hello.")
    with pytest.raises(InputError, match="voices must map"):
        PluginSynthesizer(plugin, revision="1")
    assert rig.vendors.spoken == []


def test_a_second_offline_run_makes_no_request(piper, tmp_path, capsys, monkeypatch):
    async def loaded():
        return piper

    monkeypatch.chdir(tmp_path)
    [(_, agent, *options)] = commands("docs/livekit.md")
    # The first run is in this process, where any connection beyond loopback fails the test.
    monkeypatch.setattr(type(piper), "load", loaded)
    monkeypatch.setattr(sys, "argv", [str(ROOT / agent), *options])
    runpy.run_path(AGENT, run_name="__main__")
    *said, first = capsys.readouterr().out.splitlines()
    command = [sys.executable, *sys.argv]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    first, second = json.loads(first), json.loads(again.stdout.splitlines()[-1])
    assert "assistant: Your parcel arrives on Friday. Anything else?" in said
    assert again.stdout.splitlines()[:-1] == said
    assert (first["tts_requests"], first["llm_requests"]) == (7, 3)
    assert (second["tts_requests"], second["llm_requests"]) == (0, 0)
    assert second["audio_seconds"] == pytest.approx(first["audio_seconds"], abs=0.1)
    assert second["audio_seconds"] > 5


@pytest.mark.parametrize(
    "metadata", ["", "[]", '{"account": "7"}', '{"tenant": "", "account": "7"}']
)
async def test_the_agent_refuses_a_dispatch_without_a_tenant(metadata):
    job = SimpleNamespace(job=SimpleNamespace(metadata=metadata))
    with pytest.raises(InputError, match="tenant"):
        await runpy.run_path(AGENT)["entrypoint"](job)
