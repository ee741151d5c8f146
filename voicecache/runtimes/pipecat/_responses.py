"""An LLM service whose chat completions go through the response cache."""

import copy
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from openai import NotGiven as OpenAINotGiven
from openai import Omit
from openai.types.chat import ChatCompletionChunk
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.openai.base_llm import BaseOpenAILLMService
from pipecat.utils.types import NotGiven
from pydantic_core import to_jsonable_python

from voicecache import Refused, Source
from voicecache._call.prompt import Model
from voicecache._call.reply import Reply
from voicecache._call.tools import Offer
from voicecache.ports import Done, ToolCall
from voicecache.runtimes._attributes import outline
from voicecache.runtimes._prompt import ChatPrompt
from voicecache.runtimes.pipecat._history import late_result_id
from voicecache.runtimes.pipecat._pipeline import Replying
from voicecache.runtimes.pipecat._tools import declaration, read_names

#: Fields of a request that cannot change its reply.
_OPERATIONAL = frozenset(
    {"stream", "stream_options", "store", "metadata", "user", "safety_identifier", "service_tier"}
)
_ONLY_WITH_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")

#: The request that was keyed, until the service has taken it in place of building another.
_keyed: ContextVar[list[dict[str, Any]]] = ContextVar("voicecache keyed request")


class Completion:
    """A live reply. The cache gets its text and proposals, and the service its own chunks."""

    def __init__(self) -> None:
        self.ready: deque[ChatCompletionChunk] = deque()
        self.calls: dict[int, ToolCall] = {}
        self.finish: str | None = None
        self.tokens = 0
        self.replayable = True

    def add(self, chunk: ChatCompletionChunk) -> str:
        choice = chunk.choices[0] if chunk.choices else None
        delta = choice.delta if choice else None
        self.finish = (choice.finish_reason if choice else None) or self.finish
        self.tokens = chunk.usage.total_tokens if chunk.usage else self.tokens
        if delta is None or not delta.tool_calls:
            self.ready.append(chunk)
            self.replayable &= not getattr(delta, "audio", None)
            return (delta.content if delta else None) or ""
        for part in delta.tool_calls:
            known = self.calls.get(part.index, ToolCall(name="", arguments=""))
            self.calls[part.index] = ToolCall(
                id=part.id or known.id,
                name=known.name + (getattr(part.function, "name", None) or ""),
                arguments=known.arguments + (getattr(part.function, "arguments", None) or ""),
            )
            self.replayable &= not part.model_extra  # such as a signature that must be sent back
        return ""


class CachedLLM(Replying, BaseOpenAILLMService):
    _cached_model: Model

    def build_chat_completion_params(self, params_from_context: Any) -> dict[str, Any]:
        keyed = _keyed.get([])
        return keyed.pop() if keyed else super().build_chat_completion_params(params_from_context)

    async def get_chat_completions(self, context: LLMContext) -> Any:
        reply = self._cache_host.reply
        invocation = await self.get_llm_adapter().get_llm_invocation_params(
            context,
            system_instruction=self.settings.given_fields().get("system_instruction"),
            convert_developer_to_user=not self.supports_developer_role,
        )
        # A copy: Pipecat edits messages in place, and what is sent must be what was keyed.
        request = copy.deepcopy(_given(self.build_chat_completion_params(invocation)))
        try:
            plain = to_jsonable_python(request)
        except ValueError:
            reply.call.pass_through(
                type(self).__name__, "its request holds a value that is not JSON"
            )
            return await super().get_chat_completions(context)
        return self._step_chunks(reply, context, request, plain)

    async def _step_chunks(
        self, reply: Reply, context: LLMContext, request: dict[str, Any], plain: dict[str, Any]
    ) -> AsyncIterator[ChatCompletionChunk]:
        live, ask = Completion(), super().get_chat_completions

        async def produce(
            messages: Sequence[int], tools: Sequence[int]
        ) -> AsyncIterator[str | ToolCall | Done]:
            waiting = [_narrowed(request, messages, tools)]
            _keyed.set(waiting)
            stream: Any = await ask(context)
            try:
                async for chunk in stream:
                    yield live.add(chunk)
            finally:
                await (getattr(stream, "close", None) or stream.aclose)()
            for proposal in live.calls.values():
                yield proposal
            storable = live.finish in ("stop", "tool_calls") and live.replayable and not waiting
            truncated = live.finish in ("length", "content_filter")
            yield Done(truncated=truncated, storable=storable, tokens=live.tokens)

        settings = {
            name: value
            for name, value in plain.items()
            if name not in {*_OPERATIONAL, "messages", "tools"}
            and not name.startswith("prompt_cache_")
        }
        prompt = ChatPrompt(
            chat=[_described(message) for message in plain["messages"]],
            offers=[self._offer(tool) for tool in plain.get("tools") or ()],
            settings=[type(self).__name__, outline(getattr(self, "_client", None)), settings],
            sender=produce,
        )
        reply.call.know_reads(read_names(self))
        reply.call.check_tools(prompt.tools)
        proposals = 0
        try:
            async with aclosing(reply.step(self._cached_model, prompt)) as step:
                async for item in step:
                    await reply.gate.admit()
                    if isinstance(item, ToolCall):
                        yield _replayed(item, proposals)
                        proposals += 1
                    elif reply.parts[-1].source is not Source.COMPUTED:
                        yield _replayed(item, 0)
                    while live.ready:
                        yield live.ready.popleft()
        except Refused as refusal:
            reply.refused(refusal)

    def _offer(self, tool: dict[str, Any]) -> Offer:
        name = tool.get("function", {}).get("name", "")
        return Offer(name, tool, declaration(self, name))


def llm_obstacle(service: object) -> str | None:
    """Why the service's steps cannot be cached safely, if they cannot."""
    if not isinstance(service, BaseOpenAILLMService):
        return "it does not use OpenAI's chat completions"
    if type(service).get_chat_completions is not BaseOpenAILLMService.get_chat_completions:
        return (
            "it overrides get_chat_completions, so its request is not known: "
            "change the request in build_chat_completion_params"
        )
    return None


def _given(request: dict[str, Any]) -> dict[str, Any]:
    absent = (NotGiven, OpenAINotGiven, Omit)
    return {name: value for name, value in request.items() if not isinstance(value, absent)}


def _described(message: dict[str, Any]) -> dict[str, Any]:
    """Pipecat words a late tool result as a developer's message, which standalone turns keep."""
    late = late_result_id(message)
    if late is None:
        return message
    return message | {"role": "tool", "tool_call_id": late, "as": message["role"]}


def _narrowed(
    request: dict[str, Any], messages: Sequence[int], tools: Sequence[int]
) -> dict[str, Any]:
    narrow = request | {"messages": [request["messages"][at] for at in messages]}
    if tools:
        return narrow | {"tools": [request["tools"][at] for at in tools]}
    return {name: value for name, value in narrow.items() if name not in _ONLY_WITH_TOOLS}


def _replayed(item: str | ToolCall, index: int) -> ChatCompletionChunk:
    delta: dict[str, Any] = {"content": item}
    if isinstance(item, ToolCall):
        function = {"name": item.name, "arguments": item.arguments}
        delta = {"tool_calls": [{"index": index, "id": item.id, "function": function}]}
    head = {"id": "cached", "created": 0, "model": "", "object": "chat.completion.chunk"}
    return ChatCompletionChunk.model_validate({**head, "choices": [{"index": 0, "delta": delta}]})
