"""A chat completion in its two forms: one object, or a stream of chunks that add up to it."""

from typing import Any

from voicecache._gateway.bodies import to_json
from voicecache._gateway.event_stream import END, EventReader
from voicecache._model.errors import ProviderError
from voicecache.providers._openai import NATURAL_ENDS

#: The fields of a delta that are known to add up by being joined.
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_SPOKEN_ENDS = tuple(end for end in NATURAL_ENDS if end != "tool_calls")
NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
LAST_EVENT = b"data: [DONE]\n\n"


class Assembly:
    """Adds up a stream as it passes."""

    def __init__(self) -> None:
        self.ended = False
        #: The stream reported an error, or held something that is not a chunk.
        self.failed = False
        #: Every delta was understood, so `completion` has lost nothing.
        self.lossless = True
        self._reader = EventReader()
        self._top: dict[str, Any] = {}
        self._choices: dict[int, _Choice] = {}

    def feed(self, data: bytes) -> None:
        for event in self._reader.feed(data):
            if event is END:
                self.ended = True
                continue
            try:
                self._add(event)
            except (AttributeError, TypeError):
                self.failed = True

    def completion(self) -> dict[str, Any]:
        """Raises `ProviderError` if the stream just stopped."""
        choices = [self._choices[index].whole() for index in sorted(self._choices)]
        finished = choices and all(choice["finish_reason"] for choice in choices)
        if not (finished or self.ended or self.failed):
            raise ProviderError("the upstream's stream ended before its reply did")
        return {"usage": NO_USAGE, **self._top, "object": "chat.completion", "choices": choices}

    def _add(self, chunk: Any) -> None:
        self.failed |= bool(chunk.get("error"))
        # `obfuscation` is random padding, which hides the size of each chunk.
        self._top |= {k: v for k, v in chunk.items() if v and k not in ("choices", "obfuscation")}
        for part in chunk.get("choices") or ():
            index = part.get("index") or 0
            if type(index) is not int:
                raise TypeError
            self.lossless &= self._choices.setdefault(index, _Choice(index)).add(part)


class _Choice:
    def __init__(self, index: int) -> None:
        self._fields: dict[str, Any] = {"index": index, "finish_reason": None, "logprobs": None}
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._texts: dict[str, list[str]] = {}

    def add(self, part: Any) -> bool:
        """Take a chunk's choice, and say whether all of it was understood."""
        self._fields |= {k: v for k, v in part.items() if v and k not in ("delta", "logprobs")}
        understood = not part.get("logprobs")
        for name, value in (part.get("delta") or {}).items():
            if name in _TEXTS and isinstance(value, str):
                self._texts.setdefault(name, []).append(value)
            elif value:
                self._message[name] = value
                understood &= name == "role"
        return understood

    def whole(self) -> dict[str, Any]:
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        return self._fields | {"message": self._message | texts}


def is_reusable(completion: Any) -> bool:
    """Whether every choice came to its natural end, says something and calls no tool."""
    match completion:
        case {"choices": [_, *_] as choices} if not completion.get("error"):
            return all(map(_is_plain_reply, choices))
    return False


def _is_plain_reply(choice: object) -> bool:
    match choice:
        case {"finish_reason": end, "message": dict(message)} if end in _SPOKEN_ENDS:
            said = (message.get(name) for name in ("content", "refusal", "audio"))
            calls = message.get("tool_calls") or message.get("function_call")
            return not calls and any(it.strip() if isinstance(it, str) else it for it in said)
    return False


def total_tokens(completion: Any) -> int:
    match completion:
        case {"usage": {"total_tokens": int(tokens)}}:
            return tokens
    return 0


def event(chunk: object) -> bytes:
    return b"data: " + to_json(chunk) + b"\n\n"


def as_stream(completion: dict[str, Any], include_usage: bool) -> bytes:
    """A reusable completion as events: each message whole, then why it ended, then the usage."""
    top = {k: v for k, v in completion.items() if k not in ("choices", "usage")}
    top["object"] = "chat.completion.chunk"
    chunks: list[dict[str, Any]] = []
    for place, choice in enumerate(completion["choices"]):
        opening = {"index": choice.get("index", place), "finish_reason": None}
        said = opening | {"delta": choice["message"], "logprobs": choice.get("logprobs")}
        rest = {k: v for k, v in choice.items() if k not in ("message", "logprobs")}
        chunks += [top | {"choices": [said]}, top | {"choices": [opening | rest | {"delta": {}}]}]
    if include_usage:
        chunks.append(top | {"choices": [], "usage": completion.get("usage") or NO_USAGE})
    return b"".join(map(event, chunks)) + LAST_EVENT
