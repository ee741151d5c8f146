"""A model request as its host describes it, and what of it a standalone question is sent with."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from voicecache._call.tools import Offer
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError, ProviderError
from voicecache._responses.cache import Question
from voicecache.ports import Done, Message, ToolCall

Standalone = bool | Callable[[str], bool]
DialogueState = str | Callable[[str], str | None] | None


class NotPreparable(ProviderError):
    """Raised by sending an extended prompt, if no step of this model can be made ahead."""


class Prompt(Protocol):
    """One request. It does not change, so that what is sent is what was keyed."""

    @property
    def messages(self) -> Sequence[Message]:
        """Their roles, text and tool calls. A message that is more than text has no content."""

    @property
    def tools(self) -> Sequence[Offer]: ...

    def keyed(self, *, without_question: bool) -> object:
        """All that the model sees, as plain JSON. The question is the last message's text."""

    def only(self, messages: Sequence[int], tools: Sequence[int]) -> Self:
        """The same request with just the messages and tools at these places."""

    def extended(self, messages: Sequence[Message]) -> Self:
        """The same request with further messages. Sending it must fire no event of the host's."""

    def send(self) -> AsyncIterator[str | ToolCall | Done]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Model:
    """What the application says about its model.

    `standalone` and `dialogue_state` may be functions of the caller's last words. They are asked
    at each step, so a speculative run needs no state to be set up or undone.
    """

    revision: str
    standalone: Standalone = False
    dialogue_state: DialogueState = None

    def __post_init__(self) -> None:
        checked_name("revision", self.revision)
        if not (isinstance(self.standalone, bool) or callable(self.standalone)):
            raise InputError("standalone must be True, False or a function of the caller's words")
        if not (isinstance(self.dialogue_state, str | None) or callable(self.dialogue_state)):
            raise InputError("dialogue_state must be a name or a function of the caller's words")

    def question(self, prompt: Prompt) -> Question | None:
        """The caller's words, if the request ends with them."""
        last = prompt.messages[-1] if prompt.messages else None
        if last is None or last.role != "user" or not last.content.strip():
            return None
        state = self.dialogue_state
        return Question(last.content, state(last.content) if callable(state) else state)

    def alone(self, prompt: Prompt) -> Prompt | None:
        """The request without history and private tools, if its question stands alone."""
        if self.standalone is False:
            return None
        messages = prompt.messages
        asked = max((at for at, it in enumerate(messages) if it.role == "user"), default=None)
        if asked is None or not (words := messages[asked].content).strip():
            return None
        declared = self.standalone(words) if callable(self.standalone) else self.standalone
        if declared is not True or _saw_private_result(messages[asked:], prompt.tools):
            return None
        return prompt.only(
            [at for at, it in enumerate(messages) if at >= asked or it.role == "system"],
            [at for at, tool in enumerate(prompt.tools) if tool.public],
        )


def _saw_private_result(since: Sequence[Message], tools: Sequence[Offer]) -> bool:
    """That includes the late result of a call from before the question."""
    public = {tool.name for tool in tools if tool.public}
    calls = [call for message in since for call in message.tool_calls]
    ids = {call.id for call in calls}
    return any(call.name not in public for call in calls) or any(
        it.tool_call_id not in ids for it in since if it.role == "tool"
    )
