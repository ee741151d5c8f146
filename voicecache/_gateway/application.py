"""The application's own code, which the configuration names as `module:function`."""

import inspect
import pkgutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Any

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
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
    if str(section.folder) not in sys.path:
        sys.path.insert(0, str(section.folder))
    factory = _find("conversation.agent", section.agent)
    on_websocket = _find("conversation.converse", section.converse) if section.converse else None
    on_phone = _find("twilio.converse", config.twilio.converse) if config.twilio else None
    agent = factory(cache)
    if isinstance(agent, AbstractAsyncContextManager):
        agent = await stack.enter_async_context(agent)
    elif inspect.isawaitable(agent):
        agent = await agent
    if not isinstance(agent, Agent):
        made = type(agent).__name__
        raise InputError(f"conversation.agent: {section.agent} gave {made}, not an Agent")
    return Application(agent, on_websocket, on_phone)


def _find(field: str, reference: str) -> Callable[..., Any]:
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(reference)
        inspect.signature(found).bind(None)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{field}: cannot load {reference}: {error}") from None
    except TypeError:
        raise InputError(f"{field}: {reference} must be a function of one argument") from None
    return found
