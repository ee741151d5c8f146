"""A runtime's model request, described in the shape of OpenAI's chat messages.

Every field is keyed, apart from the ids of tool calls.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from voicecache._call.tools import Offer
from voicecache._openai.requests import without_call_ids
from voicecache.ports import Done, Message, ToolCall

ChatMessage = Mapping[str, Any]
#: Takes the places of the messages and of the tools that the model is to be sent.
Send = Callable[[Sequence[int], Sequence[int]], AsyncIterator[str | ToolCall | Done]]


@dataclass(frozen=True, kw_only=True, repr=False)
class ChatPrompt:
    chat: Sequence[ChatMessage]
    offers: Sequence[Offer]
    #: The rest of the request, as plain JSON.
    settings: object
    sender: Send
    #: Makes the whole request again with further messages, and out of the host's sight.
    extend: Callable[[Sequence[Message]], "ChatPrompt"]
    #: The places of the messages and tools that are kept, unless all are.
    kept: tuple[Sequence[int], Sequence[int]] | None = None

    @cached_property
    def messages(self) -> Sequence[Message]:
        return [_as_message(self.chat[at], parts=False) for at in self._places[0]]

    @property
    def tools(self) -> Sequence[Offer]:
        return [self.offers[at] for at in self._places[1]]

    def keyed(self, *, without_question: bool) -> object:
        messages = without_call_ids([self.chat[at] for at in self._places[0]])
        if without_question:
            messages[-1] = {**messages[-1], "content": None}
        tools = [(it.name, it.declared and it.declared.revision, it.schema) for it in self.tools]
        return {"settings": self.settings, "tools": tools, "messages": messages}

    def only(self, messages: Sequence[int], tools: Sequence[int]) -> Self:
        chat, offers = self._places
        return replace(self, kept=([chat[at] for at in messages], [offers[at] for at in tools]))

    def extended(self, messages: Sequence[Message]) -> "ChatPrompt":
        return self.extend(messages)

    def send(self) -> AsyncIterator[str | ToolCall | Done]:
        return self.sender(*self._places)

    @property
    def _places(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.kept or (range(len(self.chat)), range(len(self.offers)))


def as_history(chat: Iterable[object]) -> tuple[Message, ...]:
    """As the controller gives it to `confirm`: text and tool calls, without instructions."""
    return tuple(
        _as_message(each, parts=True)
        for each in chat
        if isinstance(each, Mapping) and each.get("role") in ("user", "assistant", "tool")
    )


def _as_message(message: ChatMessage, *, parts: bool) -> Message:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = " ".join(part["text"] for part in content if "text" in part) if parts else ""
    calls = tuple(
        ToolCall(name=named.get("name", ""), arguments=named.get("arguments", ""), id=call["id"])
        for call in message.get("tool_calls") or ()
        for named in [call.get("function") or {}]
    )
    role: Any = "system" if message["role"] == "developer" else message["role"]
    answers = message.get("tool_call_id", "")
    return Message(role=role, content=content, tool_calls=calls, tool_call_id=answers)
