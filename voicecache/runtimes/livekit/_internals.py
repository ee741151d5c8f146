"""Every use of LiveKit's protected members. The extra caps LiveKit at the versions tested."""

from collections.abc import AsyncIterable, Sequence

from livekit.agents import Agent, llm
from livekit.agents.voice.transcription import text_transforms


def live_items(agent: Agent) -> list[llm.ChatItem]:
    """The agent's own history. `update_chat_ctx` would change it only after a wait."""
    return agent._chat_ctx.items


def transformed(
    transforms: Sequence[text_transforms.TextTransforms], text: AsyncIterable[str]
) -> AsyncIterable[str]:
    return text_transforms._apply_text_transforms(text, transforms)


def thought_signatures(plugin: object) -> dict[str, bytes]:
    """By call id. Google's plugin keeps them, and Gemini 3 refuses a call that lacks its own."""
    return getattr(plugin, "_thought_signatures", {})


def socket_url(plugin: object) -> str:
    """The Responses plugin has no client while it uses a WebSocket."""
    return getattr(getattr(plugin, "_ws", None), "_base_url", "")
