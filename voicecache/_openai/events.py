"""Server-sent events."""

import json
import math
from typing import Any

from pydantic_core import from_json

from voicecache._model.errors import ProviderError

EVENT_STREAM = "text/event-stream"
LAST_EVENT = b"data: [DONE]\n\n"
#: Stands for the event whose data is `[DONE]`.
END: dict[str, Any] = {}


class EventReader:
    """Takes a stream in chunks of any size. `limit` is the most bytes that one event may hold."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[Any]:
        """The events that this chunk completes: parsed JSON, `END`, or None for anything else."""
        *tails, rest = chunk.split(b"\n")
        events = []
        for tail in tails:
            line = (self._line + tail).removesuffix(b"\r")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data += line[5:] + b"\n"
            elif not line:
                if data := self._data.strip():
                    events.append(END if data == b"[DONE]" else parsed(data))
                self._data.clear()
        self._line += rest
        if len(self._line) + len(self._data) > self._limit:
            raise ProviderError(f"a streamed event is larger than {self._limit} bytes")
        return events


def parsed(text: str | bytes | bytearray) -> Any:
    """The value of a JSON text, or None if it is not one."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return None


def event(chunk: object) -> bytes:
    return f"data: {json.dumps(chunk, separators=(',', ':'), ensure_ascii=False)}\n\n".encode()
