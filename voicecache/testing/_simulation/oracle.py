"""Judges a run by the fakes' logs. It never looks inside the controller or the caches.

A turn's result and the history are taken only as claims, to be checked against those logs.
"""

from collections.abc import Iterator

from voicecache._model.context import Context
from voicecache._model.outcomes import Outcome, Verdict, WriteOutcome
from voicecache.testing._simulation import ahead
from voicecache.testing._simulation.log import (
    NEVER,
    CallLog,
    Heard,
    Moment,
    RequestLog,
    RunLog,
    TurnLog,
)
from voicecache.testing._simulation.provenance import Provenance
from voicecache.testing._simulation.replies import letters
from voicecache.testing._simulation.scenario import WARPS
from voicecache.testing._simulation.violation import Violation

_ROUNDING = 1e-6


def judge(log: RunLog) -> list[Violation]:
    """At most one violation of each invariant."""
    first: dict[int, Violation] = {}
    for violation in _violations(log):
        first.setdefault(violation.invariant, violation)
    return sorted(first.values())


def _violations(log: RunLog) -> Iterator[Violation]:
    if log.stuck:
        yield Violation(9, log.stuck)
        return
    yield from (Violation(9, leak) for leak in log.leaks)
    yield from ahead.spending(log)
    for call in log.calls:
        yield from _order(call)
        yield from _history(call)
    provenance = Provenance(log)
    for turn in log.turns:
        words = _without_echo(log, log.words_of(turn))
        yield from _gate(log, turn)
        yield from _playout(log, turn, words)
        yield from _reported_writes(log, turn)
        yield from provenance.judge(turn, words)
        if turn.result is None:
            yield Violation(9, f"{turn} has no result")
        elif turn.began > log.calm and turn.result.outcome is not Outcome.COMPLETED:
            yield Violation(10, f"{turn} ended {turn.result.outcome}: {turn.result.reason}")
        elif turn.frames and turn.result.outcome is Outcome.EXPIRED:
            yield Violation(12, f"{turn} was ended for its age after it had begun")
    for request in log.requests:
        if request.ended == NEVER:
            yield Violation(9, f"the {request.kind} stream of {request.about!r} was left open")
        if request.idempotency_key:
            yield from _write(log, request)
        elif request.turn is not None:
            yield Violation(5, f"a shared fill ran with the context variables of {request.turn}")
        elif request.kind == "tool":
            yield from _read(log, request)
        else:
            yield from ahead.guess(log, request)


def _order(call: CallLog) -> Iterator[Violation]:
    latest, clears, sent = 0, call.clears, 0
    for number, frame in enumerate(call.frames, 1):
        if frame.turn is None:
            yield Violation(13, f"{call.caller} was sent a frame of no turn")
            continue
        if frame.turn.call is not call:
            yield Violation(5, f"{call.caller} was sent a frame of {frame.turn}")
            continue
        if frame.number != number or frame.turn.number < latest:
            yield Violation(4, f"frame {frame.number} of {frame.turn} is out of order")
        latest = frame.turn.number
        while sent < len(clears) and clears[sent].sent < frame.submitted:
            sent += 1
        if sent and clears[sent - 1].acknowledged > frame.submitted:
            yield Violation(2, f"{frame.turn} submitted before clear {sent} was acknowledged")


def _refusal(log: RunLog, context: Context, action: str, at: Moment) -> str:
    """Why this process could not believe, at that moment, that the action was allowed."""
    for it in log.revocations:
        if it.began < at < it.ended and (it.tenant, it.subject) == (
            context.tenant,
            context.subject,
        ):
            return "after a revocation"
    given = [it for it in log.answers.get((context, action), ()) if it.given < at]
    if not given:
        return "with no lease"
    latest = max(given, key=lambda answer: answer.asked)
    if latest.verdict is not Verdict.ALLOWED:
        return f"after the authority said {latest.verdict}"
    lapsed = at.time - latest.asked.time >= log.scenario.world.lease + _ROUNDING
    return "after its lease had lapsed" if lapsed else ""


def _gate(log: RunLog, turn: TurnLog) -> Iterator[Violation]:
    if not turn.frames:
        return
    if turn.frames[-1].submitted > turn.stopped:
        yield Violation(1, f"{turn} submitted a frame after it had lost the floor")
    # Frames submitted with nothing logged between them stand or fall together.
    previous = -1.0
    for frame in turn.frames:
        follows, previous = frame.submitted.order == previous + 1, frame.submitted.order
        if not follows and (why := _refusal(log, turn.context, "speak", frame.submitted)):
            yield Violation(3, f"{turn} submitted a frame {why}")
    context, first = turn.context, turn.frames[0].submitted
    revoked = [
        it.began
        for it in log.revocations
        if (it.tenant, it.subject) == (context.tenant, context.subject)
    ] + [it.given for it in log.answers.get((context, "speak"), ()) if it.verdict != "allowed"]
    known = [it for it in revoked if it > first and _refusal(log, context, "speak", _after(it))]
    ends = max((frame.end for frame in turn.frames if not frame.dropped), default=0)
    ends -= log.scenario.world.transit + _ROUNDING
    if ends > turn.stopped.time:
        yield Violation(1, f"{turn} played on after it had lost the floor")
    if known and ends > min(known).time:
        yield Violation(3, f"{turn} played on after a revocation")


def _after(moment: Moment) -> Moment:
    return Moment(moment.order + 0.5, moment.time)


def _without_echo(log: RunLog, words: list[Heard]) -> list[Heard]:
    """After a head start, a voice with wrong times may repeat the opening, but skip nothing."""
    seam = next((n for n, it in enumerate(words) if it.request is not words[0].request), 0)
    opening, live = words[:seam], words[seam:]
    texts = [word.text for word in opening]
    if (
        not seam
        or live[0].request.fault not in WARPS
        or not letters(live[0].request.about).startswith(letters(*texts))
    ):
        return words
    for again in range(seam, 0, -1):
        if all(it.text == text for it, text in zip(live, texts[-again:], strict=False)):
            whole = list(range(log.ticks))
            return [it._replace(ticks=whole) for it in opening] + live[again:]
    return words


def _playout(log: RunLog, turn: TurnLog, words: list[Heard]) -> Iterator[Violation]:
    completed = turn.result is not None and turn.result.outcome is Outcome.COMPLETED
    whole = list(range(log.ticks))
    for word in words:
        may_be_cut = word is words[-1] and not completed
        if word.ticks != (whole[: len(word.ticks)] if may_be_cut else whole):
            yield Violation(4, f"{turn} lost or repeated a part of {word.text!r}")
    if completed and any(frame.dropped for frame in turn.frames):
        yield Violation(4, f"{turn} completed, but not all of it played")
    # History is cut by the voice's word times, so it is only as right as they are.
    if turn.result is not None and not any(it.request.fault in WARPS for it in words):
        stopped = turn.stopped
        sure = [it for it in words if it.ticks == whole and it.last.acknowledged < stopped]
        if not letters(*(it.text for it in sure)).startswith(letters(turn.result.played_text)):
            claim, truth = turn.result.played_text, " ".join(it.text for it in sure)
            yield Violation(8, f"{turn} reports {claim!r}, but the sink acknowledged {truth!r}")


def _history(call: CallLog) -> Iterator[Violation]:
    for history, turns in call.histories:
        said = [message.content for message in history if message.role == "assistant"]
        played = [turn.result.played_text for turn in turns if turn.result is not None]
        if letters(*said) != letters(*played):
            yield Violation(8, f"{call.caller}'s history holds {said}, but {played} played")
        held = [message.content for message in history if message.role == "user"]
        if held != (asked := [turn.text for turn in turns if turn.step.do == "ask"]):
            yield Violation(13, f"{call.caller}'s history holds {held}, but they said {asked}")


def _read(log: RunLog, read: RequestLog) -> Iterator[Violation]:
    """A fill is for whoever waits on it: a current turn, or a call that is working ahead."""
    name, (tenant, subject) = read.about, read.told

    def allowed(call: CallLog, context: Context | None) -> bool:
        return (
            context is not None
            and context.tenant == tenant
            and subject in ("-", context.subject)
            and name in call.release.offered(context)
            and not _refusal(log, context, f"tool:{name}", read.began)
        )

    if any(
        turn.began < read.began < turn.stopped
        and log.script.calls(turn.text, name)
        and allowed(turn.call, turn.context)
        for turn in log.turns
    ):
        return
    if not log.settings.ahead:
        yield Violation(3, f"{name} ran for {subject}, for no turn that was allowed it")
    elif not read.call.release.tools[name].ahead:
        yield Violation(15, f"{name}, which may not run ahead, ran for no turn that was allowed it")
    elif not any(allowed(call, call.context_at(read.began)) for call in log.calls):
        yield Violation(15, f"{name} ran for {subject}, for no call that was allowed it")


def _write(log: RunLog, write: RequestLog) -> Iterator[Violation]:
    turn, name = write.turn, write.about
    if turn is None:
        yield Violation(13, f"{name} was dispatched for no turn")
        return
    if write.began > turn.stopped:
        yield Violation(1, f"{name} was dispatched after {turn} had lost the floor")
        return
    if not log.script.calls(turn.text, name):
        yield Violation(14, f"{name} was dispatched, though {turn} had not asked for it")
    if why := _refusal(log, turn.context, f"tool:{name}", write.began):
        yield Violation(3, f"{turn} dispatched {name} {why}")
    if not any(it[:2] == (turn, name) and it[2] < write.began for it in log.confirmations):
        yield Violation(7, f"{turn} dispatched {name} without confirmation")
    for other in log.requests:
        if other.idempotency_key and other.turn is not None and other.began < write.began:
            same = (other.call, other.about, other.told) == (write.call, name, write.told)
            if other.idempotency_key == write.idempotency_key or (
                same and not _was_reported(other, other.turn, turn)
            ):
                yield Violation(7, f"{turn} ran {name} again, after {other.turn}")


def _was_reported(write: RequestLog, first: TurnLog, second: TurnLog) -> bool:
    """Whether the caller has since heard all of a reply that knew the write's outcome."""
    known = write.complete or write.applied == NEVER
    return known and any(
        first.number <= turn.number < second.number
        and turn.step.do == "ask"
        and not turn.step.standalone
        and turn.result is not None
        and turn.result.outcome is Outcome.COMPLETED
        and turn.frames
        for turn in write.call.turns
    )


def _reported_writes(log: RunLog, turn: TurnLog) -> Iterator[Violation]:
    if turn.step.do != "ask" or turn.result is None:
        return
    reported = {write.idempotency_key: write.outcome for write in turn.result.writes}
    for run in log.requests:
        if run.idempotency_key and (run.turn is turn or run.idempotency_key in reported):
            truth = WriteOutcome.APPLIED if run.complete else WriteOutcome.INDETERMINATE
            truth = WriteOutcome.REJECTED if run.applied == NEVER else truth
            if (claim := reported.get(run.idempotency_key)) not in (truth, "indeterminate"):
                yield Violation(7, f"{turn} reports {claim} for a write that was {truth}")
