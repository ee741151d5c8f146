"""A small coffee shop with a scripted agent. The script stands in for a model, delay included."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from pydantic import BaseModel

from voicecache._cache.voice_cache import VoiceCache
from voicecache._conversation.agent import Agent
from voicecache._conversation.tool import Tool
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing
from voicecache.ports import (
    Authority,
    Done,
    Message,
    ModelRequest,
    Responder,
    Synthesizer,
    ToolCall,
)

VOICE = "en_US-ljspeech-medium"
GREETING = "Thanks for calling the coffee shop. How can I help?"
INSTRUCTIONS = (
    "You answer the phone for a coffee shop that is open from seven to six. It serves espresso, "
    "lattes, tea and pastries. Reply in one or two short spoken sentences."
)
#: Modelled: a hosted model's wait before its first token and between tokens, and a backend's wait.
FIRST_TOKEN_SECONDS = 0.35
TOKEN_SECONDS = 0.02
BACKEND_SECONDS = 0.15

_ANSWERS = {
    r"open|close|hours": "We are open from seven to six, every day of the week.",
    r"menu|serve|have": (
        "We serve espresso, lattes and cappuccinos. There are also six kinds of tea. "
        "The pastries are baked every morning, and the almond ones go first."
    ),
    r"thank|bye": "You are welcome. Have a good day.",
}
_OTHERWISE = "I can tell you our hours, our menu or your points, or order you a latte."


def caller(tenant: str, subject: str, voice: str = VOICE) -> Context:
    return Context(
        tenant=tenant,
        subject=subject,
        permissions=["loyalty"],
        locale="en-US",
        voice=voice,
        policy_revision="demo-1",
        source_revision="demo-1",
    )


class ScriptedResponder:
    """Picks a reply by keyword."""

    revision = "scripted-1"

    async def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        await asyncio.sleep(FIRST_TOKEN_SECONDS)
        reply = _reply(request.messages[-1])
        if isinstance(reply, ToolCall):
            yield reply
        else:
            for token in re.findall(r"\s*\S+", reply):
                yield token
                await asyncio.sleep(TOKEN_SECONDS)
        yield Done()


def _reply(last: Message) -> str | ToolCall:
    if last.role == "tool":
        result = json.loads(last.content)
        if "points" in result:
            return f"You have {result['points']} points."
        applied = result.get("status") == "applied"
        return "Done, your latte is on its way." if applied else "Sorry, that did not work."
    words = last.content.lower()
    if re.search(r"points|balance", words):
        return ToolCall(name="points", arguments="{}")
    if re.search(r"order|buy", words):
        return ToolCall(name="order_latte", arguments="{}")
    return next((text for cue, text in _ANSWERS.items() if re.search(cue, words)), _OTHERWISE)


class _NoArguments(BaseModel):
    pass


def shop_agent(
    cache: VoiceCache,
    synthesizer: Synthesizer,
    authority: Authority,
    responder: Responder | None = None,
) -> Agent:
    """The agent, with a backend of its own in which every caller starts with 40 points."""
    orders: Counter[tuple[str, str]] = Counter()

    @Tool.read(_NoArguments, revision="1", ttl=300, permission="loyalty", ahead=True)
    async def points(context: Context, arguments: _NoArguments) -> object:
        """The caller's loyalty points."""
        await asyncio.sleep(BACKEND_SECONDS)
        return {"points": 40 + 10 * orders[context.tenant, context.subject]}

    async def asked_for(context: Context, _: _NoArguments, history: Sequence[Message]) -> bool:
        words = [message.content for message in history if message.role == "user"]
        return bool(re.search(r"order|buy", words[-1].lower()))

    @Tool.write(
        _NoArguments,
        revision="1",
        confirm=asked_for,
        invalidates=["points"],
        scope=Sharing.SUBJECT,
        permission="loyalty",
    )
    async def order_latte(context: Context, arguments: _NoArguments, key: str) -> object:
        """Order a latte for the caller, which earns ten points."""
        await asyncio.sleep(BACKEND_SECONDS)
        orders[context.tenant, context.subject] += 1
        return "ordered"

    return Agent(
        cache,
        synthesizer=synthesizer,
        authority=authority,
        responder=responder or ScriptedResponder(),
        instructions=INSTRUCTIONS,
        tools=[points, order_latte],
    )
