"""A small coffee shop with a scripted agent. The script stands in for a model, delay included."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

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

#: A write needs the whole utterance to ask for it: "Cancel my order" has the word too.
_ORDER = re.compile(
    r"(please )?((order|buy|get)( me)?|i('d| would) like( to order)?"
    r"|(can|could) i (have|get|order)) (a|one|another) latte( please)?"
)
_POINTS = re.compile(r"\b(points|balance)\b")
_ANSWERS = {
    r"\b(orders?|buy|cancel|refund)\b": (
        "I have not ordered or changed anything. For a new order, say: order me a latte."
    ),
    r"\b(open|clos|hours)": "We are open from seven to six, every day of the week.",
    r"\b(menu|serve|have)\b": (
        "We serve espresso, lattes and cappuccinos. There are also six kinds of tea. "
        "The pastries are baked every morning, and the almond ones go first."
    ),
    r"\b(thank|bye|goodbye)": "You are welcome. Have a good day.",
}
_OTHERWISE = "I can tell you our hours, our menu or your points, or order you a latte."


def is_personal(text: str) -> bool:
    """Whether the answer needs the caller's own tools."""
    return _asks_to_order(text) or bool(_POINTS.search(text.lower()))


def _asks_to_order(text: str) -> bool:
    words = re.findall(r"[\w']+", text.lower().replace("’", "'"))
    return bool(_ORDER.fullmatch(" ".join(words)))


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
        if result.get("status") != "applied":
            return "Sorry, that did not work."
        if result.get("repeat_of_earlier_call"):
            return "I had already ordered that latte. It is on its way."
        return "Done, your latte is on its way."
    words = last.content.lower()
    if _asks_to_order(words):
        return ToolCall(name="order_latte", arguments="{}")
    if _POINTS.search(words):
        return ToolCall(name="points", arguments="{}")
    return next((text for cue, text in _ANSWERS.items() if re.search(cue, words)), _OTHERWISE)


class _NoArguments(BaseModel):
    pass


class Backend:
    """The shop's books. Each tool runs inside `watch(label)`, so that a timeline can show it."""

    def __init__(
        self, watch: Callable[[str], AbstractContextManager[object]] = nullcontext
    ) -> None:
        #: By tenant and subject.
        self.orders: Counter[tuple[str, str]] = Counter()
        self._watch = watch

    async def points(self, context: Context) -> int:
        with self._watch("tool: points"):
            await asyncio.sleep(BACKEND_SECONDS)
            return 40 + 10 * self.orders[context.tenant, context.subject]

    async def order(self, context: Context) -> None:
        with self._watch("tool: order_latte"):
            await asyncio.sleep(BACKEND_SECONDS)
            self.orders[context.tenant, context.subject] += 1


def shop_agent(
    cache: VoiceCache,
    synthesizer: Synthesizer,
    authority: Authority,
    backend: Backend,
    responder: Responder | None = None,
) -> Agent:
    @Tool.read(_NoArguments, revision="1", ttl=300, permission="loyalty", ahead=True)
    async def points(context: Context, arguments: _NoArguments) -> object:
        """The caller's loyalty points."""
        return {"points": await backend.points(context)}

    async def asked_for(context: Context, _: _NoArguments, history: Sequence[Message]) -> bool:
        words = [message.content for message in history if message.role == "user"]
        return _asks_to_order(words[-1])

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
        await backend.order(context)
        return "ordered"

    return Agent(
        cache,
        synthesizer=synthesizer,
        authority=authority,
        responder=responder or ScriptedResponder(),
        instructions=INSTRUCTIONS,
        tools=[points, order_latte],
    )
