"""The live checks that stand between a candidate and the caller."""

import asyncio
import math
from collections.abc import Callable

from voicecache._model.context import Context, checked_context
from voicecache._model.errors import Refused
from voicecache._model.events import Events, log_failure
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Outcome, Verdict
from voicecache.ports import Authority

REFRESH_TIMEOUT = 5.0


class Gate:
    """The checks of one turn: generation, then authority, then age. See `VoiceCache.gate`.

    A passed check is worth nothing after the next `await`. Act on it at once.
    """

    __slots__ = (
        "_authority",
        "_clock",
        "_context",
        "_current",
        "_events",
        "_lineage",
        "_phases",
        "_refused",
    )

    def __init__(
        self,
        context: Context,
        authority: Authority,
        current: Callable[[], bool],
        clock: Callable[[], float],
        events: Events,
    ) -> None:
        self._context = checked_context(context)
        self._authority = authority
        self._current = current
        self._clock = clock
        self._events = events
        self._refused = False
        self._lineage = Lineage()
        #: Seconds that the turn has spent waiting, by phase.
        self._phases: dict[str, float] = {}

    def allows(self, action: str = "speak", *, expires: float = math.inf) -> bool:
        """Check without waiting. Raises `Refused`; false means that `admit` must find out."""
        if not self._current():
            raise self._refusal(Outcome.INTERRUPTED, "superseded")
        try:
            verdict = self._authority.check(self._context, action)
        except Exception as error:
            log_failure("the authority", error)
            raise self._refusal(Outcome.DENIED, "authority_failed") from None
        if verdict is Verdict.UNKNOWN:
            return False
        if verdict is not Verdict.ALLOWED:
            reason = verdict.value if isinstance(verdict, Verdict) else "authority_failed"
            raise self._refusal(Outcome.DENIED, reason)
        if expires != math.inf and self._clock() >= expires:
            raise self._refusal(Outcome.EXPIRED, "too_old")
        return True

    async def admit(self, action: str = "speak", *, expires: float = math.inf) -> None:
        """Return straight from a passed check, after at most one refresh, or raise `Refused`."""
        if self.allows(action, expires=expires):
            return
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            async with asyncio.timeout(REFRESH_TIMEOUT):
                await self._authority.refresh(self._context, action)
        except Exception as error:
            log_failure("the authority's refresh", error)
        self._spend("authority", loop.time() - started)
        if not self.allows(action, expires=expires):
            raise self._refusal(Outcome.DENIED, Verdict.UNKNOWN.value)

    def _spend(self, phase: str, seconds: float) -> None:
        """Add to the time spent in a phase."""
        self._phases[phase] = self._phases.get(phase, 0.0) + seconds

    def _refusal(self, outcome: Outcome, reason: str) -> Refused:
        if not (self._refused or self._lineage.ahead):
            self._refused = True
            self._events.emit("refusal", outcome=outcome, reason=reason)
        return Refused(outcome, reason)
