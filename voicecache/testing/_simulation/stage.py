"""What the fakes share: the faults in force, and the named points that steps wait for."""

import asyncio
import weakref
from contextvars import ContextVar
from dataclasses import dataclass

from voicecache._virtual.loop import EPOCH
from voicecache.ports import Done
from voicecache.testing._simulation.log import CallLog, RunLog, TurnLog
from voicecache.testing._simulation.scenario import ScenarioStep

#: Set while a turn is begun, so that its task inherits it and the fakes know whose work is whose.
TURN: ContextVar[TurnLog | None] = ContextVar("turn", default=None)
HEALTHY = ScenarioStep.model_construct(do="fault", fault="")


class Injected(ConnectionError):
    """A failure that the scenario asked for."""


class TrackedDone(Done):
    """A fill keeps its `Done`, so one that is still alive after the calls is a leaked buffer."""

    __slots__ = ("__weakref__",)
    __hash__ = object.__hash__


@dataclass(slots=True, eq=False)
class Activity:
    point: str
    #: The callers whom it may be for. A store cannot tell apart those of one tenant and process.
    callers: tuple[str, ...]
    ends: float


@dataclass(slots=True, eq=False)
class Cue:
    """A step that waits for `fraction` of an activity to pass, or for a word to be heard."""

    step: ScenarioStep
    fraction: float
    due: asyncio.Future[None]


class Stage:
    def __init__(self, log: RunLog) -> None:
        self.log = log
        self.world = log.scenario.world
        self.loop = asyncio.get_running_loop()
        self.activities: dict[Activity, None] = {}
        self.cues: list[Cue] = []
        self.completions: weakref.WeakSet[TrackedDone] = weakref.WeakSet()
        # By part: each fault, and how many more times it strikes.
        self._faults: dict[str, list[tuple[ScenarioStep, float]]] = {}

    def wall_clock(self) -> float:
        return EPOCH + self.loop.time()

    def add_fault(self, step: ScenarioStep) -> None:
        self._faults.setdefault(step.part, []).append((step, step.times or float("inf")))

    def heal(self) -> None:
        self._faults.clear()

    def fault(
        self, part: str, callers: tuple[str, ...], *, clearing: bool = False, counts: bool = True
    ) -> ScenarioStep:
        """The fault that strikes this use of a part, or `HEALTHY`."""
        faults = self._faults.get(part, [])
        for place, (step, left) in enumerate(faults):
            applies = step.caller is None or step.caller in callers
            if applies and clearing == (step.fault == "acknowledges dropped audio"):
                faults[place : place + 1] = [(step, left - counts)] if left > counts else []
                return step
        return HEALTHY

    def done(self, *, truncated: bool = False) -> Done:
        self.completions.add(done := TrackedDone(truncated=truncated))
        return done

    def begin(self, point: str, callers: tuple[str, ...], seconds: float) -> Activity:
        activity = Activity(point, callers, self.loop.time() + seconds)
        self.activities[activity] = None
        for cue in list(self.cues):
            self._match(cue, activity)
        return activity

    def end(self, activity: Activity) -> None:
        self.activities.pop(activity, None)

    async def take(
        self, point: str, callers: tuple[str, ...], seconds: float, fault: ScenarioStep
    ) -> None:
        """Take a provider's time, and longer if the fault says so."""
        slowed = fault.fault in ("slow", "ignores cancellation") and "stream" not in point
        activity = self.begin(point, callers, seconds + slowed * fault.seconds)
        try:
            await asyncio.sleep(activity.ends - self.loop.time())
        except asyncio.CancelledError:
            if fault.fault != "ignores cancellation":
                raise
            await asyncio.sleep(activity.ends - self.loop.time())
            self.log.windows["output after cancellation"] += 1
        finally:
            self.end(activity)

    def cue(self, step: ScenarioStep, fraction: float) -> Cue:
        cue = Cue(step, fraction, self.loop.create_future())
        self.cues.append(cue)
        for activity in self.activities:
            self._match(cue, activity)
        return cue

    def heard(self, call: CallLog, turn: TurnLog) -> None:
        """A frame of the turn has just played."""
        for cue in list(self.cues):
            if (wanted := cue.step.on_hearing) and cue.step.whose in (None, call.caller):
                played = [it for it in turn.frames if it.end <= self.loop.time() + 1e-9]
                if _bare(" ".join(self.log.heard(played))).endswith(_bare(wanted)):
                    self.cues.remove(cue)
                    _resolve(cue.due)

    def _match(self, cue: Cue, activity: Activity) -> None:
        wanted = cue.step.during == activity.point and cue.step.whose in (None, *activity.callers)
        if wanted and cue in self.cues:
            self.cues.remove(cue)
            if (delay := (activity.ends - self.loop.time()) * cue.fraction) > 0:
                self.loop.call_later(delay, _resolve, cue.due)
            else:
                _resolve(cue.due)


def _resolve(due: asyncio.Future[None]) -> None:
    if not due.done():
        due.set_result(None)


def _bare(text: str) -> str:
    return "".join(f" {word.strip('.,;:!?')}" for word in text.casefold().split())
