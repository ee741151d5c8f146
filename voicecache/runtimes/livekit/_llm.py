"""The LLM that a session is given: the response cache in front of the user's plugin."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectOptions,
    APIError,
    llm,
    utils,
)

from voicecache import InputError, Refused
from voicecache._call.prompt import Model
from voicecache._call.reply import looks_cut_short
from voicecache._call.tools import Offer
from voicecache.ports import Done, ToolCall
from voicecache.runtimes._prompt import ChatPrompt
from voicecache.runtimes.livekit._front import Front
from voicecache.runtimes.livekit._options import Options, Unreadable, describe, strictly_plain
from voicecache.runtimes.livekit._session import SessionHost
from voicecache.runtimes.livekit._tools import declaration, declared_reads

_TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class CachedLLM(Front[llm.LLM[Any]], llm.LLM[Any]):
    def __init__(
        self, host: SessionHost, plugin: llm.LLM[Any], model: Model, options: Options | None
    ) -> None:
        describe(plugin, options)  # refuses a plugin that cannot be keyed
        self._plugin = plugin
        super().__init__()
        self._host = host
        self._declared = model
        self._options = options
        self._errors = 0
        plugin.on("metrics_collected", self._relay_metrics)
        plugin.on("error", self._relay_error)

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        **arguments: Any,
    ) -> llm.LLMStream:
        return _Step(self, chat_ctx, tools or [], conn_options, arguments)

    def prewarm(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._plugin.prewarm(loop=loop)

    def emit(self, event: Any, *args: Any) -> None:
        # Usage and the provider's errors come from the plugin, so that each is counted once.
        if event == "error" and not isinstance(args[0].error, APIError):
            super().emit(event, *args)

    def detach(self) -> None:
        self._plugin.off("metrics_collected", self._relay_metrics)
        self._plugin.off("error", self._relay_error)

    async def aclose(self) -> None:
        self.detach()
        await self._plugin.aclose()

    def _relay_metrics(self, metrics: object) -> None:
        super().emit("metrics_collected", metrics)

    def _relay_error(self, error: object) -> None:
        self._errors += 1
        super().emit("error", error)


class _Step(llm.LLMStream):
    """One model step, stored or live."""

    _genai_operation_name = None  # in a trace, only the plugin's request is a model call

    def __init__(
        self,
        owner: CachedLLM,
        chat: llm.ChatContext,
        tools: list[llm.Tool],
        connection: APIConnectOptions,
        arguments: Mapping[str, Any],
    ) -> None:
        once = APIConnectOptions(max_retry=0)
        super().__init__(owner, chat_ctx=chat, tools=tools, conn_options=once)
        self._owner = owner
        self._arguments = {**arguments, "conn_options": connection}
        self._keyed_arguments = arguments
        self._speech = owner._host.running_speech()
        # A request that a tool makes for itself is no step of the reply that called the tool.
        self._reply = owner._host.reply(None if owner._host.call.inside_tool else self._speech)
        self._id = utils.shortuuid()
        # Copies, so that what is sent after the lookup is what was keyed before it.
        self._items: list[llm.ChatItem] = [
            item.model_copy(update={"content": list(item.content)})
            if item.type == "message"
            else item.model_copy()
            for item in chat.items
            if item.type not in ("agent_handoff", "agent_config_update")
        ]
        self._offered = list(tools)
        self._asked = False
        self._usage: llm.CompletionUsage | None = None
        self._extra: dict[str, Any] = {}
        self._call_extras: dict[str, dict[str, Any]] = {}

    async def _run(self) -> None:
        owner, reply = self._owner, self._reply
        await reply.before_step()
        self._items = owner._host.history.up_to_date(self._items)
        declared = [(it.id, declaration(it)) for it in self._offered]
        reply.call.know_reads(declared_reads)
        reply.call.check_tools(Offer(name, None, it) for name, it in declared)
        try:
            try:
                await self._through_cache()
            except InputError as why:
                if self._asked:
                    raise
                reply.call.pass_through(f"a step of {owner._plugin.label}", str(why))
                await reply.work_gate.admit()
                async with self._request(self._items, self._offered) as stream:
                    async for chunk in stream:
                        await reply.work_gate.admit()
                        self._event_ch.send_nowait(chunk)
        except Refused as refusal:
            raise owner._host.refused(self._speech, reply, refusal) from None

    async def _through_cache(self) -> None:
        settings = self._settings()
        prompt = ChatPrompt(
            chat=_messages(self._items),
            offers=[_offer(tool) for tool in self._offered],
            settings=settings,
            sender=lambda sent, offered: self._produce(sent, offered, settings),
        )
        async with aclosing(self._reply.step(self._owner._declared, prompt)) as step:
            async for item in step:
                self._asked = True
                await self._reply.work_gate.admit()
                if isinstance(item, str):
                    self._send(content=item)
                else:
                    call = llm.FunctionToolCall(
                        name=item.name,
                        arguments=item.arguments,
                        call_id=item.id,
                        extra=self._call_extras.get(item.id),
                    )
                    self._send(tool_calls=[call])
        if self._extra:
            self._send(extra=self._extra)
        if self._usage is not None:
            self._event_ch.send_nowait(llm.ChatChunk(id=self._id, usage=self._usage))

    async def _produce(
        self, sent: Sequence[int], offered: Sequence[int], settings: dict[str, Any]
    ) -> AsyncIterator[str | ToolCall | Done]:
        self._asked = True
        errors, unchanged = self._owner._errors, self._settings() == settings
        text, proposed = "", False
        items, tools = [self._items[at] for at in sent], [self._offered[at] for at in offered]
        async with self._request(items, tools) as stream:
            async for chunk in stream:
                self._id, self._usage = chunk.id or self._id, chunk.usage or self._usage
                delta = chunk.delta or llm.ChoiceDelta()
                self._extra |= delta.extra or {}
                if delta.content:
                    text += delta.content
                    yield delta.content
                for call in delta.tool_calls:
                    proposed = True
                    if call.extra:
                        self._call_extras[call.call_id] = call.extra
                    yield ToolCall(name=call.name, arguments=call.arguments, id=call.call_id)
        # LiveKit drops the reason that a model stopped, so completion is judged by its signs.
        usage, doubt = self._usage, None
        if usage is None:
            doubt = "it reported no usage, so it is not known to have finished"
        elif self._call_extras:
            doubt = "its tool calls carry provider data that cannot be replayed"
        if doubt:
            self._reply.call.pass_through(f"a step of {self._owner._plugin.label}", doubt)
        at_limit = usage is not None and usage.completion_tokens >= _token_limit(settings)
        retried = self._owner._errors != errors  # which may have repeated some text
        yield Done(
            truncated=at_limit or (not proposed and looks_cut_short(text)),
            storable=doubt is None and unchanged and not retried,
            tokens=usage.total_tokens if usage else 0,
        )

    def _settings(self) -> dict[str, Any]:
        described = describe(self._owner._plugin, self._owner._options)
        return described | {"arguments": strictly_plain(self._keyed_arguments)}

    def _request(self, items: Sequence[llm.ChatItem], tools: list[llm.Tool]) -> llm.LLMStream:
        chat = llm.ChatContext(list(items))
        return self._owner._plugin.chat(chat_ctx=chat, tools=tools, **self._arguments)

    def _send(self, **fields: Any) -> None:
        delta = llm.ChoiceDelta(role="assistant", **fields)
        self._event_ch.send_nowait(llm.ChatChunk(id=self._id, delta=delta))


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
