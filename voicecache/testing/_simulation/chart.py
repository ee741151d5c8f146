"""A simulated run as a timeline."""

from collections.abc import Iterator, Sequence

from voicecache._timeline.marks import Lane, Timeline, TimelineMark, Tone
from voicecache.testing._simulation.expectations import Check
from voicecache.testing._simulation.log import NEVER, Frame, RequestLog, RunLog, TurnLog
from voicecache.testing._simulation.scenario import ScenarioStep

_PROVIDERS = {"response": "model", "speech": "voice", "tool": "tool"}
_FAULT_LANES: dict[str, Lane] = {
    "store": "caches",
    **dict.fromkeys(_PROVIDERS.values(), "providers"),
}


def chart(log: RunLog, checks: Sequence[Check]) -> Timeline:
    timeline = Timeline(log.scenario.title, log.scenario.why, checks=[c.as_text() for c in checks])
    for name, cast in log.scenario.callers.items():
        timeline.add_caller(name, cast.tenant, cast.subject or name)
    for turn in log.turns:
        if turn.result is not None:
            label = f"{turn.step.do}: {turn.text}"
            timeline.add_turn(
                turn.call.caller, label, turn.began.time, turn.stopped.time, turn.result
            )
        timeline.marks += _playback(log, turn)
    for step, caller, at in log.steps:
        if mark := _step(step, caller, log.scenario.callers[caller].tenant, at.time):
            timeline.marks.append(mark)
    callers = {call.id: call.caller for call in log.calls}
    for event, at in log.events:
        timeline.add_event(event, at.time, callers.get(event.call, ""))
    timeline.marks += [_request(it) for it in log.requests if it.ended != NEVER]
    for call in log.calls:
        for clear in call.clears:
            acknowledged = None if clear.acknowledged == NEVER else clear.acknowledged.time
            timeline.add_clear(call.caller, clear.number, clear.sent.time, acknowledged)
    return timeline


def _step(step: ScenarioStep, caller: str, tenant: str, time: float) -> TimelineMark | None:
    match step.do:
        case "interrupt" | "revoke":
            label = "barge-in" if step.do == "interrupt" else "revoked"
            label += "" if step.pushed else " at the backend"
            return TimelineMark("caller", label, time, tone="alarm", caller=caller)
        case "hear" | "expect" | "prepare":
            words = ", ".join(filter(None, [step.text, step.tool, *step.utterances]))
            label = f"{'final' if step.final else step.do}: {words}".removesuffix(": ")
            return TimelineMark("caller", label, time, caller=caller)
        case "switch":
            changes = ", ".join(f"{name} = {value}" for name, value in step.context.items())
            return TimelineMark("caller", f"switch: {changes}", time, caller=caller)
        case "hang_up" | "restore":
            return TimelineMark("caller", step.do.replace("_", " "), time, caller=caller)
        case "stop_sharing":
            return TimelineMark("caches", "stop sharing", time)
        case "change_policy":
            return TimelineMark("gate", f"tenant {tenant} changes to policy {step.revision}", time)
        case "fault":
            # A fault that names no caller strikes them all.
            lane, label = _FAULT_LANES.get(step.part, "gate"), f"fault: {step.part} {step.fault}"
            return TimelineMark(lane, label, time, None, "alarm", step.caller or "")
        case "heal":
            return TimelineMark("gate", "all faults end", time, tone="good")
        case "deploy":
            return TimelineMark("providers", f"deploy: {step.part} {step.revision}", time)
    return None


def _request(request: RequestLog) -> TimelineMark:
    label = f"{_PROVIDERS[request.kind]}: {request.about}"
    if trouble := request.fault or ("" if request.complete else "cancelled"):
        label += f" ({trouble})"
    tone: Tone = "wait" if request.complete else "alarm"
    return TimelineMark(
        "providers", label, request.began.time, request.ended.time, tone, request.call.caller
    )


def _playback(log: RunLog, turn: TurnLog) -> Iterator[TimelineMark]:
    stretches: list[list[Frame]] = []
    for frame in turn.frames:
        last = stretches[-1][-1] if stretches else None
        if last is None or last.dropped != frame.dropped or frame.start > last.end + 1e-6:
            stretches.append([])
        stretches[-1].append(frame)
    words = log.words_of(turn)
    for frames in stretches:
        text = " ".join(it.text for it in words if it.last in frames)
        tone: Tone = "discarded" if frames[0].dropped else "good"
        label = f"discarded: {text}".removesuffix(": ") if frames[0].dropped else text
        yield TimelineMark(
            "playback", label, frames[0].start, frames[-1].end, tone, turn.call.caller
        )
