"""The timeline of one real call, in any host, written as a page when the call ends."""

import asyncio
import time
from pathlib import Path

from voicecache._call.call import Call
from voicecache._io.outputs import Report
from voicecache._model.errors import InputError
from voicecache._model.events import Event, logger
from voicecache._model.outcomes import Lookup, Outcome, Source
from voicecache._timeline.marks import Lane, Timeline, TimelineMark, Tone
from voicecache._timeline.page import render

#: After so many marks, the next turn begins a chart of its own.
_SECTION_MARKS = 60
#: Of a longer call, the first chart and the latest are kept.
MAX_SECTIONS = 200
#: The longest that the end of a call waits for the causes of its last misses.
_PATIENCE = 1.0
_CALLER = "call"


class CallTimeline:
    def __init__(self, call: Call, path: Path, text: bool) -> None:
        began = time.gmtime(call.cache.wanted._clock())
        if path.suffix.lower() not in (".html", ".htm"):
            path /= f"{time.strftime('%Y%m%d-%H%M%S', began)}-{call.id}.html"
        self.path = path
        self._call = call
        self._text = text
        self._now = asyncio.get_running_loop().time
        self._timeline = Timeline(
            f"Call {call.id}",
            f"It began at {time.strftime('%Y-%m-%d %H:%M:%S', began)} UTC. "
            + ("This page holds what was said." if text else "What was said is left out."),
            {_CALLER: f"tenant {call.context.tenant}"},
        )
        self._sections, self._began = [self._timeline], self._now()
        for message, kind in call.passed_through.items():
            self._mark("caches", f"{kind} miss: {message}", "", "wait")
        call.events.listen(self._on_event)
        call.at_end.append(self._write)

    def _on_event(self, event: Event, text: str) -> None:
        if len(self._timeline.marks) >= 4 * _SECTION_MARKS:
            self._begin_section()
        kind, outcome = event.kind, event.outcome
        match event.name:
            case "asked":
                if len(self._timeline.marks) >= _SECTION_MARKS:
                    self._begin_section()
                self._mark("caller", "turn", text)
            case "interrupted":
                self._mark("caller", "interrupted", "", "alarm")
            case "speaking":
                self._mark("playback", "live speech begins", text, "wait")
            case "miss":
                self._mark("caches", f"{kind} miss: {event.detail}", text, "wait", event.seconds)
            case "fill":
                tone: Tone = "alarm" if outcome == "failed" else "wait"
                self._mark("providers", f"{kind} {outcome}", "", tone, event.seconds, lasts=True)
            case "lookup" | "use" if _is_said_by_its_miss(event):
                pass
            case "use":
                lane: Lane = "playback" if kind == "speech" else "caches"
                tone = "wait" if outcome == Source.COMPUTED else "good"
                self._mark(lane, f"{kind} used: {outcome.replace('_', ' ')}", text, tone)
            case "refusal" | "turn":
                tone = "good" if outcome == Outcome.COMPLETED else "alarm"
                self._mark("gate", ": ".join(filter(None, (outcome, event.reason))), "", tone)
            case _:
                self._timeline.add_event(event, self._now(), _CALLER)

    def _begin_section(self) -> None:
        minutes, seconds = divmod(round(self._now() - self._began), 60)
        self._timeline = Timeline(f"From {minutes}:{seconds:02}", callers=self._timeline.callers)
        self._sections.append(self._timeline)
        if len(self._sections) > MAX_SECTIONS:
            del self._sections[1]

    def _mark(
        self,
        lane: Lane,
        label: str,
        text: str,
        tone: Tone = "plain",
        ago: float = 0.0,
        *,
        lasts: bool = False,
    ) -> None:
        now, label = self._now(), f"{label} “{text}”" if text and self._text else label
        mark = TimelineMark(lane, label, now - ago, now if lasts else None, tone, _CALLER)
        self._timeline.marks.append(mark)

    async def _write(self) -> None:
        if (state := self._call.cache.wanted._state) is not None:
            await state.core.causes.settled(_PATIENCE)
        # Late events go to a chart that the thread does not see.
        sections, self._sections, self._timeline = self._sections, [], Timeline("")
        try:
            await asyncio.to_thread(self._save, sections)
        except (InputError, OSError) as error:
            logger.error("the call's timeline was not written: %s", error)

    def _save(self, sections: list[Timeline]) -> None:
        report = Report(self.path)
        if self._text:
            self.path.touch(0o600)
            self.path.chmod(0o600)
        report.write(render("voicecache call", sections))


def _is_said_by_its_miss(event: Event) -> bool:
    if event.name == "lookup":
        return event.outcome == Lookup.MISSING
    return event.outcome == Source.COMPUTED and event.kind != "speech"
