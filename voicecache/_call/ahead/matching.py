"""When a real request is the one that was prepared.

That takes the same context, settings, tools and history as heard, and the same words. Hosts lay a
step's text, calls and results out in different messages, so those are compared by what they say.
"""

import json
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple

from voicecache._call.prompt import Model, Prompt
from voicecache._guesses.words import Wording, Words
from voicecache._model.keys import encode
from voicecache.ports import Message


class RequestMatch(NamedTuple):
    settings: Hashable
    history: Hashable
    words: Words | None
    #: The steps of this reply so far.
    since: Hashable


def match(model: Model, prompt: Prompt, wording: Wording) -> RequestMatch | None:
    """Equal for requests that may share a reply. None if a message is more than text."""
    alone = model.alone(prompt)
    prompt = alone or prompt
    messages = prompt.messages
    if any(it.role in ("user", "system") and not it.content for it in messages):
        return None
    asked = max((at for at, it in enumerate(messages) if it.role == "user"), default=-1)
    words = wording.same_as(wording.split(messages[asked].content)) if asked >= 0 else None
    # With all of the caller's last message but its words, such as the name of its speaker.
    bare = prompt.only([asked] if asked >= 0 else [], range(len(prompt.tools)))
    settings = bare.keyed(without_question=asked >= 0)
    return RequestMatch(
        (model.revision, encode(settings), alone is None),
        _outline(messages[: max(asked, 0)]),
        words,
        _outline(messages[asked + 1 :]),
    )


def last_exchange(messages: Sequence[Message]) -> tuple[str, str]:
    """The last that the agent has said since the caller spoke, and what the caller said."""
    said = ""
    for message in reversed(messages):
        if message.role == "user":
            return said, message.content
        if message.role == "assistant":
            said = said or message.content
    return said, ""


def _outline(messages: Sequence[Message]) -> Hashable:
    """Some servers use one call id again and again, so results are taken in their order."""
    results: dict[str, list[str]] = {}
    for message in messages:
        if message.role == "tool":
            results.setdefault(message.tool_call_id, []).append(message.content)
    outline: list[Hashable] = []
    said: list[str] = []
    for message in messages:
        if message.role == "assistant":
            said += message.content.split()
            for call in message.tool_calls:
                result = results[call.id].pop(0) if results.get(call.id) else None
                outline.append((call.name, _arguments(call.arguments), result))
        elif message.role != "tool":
            outline += [" ".join(said), (message.role, message.content)]
            said = []
    return (*outline, " ".join(said), *chain(*results.values()))


def _arguments(text: str) -> str:
    """Hosts parse a proposal's arguments and write them out again."""
    try:
        return json.dumps(json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError):
        return text
