"""What a plugin is set to, as plain JSON for a key.

LiveKit has no public way to ask a plugin for its voice or its temperature. Its plugins keep them
in `_opts`, which is the one private name read here. Where it is absent, nothing is guessed.
"""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

from livekit.agents import NotGiven, llm, tokenize, tts
from pydantic import BaseModel

from voicecache import InputError

Options = Callable[[], Mapping[str, object]]

_CREDENTIALS = {"api_key", "api_secret", "api_token", "access_token", "auth_token"}
_OPERATIONAL = {
    "conn_options",
    "metadata",
    "prompt_cache_key",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
}


class Unreadable(InputError):
    """A plugin's options cannot be put into a key."""


def describe(plugin: tts.TTS[Any] | llm.LLM[Any], options: Options | None) -> dict[str, Any]:
    """The plugin and its options as they are now."""
    held = getattr(plugin, "_opts", None) if options is None else options()
    fields = None if held is None else plain(held)
    if not isinstance(fields, dict):
        raise Unreadable("its options cannot be read; pass options=, a function that returns them")
    if options is None:
        fields = {name: it for name, it in fields.items() if name not in _OPERATIONAL}
    return {"plugin": [plugin.label, plugin.provider, plugin.model], "options": fields}


def plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, NotGiven | tokenize.SentenceTokenizer | tokenize.WordTokenizer):
        return {"type": type(value).__name__}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(name): plain(it) for name, it in value.items() if name not in _CREDENTIALS}
    # A repr could leave out what makes two voices differ.
    raise Unreadable(
        f"one of its options is a {type(value).__name__}; "
        "pass options=, a function that returns them as plain data"
    )
