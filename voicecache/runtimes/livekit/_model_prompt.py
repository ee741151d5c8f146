"""A LiveKit chat request as a prompt for the core, and one live step of a plugin."""

import base64
import contextvars
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, NOT_GIVEN, APIConnectOptions, llm, utils

from voicecache._call.reply import looks_cut_short
from voicecache._call.tools import Offer
from voicecache.ports import Done, Message, ToolCall
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes._prompt import ChatPrompt
from voicecache.runtimes.livekit._internals import thought_signatures
from voicecache.runtimes.livekit._options import Options, describe, strictly_plain
from voicecache.runtimes.livekit._tools import declaration

_TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")

#: True in the tasks of a plugin's stream whose events must not reach the session.
unobserved = contextvars.ContextVar("voicecache unobserved step", default=False)


@dataclass(slots=True)
class LiveStep:
    """What a plugin's stream gave besides its text and proposals."""

    asked: bool = False
    id: str = field(default_factory=utils.shortuuid)
    usage: llm.CompletionUsage | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class PluginRequest:
    plugin: llm.LLM[Any]
    options: Options | None
    items: Sequence[llm.ChatItem]
    tools: Sequence[llm.Tool]
    arguments: Mapping[str, Any]
    connection: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS

    def prompt(self, live: LiveStep | None = None) -> ChatPrompt:
        """Raises `Unreadable`. Without `live`, sending it fires no event of the session's."""
        settings = self._settings()

        def send(
            sent: Sequence[int], offered: Sequence[int]
        ) -> AsyncIterator[str | ToolCall | Done]:
            items, tools = [self.items[at] for at in sent], [self.tools[at] for at in offered]
            return replace(self, items=items, tools=tools)._produce(settings, live)

        return ChatPrompt(
            chat=_messages(self.items),
            offers=[_offer(tool) for tool in self.tools],
            settings=settings,
            sender=send,
            extend=self._extended,
        )

    def _extended(self, messages: Sequence[Message]) -> ChatPrompt:
        """A session names a choice of tools only for the steps that follow a tool's result."""
        choice = "auto" if messages and messages[-1].role == "tool" else NOT_GIVEN
        items, arguments = [*self.items, *self._as_items(messages)], {"tool_choice": choice}
        once = replace(self.connection, max_retry=0)  # so that a 429 stops the guessing
        longer = replace(self, items=items, arguments={**self.arguments, **arguments})
        return replace(longer, connection=once).prompt()

    def open(self) -> llm.LLMStream:
        return self.plugin.chat(
            chat_ctx=llm.ChatContext(list(self.items)),
            tools=list(self.tools),
            conn_options=self.connection,
            **self.arguments,
        )

    async def _produce(
        self, settings: dict[str, Any], live: LiveStep | None
    ) -> AsyncIterator[str | ToolCall | Done]:
        scope = contextvars.copy_context()
        scope.run(unobserved.set, live is None)
        live = live or LiveStep()
        live.asked, unchanged = True, self._settings() == settings
        text, proposed, errors = "", False, list[object]()

        def note(error: object) -> None:
            errors.append(error)

        self.plugin.on("error", note)
        try:
            async with scope.run(self.open) as stream:
                async for chunk in stream:
                    live.id, live.usage = chunk.id or live.id, chunk.usage or live.usage
                    delta = chunk.delta or llm.ChoiceDelta()
                    live.extra |= delta.extra or {}
                    if delta.content:
                        text += delta.content
                        yield delta.content
                    for call in delta.tool_calls:
                        proposed = True
                        yield _proposal(self.plugin, call)
        finally:
            self.plugin.off("error", note)
        # LiveKit drops the reason that a model stopped, so completion is judged by its signs.
        usage = live.usage
        at_limit = usage is not None and usage.completion_tokens >= _token_limit(settings)
        yield Done(
            truncated=at_limit or (not proposed and looks_cut_short(text)),
            # After an error comes a retry, which may have repeated some text.
            storable=usage is not None and unchanged and not errors,
            tokens=usage.total_tokens if usage else 0,
        )

    def _settings(self) -> dict[str, Any]:
        return describe(self.plugin, self.options) | {"arguments": strictly_plain(self.arguments)}

    def _as_items(self, messages: Sequence[Message]) -> Iterator[llm.ChatItem]:
        """As a session would put them into its history."""
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        for message in messages:
            step, answers = utils.shortuuid("item_"), message.tool_call_id
            if message.role == "tool":
                yield llm.FunctionCallOutput(
                    call_id=answers, name=names[answers], output=message.content, is_error=False
                )
            elif message.content:
                yield llm.ChatMessage(id=step, role=message.role, content=[message.content])
            for at, call in enumerate(message.tool_calls):
                yield llm.FunctionCall(
                    id=f"{step}/fnc_{at}",
                    call_id=call.id,
                    name=call.name,
                    arguments=call.arguments,
                    extra=tool_call(self.plugin, call).extra or {},
                )


def _proposal(plugin: llm.LLM[Any], call: llm.FunctionToolCall) -> ToolCall:
    """With what the provider wants back, which the call or else Google's plugin holds."""
    signature = base64.b64encode(thought_signatures(plugin).get(call.call_id, b"")).decode()
    carried = json.dumps([call.extra, signature], default=str) if call.extra or signature else ""
    return ToolCall(
        name=call.name, arguments=call.arguments, id=call.call_id, extra_content=carried
    )


def tool_call(plugin: llm.LLM[Any], call: ToolCall) -> llm.FunctionToolCall:
    extra, signature = json.loads(call.extra_content) if call.extra_content else (None, "")
    if signature:
        thought_signatures(plugin)[call.id] = base64.b64decode(signature)
    return llm.FunctionToolCall(
        name=call.name, arguments=call.arguments, call_id=call.id, extra=extra
    )


def _messages(items: Sequence[llm.ChatItem]) -> list[dict[str, Any]]:
    """All that a provider can be sent of each item: not its id, its time or its metrics."""
    messages: list[dict[str, Any]] = []
    steps: set[str] = set()
    for item in items:
        message: dict[str, Any]
        if item.type == "function_call_output":
            message = {"role": "tool", "tool_call_id": item.call_id, "name": item.name}
            messages.append(message | {"content": item.output, "is_error": item.is_error})
            continue
        if item.type == "message":
            parts = [it for it in item.content if not isinstance(it, llm.CacheBreakpoint)]
            if not all(isinstance(part, str) for part in parts):
                raise Unreadable("its history holds an image or audio")
            message = {"role": item.role, "content": parts[0] if len(parts) == 1 else parts}
            group = item.id
        elif item.type == "function_call":
            function = {"name": item.name, "arguments": item.arguments}
            message = {
                "role": "assistant",
                "tool_calls": [{"id": item.call_id, "function": function}],
            }
            group = item.group_id or item.id
        else:
            raise Unreadable(f"its history holds an item of type {item.type}")
        # The items of one step share the start of their ids, and are sent as one message.
        step = group.split("/")[0]
        joined = message["role"] == "assistant" and step in steps
        steps.add(step)
        messages.append(message | {"joined": joined, "extra": strictly_plain(item.extra)})
    return messages


def _offer(tool: llm.Tool) -> Offer:
    if isinstance(tool, llm.RawFunctionTool):
        return Offer(tool.info.name, tool.info.raw_schema, declaration(tool))
    if isinstance(tool, llm.FunctionTool):
        return Offer(tool.info.name, llm.utils.build_legacy_openai_schema(tool), declaration(tool))
    raise Unreadable("it is offered a tool that the provider runs")


def _token_limit(settings: object) -> float:
    """The lowest limit on a reply's length, wherever in the settings it is."""
    fields = settings.items() if isinstance(settings, dict) else ()
    limits = (
        value if name in _TOKEN_LIMITS and isinstance(value, int) else _token_limit(value)
        for name, value in fields
    )
    return min(limits, default=float("inf"))
