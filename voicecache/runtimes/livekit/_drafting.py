"""The request that a LiveKit session would make next, and its tools outside a turn."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from livekit.agents import NOT_GIVEN, Agent, AgentSession, llm

from voicecache._call.ahead.sounds import DraftVoice
from voicecache._call.prompt import Model, Prompt
from voicecache._call.tools import Function, ToolUse
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes.livekit._internals import transformed
from voicecache.runtimes.livekit._llm import CachedModelPlugin
from voicecache.runtimes.livekit._model_prompt import PluginRequest
from voicecache.runtimes.livekit._session import SessionHost
from voicecache.runtimes.livekit._tools import outside_a_turn
from voicecache.runtimes.livekit._tts import CachedVoicePlugin


class SessionDrafting:
    def __init__(self, host: SessionHost) -> None:
        self._host = host

    async def draft(self) -> tuple[Model, Prompt] | None:
        session = await self._host.started()
        agent = session.current_agent
        model = agent.llm or session.llm
        if not isinstance(model, CachedModelPlugin) or self._host.withholds(session):
            return None
        # As LiveKit's default `llm_node` asks.
        request = PluginRequest(
            plugin=model._plugin,
            options=model._options,
            items=(),
            tools=_tools(session, agent).flatten(),
            arguments={"tool_choice": NOT_GIVEN},
            connection=session.conn_options.llm_conn_options,
        )
        sent = (it for it in agent.chat_ctx.items if not it.type.startswith("agent_"))
        items = self._host.history.up_to_date([it.model_copy(deep=True) for it in sent])
        try:
            return model._declared, replace(request, items=items).prompt()
        except Unreadable:
            return None

    def function(self, name: str) -> Function | None:
        session = self._host.history.session
        tool = session and _tools(session, session.current_agent).get_function_tool(name)
        return outside_a_turn(tool) if tool else None

    def tool_output(self, read: ToolUse) -> str:
        output, _ = read.value
        return "" if output is None else str(output)

    async def voice(self) -> DraftVoice | None:
        session = self._host.history.session
        if session is None or session.tts is None:
            session = await self._host.started()
        tts = session.tts
        with suppress(RuntimeError):  # before the start, it has no agent
            agent = session.current_agent
            # A node of the application's own may keep something from the vendor.
            tts = (agent.tts or tts) if type(agent).tts_node is Agent.tts_node else None
        if not isinstance(tts, CachedVoicePlugin):
            return None
        try:
            voice = tts.quiet_voice()
        except Unreadable:
            return None
        return DraftVoice(voice, voice.format, partial(transformed, self._host.transforms))


def _tools(session: AgentSession[Any], agent: Agent) -> llm.ToolContext:
    return llm.ToolContext([*session.tools, *agent.tools])
