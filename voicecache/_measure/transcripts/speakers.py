"""Who is speaking, from the word that a transcript has for them."""

from collections.abc import Sequence
from typing import Literal

from voicecache._measure.transcripts.fields import letters
from voicecache._model.errors import InputError

Role = Literal["system", "user", "assistant", "tool"]

_SPEAKERS: dict[Role, Sequence[str]] = {
    "assistant": (
        *("assistant", "agent", "bot", "robot", "ai", "model", "gpt", "chatgpt", "ivr", "operator"),
        *("chatbot", "voicebot", "aiagent", "aiassistant", "voiceagent", "virtualagent"),
    ),
    "user": (
        *("user", "caller", "customer", "client", "human", "patient", "guest", "enduser"),
        "transfertarget",
    ),
    "system": ("system", "developer"),
    "tool": ("tool", "function", "agentaction"),
}
ROLES = {name: role for role, names in _SPEAKERS.items() for name in names}


class Speakers:
    """`agent` is the speaker who is the agent, for a file that has names in place of roles."""

    def __init__(self, agent: str | None) -> None:
        self._agent = None if agent is None else letters(agent)

    def knows(self, speaker: str) -> bool:
        return letters(speaker) in ROLES or letters(speaker) == self._agent

    @property
    def named(self) -> bool:
        return self._agent is not None

    def role(self, speaker: object) -> Role:
        if not isinstance(speaker, str) or not speaker.strip():
            raise InputError("the speaker's role is missing")
        name = letters(speaker)
        if name == self._agent:
            return "assistant"
        role = ROLES.get(name)
        if self.named:
            return "user" if role is None or role == "assistant" else role
        if role is None:
            raise InputError(
                "the speaker is not agent, assistant, bot, caller, customer or user; "
                "name the agent with --agent"
            )
        return role
