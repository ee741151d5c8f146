"""One call as chat messages, however its export orders and splits them.

In a chat, a model step is one message with its words and its tool calls, and their results come
next. Platforms log each of those apart and by the clock, so speech can stand between them.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from voicecache._measure.transcripts.fields import Fields
from voicecache._measure.transcripts.speakers import Role, Speakers
from voicecache._model.context import MAX_NAME
from voicecache._model.errors import InputError
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Message, ToolCall

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedCall:
    """One call. Without a subject in the file, the call is its own subject."""

    id: str = field(repr=False)
    subject: str = field(repr=False)
    tenant: str = field(default="", repr=False)
    messages: tuple[Message, ...]

    @property
    def replies(self) -> list[str]:
        """What the agent said: one text for each of its turns."""
        return [it.content for it in self.messages if it.role == "assistant" and it.content]


class ToolResult(NamedTuple):
    """It answers the call with this id, or else the step's first open call of this name."""

    value: object
    id: object = None
    name: object = None


Part = str | ToolCall | ToolResult


def tool_call(name: object, arguments: object, id: object = None) -> ToolCall:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
        raise InputError("a tool call needs a name")
    return ToolCall(name=name, arguments=_as_text(arguments or {}), id=str(id or ""))


def _joined(content: object) -> object:
    """The text of a result that is a list of text blocks. Any other is itself."""
    if isinstance(content, list) and content:
        blocks = [Fields(it) for it in content]
        if all(list(it.written) == ["text"] or it.text("type").endswith("text") for it in blocks):
            return "\n".join(it.text("text") for it in blocks)
    return content


def checked(role: Role, text: str) -> str:
    if role == "assistant" and len(text) > MAX_TEXT:
        raise InputError(f"the agent's text is longer than {MAX_TEXT:,} characters")
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError("the text holds half of a surrogate pair")
    return text.strip()


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(slots=True)
class _Exchange:
    call: ToolCall
    result: str | None = None


@dataclass(slots=True)
class _Entry:
    role: Role
    text: str = ""
    tools: list[_Exchange] = field(default_factory=list)
    answered: bool = False
    #: Its tool calls were logged apart, so its words may yet follow them.
    in_pieces: bool = False


class Transcript:
    """`record` is the call's own object, and `warn` is told of whatever is left out."""

    def __init__(self, record: Fields, speakers: Speakers, warn: Callable[[str], None]) -> None:
        self.record = record
        self.speakers = speakers
        self.warn = warn
        #: Tool calls and results so far.
        self.tool_parts = 0
        self._entries: list[_Entry] = []
        self._by_id: dict[str, _Exchange] = {}
        self._early_results: set[str] = set()
        self._step: _Entry | None = None
        self._open: dict[object, deque[_Exchange]] = {}

    def say(self, speaker: object, *parts: Part) -> None:
        self.add(self.speakers.role(speaker), parts)

    def add(self, role: Role, parts: Iterable[Part]) -> None:
        """A whole message. A result in the middle of it ends one step and begins the next."""
        texts: list[str] = []
        calls: list[ToolCall] = []
        has_results = False
        for part in parts:
            if isinstance(part, str):
                texts.append(part)
            elif isinstance(part, ToolCall):
                calls.append(part)
            else:
                if any(texts) or calls:
                    self._message(role, texts, calls)
                self.answer(part)
                texts, calls, has_results = [], [], True
        if any(texts) or calls or not has_results:
            self._message(role, texts, calls)

    def propose(self, call: ToolCall) -> None:
        """A tool call that is logged apart belongs to the step that the agent is in."""
        step = self._unfinished_step()
        if step is None:
            self._entries.append(step := _Entry("assistant"))
        step.in_pieces = True
        self._propose(step, call)

    def answer(self, result: ToolResult) -> None:
        self.tool_parts += 1
        id = str(result.id or "")
        text = "" if result.value is None else _as_text(_joined(result.value))
        exchange = self._by_id.pop(id, None)
        if exchange is None or exchange.result is not None:
            exchange = self._first_open(result.name) or self._first_open(None)
        if exchange is None:
            self.warn("a tool's result has no call before it, so that tool call is not counted")
            self._early_results.add(id)
            self._entries.append(_Entry("tool", checked("tool", text)))
            return
        exchange.result = checked("tool", text)
        if self._step is not None:
            self._step.answered = True

    def messages(self) -> tuple[Message, ...]:
        messages = []
        for entry in self._entries:
            calls = tuple(it.call for it in entry.tools)
            messages.append(Message(role=entry.role, content=entry.text, tool_calls=calls))
            for it in entry.tools:
                if it.result is not None:
                    messages.append(
                        Message(role="tool", content=it.result, tool_call_id=it.call.id)
                    )
        return tuple(messages)

    def _message(self, role: Role, texts: list[str], calls: list[ToolCall]) -> None:
        text = checked(role, "\n".join(filter(None, texts)))
        if role == "tool":
            self.answer(ToolResult(text))
            return
        step = self._unfinished_step() if role == "assistant" else None
        if step is not None and step.in_pieces and not step.text:
            step.text = text
        else:
            self._entries.append(step := _Entry(role, text))
        for call in calls:
            self._propose(step, call)

    def _unfinished_step(self) -> _Entry | None:
        last = self._entries[-1] if self._entries else None
        return last if last and last.role == "assistant" and not last.answered else None

    def _propose(self, step: _Entry, call: ToolCall) -> None:
        if call.id and call.id in self._early_results:
            raise InputError("a tool call comes after its result; export the oldest message first")
        if step is not self._step:
            self._step, self._open = step, {}
        self.tool_parts += 1
        step.tools.append(exchange := _Exchange(call))
        if call.id:
            self._by_id[call.id] = exchange
        for name in (call.name, None):
            self._open.setdefault(name, deque()).append(exchange)

    def _first_open(self, name: object) -> _Exchange | None:
        waiting = self._open.get(name if isinstance(name, str) else None)
        while waiting and waiting[0].result is not None:
            waiting.popleft()
        return waiting[0] if waiting else None
