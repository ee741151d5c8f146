"""What a scenario expects, beside what happened."""

import json
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from voicecache.testing._simulation.log import NEVER, Moment, RunLog, TurnLog
from voicecache.testing._simulation.oracle import judge
from voicecache.testing._simulation.scenario import ScenarioStep, Totals

_CONTENT = ("response", "speech", "tool")


class Check(NamedTuple):
    name: str
    expected: object
    actual: object
    passed: bool

    def as_text(self) -> tuple[str, str, str, bool]:
        expected, actual = (json.dumps(it, ensure_ascii=False) for it in self[1:3])
        return self.name, expected, actual, self.passed


def check(log: RunLog) -> list[Check]:
    if log.stuck:
        return [Check("the scenario", "runs to its end", log.stuck, False)]
    checks: list[Check] = []
    for number, step in enumerate(log.scenario.step, 1):
        if step.expect is not None:
            checks += _compare(f"step {number} ", step.expect, _Stretch(log, step))
        elif errors := [message for at, message in log.errors if at is step]:
            checks.append(Check(f"step {number} error", None, errors[0], False))
    if log.scenario.expect is not None:
        checks += _compare("all steps: ", log.scenario.expect, _Stretch(log, None))
    violations = [str(violation) for violation in judge(log)]
    return [*checks, Check("invariants broken", [], violations, not violations)]


def _compare(prefix: str, expected: Totals, stretch: "_Stretch") -> Iterator[Check]:
    for name, wanted in expected.model_dump(mode="json", exclude_unset=True).items():
        if measure := _OF_A_TURN.get(name):
            # Each of a repeated step's turns must agree, and the first that does not is shown.
            values = [measure(turn) for turn in stretch.turns]
        else:
            values = [getattr(stretch, name)()]
        actual = next((it for it in values if not _agrees(name, wanted, it)), values[0])
        yield Check(prefix + name, wanted, actual, _agrees(name, wanted, actual))
    if "error" not in expected.model_fields_set and (error := stretch.error()):
        yield Check(prefix + "error", None, error, False)


def _agrees(name: str, wanted: object, actual: object) -> bool:
    if isinstance(wanted, int | float) and isinstance(actual, int | float):
        if name.endswith(("_within", "_at_most")):
            return actual <= wanted
        return math.isclose(wanted, actual, abs_tol=0.005)
    if isinstance(wanted, str) and isinstance(actual, str):
        return wanted.split() == actual.split()
    return wanted == actual


def _history(turn: TurnLog) -> list[str]:
    lines = []
    for message in turn.history:
        text = " ".join([message.content, *(f"[{call.name}]" for call in message.tool_calls)])
        if message.role == "tool" and text.startswith('{"status"'):
            text = json.loads(text)["status"]
        lines.append(f"{message.role}: {text.strip()}")
    return lines


_OF_A_TURN: dict[str, Callable[[TurnLog], object]] = {
    "outcome": lambda turn: turn.result and turn.result.outcome,
    "reason": lambda turn: turn.result and turn.result.reason,
    "played_text": lambda turn: turn.result and turn.result.played_text,
    "played_seconds": lambda turn: turn.result and round(turn.result.played_seconds, 3),
    "first_audio_within": lambda turn: (
        round(turn.frames[0].submitted.time - turn.began.time, 3) if turn.frames else None
    ),
    "speech": lambda turn: (
        turn.result and [part.source for part in turn.result.parts if part.kind == "speech"]
    ),
    "writes": lambda turn: turn.result and [write.outcome for write in turn.result.writes],
    "history": _history,
    "prepared": lambda turn: turn.result and turn.result.ahead.prepared,
    "used": lambda turn: turn.result and turn.result.ahead.used,
    "saved": lambda turn: turn.result and round(turn.result.ahead.saved, 3),
}


class _Stretch:
    """From a step until the next `ask` or `say`, or with no step the whole run."""

    def __init__(self, log: RunLog, step: ScenarioStep | None) -> None:
        self._log, self._step = log, step
        self.turns = [turn for turn in log.turns if step is None or turn.step is step]
        self._start, self._end = Moment(-1, 0), NEVER
        if step is not None:
            self._start = next(at for each, _, at in log.steps if each is step)
            later = (it.began for it in log.turns if it.began > self._start and it.step is not step)
            self._end = next(later, NEVER)

    def heard(self) -> str:
        return " ".join(word for turn in self.turns for word in self._log.heard(turn.frames))

    def model_calls(self) -> int:
        return self._requests("response")

    def speech_calls(self) -> int:
        return self._requests("speech")

    def tool_calls(self) -> int:
        return self._requests("tool")

    def clears(self) -> int:
        return sum(self._holds(it.sent) for call in self._log.calls for it in call.clears)

    def store_reads(self) -> int:
        return len(self._operations("read"))

    def stored(self) -> list[str]:
        return self._operations("stored")

    def lookups(self) -> list[str]:
        events = (event for event, at in self._log.events if self._holds(at))
        return [it.outcome for it in events if it.name == "lookup" and it.kind in _CONTENT]

    def store_bytes_at_most(self) -> int:
        return self._log.store_bytes

    def error(self) -> str | None:
        return next((message for step, message in self._log.errors if step is self._step), None)

    def _holds(self, at: Moment) -> bool:
        return self._start < at < self._end

    def _requests(self, kind: str) -> int:
        return sum(it.kind == kind and self._holds(it.began) for it in self._log.requests)

    def _operations(self, name: str) -> list[str]:
        operations = (it for it in self._log.operations if it.name == name and self._holds(it.at))
        return [it.kind for it in operations if it.kind in _CONTENT]
