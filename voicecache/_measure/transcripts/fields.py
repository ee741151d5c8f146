"""JSON objects whose field names may be spelled as a wire, an SDK or a person spells them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from voicecache._model.errors import InputError

_NAME = re.compile(r"[A-Za-z_][A-Za-z_.-]{0,39}")


@lru_cache(4096)
def letters(name: str) -> str:
    """The same for `toolCalls`, `tool_calls` and `Tool Calls`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


class Fields:
    """A field that is null counts as missing, since SDKs write out every field that is not set."""

    __slots__ = ("_values", "written")

    def __init__(self, value: object) -> None:
        self.written: Mapping[str, Any] = value if isinstance(value, dict) else {}
        self._values = {letters(name): it for name, it in self.written.items() if it is not None}

    def __contains__(self, name: str) -> bool:
        return letters(name) in self._values

    def get(self, *paths: str) -> Any:
        """The value at the first path that has one, such as `customer.number`."""
        for path in paths:
            name, _, rest = path.partition(".")
            value = self._values.get(letters(name))
            if rest and value is not None:
                value = Fields(value).get(rest)
            if value is not None:
                return value
        return None

    def text(self, *paths: str) -> str:
        return next((it for it in map(self.get, paths) if it and isinstance(it, str)), "")

    def each(self, name: str) -> list["Fields"]:
        values = self.get(name) or []
        if not isinstance(values, list):
            raise InputError(f'"{name}" must be a list')
        return [Fields(it) for it in values]


def shown(names: Iterable[str]) -> str:
    """Names of fields or types, for a message. One that may be a number or a sentence is not."""
    return ", ".join([f'"{it}"' for it in names if _NAME.fullmatch(it)][:8]) or "other names"


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
