"""The Responses API. Its requests and replies are put in chat's terms, so chat's rules apply."""

from collections.abc import Iterator, Mapping
from typing import Any

from voicecache._model.errors import ProviderError
from voicecache._openai.events import event

Json = dict[str, Any]

#: How long OpenAI keeps a response for `previous_response_id`, at the least.
RETENTION = 30 * 86400.0
_STATE = ("previous_response_id", "conversation", "prompt", "background")
#: The vendor runs every other kind of tool itself, on data that is not in the request.
_CLIENT_TOOLS = ("function", "custom", "namespace")
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def is_self_contained(request: Mapping[str, Any]) -> bool:
    """Whether the reply depends on nothing that the vendor keeps or runs."""
    return (
        not any(map(request.get, _STATE))
        and all(tool.get("type") in _CLIENT_TOOLS for tool in request.get("tools") or ())
        and all(map(_holds_its_content, input_items(request)))
    )


def input_items(request: Mapping[str, Any]) -> list[Json]:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _holds_its_content(item: Json) -> bool:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind in ("reasoning", "compaction"):
        return bool(item.get("encrypted_content") or item.get("content"))
    parts = item.get("output" if kind in _RESULTS else "content")
    if isinstance(parts, list) and any(isinstance(it, dict) and it.get("file_id") for it in parts):
        return False
    return kind in ("message", *_CALLS, *_RESULTS)


def as_chat_request(request: Mapping[str, Any]) -> Json:
    """What a request asks of its reply, for `ExpectedReply`."""
    choice, format = request.get("tool_choice"), (request.get("text") or {}).get("format")
    match choice:
        case {"type": "function"}:
            choice = {"function": choice}
        case {"type": "allowed_tools"}:
            choice = {"allowed_tools": choice}
    if isinstance(format, dict):
        format = {"type": format.get("type"), "json_schema": format}
    return {"tool_choice": choice, "response_format": format}


def as_completion(response: Any) -> Json | None:
    """A response as a chat completion. None unless it is complete, and all of it is understood."""
    match response:
        case {"status": "completed", "output": list(items)}:
            texts, calls = [], []
        case _:
            return None
    for item in items:
        match item:
            case {"status": "in_progress" | "incomplete"}:
                return None
            case {"type": "message", "content": list(parts)} if _are_texts(parts, "output_text"):
                if item.get("phase") != "commentary":
                    texts += [part["text"] for part in parts]
            case {"type": "function_call", "name": str(name), "arguments": str(arguments)}:
                name = f"{item['namespace']}.{name}" if item.get("namespace") else name
                calls.append({"function": {"name": name, "arguments": arguments}})
            case {"type": "reasoning"} if _are_texts(item.get("content") or [], "reasoning_text"):
                pass
            case _:
                return None
        if not _are_texts(item.get("summary") or [], "summary_text"):
            return None
    choice = {"finish_reason": "stop", "message": {"content": "".join(texts), "tool_calls": calls}}
    return {"choices": [choice], "error": response.get("error")}


def _are_texts(parts: object, kind: str) -> bool:
    return isinstance(parts, list) and all(
        isinstance(it, dict) and it.get("type") == kind and isinstance(it.get("text"), str)
        for it in parts
    )


class ResponseAssembly:
    """Follows a stream to its last event, which holds the whole response."""

    def __init__(self) -> None:
        self.ended = False
        self._failed = False
        self._response: Any = None

    def add(self, chunk: Any) -> None:
        if not isinstance(chunk, dict) or chunk.get("type") == "error" or chunk.get("error"):
            self._failed = True
        elif chunk.get("type") in _LAST_EVENTS and not self.ended:
            self.ended, self._response = True, chunk.get("response")

    def response(self) -> Any:
        """None if the stream reported an error. Raises `ProviderError` if it just stopped."""
        if not (self.ended or self._failed):
            raise ProviderError("the model's stream ended before its reply did")
        return None if self._failed else self._response


def as_events(response: Json) -> bytes:
    """A response that `as_completion` accepts as a stream, with each text in one delta."""
    return b"".join(
        f"event: response.{name}\n".encode()
        + event({"type": f"response.{name}", "sequence_number": number, **fields})
        for number, (name, fields) in enumerate(_events(response))
    )


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
    begun.pop("completed_at", None)
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        lists: Json = {name: [] for name in ("content", "summary") if item.get(name)}
        blank = lists | ({"arguments": ""} if item["type"] == "function_call" else {})
        place = {"output_index": index}
        yield "output_item.added", place | {"item": item | blank | {"status": "in_progress"}}
        for name, fields in _item_events(item):
            yield name, place | {"item_id": item.get("id")} | fields
        yield "output_item.done", place | {"item": item}
    yield "completed", {"response": response}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
        return
    content = "output_text" if item["type"] == "message" else "reasoning_text"
    for field, part_name, text_name in (
        ("summary", "reasoning_summary_part", "reasoning_summary_text"),
        ("content", "content_part", content),
    ):
        for index, part in enumerate(item.get(field) or ()):
            place: Json = {f"{field}_index": index}
            scored = {"logprobs": part.get("logprobs") or []} if text_name == "output_text" else {}
            yield f"{part_name}.added", place | {"part": part | {"text": ""}}
            yield f"{text_name}.delta", place | scored | {"delta": part["text"]}
            yield f"{text_name}.done", place | scored | {"text": part["text"]}
            yield f"{part_name}.done", place | {"part": part}
