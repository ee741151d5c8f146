"""An `LLMContext` as a prompt for the core. Making or sending one leaves the pipeline alone.

A chat completion's request can be built ahead, so that request is keyed and then sent. The other
services build theirs as they go, so they are keyed on all that they build it from.
"""

import copy
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from openai import NotGiven as OpenAINotGiven
from openai import Omit
from pipecat.processors.aggregators.llm_context import LLMContext, LLMSpecificMessage
from pipecat.utils.types import NOT_GIVEN, NotGiven
from pydantic_core import to_jsonable_python

from voicecache._call.tools import Offer
from voicecache._openai.requests import END_USER, FORM, is_operational
from voicecache.ports import Done, Message, ToolCall
from voicecache.runtimes._attributes import Unreadable, plain
from voicecache.runtimes._prompt import ChatPrompt
from voicecache.runtimes.pipecat._history import late_result_id
from voicecache.runtimes.pipecat._internals import (
    ModelSeam,
    has_own_tools,
    model_endpoint,
    register_tools,
)
from voicecache.runtimes.pipecat._model_run import ModelRun, SideOutput, signature_message
from voicecache.runtimes.pipecat._tools import declaration

_UNKEYED = (*FORM, *END_USER)
_ONLY_WITH_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")
#: Fields by which a vendor runs tools or keeps a history of its own.
_VENDOR_STATE = ("tools", "mcp_servers", "conversation", "previous_response_id")
_VENDOR_TOOL = "it is offered a tool that the provider runs"
_REASONING = ("thought", "thought_signature", "reasoning")


async def prompt_for(
    llm: ModelSeam, context: LLMContext, side: SideOutput | None = None
) -> ChatPrompt:
    """Raises `Unreadable` for a step that cannot be cached.

    Without `side` it is made outside a turn, and `context` must offer the call's present tools.
    """
    if side is None:
        register_tools(llm, context)
    if llm._cached_api.is_chat:
        return await _from_request(llm, context, side or SideOutput())
    return _from_context(llm, context, side or SideOutput())


async def _from_request(llm: ModelSeam, context: LLMContext, side: SideOutput) -> ChatPrompt:
    invocation = await llm.get_llm_adapter().get_llm_invocation_params(
        context,
        system_instruction=llm.settings.given_fields().get("system_instruction"),
        convert_developer_to_user=not getattr(llm, "supports_developer_role", True),
    )
    return _chat_prompt(llm, context, invocation, side)


def _chat_prompt(
    llm: ModelSeam, context: LLMContext, invocation: Mapping[str, Any], side: SideOutput
) -> ChatPrompt:
    # As they are before a subclass has edited them, which it will do again for a longer request.
    history = [dict(it) for it in invocation["messages"]]
    built, absent = llm.build_chat_completion_params(invocation), (NotGiven, OpenAINotGiven, Omit)
    # A copy: Pipecat edits messages in place, and what is sent must be what was keyed.
    request = copy.deepcopy({name: it for name, it in built.items() if not isinstance(it, absent)})
    fields = _as_json(request)
    chat, tools = fields.pop("messages"), fields.pop("tools", None) or ()
    if not all("function" in tool for tool in tools):
        raise Unreadable(_VENDOR_TOOL)

    def send(messages: Sequence[int], tools: Sequence[int]) -> AsyncIterator[str | ToolCall | Done]:
        sent = request | {"messages": [request["messages"][at] for at in messages]}
        if tools:
            sent["tools"] = [request["tools"][at] for at in tools]
        else:
            sent = {name: it for name, it in sent.items() if name not in _ONLY_WITH_TOOLS}
        run = ModelRun(llm, llm._cached_api, side, sent)
        return run.items(lambda: llm._uncached_step(context))

    def extend(more: Sequence[Message]) -> ChatPrompt:
        # Mistral's service marks an assistant's message at the end as one to be continued.
        earlier = [{k: v for k, v in it.items() if k != "prefix"} for it in history]
        longer = {**invocation, "messages": [*earlier, *_as_history(llm, more)]}
        return _chat_prompt(llm, context, longer, SideOutput())

    return ChatPrompt(
        chat=[_described(message) for message in chat],
        offers=[_offer(llm, tool["function"].get("name", ""), tool) for tool in tools],
        settings=[type(llm).__name__, *model_endpoint(llm), _keyed(fields)],
        sender=send,
        extend=extend,
    )


def _from_context(llm: ModelSeam, context: LLMContext, side: SideOutput) -> ChatPrompt:
    tools, choice, settings = context.tools, context.tool_choice, _settings(llm)
    schemas = [] if isinstance(tools, NotGiven) else list(tools.standard_tools)
    extra = llm.settings.extra
    stateful = any(it in {**extra, **(extra.get("extra_body") or {})} for it in _VENDOR_STATE)
    if stateful or getattr(tools, "custom_tools", None) or has_own_tools(llm):
        raise Unreadable(f"{_VENDOR_TOOL}, or a history that it keeps")
    history = copy.deepcopy(context.messages)
    described = [_described(_universal(message)) for message in history]
    asked = max((at for at, it in enumerate(described) if it["role"] == "user"), default=-1)
    # A hit adds no reasoning to history, so keying that of earlier turns would end the hits there.
    unkeyed = {at for at, it in enumerate(described) if at < asked and "reasoning" in it}
    places = [at for at in range(len(history)) if at not in unkeyed]

    def send(messages: Sequence[int], tools: Sequence[int]) -> AsyncIterator[str | ToolCall | Done]:
        kept = {places[at] for at in messages}
        if any(at < asked and described[at]["role"] not in ("system", "developer") for at in kept):
            kept |= unkeyed  # never with a standalone question
        offered: list[Any] = [schemas[at] for at in tools if at < len(schemas)]
        sent = [history[at] for at in sorted(kept)]
        run = ModelRun(llm, llm._cached_api, side, None)

        async def ask() -> None:
            await llm._uncached_step(LLMContext(sent, offered, choice if offered else NOT_GIVEN))
            run.ending.storable &= _settings(llm) == settings

        return run.items(ask)

    def extend(more: Sequence[Message]) -> ChatPrompt:
        longer = LLMContext([*history, *_as_history(llm, more)], tools, choice)
        return _from_context(llm, longer, SideOutput())

    every = [*schemas, *llm.get_llm_adapter().builtin_tools.values()]
    return ChatPrompt(
        chat=[described[at] for at in places],
        offers=[_offer(llm, it.name, _as_json(it.to_default_dict())) for it in every],
        settings=[settings, plain(choice)],
        sender=send,
        extend=extend,
    )


def _as_history(llm: ModelSeam, messages: Sequence[Message]) -> Iterator[Any]:
    """As Pipecat's aggregators would write them: each call alone, and then its result."""
    results = {it.tool_call_id: it.content for it in messages if it.role == "tool"}
    for message in messages:
        if message.content and message.role != "tool":
            yield {"role": message.role, "content": message.content}
        for call in message.tool_calls:
            if call.extra_content:
                yield signature_message(llm, call)
            function = {"name": call.name, "arguments": call.arguments}
            proposal = {"id": call.id, "function": function, "type": "function"}
            yield {"role": "assistant", "tool_calls": [proposal]}
            yield {"role": "tool", "content": results[call.id], "tool_call_id": call.id}


def _settings(llm: ModelSeam) -> object:
    given = llm.settings.given_fields()
    built_in = list(llm.get_llm_adapter().builtin_tools)  # these go with every request
    return [type(llm).__name__, *model_endpoint(llm), plain(_keyed(given)), built_in]


def _keyed(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: it for name, it in fields.items() if not (name in _UNKEYED or is_operational(name))
    }


def _universal(message: object) -> dict[str, Any]:
    """A context's message in the shape of a chat completion's."""
    if isinstance(message, LLMSpecificMessage):
        native = message.message
        if isinstance(native, dict) and native.get("type") in _REASONING:
            # Gemini's bookmark is the id of the call that comes next.
            reasoning = {name: it for name, it in native.items() if name != "bookmark"}
            return {"role": "assistant", "reasoning": plain(reasoning)}
        raise Unreadable("its history holds a message in the provider's own format")
    fields: dict[str, Any] = _as_json(message)
    content = fields.get("content")
    if isinstance(content, list) and any(part.get("type") != "text" for part in content):
        raise Unreadable("its history holds an image, a file or audio")
    return fields


def _described(message: dict[str, Any]) -> dict[str, Any]:
    """Pipecat words a late tool result as a developer's message, which standalone turns keep."""
    late = late_result_id(message)
    if late is None:
        return message
    return message | {"role": "tool", "tool_call_id": late, "as": message["role"]}


def _offer(llm: ModelSeam, name: str, schema: object) -> Offer:
    return Offer(name, schema, declaration(llm, name))


def _as_json(value: object) -> Any:
    try:
        return to_jsonable_python(value)
    except ValueError:
        raise Unreadable("its request holds a value that is not JSON") from None
