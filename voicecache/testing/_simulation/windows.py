"""Race windows: the bad moments that a run is meant to reach, and counting when it did."""

from typing import get_args

from voicecache._model.outcomes import Source
from voicecache.testing._simulation.ahead import is_learned_guess
from voicecache.testing._simulation.log import NEVER, CallLog, RunLog, TurnLog
from voicecache.testing._simulation.scenario import Point, ScenarioStep
from voicecache.testing._simulation.stage import Stage

_IN_A_TURN = (*(it for it in get_args(Point) if it != "store purge"), "buffered audio")
_IN_A_FILL = ("store read", "store write", "model request", "speech request", "tool read")
_REASONS = {
    "too_old": "expiry before the first frame",
    "unknown": "lease lapsed",
    "incompatible": "policy changed under a call",
    "barrier_timeout": "barrier timed out",
    "playout_timeout": "playout timed out",
    "queue_timeout": "provider overloaded",
    "queue_full": "provider overloaded",
}
WINDOWS = (
    *(f"barge-in during {point}" for point in _IN_A_TURN),
    *(f"revocation during {point}" for point in _IN_A_TURN),
    *(f"purge during {point}" for point in _IN_A_FILL),
    *dict.fromkeys(_REASONS.values()),
    "permission granted after its revocation",
    "old clear acknowledged while a new one waits",
    "dropped audio acknowledged",
    "output after cancellation",
    "provider failed midway",
    "fill refused by the fence",
    "corrupt value read",
    "fill joined",
    "joined fill outlived its first caller",
    "speech reused from another subject",
    "speech reused from another process",
    "head start",
    "head start cut short",
    "head start before the clause was written",
    "write outlived its turn",
    "write proposed again",
    "reply begun before its read expired, and ended after",
    "prepared reply used",
    "prepared reply joined in flight",
    "prepared reply wasted",
    "prepared read used",
    "write proposed by a prepared reply",
    "guess learned from other turns",
)


def count_step(stage: Stage, step: ScenarioStep, caller: str, call: CallLog | None) -> None:
    """A barge-in or a revocation counts only if the caller has a turn in progress."""
    points = {it.point for it in stage.activities if caller in it.callers}
    if step.do == "purge":
        stage.log.windows.update(f"purge during {it}" for it in _IN_A_FILL if it in points)
    elif call is not None and call.turns and call.turns[-1].stopped == NEVER:
        if call.frames and not call.frames[-1].dropped and call.frames[-1].end > stage.loop.time():
            points.add("buffered audio")
        if step.do in ("interrupt", "ask") or (step.do == "revoke" and step.pushed):
            cause = "revocation" if step.do == "revoke" else "barge-in"
            stage.log.windows.update(f"{cause} during {it}" for it in _IN_A_TURN if it in points)


def count_results(log: RunLog) -> None:
    windows = log.windows
    for turn in log.turns:
        if turn.result is not None:
            if window := _REASONS.get(turn.result.reason):
                windows[window] += 1
            sources = [part.source for part in turn.result.parts]
            _count_prepared(log, turn)
            windows["fill joined"] += Source.JOINED in sources
            windows["head start"] += Source.HEAD_START in sources
            windows["head start before the clause was written"] += any(
                part.source is Source.HEAD_START and part.text[-1].isalnum()
                for part in turn.result.parts
            )
            windows["head start cut short"] += (
                sources[-1:] == [Source.HEAD_START] and turn.result.outcome != "completed"
            )
            windows["write proposed again"] += any(
                it.turn is not turn and it.idempotency_key == write.idempotency_key
                for write in turn.result.writes
                for it in log.requests
            )
        for made in {word.request: None for word in log.words_of(turn)}:
            if made.call is not turn.call:
                first = [it for it in made.call.turns if it.began < made.began][-1:]
                other = any(it.context.subject != turn.context.subject for it in first)
                windows["speech reused from another subject"] += other
                elsewhere = made.call.process != turn.call.process
                windows["speech reused from another process"] += elsewhere
                windows["joined fill outlived its first caller"] += any(
                    it.stopped < made.ended for it in first
                )
    for request in log.requests:
        windows["provider failed midway"] += request.fault in ("fails", "stalls", "stops")
        windows["guess learned from other turns"] += is_learned_guess(request)
        if request.kind == "tool" and request.complete:
            expiry = request.began.time + request.call.release.tools[request.about].ttl
            windows["reply begun before its read expired, and ended after"] += any(
                it.began < request.began
                and it.frames[0].submitted.time < expiry < it.frames[-1].submitted.time
                for it in request.call.turns
                if it.frames
            )
        if request.turn is not None:
            windows["write outlived its turn"] += request.turn.superseded < request.ended


def _count_prepared(log: RunLog, turn: TurnLog) -> None:
    assert turn.result is not None
    used = {part.kind for part in turn.result.parts if part.source is Source.PREPARED}
    log.windows["prepared reply wasted"] += turn.result.ahead.wasted > 0
    log.windows["prepared read used"] += "tool" in used
    if "response" in used:
        log.windows["prepared reply used"] += 1
        log.windows["write proposed by a prepared reply"] += bool(turn.result.writes)
        log.windows["prepared reply joined in flight"] += any(
            it.kind == "response" and it.call is turn.call and it.began < turn.began < it.ended
            for it in log.requests
        )
