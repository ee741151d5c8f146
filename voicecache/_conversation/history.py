"""What the model is told of the call so far: what the caller heard, and what the tools did."""

import json
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from voicecache._call.dispatch import NOT_CONFIRMED
from voicecache._call.tools import ToolUse
from voicecache._speech.text.normalisation import visible_length, visible_prefix
from voicecache.ports import Message

#: Characters of earlier turns. Even if JSON escapes each one, they fit in a key.
MAX_HISTORY = 500_000
#: To make room, results of reads longer than this go before any turn does.
LONG_RESULT = 2000
_LEFT_OUT = "this result was too long to keep: call the tool again if you need it"


def tool_output(use: ToolUse) -> str | None:
    """None until there is one. A call enters history only together with its output."""
    value: object
    if use.write is not None and (result := use.write.result) is not None:
        value = {"status": result.outcome, "result": result.value}
        value |= {"repeat_of_earlier_call": True} if use.repeat else {}
    elif use.refusal == NOT_CONFIRMED:
        value = {"status": "not_started", "error": "not confirmed"}
    elif use.refusal:
        value = {"error": use.refusal}
    elif use.read:
        value = use.value
    else:
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(slots=True, repr=False)
class StepRecord:
    """One model step, or the text of a `say`."""

    deltas: list[str] = field(default_factory=list)
    uses: list[ToolUse] = field(default_factory=list)

    @property
    def text(self) -> str:
        return unicodedata.normalize("NFC", "".join(self.deltas)).strip()


@dataclass(slots=True, repr=False, eq=False)
class Record:
    """One turn."""

    question: str | None
    steps: list[StepRecord] = field(default_factory=list)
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
            outputs = [(use.call, tool_output(use)) for use in step.uses]
            answered = [(call, output) for call, output in outputs if output is not None]
            if text or answered:
                calls = tuple(call for call, _ in answered)
                yield Message(role="assistant", content=text, tool_calls=calls)
            for call, output in answered:
                yield Message(role="tool", content=output, tool_call_id=call.id)

    def size(self) -> int:
        """In characters, and a little for each step so that many tiny turns count too."""
        size = len(self.question or "")
        for step in self.steps:
            size += 10 + sum(map(len, step.deltas))
            size += sum(len(it.call.arguments) + len(tool_output(it) or "") for it in step.uses)
        return size + 10


class History:
    """A call's turns. Those that can no longer change are turned into messages once."""

    def __init__(self) -> None:
        self._final: deque[Record] = deque()
        self._open: deque[Record] = deque()
        #: The final turns as the model gets them, their size, and their number of tool calls.
        self._messages: list[Message] = []
        self._size = self._calls = 0

    def add(self, record: Record) -> None:
        self._open.append(record)

    def messages(self) -> tuple[Message, ...]:
        records = (*self._final, *self._open)
        return tuple(each for record in records for each in record.messages(record.heard))

    def before(self, record: Record | None) -> list[Message]:
        """The messages of the turns before `record`, or of all. They and their writes are over."""
        while self._open and self._open[0] is not record:
            self._finish(self._open.popleft())
        if self._size > MAX_HISTORY:
            self._make_room()
        return self._messages

    def up_to(self, record: Record) -> list[Message]:
        """The messages for a step of `record`."""
        return self.before(record) + self.renumbered(record.messages(None), self._calls)

    def forget_reads(self) -> None:
        for record in (*self._final, *self._open):
            for step in record.steps:
                step.uses = [use for use in step.uses if use.write is not None]
        self._rebuild()

    @staticmethod
    def renumbered(messages: Iterable[Message], before: int = 0) -> list[Message]:
        """With call ids that depend only on position, so that they are no reason for a miss."""
        numbered, calls, outputs = [], before, before
        for message in messages:
            if message.tool_calls:
                ids = enumerate(message.tool_calls, calls + 1)
                calls += len(message.tool_calls)
                renamed = tuple(replace(it, id=_id(number)) for number, it in ids)
                message = replace(message, tool_calls=renamed)
            elif message.role == "tool":
                outputs += 1
                message = replace(message, tool_call_id=_id(outputs))
            numbered.append(message)
        return numbered

    def _finish(self, record: Record) -> None:
        messages = self.renumbered(record.messages(record.heard), self._calls)
        self._final.append(record)
        self._messages += messages
        self._size += record.size()
        self._calls += sum(len(message.tool_calls) for message in messages)

    def _make_room(self) -> None:
        """Leave out long results, the longest first, and only then the oldest turns."""
        uses = (use for record in self._final for step in record.steps for use in step.uses)
        lengths = [(len(tool_output(use) or ""), use) for use in uses if use.read]
        for length, use in sorted(lengths, key=lambda pair: -pair[0]):
            if self._size > MAX_HISTORY and length > LONG_RESULT:
                use.value = _LEFT_OUT
                self._size -= length - len(_LEFT_OUT)
        while self._size > MAX_HISTORY:
            self._size -= self._final.popleft().size()
        self._rebuild()

    def _rebuild(self) -> None:
        records, self._final, self._messages = self._final, deque(), []
        self._size = self._calls = 0
        for record in records:
            self._finish(record)


def _id(number: int) -> str:
    return f"call{number:05}"  # nine letters and digits, which some servers insist on
