"""The one hook through which everything observable leaves the library."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger("voicecache")


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened. It never holds a tenant, a subject, text or a secret.

    docs/observability.md lists the names, and the fields that each one fills.
    """

    name: str
    kind: str = ""
    outcome: str = ""
    reason: str = ""
    seconds: float = 0.0
    amount: int = 0
    #: The start of a key's digest, to match a read with the write that it saw.
    entry: str = ""
    #: The policy revision of the reader.
    revision: str = ""
    #: A number that the events of one turn share.
    turn: int = 0


class Events:
    """Calls the application's hook, which may fail without harming a call."""

    def __init__(self, hook: Callable[[Event], None] | None) -> None:
        self._hook = hook
        #: Whether anything listens. A hot path checks this before it builds an event.
        self.wanted = hook is not None

    def emit(self, name: str, **fields: Any) -> None:
        if self._hook is None:
            return
        try:
            self._hook(Event(name=name, **fields))
        except Exception as error:
            logger.warning("the event hook raised %s", type(error).__name__)
