"""A whole chat completion: what it says, and how it is replayed as a stream."""

from collections.abc import Mapping
from typing import Any

from voicecache._openai.events import LAST_EVENT, event

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def text_of(content: object) -> str:
    """The text of a `content`, which is a string or a list of parts."""
    match content:
        case str():
            return content
        case list():
            return "".join(map(text_of, content))
        case {"type": "text", "text": str(text)}:
            return text
    return ""


def total_tokens(completion: Any) -> int:
    match completion:
        case {"usage": {"total_tokens": int(tokens)}}:
            return tokens
    return 0


def as_stream(completion: Mapping[str, Any], include_usage: bool) -> bytes:
    """A completion as events: each message whole, then why it ended, then the usage."""
    events = []
    for place, choice in enumerate(completion["choices"]):
        rest = {"index": place} | {k: v for k, v in choice.items() if k != "message"}
        said = {"index": rest["index"], "logprobs": rest.pop("logprobs", None)}
        delta = choice["message"]
        if calls := delta.get("tool_calls"):
            delta = delta | {"tool_calls": [it | {"index": at} for at, it in enumerate(calls)]}
        events.append(chunk_event(completion, delta, said))
        events.append(chunk_event(completion, {}, rest))
    return b"".join(events) + last_events(completion, include_usage)


def chunk_event(
    completion: Mapping[str, Any], delta: Mapping[str, Any], choice: Mapping[str, Any] | None = None
) -> bytes:
    """One chunk of `completion`, whose `id`, `model` and the like it repeats."""
    part = {"index": 0, "finish_reason": None, **(choice or {}), "delta": delta}
    return event(_chunk(completion) | {"choices": [part]})


def last_events(completion: Mapping[str, Any], include_usage: bool) -> bytes:
    counted: dict[str, Any] = {"choices": [], "usage": completion.get("usage") or NO_USAGE}
    return (event(_chunk(completion) | counted) if include_usage else b"") + LAST_EVENT


def _chunk(completion: Mapping[str, Any]) -> dict[str, Any]:
    top = {name: value for name, value in completion.items() if name != "usage"}
    return top | {"object": "chat.completion.chunk"}
