"""The agent and the call handlers that the configuration names."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._config.factories import load_function, open_result
from voicecache._conversation.agent import Agent
from voicecache._model.errors import InputError
from voicecache.runtimes.twilio import TwilioCall
from voicecache.runtimes.websocket import WebSocketCall


@dataclass(frozen=True, slots=True)
class Application:
    agent: Agent
    on_websocket: Callable[[WebSocketCall], Awaitable[None]] | None = None
    on_phone: Callable[[TwilioCall], Awaitable[None]] | None = None


async def open_application(
    config: Config, cache: VoiceCache, stack: AsyncExitStack
) -> Application | None:
    section = config.conversation
    if section is None:
        return None
    load = partial(load_function, folder=section.folder, arity=1)
    factory = load("conversation.agent", section.agent)
    on_websocket = load("conversation.converse", section.converse) if section.converse else None
    on_phone = load("twilio.converse", config.twilio.converse) if config.twilio else None
    agent = await open_result(factory(cache), stack)
    if not isinstance(agent, Agent):
        made = type(agent).__name__
        raise InputError(f"conversation.agent: {section.agent} gave {made}, not an Agent")
    return Application(agent, on_websocket, on_phone)
