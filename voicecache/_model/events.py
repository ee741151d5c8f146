"""The one hook through which everything observable leaves the library."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger("voicecache")


def log_failure(source: str, error: BaseException, level: int = logging.WARNING) -> None:
    """Log an exception's type and traceback. Its message is left out: it may quote a caller."""
    frames = traceback.walk_tb(error.__traceback__)
    places = (f"\n  {at.f_code.co_filename}:{line} in {at.f_code.co_name}" for at, line in frames)
    logger.log(level, "%s raised %s%s", source, type(error).__name__, "".join(places))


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
            log_failure("the event hook", error)
