"""Every use of LiveKit's protected members. The extra caps LiveKit at the versions tested."""

from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass
from typing import Any

from livekit.agents import Agent, AgentSession, inference, llm, tts
from livekit.agents.voice.transcription import text_transforms


def live_items(agent: Agent) -> list[llm.ChatItem]:
    """The agent's own history. `update_chat_ctx` would change it only after a wait."""
    return agent._chat_ctx.items


def finalized(session: AgentSession[Any]) -> str:
    """The segments of the caller's turn that came before the transcript that is being announced."""
    recognition = session._activity and session._activity._audio_recognition
    return recognition._audio_transcript if recognition else ""


def may_edit_requests(session: AgentSession[Any]) -> bool:
    """Whether the agent has a hook before which LiveKit sends the model nothing."""
    agent, activity = session.current_agent, session._activity
    preemptive = activity is not None and activity.preemptive_generation_opts["enabled"]
    hooks = ["llm_node"] if preemptive else ["llm_node", "on_user_turn_completed"]
    return any(getattr(type(agent), name) is not getattr(Agent, name) for name in hooks)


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


def held_options(plugin: object) -> object:
    return getattr(plugin, "_opts", None)


def unadapted(plugin: tts.TTS[Any]) -> tts.TTS[Any]:
    return unadapted(plugin._wrapped_tts) if isinstance(plugin, tts.StreamAdapter) else plugin


def has_backup_voices(plugin: tts.TTS[Any]) -> bool:
    if isinstance(plugin, inference.TTS):
        return bool(plugin._opts.fallback)
    return isinstance(plugin, tts.FallbackAdapter)


@dataclass(slots=True)
class BackupMessages:
    """How many messages a plugin has had from sessions in which a backup voice took over."""

    count: int = 0


def backup_messages(plugin: tts.TTS[Any]) -> BackupMessages:
    """LiveKit's gateway has backup voices of its own. The plugin drops its notice of a change."""
    if not isinstance(plugin, inference.TTS):
        return BackupMessages()
    pool: Any = plugin._pool
    if not hasattr(pool, "voicecache"):
        get, pool.voicecache = pool.get, BackupMessages()

        async def watched(**options: Any) -> Any:
            connection = await get(**options)
            if "receive" not in vars(connection.ws):
                _watch_socket(connection.ws, pool.voicecache)
            return connection

        pool.get = watched
    seen: BackupMessages = pool.voicecache
    return seen


def _watch_socket(socket: Any, seen: BackupMessages) -> None:
    receive, replaced = socket.receive, False

    async def watched(*args: Any, **options: Any) -> Any:
        nonlocal replaced
        message = await receive(*args, **options)
        replaced |= isinstance(message.data, str) and '"fallback_activated"' in message.data
        seen.count += replaced
        return message

    socket.receive = watched
