"""One way to place a call in each host: its real library and clients, against the emulators.

A tool is a plain async function with `declared`, the options of its `read` or `write`.
"""

import asyncio
import contextlib
import inspect

from livekit.agents import UserInputTranscribedEvent, function_tool
from pipecat.frames.frames import InterimTranscriptionFrame, TranscriptionFrame
from pipecat.processors.aggregators.llm_response_universal import (
    LLMUserAggregator,
    LLMUserAggregatorParams,
)
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pydantic import create_model

from tests.runtimes.livekit.rig import Rig
from tests.runtimes.pipecat.rig import Line, until
from tests.support import context
from voicecache import Agent, AllowAll, Tool
from voicecache.providers import OpenAIChat, OpenAISpeech
from voicecache.runtimes.livekit import CachedCall
from voicecache.testing import FakeSink

#: LiveKit drops the reason why a model stopped, so a limit shows only by the tokens used.
TOKEN_LIMIT = 99


def read(**options):
    return _declaring("read", {"revision": "1", "ttl": 60} | options)


def write(**options):
    async def agreed(context, arguments, history):
        return True

    return _declaring("write", {"revision": "1", "confirm": agreed} | options)


def _declaring(kind, options):
    def declare(function):
        function.declared = kind, options
        return function

    return declare


def _parameters(function):
    return list(inspect.signature(function).parameters.values())


def _posing_as(function, wrapper, *leading):
    wrapper.__name__ = wrapper.__qualname__ = function.__name__
    wrapper.__doc__, wrapper.__annotations__ = "A tool.", dict(function.__annotations__)
    wrapper.__signature__ = inspect.Signature([*leading, *_parameters(function)])
    return wrapper


class Controller:
    @contextlib.asynccontextmanager
    async def running(self, rig: Rig, tools, authority, standalone, sharing, caller):
        self.rig, self.standalone, self.sharing = rig, standalone, sharing
        url, self.sink = rig.vendors.url + "/v1", FakeSink()
        async with (
            OpenAIChat(url, model="chat", revision="1") as model,
            OpenAISpeech(url, model="tts", revision="1") as voice,
        ):
            agent = Agent(
                rig.cache,
                responder=model,
                synthesizer=voice,
                authority=authority,
                instructions="Be brief.",
                tools=map(self._tool, tools),
            )
            async with agent.conversation(context(**caller), self.sink) as self.call:
                self.ringing(self.call)
                yield self

    def _tool(self, function):
        fields = {
            it.name: (it.annotation, ... if it.default is it.empty else it.default)
            for it in _parameters(function)
        }
        kind, options = function.declared
        declare = getattr(Tool, kind)(
            create_model("Given", **fields), name=function.__name__, **options
        )
        return declare(lambda context, given, *key: function(**dict(given)))

    async def start(self, text):
        self.turn = self.call.ask(text, standalone=self.standalone(text))

    async def finish(self, steps):
        await self.turn

    async def say(self, text):
        await self.call.say(text, sharing=self.sharing)

    async def barge_in(self):
        self.call.interrupt()

    async def hear(self, text, final):
        self.call.hear(text, final=final)

    @property
    def history(self):
        return [message.content for message in self.call.history]

    async def switch(self, context):
        self.call.switch(context)

    @property
    def speaking(self):
        return bool(self.sink.submitted)

    @property
    def heard(self):
        return self.rig.vendors.heard(b"".join(self.sink.played), 8000)


class Pipecat:
    @contextlib.asynccontextmanager
    async def running(self, rig, tools, authority, standalone, sharing, caller):
        self.line = line = Line(rig.cache, rig.vendors, authority=authority, **caller)
        self.call = line.call
        self.ringing(self.call)
        if rig.cache.settings.ahead:
            turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
            line.user = LLMUserAggregator(line.chat, params=turns)
        line.with_llm(*map(self._tool, tools), standalone=standalone)
        async with line.running("cartesia-ws", sharing=sharing):
            yield self

    def _tool(self, function):
        async def direct(params, **given):
            await params.result_callback(await function(**given))

        params = inspect.Parameter("params", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        kind, options = function.declared
        return getattr(self.call, kind)(**options)(_posing_as(function, direct, params))

    async def start(self, text):
        self.before = self.line.ends, len(self.line.ear.interruptions)
        if self.line.user:  # the turn is added whole, in place of what it has gathered
            await self.line.user.reset()
        await self.line.ask(text, steps=0)

    async def finish(self, steps):
        line, (ends, interruptions) = self.line, self.before
        await until(
            lambda: line.ends >= ends + steps or len(line.ear.interruptions) > interruptions
        )
        await line.drain()
        await until(lambda: not line.history.has_function_calls_in_progress)

    async def say(self, text):
        await self.line.reply(text)

    async def barge_in(self):
        await self.line.barge_in()

    async def hear(self, text, final):
        kind = TranscriptionFrame if final else InterimTranscriptionFrame
        await self.line.send(kind(text, "caller", ""))
        await self.line.drain()

    @property
    def history(self):
        return [message.get("content") for message in self.line.chat.messages]

    async def switch(self, context):
        seen = len(self.line.ear.interruptions)
        self.call.switch(context)
        await until(lambda: len(self.line.ear.interruptions) > seen)
        await self.line.drain()

    @property
    def speaking(self):
        return bool(self.line.ear.audio)

    @property
    def heard(self):
        return self.line.heard


class LiveKit:
    @contextlib.asynccontextmanager
    async def running(self, rig, tools, authority, standalone, sharing, caller):
        self.line = await rig.line(
            tools=[self._tool(it) for it in tools],
            authority=authority,
            model=rig.model(max_completion_tokens=TOKEN_LIMIT),
            llm={"standalone": standalone},
            tts={"sharing": sharing},
            ringing=self.ringing,
            **caller,
        )
        self.call = self.line.call
        try:
            yield self
        finally:
            await self.line.session.aclose()
            await self.call.aclose()

    def _tool(self, function):
        async def tool(*given, **named):
            return await function(*given, **named)

        kind, options = function.declared
        return function_tool(getattr(CachedCall, kind)(**options)(_posing_as(function, tool)))

    async def start(self, text):
        self.speech = self.line.session.generate_reply(user_input=text)

    async def finish(self, steps):
        await self.speech
        await asyncio.sleep(0)

    async def say(self, text):
        await self.line.session.say(text)

    async def barge_in(self):
        self.line.session.interrupt()

    async def hear(self, text, final):
        event = UserInputTranscribedEvent(transcript=text, is_final=final)
        self.line.session.emit("user_input_transcribed", event)

    @property
    def history(self):
        items = self.line.session.history.items
        return [getattr(it, "text_content", it.type) for it in items if "agent" not in it.type]

    async def switch(self, context):
        self.call.switch(context)

    @property
    def speaking(self):
        return bool(self.line.ear.buffered)

    @property
    def heard(self):
        return self.line.heard


HOSTS = {"controller": Controller, "pipecat": Pipecat, "livekit": LiveKit}


class Host:
    def __init__(self, name, rig):
        self.name, self.rig, self.vendors, self.cache = name, rig, rig.vendors, rig.cache

    @contextlib.asynccontextmanager
    async def call(
        self, *tools, authority=None, standalone=None, sharing="subject", ringing=None, **caller
    ):
        """`ringing` gets the call before its pipeline or session has started."""
        driver = HOSTS[self.name]()
        driver.ringing = ringing or (lambda call: None)

        async def ask(text, steps=1):
            """Say something, and wait for a reply of that many model steps to end."""
            await driver.start(text)
            await driver.finish(steps)
            await self.cache.flush()

        driver.ask = ask
        alone = standalone or (lambda said: False)
        async with driver.running(self.rig, tools, authority or AllowAll(), alone, sharing, caller):
            yield driver

    @property
    def last_request(self):
        """The text of all that the model was last sent, after its instructions."""
        return " ".join(str(it.get("content")) for it in self.vendors.chats[-1]["messages"][1:])
