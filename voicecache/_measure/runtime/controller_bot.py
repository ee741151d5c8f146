"""A bot on voicecache's own controller. Its Cartesia client is LiveKit's plugin."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
from livekit.plugins import cartesia
from pydantic import BaseModel, Field, create_model

from voicecache import (
    Agent,
    AllowAll,
    AudioFormat,
    Context,
    Conversation,
    Sharing,
    Tool,
    VoiceCache,
)
from voicecache._measure.runtime.bot import MODEL, READ_TTL, VOICE, Bot, BotSetup, confirmed
from voicecache._measure.runtime.dialogue import RecordedTool
from voicecache._measure.runtime.ear import RATE, Ear
from voicecache.ports import Receipts
from voicecache.providers import OpenAIChat
from voicecache.runtimes.livekit import PluginSynthesizer


@asynccontextmanager
async def answer(setup: BotSetup) -> AsyncIterator[Bot]:
    url, key = f"http://{setup.address}", setup.api_key
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        http = await enter(aiohttp.ClientSession())
        voice = cartesia.TTS(
            api_key=key, base_url=url, voice=VOICE, sample_rate=RATE, http_session=http
        )
        stack.push_async_callback(voice.aclose)
        agent = Agent(
            # The controller needs a cache even for turns that are told not to use it.
            setup.cache or await enter(VoiceCache("memory://")),
            synthesizer=PluginSynthesizer({VOICE: voice}, revision="1"),
            responder=await enter(OpenAIChat(f"{url}/v1", model=MODEL, revision="1", api_key=key)),
            authority=AllowAll(),
            instructions=setup.instructions,
            tools=[_tool(setup, tool) for tool in setup.tools],
        )
        conversation = await enter(agent.conversation(setup.context, _EarSink(setup.ear)))
        yield _ControllerBot(conversation, cached=setup.variant.cached)


def _tool(setup: BotSetup, tool: RecordedTool) -> Tool:
    fields: dict[str, Any] = {
        f"parameter_{place}": (Any, Field(None, alias=name))
        for place, name in enumerate(tool.parameters)
    }
    model = create_model(tool.name, **fields)

    async def run(context: Context, arguments: BaseModel, idempotency_key: str = "") -> str:
        return await setup.run_tool(tool.name, arguments.model_dump(by_alias=True))

    run.__doc__ = tool.description
    if tool.reads:
        return Tool.read(model, name=tool.name, revision="1", ttl=READ_TTL, ahead=True)(run)
    reads = [it.name for it in setup.tools if it.reads]
    return Tool.write(model, name=tool.name, revision="1", confirm=confirmed, invalidates=reads)(
        run
    )


class _ControllerBot:
    def __init__(self, conversation: Conversation, *, cached: bool) -> None:
        self._conversation = conversation
        self._cached = cached
        self._words = ""

    async def greet(self, text: str) -> None:
        self._conversation.say(text, sharing=Sharing.SUBJECT if self._cached else Sharing.NONE)

    async def speech_started(self) -> None:
        """The agent has finished, so there is nothing to interrupt."""

    async def transcript(self, words: str, *, final: bool) -> None:
        self._words = words
        self._conversation.hear(words, final=final)

    async def turn_ended(self) -> None:
        self._conversation.ask(self._words, store=self._cached)

    def said(self) -> Sequence[str]:
        return [it.content for it in self._conversation.history if it.role == "assistant"]


class _EarSink:
    format = AudioFormat(RATE)
    writable = True

    def __init__(self, ear: Ear) -> None:
        self._ear = ear
        self._loop = asyncio.get_running_loop()

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def submit(self, frame: int, audio: bytes) -> None:
        self._ear.play(audio)
        self._loop.call_at(self._ear.busy_until, self._receipts.played, frame)

    def clear(self, clear: int) -> None:
        """The caller never speaks over the agent, so there is nothing to drop."""
        self._loop.call_soon(self._receipts.cleared, clear)

    async def wait_writable(self) -> None:
        """There is always room."""
