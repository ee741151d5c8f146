"""A turn: the handle that the application awaits, its result, and its state while it runs."""

import asyncio
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from voicecache._conversation.history import Record
from voicecache._conversation.ledger import Ledger
from voicecache._model.context import Context
from voicecache._model.gate import Gate
from voicecache._model.outcomes import Outcome, Sharing, Source
from voicecache._tools.cache import Write, WriteResult


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """Where one part of a turn came from. `kind` is "response", "tool" or "speech"."""

    kind: str
    source: Source
    #: The words of a piece of speech, or the name of a tool.
    text: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnResult:
    """How a turn ended. Submitted text reached the sink; played text was acknowledged by it."""

    outcome: Outcome
    #: A short code that says why, unless the turn completed.
    reason: str
    generated_text: str = field(repr=False)
    submitted_text: str = field(repr=False)
    played_text: str = field(repr=False)
    played_seconds: float
    parts: tuple[Part, ...]
    writes: tuple[WriteResult, ...]
    #: Seconds from the start of the turn to its first frame, if it had one.
    first_audio: float | None
    #: Seconds of waiting before that frame, by phase.
    phases: Mapping[str, float]
    #: What a provider or the sink raised.
    error: BaseException | None = field(default=None, repr=False)


class Turn:
    """Await it for the `TurnResult`. Cancelling that wait does not stop the turn."""

    def __init__(self, result: asyncio.Future[TurnResult], parts: list[Part]) -> None:
        self._result = result
        self._parts = parts

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts so far. A piece of speech is listed when it is next to play, not when heard."""
        return tuple(self._parts)

    @property
    def done(self) -> bool:
        return self._result.done()

    def __await__(self) -> Generator[Any, None, TurnResult]:
        return asyncio.shield(self._result).__await__()


@dataclass(slots=True, kw_only=True, eq=False, repr=False, weakref_slot=True)
class Run:
    """Everything about a turn in progress. It is dropped when the turn ends."""

    number: int
    generation: int
    context: Context
    sharing: Sharing
    record: Record
    ledger: Ledger
    started: float
    result: asyncio.Future[TurnResult]
    gate: Gate = field(init=False)
    task: asyncio.Task[None] | None = None
    #: Set when the turn is next in line, and when it is first.
    may_prepare: asyncio.Event = field(default_factory=asyncio.Event)
    may_play: asyncio.Event = field(default_factory=asyncio.Event)
    parts: list[Part] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    #: The earliest expiry of what the reply was made from.
    expires: float = math.inf
    first_audio: float | None = None
    phases: Mapping[str, float] | None = None
    #: The model knew the outcome of every write, and then gave a whole reply with words in it.
    reports: bool = False
    ended: bool = False
    #: Each stops watching a context that no later turn uses.
    unwatch: list[Callable[[], None]] = field(default_factory=list)
