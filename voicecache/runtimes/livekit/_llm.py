"""The LLM that a session is given: the response cache in front of the user's plugin."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectOptions,
    APIError,
    llm,
)

from voicecache import InputError, Refused
from voicecache._call.prompt import Model
from voicecache._call.tools import Offer
from voicecache.runtimes.livekit._front import Front
from voicecache.runtimes.livekit._model_prompt import LiveStep, PluginRequest, tool_call, unobserved
from voicecache.runtimes.livekit._options import Options, describe
from voicecache.runtimes.livekit._session import SessionHost
from voicecache.runtimes.livekit._tools import declaration, declared_reads


class CachedModelPlugin(Front[llm.LLM[Any]], llm.LLM[Any]):
    def __init__(
        self, host: SessionHost, plugin: llm.LLM[Any], model: Model, options: Options | None
    ) -> None:
        describe(plugin, options)  # refuses a plugin that cannot be keyed
        self._plugin = plugin
        super().__init__()
        self._host = host
        self._declared = model
        self._options = options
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
        if not unobserved.get():
            super().emit("metrics_collected", metrics)

    def _relay_error(self, error: object) -> None:
        if not unobserved.get():
            super().emit("error", error)


class _Step(llm.LLMStream):
    """One model step, stored or live."""

    _genai_operation_name = None  # in a trace, only the plugin's request is a model call

    def __init__(
        self,
        owner: CachedModelPlugin,
        chat: llm.ChatContext,
        tools: list[llm.Tool],
        connection: APIConnectOptions,
        arguments: Mapping[str, Any],
    ) -> None:
        once = APIConnectOptions(max_retry=0)
        super().__init__(owner, chat_ctx=chat, tools=tools, conn_options=once)
        self._owner = owner
        self._speech = owner._host.running_speech()
        # A request that a tool makes for itself is no step of the reply that called the tool.
        self._reply = owner._host.reply(None if owner._host.call.inside_tool else self._speech)
        # Copies, so that what is sent after the lookup is what was keyed before it.
        items: list[llm.ChatItem] = [
            item.model_copy(update={"content": list(item.content)})
            if item.type == "message"
            else item.model_copy()
            for item in chat.items
            if item.type not in ("agent_handoff", "agent_config_update")
        ]
        self._request = PluginRequest(
            plugin=owner._plugin,
            options=owner._options,
            items=items,
            tools=list(tools),
            arguments=arguments,
            connection=connection,
        )
        self._live = LiveStep()
        self._answered = False

    async def _run(self) -> None:
        owner, reply = self._owner, self._reply
        if any(write.result is None for write in reply.writes):
            reply.step_begins()  # the write itself has asked for this step, with `update`
        else:
            await reply.before_step()
        items = owner._host.history.up_to_date(list(self._request.items))
        request = replace(self._request, items=items)
        declared = [(it.id, declaration(it)) for it in request.tools]
        reply.call.know_reads(declared_reads)
        reply.call.check_tools(Offer(name, None, it) for name, it in declared)
        try:
            try:
                await self._through_cache(request)
            except InputError as why:
                if self._answered or self._live.asked:
                    raise
                reply.call.pass_through("response", f"a step of {owner._plugin.label}", str(why))
                await reply.work_gate.admit()
                async with request.open() as stream:
                    async for chunk in stream:
                        await reply.work_gate.admit()
                        self._event_ch.send_nowait(chunk)
        except Refused as refusal:
            raise owner._host.refused(self._speech, reply, refusal) from None

    async def _through_cache(self, request: PluginRequest) -> None:
        reply, live = self._reply, self._live
        async with aclosing(reply.step(self._owner._declared, request.prompt(live))) as step:
            async for item in step:
                self._answered = True
                await reply.work_gate.admit()
                if isinstance(item, str):
                    self._send(content=item)
                else:
                    self._send(tool_calls=[tool_call(request.plugin, item)])
        if live.extra:
            self._send(extra=live.extra)
        if live.usage is not None:
            self._event_ch.send_nowait(llm.ChatChunk(id=live.id, usage=live.usage))
        elif live.asked:
            doubt = "it reported no usage, so it is not known to have finished"
            reply.call.pass_through("response", f"a step of {request.plugin.label}", doubt)

    def _send(self, **fields: Any) -> None:
        delta = llm.ChoiceDelta(role="assistant", **fields)
        self._event_ch.send_nowait(llm.ChatChunk(id=self._live.id, delta=delta))
