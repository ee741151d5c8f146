"""A runtime's model step through the response cache.

An adapter describes the request in the shape of OpenAI's chat messages, whatever the provider.
Every field is keyed, apart from the ids of tool calls.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from voicecache import InputError, Sharing
from voicecache._model.context import checked_name
from voicecache.caches import Question, Step
from voicecache.ports import Done, ToolCall
from voicecache.runtimes._call import Turn
from voicecache.runtimes._tools import Reading, Writing

Standalone = bool | Callable[[str], bool]
DialogueState = str | Callable[[str], str | None] | None
Message = Mapping[str, Any]
#: Takes the places of the messages and of the tools that the model is to be sent.
Produce = Callable[[Sequence[int], Sequence[int]], AsyncIterator[str | ToolCall | Done]]


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool as the model sees it. One that was not declared counts as a write."""

    name: str
    schema: object
    declared: Reading | Writing | None

    @property
    def public(self) -> bool:
        return isinstance(self.declared, Reading) and self.declared.sharing == Sharing.TENANT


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

    @asynccontextmanager
    async def step(
        self,
        turn: Turn,
        produce: Produce,
        *,
        messages: Sequence[Message],
        tools: Sequence[Offer],
        settings: object,
    ) -> AsyncIterator[Step]:
        """A stored step or a live one. `settings` is the rest of the request, as plain JSON."""
        cache = await turn.call._cache()
        _warn_of_misspelt_reads(turn, tools)
        asked = max((at for at, it in enumerate(messages) if it["role"] == "user"), default=None)
        words = None if asked is None else _words(messages[asked])
        sent, offered = list(range(len(messages))), list(range(len(tools)))
        sharing = Sharing.SUBJECT
        if asked is not None and words and self._stands_alone(words, messages[asked:], tools):
            sharing = Sharing.TENANT
            sent = [at for at in sent if at >= asked or _instructs(messages[at])]
            offered = [at for at in offered if tools[at].public]
        turn.standalone = sharing is Sharing.TENANT
        keyed, question = without_call_ids([messages[at] for at in sent]), None
        if words and asked == len(messages) - 1:
            state = self.dialogue_state
            question = Question(words, state(words) if callable(state) else state)
            keyed[-1]["content"] = None
        offers = [tools[at] for at in offered]
        reads = [it.name for it in offers if isinstance(it.declared, Reading)]
        async with cache.responses.step(
            turn.call._context,
            lambda: produce(sent, offered),
            revision=self.revision,
            request={
                "settings": settings,
                "tools": [
                    (it.name, it.declared and it.declared.revision, it.schema) for it in offers
                ],
                "messages": keyed,
            },
            question=question,
            reads=reads,
            offers_writes=len(reads) < len(offers),
            sharing=sharing,
            gate=turn.gate,
            per_call=True,
        ) as step:
            turn.expires = min(turn.expires, step.expires)
            yield step

    def _stands_alone(self, words: str, since: Sequence[Message], tools: Sequence[Offer]) -> bool:
        declared = self.standalone(words) if callable(self.standalone) else self.standalone
        public = {it.name for it in tools if it.public}
        calls = [call for message in since for call in message.get("tool_calls") or ()]
        # A step that saw a private result is never shared, whatever was declared. Nor is one that
        # saw the late result of a call from before the question.
        ids = {call.get("id") for call in calls}
        return (
            declared is True
            and all(call["function"]["name"] in public for call in calls)
            and all(it.get("tool_call_id") in ids for it in since if it["role"] == "tool")
        )


def without_call_ids(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Copies with each call id replaced by its rank, which keeps results tied to their calls."""
    ranks: dict[object, int] = {}
    copies = [dict(message) for message in messages]
    for message in copies:
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                {**call, "id": ranks.setdefault(call.get("id"), len(ranks))} for call in calls
            ]
        if "tool_call_id" in message:
            message["tool_call_id"] = ranks.setdefault(message["tool_call_id"], len(ranks))
    return copies


def _words(message: Message) -> str | None:
    content = message.get("content")
    return content if isinstance(content, str) and content.strip() else None


def _instructs(message: Message) -> bool:
    return message["role"] in ("system", "developer")


def _warn_of_misspelt_reads(turn: Turn, tools: Sequence[Offer]) -> None:
    # Only a warning: the read may belong to an agent that the call has not been handed to yet.
    reads = {it.name for it in tools if isinstance(it.declared, Reading)}
    for tool in tools:
        for name in tool.declared.invalidates if isinstance(tool.declared, Writing) else ():
            if name not in reads:
                turn.call._warn(f"{tool.name} invalidates {name}, which is not a read tool here")
