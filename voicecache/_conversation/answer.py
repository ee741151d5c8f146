"""The text of an answer in the controller: model steps, with tool calls between them."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Self

from voicecache._cache.voice_cache import VoiceCache
from voicecache._call.dispatch import NO_SUCH_TOOL, dispatch
from voicecache._call.prompt import Model
from voicecache._call.reply import Reply
from voicecache._call.tools import Offer, ToolUse
from voicecache._conversation.history import History, Record, StepRecord
from voicecache._conversation.metronome import Metronome
from voicecache._conversation.tool import Tool
from voicecache._model.context import Context
from voicecache._model.errors import Refused
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Outcome
from voicecache.ports import (
    Authority,
    Done,
    Message,
    ModelRequest,
    Responder,
    Synthesizer,
    ToolCall,
)

MAX_STEPS = 12
MAX_CALLS = 32


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class AgentParts:
    """What all the conversations of an agent have in common."""

    cache: VoiceCache
    synthesizer: Synthesizer
    authority: Authority
    responder: Responder | None
    instructions: str
    tools: Sequence[Tool]
    metronome: Metronome = field(default_factory=Metronome)

    def prompt(self, context: Context, history: Sequence[Message]) -> "AgentPrompt":
        assert self.responder is not None
        opening = [Message(role="system", content=self.instructions)] if self.instructions else []
        return AgentPrompt(
            responder=self.responder,
            messages=(*opening, *history),
            offered=tuple(tool for tool in self.tools if tool._is_offered(context)),
            locale=context.locale,
            cache_salt=self.cache._core.keys.salt(context.tenant),
        )


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class AgentPrompt:
    responder: Responder
    messages: tuple[Message, ...]
    offered: tuple[Tool, ...]
    locale: str
    cache_salt: str
    ahead: bool = False

    @property
    def tools(self) -> Sequence[Offer]:
        return [tool._offer for tool in self.offered]

    def keyed(self, *, without_question: bool) -> object:
        """Tools keep their order, because it can change a reply."""
        return {
            "messages": [
                (it.role, it.content, it.tool_calls and _proposals(it))
                for it in (self.messages[:-1] if without_question else self.messages)
            ],
            "tools": [(it.name, it.revision, it._description, it._schema) for it in self.offered],
        }

    def only(self, messages: Sequence[int], tools: Sequence[int]) -> Self:
        kept = History.renumbered([self.messages[at] for at in messages])
        return replace(self, messages=tuple(kept), offered=tuple(self.offered[at] for at in tools))

    def extended(self, messages: Sequence[Message]) -> Self:
        calls = sum(len(message.tool_calls) for message in self.messages)
        longer = (*self.messages, *History.renumbered(messages, calls))
        return replace(self, messages=longer, ahead=True)

    def send(self) -> AsyncIterator[str | ToolCall | Done]:
        contracts = tuple(tool._contract for tool in self.offered)
        return self.responder.respond(
            ModelRequest(
                messages=self.messages,
                tools=contracts,
                locale=self.locale,
                cache_salt=self.cache_salt,
                ahead=self.ahead,
            )
        )


@dataclass(slots=True, kw_only=True, repr=False)
class Answer:
    reply: Reply
    model: Model
    agent: AgentParts
    history: History
    record: Record
    done: bool = False

    async def stream(self) -> AsyncGenerator[str]:
        """The text up to its end, or up to a login by a tool: what follows has other keys."""
        reply, context = self.reply, self.reply.context
        while reply.context is context:
            if len(self.record.steps) == MAX_STEPS:
                raise Refused(Outcome.FAILED, "too_many_steps")
            await reply.before_step()
            prompt = self.agent.prompt(context, self.history.up_to(self.record))
            passage, calls = StepRecord(), []
            self.record.steps.append(passage)
            async with aclosing(reply.step(self.model, prompt)) as step:
                async for item in step:
                    if isinstance(item, str):
                        passage.deltas.append(item)
                        yield item
                    elif reply.broke_off(item):
                        await self._use(item, prompt, passage)
                    else:
                        calls.append(item)
            if not calls:
                self.done = True
                return
            if len(calls) > MAX_CALLS:
                raise Refused(Outcome.FAILED, "too_many_tool_calls")
            yield "\n"  # ends the sentence, so that it is spoken while the tools run
            for call in calls:
                await self._use(call, prompt, passage)

    async def _use(self, call: ToolCall, prompt: AgentPrompt, passage: StepRecord) -> None:
        use = ToolUse(call)
        passage.uses.append(use)
        tool = next((tool for tool in prompt.offered if tool.name == call.name), None)
        if tool is None:
            use.refusal = NO_SUCH_TOOL
            return
        try:
            await dispatch(self.reply, use, tool._function, self.history.messages)
        except Exception as error:
            if isinstance(error, Refused) or tool._writes:
                raise
            log_failure(f"the tool {tool.name}", error)
            use.refusal = "the tool failed"


def _proposals(message: Message) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in message.tool_calls]
