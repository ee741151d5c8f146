"""What a timeline holds: labelled moments and stretches, in lanes."""

from dataclasses import dataclass, field
from typing import Literal

from voicecache._conversation.turn import TurnResult
from voicecache._model.events import Event
from voicecache._model.outcomes import Lookup, Outcome

Lane = Literal["caller", "caches", "providers", "gate", "playback"]
Tone = Literal["plain", "good", "wait", "alarm", "discarded"]


@dataclass(frozen=True, slots=True)
class TimelineMark:
    """A moment, or with `end` a stretch. Lanes that all callers share have no `caller`."""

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
    marks: list[TimelineMark] = field(default_factory=list)
    recordings: list[TimelineAudio] = field(default_factory=list)
    #: What was checked: its name, the expected value, the actual one, and whether they agree.
    checks: list[tuple[str, str, str, bool]] = field(default_factory=list)

    def add_event(self, event: Event, now: float) -> None:
        if event.name == "lookup":
            tone: Tone = "good" if event.outcome == Lookup.HIT else "plain"
            label = f"{event.kind} {event.outcome}"
            self.marks.append(TimelineMark("caches", label, now - event.seconds, now, tone))
        elif event.name == "store" and event.kind in ("response", "speech", "tool"):
            tone = "plain" if event.outcome == "stored" else "alarm"
            verb = "stored" if event.outcome == "stored" else f"not stored: {event.outcome}"
            self.marks.append(TimelineMark("caches", f"{event.kind} {verb}", now, tone=tone))
        elif event.name == "ahead":
            label, saved = f"ahead: {event.kind} {event.outcome}", event.seconds
            if event.outcome == "used":
                self.marks.append(
                    TimelineMark("caches", f"{label}, saved {saved:.2f} s", now, tone="good")
                )
            else:
                tone = "discarded" if event.outcome == "wasted" else "wait"
                self.marks.append(TimelineMark("caches", label, now, tone=tone))
        elif event.name == "purge":
            self.marks.append(TimelineMark("caches", f"purged {event.amount}", now, tone="alarm"))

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
