"""Plugins that an application has written or configured itself, and what their keys must show."""

import asyncio
import weakref

from livekit.agents import Agent, AgentSession, llm
from livekit.plugins import openai

from tests.runtimes.livekit.rig import LOCAL, Ear
from tests.runtimes.livekit.test_speech import Homemade
from tests.support import context, survivors
from tests.vendors import words
from voicecache import AllowAll
from voicecache.runtimes.livekit import CachedCall


async def test_an_option_that_is_kept_beside_opts_is_in_the_key(rig):
    class Voiced(Homemade):
        def __init__(self, speaker, api_key):
            super().__init__()
            self._opts, self._speaker, self._api_key = {"speed": 1}, speaker, api_key

    for speaker, api_key, requests in [("ada", "1", 1), ("ben", "1", 1), ("ada", "2", 0)]:
        plugin = Voiced(speaker, api_key)
        await (await rig.line(plugin)).say("Hello.")
        assert plugin.requests == requests


async def test_another_path_on_the_same_host_misses(rig):
    """Gateways and Azure choose the model by the path."""
    line = await rig.line("openai")
    await line.ask("hello")
    elsewhere = rig.client.with_options(base_url=rig.vendors.url + "/other/v1")
    line = await rig.line(model=openai.LLM(model="chat", client=elsewhere))
    assert await line.ask("hello") == []
    plugin = openai.TTS(client=elsewhere, voice="ada", response_format="pcm")
    assert await (await rig.line(plugin)).say("Hello there.") == []


class Counting(llm.LLM):
    def __init__(self, text):
        super().__init__()
        self._opts, self.text, self.requests = {}, text, 0

    def chat(self, *, chat_ctx, tools=None, conn_options, **_):
        self.requests += 1
        return CountingStream(self, chat_ctx=chat_ctx, tools=tools, conn_options=conn_options)


class CountingStream(llm.LLMStream):
    async def _run(self):
        usage = llm.CompletionUsage(completion_tokens=1, prompt_tokens=1, total_tokens=2)
        delta = llm.ChoiceDelta(role="assistant", content=self._llm.text)
        self._event_ch.send_nowait(llm.ChatChunk(id="1", delta=delta, usage=usage))


async def test_an_applications_model_is_cached_and_its_empty_reply_is_not(rig):
    for text, requests in [("Yes.", 1), ("No.", 1), ("Yes.", 0), ("", 1), ("", 1)]:
        line = await rig.line(model=(model := Counting(text)))
        assert await line.ask("hello") == words(text)
        assert (model.requests, line.errors) == (requests, [])


async def test_calls_leave_nothing_behind_even_if_their_session_never_starts(rig):
    plugin, model = rig.plugin(), rig.model()

    async def call(starts):
        async with CachedCall(rig.cache, context(), authority=AllowAll()) as call:
            wrapped = {"tts": call.tts(plugin, revision="1"), "llm": call.llm(model, revision="1")}
            call.gate(session := AgentSession(**wrapped, **LOCAL))
            if starts:
                session.output.audio, hold = Ear(24000), rig.vendors.hold("there")
                await session.start(Agent(instructions=""), record=False)
                session.generate_reply(user_input="hello")
                await hold.reached.wait()
                await session.aclose()
                hold.release()
        return weakref.ref(call)

    calls = [await asyncio.create_task(call(starts)) for starts in (False, False, True)]
    await plugin.aclose()  # its pool's timer holds the context variables of the call that used it
    assert await survivors(calls) == []


async def test_options_that_change_with_each_request_fail_and_do_not_loop(rig):
    plugin = Homemade()
    line = await rig.line(plugin, tts={"options": lambda: {"seed": plugin.requests}})
    assert await line.ask("hello") == []
    assert "keep changing" in str(line.errors[0].error)
    assert plugin.requests <= 5
