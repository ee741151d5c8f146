"""A turn: the handle that the application awaits, its result, and its state while it runs."""

import asyncio
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from voicecache._call.ahead.report import AheadReport
from voicecache._call.reply import Part, Reply
from voicecache._conversation.history import Record
from voicecache._conversation.ledger import Ledger
from voicecache._model.outcomes import Outcome
from voicecache._tools.cache import WriteResult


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
    #: What was prepared for it.
    ahead: AheadReport = field(default_factory=AheadReport)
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
    """The playback of a turn in progress. It is dropped when the turn ends."""

    number: int
    reply: Reply = field(init=False)
    record: Record
    ledger: Ledger
    started: float
    result: asyncio.Future[TurnResult]
    task: asyncio.Task[None] | None = None
    #: Set when the turn is next in line, and when it is first.
    may_prepare: asyncio.Event = field(default_factory=asyncio.Event)
    may_play: asyncio.Event = field(default_factory=asyncio.Event)
    first_audio: float | None = None
    phases: Mapping[str, float] | None = None
    ended: bool = False
