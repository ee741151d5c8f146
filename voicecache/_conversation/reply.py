"""The text of an answer: model steps through the response cache, with tool calls between them."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from voicecache._cache.voice_cache import VoiceCache
from voicecache._conversation.dispatch import Dispatcher
from voicecache._conversation.history import Exchange, Passage, Record, renumbered
from voicecache._conversation.tool import Reading, Tool
from voicecache._conversation.turn import Part, Run
from voicecache._model.errors import Refused
from voicecache._model.outcomes import Outcome, Sharing
from voicecache._responses.cache import Question
from voicecache._speech.text.normalisation import speakable
from voicecache.ports import Message, ModelRequest, Responder

MAX_STEPS = 12
MAX_CALLS = 32


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Replier:
    cache: VoiceCache
    responder: Responder
    instructions: str
    tools: Sequence[Tool]
    dispatcher: Dispatcher

    async def reply(
        self, run: Run, question: Question, earlier: Sequence[Record], standalone: bool
    ) -> AsyncGenerator[str]:
        """Stream the answer. A standalone one is made without history and private tools."""
        await self.dispatcher.settle()
        offered = {tool.name: tool for tool in self.tools if _offered(tool, run, standalone)}
        opening = [Message(role="system", content=self.instructions)] if self.instructions else []
        if not standalone:
            opening += [each for record in earlier for each in record.messages(record.heard)]
        sharing = Sharing.TENANT if standalone and run.sharing is not Sharing.NONE else run.sharing
        for number in range(MAX_STEPS):
            request = ModelRequest(
                messages=renumbered([*opening, *run.record.messages(None)]),
                tools=tuple(tool._contract for tool in offered.values()),
                locale=run.context.locale,
                cache_salt=self.cache._core.keys.salt(run.context.tenant),
            )
            reads = [name for name, tool in offered.items() if isinstance(tool._effect, Reading)]
            passage, calls = Passage(), []
            run.record.steps.append(passage)
            async with self.cache.responses.step(
                run.context,
                partial(self.responder.respond, request),
                revision=self.responder.revision,
                request=_keyed(request, offered, without_question=number == 0),
                question=question if number == 0 else None,
                reads=reads,
                offers_writes=len(reads) < len(offered),
                sharing=sharing,
                gate=run.gate,
            ) as step:
                run.expires = min(run.expires, step.expires)
                run.parts.append(Part(kind="response", source=step.source))
                async for item in step:
                    if isinstance(item, str):
                        passage.deltas.append(item)
                        yield item
                    else:
                        calls.append(item)
            if step.truncated or not calls:
                run.reports = not (standalone or step.truncated) and speakable(passage.text)
                return
            if len(calls) > MAX_CALLS:
                raise Refused(Outcome.FAILED, "too_many_tool_calls")
            yield "\n"  # ends the sentence, so that it is spoken while the tools run
            for call in calls:
                passage.exchanges.append(Exchange(call))
                await self.dispatcher.dispatch(run, offered, passage.exchanges[-1])
        raise Refused(Outcome.FAILED, "too_many_steps")


def _offered(tool: Tool, run: Run, standalone: bool) -> bool:
    if tool._permission is not None and tool._permission not in run.context.permissions:
        return False
    effect = tool._effect
    return not standalone or (isinstance(effect, Reading) and effect.sharing is Sharing.TENANT)


def _keyed(request: ModelRequest, tools: Mapping[str, Tool], *, without_question: bool) -> object:
    """All that the model sees. Tools keep their order, because it can change a reply."""
    messages = request.messages[:-1] if without_question else request.messages
    return {
        "messages": [
            (it.role, it.content, [(call.name, call.arguments) for call in it.tool_calls])
            for it in messages
        ],
        "tools": [(it.name, it.revision, it._description, it._schema) for it in tools.values()],
    }
