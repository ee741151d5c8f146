"""Recorded calls, from chat JSONL or from a CSV export of call, speaker and text.

Fields and columns that are not needed are ignored, as exports carry many. No message repeats
what a file holds: it names the line.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from voicecache._io.tables import read_lines, read_table
from voicecache._model.context import MAX_NAME
from voicecache._model.errors import InputError
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import Message, ToolCall

Role = Literal["system", "user", "assistant", "tool"]

#: The size of one call: a line of JSONL, or its rows of a table. JSONL may have any number.
MAX_LINE = 16 * 2**20

_SPEAKERS: dict[Role, Sequence[str]] = {
    "assistant": (
        *("assistant", "agent", "bot", "ai", "model", "ivr", "operator"),
        *("chatbot", "voicebot", "aiagent", "aiassistant", "voiceagent", "virtualagent"),
    ),
    "user": ("user", "caller", "customer", "client", "human", "patient", "guest", "enduser"),
    "system": ("system", "developer"),
    "tool": ("tool", "function"),
}
_ROLES = {name: role for role, names in _SPEAKERS.items() for name in names}
_COLUMNS = {
    "call": ("call id", "call sid", "conversation", "conversation id", "session", "session id"),
    "speaker": ("role", "from", "who", "party", "participant", "sender", "author"),
    "text": ("content", "utterance", "message", "transcript"),
    "subject": ("subject id", "caller id", "customer id", "user id", "account id"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedCall:
    """One call. Without a subject in the file, the call is its own subject."""

    id: str = field(repr=False)
    subject: str = field(repr=False)
    messages: tuple[Message, ...]

    @property
    def replies(self) -> list[str]:
        """What the agent said: one text for each of its turns."""
        return [it.content for it in self.messages if it.role == "assistant" and it.content]


def read_calls(path: Path, *, agent: str | None = None) -> Iterator[RecordedCall]:
    """The calls of a file, in its order. JSONL is read a line at a time.

    `agent` is the speaker who is the agent, for a file that has names in place of roles.
    """
    speakers = _Speakers(agent)
    spoke = False
    for call in (_chat_calls if _is_chat(path) else _table_calls)(path, speakers):
        spoke = spoke or bool(call.replies)
        yield call
    if not spoke:
        hint = "" if agent is None else "; check the name given with --agent"
        raise InputError(f"{path}: no call in which the agent says anything{hint}")


class _Speakers:
    def __init__(self, agent: str | None) -> None:
        self._agent = None if agent is None else _letters(agent)

    def role(self, speaker: object) -> Role:
        if not isinstance(speaker, str) or not speaker.strip():
            raise InputError("the speaker's role is missing")
        name = speaker if speaker in _ROLES else _letters(speaker)
        if name == self._agent:
            return "assistant"
        role = _ROLES.get(name)
        if self._agent is not None:
            return "user" if role is None or role == "assistant" else role
        if role is None:
            raise InputError(
                "the speaker is not agent, assistant, bot, caller, customer or user; "
                "name the agent with --agent"
            )
        return role


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    for number, line in enumerate(read_lines(path, MAX_LINE), 1):
        if line := line.strip():
            yield number, line


def _is_chat(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".tsv"):
        return False
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or not path.is_file():
        return True  # a pipe cannot be read twice
    return next((line.startswith(("{", "[")) for _, line in _lines(path)), True)


def _chat_calls(path: Path, speakers: _Speakers) -> Iterator[RecordedCall]:
    for number, line in _lines(path):
        try:
            call = _chat_call(_parsed(line), f"line {number}", speakers)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        yield call


def _parsed(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"not JSON ({cause}); write one whole call on each line") from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or a number is too long") from None
    if not isinstance(record, dict):
        raise InputError('expected an object with "messages"; write one call on each line')
    return {_letters(name): value for name, value in record.items()}


def _chat_call(record: dict[str, Any], place: str, speakers: _Speakers) -> RecordedCall:
    if not isinstance(record.get("messages"), list):
        raise InputError('"messages" must be a list of chat messages')
    messages = []
    for number, item in enumerate(record["messages"], 1):
        try:
            messages.append(_chat_message(item, speakers))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    call = _identifier("call", _field(record, "call")) or place
    subject = _identifier("subject", _field(record, "subject"))
    return RecordedCall(id=call, subject=subject or call, messages=tuple(messages))


def _field(record: dict[str, Any], name: str) -> object:
    """A field under any heading that its column may have."""
    values = (record.get(it.replace(" ", "")) for it in (name, *_COLUMNS[name]))
    return next((value for value in values if value is not None), None)


def _identifier(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError(f'"{name}" must be a string or a whole number')
    text = "" if value is None else str(value).strip()
    if len(text) > MAX_NAME:
        raise InputError(f'"{name}" is longer than {MAX_NAME} characters')
    return text


def _chat_message(item: object, speakers: _Speakers) -> Message:
    if not isinstance(item, dict):
        raise InputError('expected an object with "role" and "content"')
    role = speakers.role(item.get("role"))
    proposals = item.get("tool_calls") or []
    if not isinstance(proposals, list):
        raise InputError('"tool_calls" must be a list')
    if "content" not in item and not proposals:
        raise InputError('"content" is missing')
    return Message(
        role=role,
        content=_checked(role, _content(item.get("content"))),
        tool_calls=tuple(map(_tool_call, proposals)),
        tool_call_id=str(item.get("tool_call_id") or ""),
    )


def _content(content: object) -> str:
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        texts = [part.get("text", "") for part in content]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(filter(None, texts))
    raise InputError('"content" must be a string, null or a list of text parts')


def _checked(role: Role, text: str) -> str:
    if role == "assistant" and len(text) > MAX_TEXT:
        raise InputError(f"the agent's text is longer than {MAX_TEXT:,} characters")
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError("the text holds half of a surrogate pair")
    return text.strip()


def _tool_call(item: object) -> ToolCall:
    function = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(item, dict) or not isinstance(function, dict):
        raise InputError("a tool call must be an object")
    name, arguments = function.get("name"), function.get("arguments") or "{}"
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
        raise InputError("a tool call needs a name")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(name=name, arguments=text, id=str(item.get("id") or ""))


def _table_calls(path: Path, speakers: _Speakers) -> Iterator[RecordedCall]:
    """Rows of different calls may be mixed, and a call may be named on its first row only."""
    # Roles and texts, each followed by a NUL, which no file holds. Objects take far more room.
    calls: dict[str, bytearray] = {}
    subjects: dict[str, str] = {}
    call, has_agent = "", False
    for number, row in read_table(path, _COLUMNS, optional=["subject"]):
        if not row["speaker"] and not row["text"]:
            continue
        try:
            call = _identifier("call", unicodedata.normalize("NFKC", row["call"])) or call
            if not call:
                raise InputError("the call is missing")
            role = speakers.role(row["speaker"])
            said = calls.setdefault(call, bytearray())
            said += f"{role}\0{_checked('assistant', row['text'])}\0".encode()
            if len(said) > MAX_LINE:
                raise InputError(f"this call is larger than {MAX_LINE:,} bytes")
            subject = _identifier("subject", row["subject"])
            if subject and subjects.setdefault(call, subject) != subject:
                raise InputError("an earlier row gives this call another subject")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        has_agent = has_agent or role == "assistant"
    for call in list(calls):
        cells = calls.pop(call).decode().split("\0")
        rows = zip(map(_ROLES.__getitem__, cells[:-1:2]), cells[1::2], strict=True)
        # Where "system" is the only one who talks to the user, it is the agent and not a prompt.
        messages = tuple(
            Message(role="assistant" if role == "system" and not has_agent else role, content=text)
            for role, text in rows
        )
        yield RecordedCall(id=call, subject=subjects.get(call, call), messages=messages)
