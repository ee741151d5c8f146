"""Server-sent events, read from chunks that are passing through."""

from typing import Any

from pydantic_core import from_json

#: Stands for the event whose data is `[DONE]`.
END: dict[str, Any] = {}


class EventReader:
    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Any]:
        """The events that this chunk completes: parsed JSON, `END`, or None for anything else."""
        *lines, rest = chunk.split(b"\n")
        events = []
        for tail in lines:
            line = b"".join([*self._line, tail]).removesuffix(b"\r")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif not line and self._data:
                events.append(_parsed(b"\n".join(self._data)))
                self._data.clear()
        self._line.append(rest)
        return events


def _parsed(data: bytes) -> Any:
    if data == b"[DONE]":
        return END
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        return None
