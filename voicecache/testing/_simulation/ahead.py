"""The oracle's rules for what working ahead may send to the model: how much, and whose words."""

from collections.abc import Iterator

from voicecache._model.outcomes import Outcome, Sharing, Source
from voicecache.testing._simulation.log import RequestLog, RunLog
from voicecache.testing._simulation.replies import PLAIN, gist
from voicecache.testing._simulation.violation import Violation

#: The requests that a new tenant may waste before it has earned any.
_FIRST_CREDIT = 2
_SMALL_STORE = 2**20


def spending(log: RunLog) -> Iterator[Violation]:
    """Processes that spend at once can each spend the tenant's credit, and no more."""
    if not log.settings.ahead:
        return
    for tenant in {caller.tenant: None for caller in log.scenario.callers.values()}:
        calls = [call for call in log.calls if call.contexts[0][1].tenant == tenant]
        steps = misses = 0
        for turn in (turn for call in calls for turn in call.turns if turn.step.do == "ask"):
            if turn.result is not None:
                sources = [part.source for part in turn.result.parts if part.kind == "response"]
                # A turn that was stopped may have begun one more step than it reports.
                steps += len(sources) + (turn.result.outcome is not Outcome.COMPLETED)
                misses += sum(source is not Source.HIT for source in sources)
        made = [it for it in log.requests if it.kind == "response" and it.call in calls]
        # A turn asks again if the prepared request that it took then fails.
        extra = sum(not it.fault for it in made) - misses
        spenders = len(calls if _may_forget(log) else {call.process for call in calls})
        budget = spenders * (_FIRST_CREDIT + log.settings.ahead * steps)
        if extra > budget:
            yield Violation(16, f"{tenant} wasted {extra} requests on a budget of {budget:g}")


def _may_forget(log: RunLog) -> bool:
    """Whether the store may have lost the credit, so that a later call begins with it anew."""
    evicts = log.settings.store_bytes < _SMALL_STORE
    corrupts = any(step.fault == "corrupts" for step, *_ in log.steps)
    return bool(evicts or corrupts or log.purges or log.losses or log.outages)


def is_learned_guess(request: RequestLog) -> bool:
    """Whether the model was asked about words that nothing in this call had brought up."""
    if request.kind != "response" or not request.about:
        return False
    call = request.call
    asked = [it.text for it in call.turns if it.step.do == "ask" and it.began < request.began]
    return gist(request.about) not in map(gist, (*asked, *call.hinted))


def guess(log: RunLog, request: RequestLog) -> Iterator[Violation]:
    """A guess is never one person's words."""
    if not is_learned_guess(request) or (words := gist(request.about)) in PLAIN:
        return
    speakers = {
        turn.context.subject
        for turn in log.turns
        if turn.began < request.began
        and turn.step.do == "ask"
        and gist(turn.text) == words
        and turn.context.tenant == request.call.contexts[0][1].tenant
        and turn.sharing is not Sharing.NONE
        and not turn.context.anonymous
    }
    if not (log.settings.sharing and 0 < log.settings.share_after <= len(speakers)):
        yield Violation(
            5, f"{words!r}, which too few had said, was guessed for {request.call.caller}"
        )
