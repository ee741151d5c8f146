"""Every use of LiveKit's protected members. The extra caps LiveKit at the versions tested."""

from livekit.agents import Agent, llm


def live_items(agent: Agent) -> list[llm.ChatItem]:
    """The agent's own history. `update_chat_ctx` would change it only after a wait."""
    return agent._chat_ctx.items
