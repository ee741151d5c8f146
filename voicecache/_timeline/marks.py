"""What a timeline holds: labelled moments and stretches, in lanes."""

from dataclasses import dataclass, field, replace
from typing import Literal

from voicecache._conversation.turn import TurnResult
from voicecache._model.events import Event
from voicecache._model.outcomes import Lookup, Outcome, WriteOutcome

Lane = Literal["caller", "caches", "providers", "gate", "playback"]
Tone = Literal["plain", "good", "wait", "alarm", "discarded"]


@dataclass(frozen=True, slots=True)
class TimelineMark:
    """A moment, or with `end` a stretch. What concerns all callers has no `caller`."""

    lane: Lane
    label: str
    start: float
    end: float | None = None
    tone: Tone = "plain"
    caller: str = ""


@dataclass(frozen=True, slots=True)
class TimelineAudio:
    """What a caller heard from `start` on, as a WAV file."""

    caller: str
    start: float
    wav: bytes = field(repr=False)


@dataclass(slots=True)
class Timeline:
    title: str
    description: str = ""
    #: Each caller's name, with its tenant and subject in words.
    callers: dict[str, str] = field(default_factory=dict)
    marks: list[TimelineMark] = field(default_factory=list)
    recordings: list[TimelineAudio] = field(default_factory=list)
    #: What was checked: its name, the expected value, the actual one, and whether they agree.
    checks: list[tuple[str, str, str, bool]] = field(default_factory=list)
    #: Where in `marks` each caller's latest lookup of an entry is, until its miss is explained.
    _lookups: dict[tuple[str, str], int] = field(default_factory=dict, init=False, repr=False)

    @property
    def failed(self) -> bool:
        return not all(agrees for *_, agrees in self.checks)

    def add_caller(self, name: str, tenant: str, subject: str) -> None:
        self.callers[name] = f"tenant {tenant}, subject {subject}"

    def add_event(self, event: Event, now: float, caller: str = "") -> None:
        if event.name == "lookup":
            if (event.kind, event.outcome) == ("opening", Lookup.MISSING):
                return  # several go with each miss of speech, and they would bury it
            tone: Tone = "good" if event.outcome == Lookup.HIT else "plain"
            label = f"{event.kind} {event.outcome}"
            self._lookups[caller, event.entry] = len(self.marks)
            self.marks.append(TimelineMark("caches", label, now - event.seconds, now, tone, caller))
        elif event.name == "miss":
            label = f"{event.kind} miss: {event.detail}"
            if (place := self._lookups.pop((caller, event.entry), None)) is None:
                self.marks.append(TimelineMark("caches", label, now - event.seconds, caller=caller))
            else:
                self.marks[place] = replace(self.marks[place], label=label)
        elif moment := _moment(event):
            self.marks.append(TimelineMark("caches", moment[0], now, None, moment[1], caller))

    def add_turn(
        self, caller: str, label: str, start: float, end: float, result: TurnResult
    ) -> None:
        self.marks.append(TimelineMark("caller", label, start, end, caller=caller))
        completed = result.outcome is Outcome.COMPLETED
        verdict = result.outcome if completed else f"{result.outcome}: {result.reason}"
        self.marks.append(
            TimelineMark("gate", verdict, end, None, "good" if completed else "alarm", caller)
        )

    def add_clear(self, caller: str, number: int, sent: float, acknowledged: float | None) -> None:
        label = f"clear {number}, not acknowledged" if acknowledged is None else f"clear {number}"
        self.marks.append(TimelineMark("gate", label, sent, acknowledged, "wait", caller))
        if acknowledged is not None:
            label = f"clear {number} acknowledged"
            self.marks.append(TimelineMark("gate", label, acknowledged, None, "good", caller))


def _moment(event: Event) -> tuple[str, Tone] | None:
    """The label and tone of an event that takes no time, if it is drawn."""
    kind, outcome = event.kind, event.outcome
    match event.name:
        case "store" if kind in ("response", "speech", "tool"):
            if outcome == "stored":
                return f"{kind} stored", "plain"
            return f"{kind} not stored: {outcome}", "alarm"
        case "ahead" if outcome == "used":
            return f"ahead: {kind} used, saved {event.seconds:.2f} s", "good"
        case "ahead":
            return f"ahead: {kind} {outcome}", "discarded" if outcome == "wasted" else "wait"
        case "write":
            tone: Tone = "good" if outcome == WriteOutcome.APPLIED else "alarm"
            return f"write {outcome.replace('_', ' ')}", tone
        case "purge":
            return f"purged {event.amount}", "alarm"
    return None
