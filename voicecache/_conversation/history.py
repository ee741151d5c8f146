"""What the model is told of the call so far: what the caller heard, and what the tools did."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from voicecache._speech.text.normalisation import visible_length, visible_prefix
from voicecache._tools.cache import Write
from voicecache.ports import Message, ToolCall

#: Characters of earlier turns. Even if JSON escapes each one, they fit in a key.
MAX_HISTORY = 500_000


@dataclass(slots=True, repr=False)
class Exchange:
    """A tool call. It enters history only together with its output."""

    call: ToolCall
    output: str | None = None
    write: Write | None = None
    #: It proposed a write that had already been dispatched, and reports that one's result.
    repeat: bool = False

    def content(self) -> str | None:
        result = self.write.result if self.write else None
        if result is None:
            return self.output
        fields = {"status": result.outcome, "result": result.value}
        return to_output(fields | {"repeat_of_earlier_call": True} if self.repeat else fields)


@dataclass(slots=True, repr=False)
class Passage:
    """One model step, or the text of a `say`."""

    deltas: list[str] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def text(self) -> str:
        return unicodedata.normalize("NFC", "".join(self.deltas)).strip()


@dataclass(slots=True, repr=False)
class Record:
    """One turn."""

    question: str | None
    steps: list[Passage] = field(default_factory=list)
    #: The visible characters that the sink had acknowledged when the turn ended.
    heard: int = 0

    def texts(self, limit: int | None) -> list[str]:
        """The text of each step, cut after `limit` visible characters in all."""
        texts = [step.text for step in self.steps]
        if limit is not None:
            for index, text in enumerate(texts):
                texts[index] = visible_prefix(text, limit)
                limit -= visible_length(text)
        return texts

    def text(self, limit: int | None) -> str:
        return " ".join(filter(None, self.texts(limit)))

    def messages(self, limit: int | None) -> Iterator[Message]:
        if self.question is not None:
            yield Message(role="user", content=self.question)
        for step, text in zip(self.steps, self.texts(limit), strict=True):
            contents = [(each.call, each.content()) for each in step.exchanges]
            answered = [(call, content) for call, content in contents if content is not None]
            if text or answered:
                calls = tuple(call for call, _ in answered)
                yield Message(role="assistant", content=text, tool_calls=calls)
            for call, content in answered:
                yield Message(role="tool", content=content, tool_call_id=call.id)

    def size(self) -> int:
        """In characters, and a little for each step so that many tiny turns count too."""
        size = len(self.question or "")
        for step in self.steps:
            size += 10 + sum(map(len, step.deltas))
            size += sum(len(it.call.arguments) + len(it.content() or "") for it in step.exchanges)
        return size + 10

    def forget_reads(self) -> None:
        for step in self.steps:
            step.exchanges = [each for each in step.exchanges if each.write is not None]


def newest(records: list[Record]) -> list[Record]:
    """The latest whole turns that fit in `MAX_HISTORY`."""
    size = 0
    for kept, record in enumerate(reversed(records)):
        size += record.size()
        if size > MAX_HISTORY:
            return records[len(records) - kept :]
    return records


def to_output(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def renumbered(messages: Iterable[Message]) -> tuple[Message, ...]:
    """With call ids that depend only on position, so that they are no reason for a miss."""
    numbered, calls, outputs = [], 0, 0
    for message in messages:
        if message.tool_calls:
            ids = enumerate(message.tool_calls, calls + 1)
            calls += len(message.tool_calls)
            message = replace(message, tool_calls=tuple(replace(it, id=_id(n)) for n, it in ids))
        elif message.role == "tool":
            outputs += 1
            message = replace(message, tool_call_id=_id(outputs))
        numbered.append(message)
    return tuple(numbered)


def _id(number: int) -> str:
    return f"call{number:05}"  # nine letters and digits, which some servers insist on
