"""The chunks of a streamed chat completion, added up to the object that it would be unstreamed."""

import json
from collections import defaultdict
from typing import Any

from voicecache._model.errors import ProviderError
from voicecache._openai.completions import NO_USAGE, text_of
from voicecache._openai.events import END

#: The fields of a delta that are known to add up by being joined.
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class Assembly:
    def __init__(self) -> None:
        #: `[DONE]` has come.
        self.ended = False
        #: The stream reported an error, or held something that is not a chunk.
        self.failed = False
        #: Every delta was understood, so `completion` has lost nothing.
        self.lossless = True
        self._top: dict[str, Any] = {}
        self._choices: dict[int, _Choice] = {}

    def add(self, chunk: Any) -> str:
        """Take an event, and return the text that it adds to the first choice."""
        if chunk is END:
            self.ended = True
            return ""
        try:
            return self._add(chunk)
        except (AttributeError, TypeError, ValueError):
            self.failed = True
            return ""

    def completion(self) -> dict[str, Any]:
        """Raises `ProviderError` if the stream just stopped."""
        choices = [self._choices[index].whole(index) for index in sorted(self._choices)]
        finished = choices and all(choice["finish_reason"] for choice in choices)
        if not (finished or self.ended or self.failed):
            raise ProviderError("the model's stream ended before its reply did")
        return {"usage": NO_USAGE, **self._top, "object": "chat.completion", "choices": choices}

    def calls(self) -> list[dict[str, Any]]:
        """The first choice's tool calls, as far as they have come."""
        return [call.whole() for call in self._choices.get(0, _Choice()).calls]

    def _add(self, chunk: Any) -> str:
        self.failed |= bool(chunk.get("error"))
        # `obfuscation` is random padding, which hides the size of each chunk.
        self._top |= {k: v for k, v in chunk.items() if v and k not in ("choices", "obfuscation")}
        text = ""
        for part in chunk.get("choices") or ():
            index, delta = part.get("index") or 0, part.get("delta") or {}
            if type(index) is not int:
                raise TypeError
            if index not in self._choices:
                self._choices[index] = _Choice()
            self.lossless &= self._choices[index].add(part, delta)
            if index == 0:
                text += text_of(delta.get("content")) or text_of(delta.get("refusal"))
        return text


class _Choice:
    def __init__(self) -> None:
        self._fields: dict[str, Any] = {"finish_reason": None, "logprobs": None}
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self.calls: list[_CallParts] = []
        self._latest: dict[object, _CallParts] = {}

    def add(self, part: Any, delta: Any) -> bool:
        """Take a chunk's choice, and say whether all of it was understood."""
        self._fields |= {k: v for k, v in part.items() if v and k not in ("delta", "logprobs")}
        understood = not part.get("logprobs")
        for name, value in delta.items():
            if name in _TEXTS and isinstance(value, str | list):
                self._texts[name].append(text_of(value))
                understood &= isinstance(value, str)
            elif name == "tool_calls":
                for call in value or ():
                    self._add_call(call)
            elif value:
                known = self._message.get(name)
                self._message[name] = known | value if isinstance(known, dict) else value
                understood &= name == "role"
        return understood

    def whole(self, index: int) -> dict[str, Any]:
        message = self._message | {name: "".join(it) for name, it in self._texts.items()}
        if self.calls:
            message["tool_calls"] = [call.whole() for call in self.calls]
        return self._fields | {"index": index, "message": message}

    def _add_call(self, part: Any) -> None:
        function = part.get("function") or {}
        index, given, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        call = self._latest.get(index)
        # Some servers give every call the index 0, or none, and tell them apart by id alone.
        if call is None or (name and given and call.id not in ("", given)):
            call = self._latest[index] = _CallParts()
            self.calls.append(call)
        call.id = call.id or str(given)
        if name != call.name:  # others repeat the name in every chunk
            call.name += name
        if arguments := function.get("arguments"):
            call.arguments.append(
                arguments if isinstance(arguments, str) else json.dumps(arguments)
            )
        call.extra_content = part.get("extra_content") or call.extra_content


class _CallParts:
    def __init__(self) -> None:
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.extra_content: object = None

    def whole(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        extra = {"extra_content": self.extra_content} if self.extra_content else {}
        return {"id": self.id, "type": "function", "function": function, **extra}
