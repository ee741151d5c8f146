"""Whether a chat completion is whole and is what its request asked for.

Any other is passed on and not stored, so that a client that tries again reaches the model.
"""

from collections.abc import Mapping
from typing import Any

from voicecache._openai.completions import text_of
from voicecache._openai.events import parsed
from voicecache._openai.thinking import answer_in

#: The finish reasons of a whole reply. The last three come from other servers than OpenAI's.
NATURAL_ENDS = ("stop", "tool_calls", "eos", "eos_token", "stop_sequence")
_MAX_REQUIRED = 64


class ExpectedReply:
    """What a request asks of its reply. It keeps none of the request, which may be large.

    A JSON format is checked only far enough to catch a server that ignored it. A schema is a
    client's input, and its patterns and references are not safe to follow.
    """

    def __init__(self, request: Mapping[str, Any]) -> None:
        self._choices = request.get("n") or 1
        self._audio = bool(request.get("audio"))
        choice = request.get("tool_choice") or request.get("function_call")
        #: Whether the reply must call a tool, or None if the model may choose.
        self._calls: bool | None = choice != "none"
        self._tool = _function_name(choice)
        match choice:
            case None | "auto" | {"allowed_tools": {"mode": "auto"}}:
                self._calls = None
        self._json: type | None = None
        self._required: list[str] = []
        match request.get("response_format"):
            case {"json_schema": {"schema": {"required": list(names)}}}:
                self._json, self._required = dict, [str(it) for it in names[:_MAX_REQUIRED]]
            case {"type": "json_schema"}:
                self._json = object
            case {"type": "json_object"}:
                self._json = dict

    def is_met_by(self, completion: Any) -> bool:
        match completion:
            case {"choices": list(choices)} if not completion.get("error"):
                return len(choices) == self._choices and all(map(self._is_usable, choices))
        return False

    def _is_usable(self, choice: object) -> bool:
        match choice:
            case {"finish_reason": end, "message": dict(message)} if end in NATURAL_ENDS:
                answer = answer_in(text_of(message.get("content")))
            case _:
                return False
        if answer is None or message.get("refusal") or message.get("function_call"):
            return False
        if calls := message.get("tool_calls"):
            allowed = self._calls is not False and isinstance(calls, list)
            return allowed and all(self._tool in (None, _function_name(it)) for it in calls)
        if self._calls or end == "tool_calls":
            return False
        if self._audio or message.get("audio"):
            return _is_lasting_audio(message.get("audio"))
        if self._json is None:
            return bool(answer)
        value: Any = parsed(answer)
        is_json = value is not None and isinstance(value, self._json)
        return is_json and all(name in value for name in self._required)


def _function_name(call: object) -> str | None:
    match call:
        case {"function": {"name": str(name)}}:
            return name
    return None


def _is_lasting_audio(audio: object) -> bool:
    """With `expires_at`, the next request names the audio by an id that the server forgets."""
    return isinstance(audio, dict) and bool(audio.get("data")) and not audio.get("expires_at")
