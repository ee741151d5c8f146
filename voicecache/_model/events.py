"""The one hook through which everything observable leaves the library."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from voicecache._model.outcomes import Source
from voicecache._model.tally import INSTANT, REUSED, Tally

logger = logging.getLogger("voicecache")

_HIT = Source.HIT
_MAX_TENANTS = 4096


def log_failure(source: str, error: BaseException, level: int = logging.WARNING) -> None:
    """Log an exception's type and traceback. Its message is left out: it may quote a caller."""
    frames = traceback.walk_tb(error.__traceback__)
    places = (f"\n  {at.f_code.co_filename}:{line} in {at.f_code.co_name}" for at, line in frames)
    logger.log(level, "%s raised %s%s", source, type(error).__name__, "".join(places))


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened. It never holds a subject, text or a secret.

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
    #: Why a value was not in the cache: a `Cause`, and a few words on it for people.
    cause: str = ""
    detail: str = ""
    money: float = 0.0
    # These stay out of `repr`, so that a program that logs its events does not log its customers.
    tenant: str = field(default="", repr=False)
    call: str = field(default="", repr=False)


#: Hears one call's events, each with the words that it concerns. No hook is given those.
Listener = Callable[[Event, str], None]


class Events:
    """Calls the application's hook, which may fail without harming a call, and counts savings.

    A cache has one for itself, and `of` gives those of a tenant or a call.
    """

    __slots__ = ("_hook", "_listeners", "_tenants", "call", "tally", "tenant", "wanted")

    def __init__(
        self,
        hook: Callable[[Event], None] | None,
        tally: Tally | None = None,
        tenant: str = "",
        call: str = "",
    ) -> None:
        self._hook = hook
        self._listeners: tuple[Listener, ...] = ()
        self._tenants: dict[str, Events] = {}
        self.tally = tally
        self.tenant = tenant
        self.call = call
        #: Whether anything listens. A hot path checks this before it builds an event.
        self.wanted = hook is not None

    def of(self, tenant: str, call: str = "") -> "Events":
        if call:
            return Events(self._hook, self.tally, tenant, call)
        if (known := self._tenants.get(tenant)) is None:  # a hit's gate should not make one
            if len(self._tenants) >= _MAX_TENANTS:
                self._tenants.clear()
            known = self._tenants[tenant] = Events(self._hook, self.tally, tenant)
        return known

    def listen(self, listener: Listener) -> None:
        self._listeners, self.wanted = (*self._listeners, listener), True

    def emit(self, name: str, text: str = "", **fields: Any) -> None:
        if not self.wanted:
            return
        event = Event(name=name, tenant=self.tenant, call=self.call, **fields)
        try:
            for listener in self._listeners:
                listener(event, text)
            if self._hook is not None:
                self._hook(event)
        except Exception as error:
            log_failure("the event hook", error)

    def note(self, name: str, text: str = "") -> None:
        """Something that only the call's own listeners hear of."""
        for listener in self._listeners:
            listener(Event(name=name, tenant=self.tenant, call=self.call), text)

    def count(self, measure: str, kind: str, amount: float = 1) -> None:
        if self.tally is not None and amount:
            self.tally.today(self.tenant)[measure, kind] += amount

    def used(
        self, kind: str, source: Source, amount: int, text: str = "", *, awaited: bool = True
    ) -> None:
        """A value was taken. One that was not `awaited` came while other audio was playing."""
        if self.tally is not None:
            counts = self.tally.today(self.tenant)
            if source is _HIT or source in REUSED:  # an enum is slow to hash
                counts["saved", kind] += amount
            if awaited and (source is _HIT or source in INSTANT):
                counts["spared", kind] += 1
        if self.wanted:
            self.emit("use", text, kind=kind, outcome=source, amount=amount)


SILENT = Events(None)
