"""The shapes of export that are read, and which of them a call or a message has."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

from voicecache._measure.transcripts import labelled_text
from voicecache._measure.transcripts.fields import Fields, letters, shown
from voicecache._measure.transcripts.json_values import parsed
from voicecache._measure.transcripts.names import Names
from voicecache._measure.transcripts.shapes import (
    anthropic,
    bedrock,
    bland,
    chat,
    connect,
    content,
    elevenlabs,
    gemini,
    items,
    pipecat,
    retell,
    schema_guided,
    sharegpt,
    taskmaster,
    ultravox,
    vapi,
)
from voicecache._measure.transcripts.speakers import Speakers
from voicecache._measure.transcripts.transcript import Transcript
from voicecache._model.errors import InputError

#: Chat is last, since the others' messages would pass for its own.
SHAPES = tuple(
    it.SHAPE
    for it in (
        *(vapi, retell, elevenlabs, bland, ultravox, connect, pipecat, items),
        *(anthropic, gemini, bedrock, sharegpt, schema_guided, taskmaster, chat),
    )
)
READ = (
    f"These are read: {', '.join(it.name for it in SHAPES)}, "
    'lines that begin with "Agent:" and "User:", and CSV of call, speaker and text'
)
_LISTS = tuple(dict.fromkeys(path for shape in SHAPES for path in shape.lists))
_PROMPTS = ("system", "system prompt", "system instruction", "config.system instruction")
_TOOL_FIELD = re.compile("(tool|function)(call|use|invocation|result)s?|apis")


class Found(NamedTuple):
    """A call's messages, unless it has no finished transcript, and its platform's names for it."""

    messages: list[Any] | None
    names: Names | None


def call_in(record: Fields, speakers: Speakers) -> Found | None:
    """None if the record is not a call."""
    if not record.written:
        return None
    names = None
    for shape in SHAPES:
        if (names := shape.identify(record)) is not None:
            if shape.is_partial(record):
                return Found(None, names)
            break
    # Plain text has no tool calls, so it is read only where there is no list.
    texts, empty = [], False
    own = record.get("messages")
    for path in ("messages",) if own and names is None else _LISTS:
        value = record.get(path) if isinstance(path, str) else path(record)
        if isinstance(value, str):
            texts.append(value)
        elif value == []:
            empty = True
        elif isinstance(value, list) and (
            are_messages(value) or (value is own and not is_call(value[0], speakers))
        ):
            return Found(value, names)
    for text in texts:
        if messages := in_text(text, speakers):
            return Found(messages, names)
    if own == [] and names is None:
        return Found([], None)
    is_empty = names is not None or (empty and _is_flat(record))
    return Found(None, names) if is_empty and not is_message(record) else None


def _is_flat(record: Fields) -> bool:
    """An empty list does not make an empty call of what may hold other calls."""
    lists = (it for it in record.written.values() if isinstance(it, list) and it)
    return not any(isinstance(it[0], dict) for it in lists)


def is_call(value: object, speakers: Speakers) -> bool:
    return call_in(Fields(value), speakers) is not None


def is_message(item: Fields) -> bool:
    return bool(item.written) and any(shape.matches(item) for shape in SHAPES)


def are_messages(value: object) -> bool:
    """A list may begin with an event of an unknown kind, so a few are looked at."""
    return isinstance(value, list) and any(is_message(Fields(it)) for it in value[:5])


def in_text(text: str, speakers: Speakers) -> list[Any] | None:
    """Messages in a cell or a string: JSON, as databases export it, or labelled lines."""
    if text.startswith("["):
        with suppress(InputError):
            return value if are_messages(value := parsed(text)) else None
    return labelled_text.turns(text, speakers) or None


def read(messages: Sequence[object], transcript: Transcript) -> None:
    """A message is an object in any shape, or a pair of role and text."""
    record = transcript.record
    if prompt := content.prompt(record.get(*_PROMPTS)):
        transcript.add("system", [prompt])
    for number, message in enumerate(messages, 1):
        try:
            if isinstance(message, tuple):
                transcript.add(message[0], message[1:])
            elif _is_plain(message):
                transcript.say(message["role"], message["content"])
            else:
                _read(Fields(message), transcript)
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    if not transcript.tool_parts:
        _warn_of_tools(record, transcript)
    if record.get("object") == "list" and "first_id" in record:
        transcript.warn("OpenAI lists items newest first, unless you fetched them with order=asc")
    for name in retell.OTHER_TOOL_CALLS:
        if record.get(name):
            transcript.warn(f'tool calls under "{name}" are not counted')


def _read(message: Fields, transcript: Transcript) -> None:
    if not message.written:
        raise InputError('expected an object with "role" and "content"')
    before = transcript.tool_parts
    if shape := next((it for it in SHAPES if it.matches(message)), None):
        shape.read(message, transcript)
    elif message.get(*chat.SPEAKER_FIELDS, "parts") is not None:
        chat.SHAPE.read(message, transcript)
    elif kind := message.text("type"):
        transcript.warn(f"items of the type {shown([kind])} are left out")
    else:
        raise InputError(f"the speaker's role is missing. Found {shown(message.written)}. {READ}")
    if transcript.tool_parts == before:
        _warn_of_tools(message, transcript)


def _is_plain(message: object) -> TypeGuard[dict[str, str]]:
    """Most messages are just a role and a text, and need not be shown to every shape."""
    return (
        isinstance(message, dict)
        and len(message) == 2
        and message.get("role") in ("user", "assistant")
        and isinstance(message.get("content"), str)
    )


def _warn_of_tools(fields: Fields, transcript: Transcript) -> None:
    for name, value in fields.written.items():
        if value and _TOOL_FIELD.fullmatch(letters(name)):
            transcript.warn(
                f"tool calls under {shown([name])} are in an unknown form, and not counted"
            )
