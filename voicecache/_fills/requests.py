"""Requests to a voice and to a model, split into the parts that the cause of a miss can name."""

import re
from collections.abc import Mapping
from typing import Any

from voicecache._fills.traces import Request
from voicecache._model.context import Context

_VOICE = re.compile(r"(voice|speaker)(_?(id|name|uuid))?", re.IGNORECASE)
_LANGUAGE = re.compile(r"(target_)?(lang(uage)?(_code)?|locale)", re.IGNORECASE)
_INSTRUCTING = ("system", "developer")


def speech_parts(
    context: Context, text: str, options: Mapping[str, object], **parts: object
) -> Request:
    """`options` are a service's own. Its vendor's names for the voice and language are known."""

    def named(pattern: re.Pattern[str]) -> list[str]:
        return [repr(value) for name, value in options.items() if pattern.fullmatch(name)]

    common = {
        "voice": [context.voice, *named(_VOICE)],
        "locale": [context.locale, *named(_LANGUAGE)],
        "voice_settings": context.voice_settings,
        "policy": context.policy_revision,
    }
    return Request(text, common | parts)


def access_parts(context: Context, revision: object) -> dict[str, object]:
    return {
        "locale": context.locale,
        "policy": context.policy_revision,
        "source": context.source_revision,
        "permissions": sorted(context.permissions),
        "revision": revision,
    }


def model_parts(context: Context, revision: object, request: Any, question: str | None) -> Request:
    """A request with `messages` and `tools` is split. Any other is one part."""
    parts = access_parts(context, revision)
    if not (isinstance(request, dict) and isinstance(request.get("messages"), list)):
        return Request(question or request, parts | {"request": request})
    settings = dict(request)
    messages = [(_role_and_text(it), it) for it in settings.pop("messages")]
    instructions = [text for (role, text), _ in messages if role in _INSTRUCTING]
    history = [it for (role, _), it in messages if role not in _INSTRUCTING]
    parts["tools"] = settings.pop("tools", None)
    parts["settings"] = _less_instructions(settings, instructions)
    parts |= {"instructions": "\n".join(instructions), "history": history}
    return Request(question or history[-1:], parts)


def _role_and_text(message: object) -> tuple[object, str]:
    match message:
        case {"role": role, "content": str(text)} | [role, str(text), *_]:
            return role, text
        case {"role": role, "content": list(parts)}:
            texts = (it.get("text", "") if isinstance(it, dict) else it for it in parts)
            return role, "\n".join(map(str, texts))
    return None, ""


def _less_instructions(settings: object, found: list[str], depth: int = 3) -> object:
    """Some services hold the system prompt among their settings. That is moved to `found`."""
    if depth and isinstance(settings, list):
        return [_less_instructions(it, found, depth - 1) for it in settings]
    if not (depth and isinstance(settings, dict)):
        return settings
    rest = {}
    for name, value in settings.items():
        if name in ("system_instruction", "instructions") and isinstance(value, str):
            found.insert(0, value)
        else:
            rest[name] = _less_instructions(value, found, depth - 1)
    return rest
