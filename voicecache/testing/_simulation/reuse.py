"""Whether a turn was entitled to what a request made: in scope, whole, not purged and fresh.

These rules are stated here anew, and share no code with the keys.
"""

from collections.abc import Iterable, Iterator, Sequence

from voicecache._model.outcomes import Outcome, Sharing, Source
from voicecache.testing._simulation.log import Heard, Moment, RequestLog, RunLog, TurnLog
from voicecache.testing._simulation.replies import ModelStep, gist, history_word, letters
from voicecache.testing._simulation.violation import Violation

_ROUNDING = 1e-6
#: The parts of a context on which a model's reply and a tool's result may depend.
_ACCESS = ("tenant", "policy_revision", "source_revision", "permissions", "locale")


class Reuse:
    """Each of `speech`, `response` and `read` gives nothing if the turn was entitled."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._settings = log.settings
        self._writes = [request for request in log.requests if request.idempotency_key]

    def speech(self, turn: TurnLog, made: RequestLog, clause: str, at: Heard) -> list[Violation]:
        context, call = turn.context, turn.call
        voice = (context.locale, context.voice, dict(context.voice_settings), call.release.voice)
        what = f"{turn} played {clause!r}, made for {made.call.caller},"
        if made.told != (*voice, call.format):
            return [Violation(5, f"{what} in another voice or format")]
        ttl, opens = self._settings.speech_ttl, at is self._log.words_of(turn)[0]

        def problem(origin: TurnLog) -> Violation | None:
            if not _may_reuse(turn, origin, ("tenant", "policy_revision")):
                return Violation(5, f"{what} across tenants, policies or a turn not to be stored")
            own = origin.owner == turn.owner
            private = self._stale(turn, made, origin, what, ttl, context.subject, opens=opens)
            if own and not private:
                return None
            declared = origin.sharing is Sharing.TENANT
            if self._may_share(turn) and (declared or self._is_common(turn, clause, at)):
                return self._stale(turn, made, origin, what, ttl, None, opens=opens)
            return private if own else Violation(5, f"{what} which too few subjects had been told")

        unasked = Violation(13, f"{what} for no turn")
        return _unless_one_fits(map(problem, self._origins(made, turn)), unasked)

    def response(
        self, turn: TurnLog, candidates: Sequence[RequestLog], *, opens: bool
    ) -> list[Violation]:
        """`candidates` gave the words that the turn spoke, and `opens` says that it began so."""
        shared = turn.step.standalone and self._may_share(turn)
        owner, ttl = None if shared else turn.context.subject, self._settings.response_ttl
        # Other wording will do only where this call has itself asked ahead in that wording.
        wordings = {turn.text} | {
            it.about for it in candidates if it.call is turn.call and self._settings.ahead
        }

        def problem(made: RequestLog, origin: TurnLog) -> Violation | None:
            what = f"{turn} used the reply made for {origin}"
            if (
                not _may_reuse(turn, origin, _ACCESS)
                or not (origin.step.standalone if shared else origin.owner == turn.owner)
                or _setup(turn, made) != _setup(turn, turn)
            ):
                return Violation(5, what)
            if made.about not in wordings or made.told != _prompt(turn):
                return Violation(11, f"{what} with other words, history or tools")
            tools, offered = turn.call.release.tools, turn.call.release.offered(turn.context)
            if any(it not in offered and tools[it].kind == "read" for it in made.recalled):
                return Violation(5, f"{what}, which knew a read from before a lost permission")
            return self._stale(turn, made, origin, what, ttl, owner, opens=opens)

        return _unless_one_fits(
            (
                problem(made, origin)
                for made in reversed(candidates)
                for origin in self._origins(made, turn)
                if gist(origin.text) == gist(made.about) and made.told == _prompt(origin)
            ),
            Violation(11, f"{turn} said words that the model never gave to such a request"),
        )

    def read(
        self, turn: TurnLog, runs: Sequence[RequestLog], steps: Sequence[ModelStep]
    ) -> list[Violation]:
        """`runs` gave the value that the turn spoke, and the last of `steps` asked for it."""
        return _unless_one_fits(
            (
                self._read(turn, run, origin, steps)
                for run in reversed(runs)
                for origin in self._origins(run, turn)
            ),
            Violation(5, f"{turn} spoke {runs[0].value!r}, which was read for no such turn"),
        )

    def _read(
        self, turn: TurnLog, run: RequestLog, origin: TurnLog, steps: Sequence[ModelStep]
    ) -> Violation | None:
        tool, context = turn.call.release.tools[run.about], turn.context
        what = f"{turn} spoke {run.value!r}, read for {origin},"
        shared = tool.sharing is Sharing.TENANT and self._may_share(turn)
        if (
            not _may_reuse(turn, origin, _ACCESS)
            or not (shared or origin.owner == turn.owner)
            or any(getattr(run.context, it) != getattr(context, it) for it in _ACCESS)
            or run.told[1] not in ("-", context.subject)
            or run.call.release.tools[run.about].revision != tool.revision
            or run.argument != (steps[-1].argument if tool.requires else "")
        ):
            return Violation(5, f"{what} out of its scope")
        if turn.frames[0].submitted.time > run.began.time + tool.ttl + _ROUNDING:
            return Violation(12, f"{what} in a reply that began after its ttl")
        earlier = [step.tool for step in steps]
        for write in self._writes:
            spec = write.call.release.tools[write.about]
            first = write.applied < turn.began or (write.turn is turn and write.about in earlier)
            covers = Sharing.TENANT in (spec.sharing, tool.sharing) or write.told == run.told
            if (
                run.about in spec.invalidates
                and write.told[0] == context.tenant
                and covers
                and first
                and run.began < write.applied < turn.ended
                and not self._unannounced(write, turn)
            ):
                return Violation(11, f"{what} from before a write")
        return self._stale(turn, run, origin, what, tool.ttl, None if shared else context.subject)

    def _origins(self, made: RequestLog, turn: TurnLog) -> Iterator[TurnLog]:
        """The turns that a request may have been made for, the likeliest first.

        Prepared work is private until a later turn of its call takes it, in the same context.
        """
        yield from (it for it in reversed(made.call.turns) if it.began < made.began)
        if self._settings.ahead:
            context = made.call.context_at(made.began)
            for later in made.call.turns:
                stores = later.sharing is not Sharing.NONE
                if made.began < later.began < turn.stopped and stores and later.context == context:
                    yield later

    def _stale(
        self,
        turn: TurnLog,
        made: RequestLog,
        origin: TurnLog,
        what: str,
        ttl: float,
        owner: str | None,
        *,
        opens: bool = False,
    ) -> Violation | None:
        if not made.complete and made.ended < turn.began:
            return Violation(6, f"{what} from a fill that never completed")
        for purge in self._log.purges:
            step = purge.step
            if (
                made.began < purge.began
                and self._has_reached(turn, purge.process, purge.ended)
                and purge.tenant == turn.context.tenant
                and step.subject in (None, owner)
                and step.text is None
                and step.tool in (None, made.kind == "tool" and made.about)
            ):
                return Violation(6, f"{what} from before a purge")
        # A stored value must still be alive at the first frame of a reply that opens with it.
        needed = turn.frames[0].submitted if opens and _opens_with_a_hit(turn, made) else turn.began
        if needed.time > made.ended.time + ttl + _ROUNDING:
            # A shared or a prepared copy's life begins once a turn has had it.
            had = [it for it in self._log.turns if it.began < made.ended or it is origin]
            if made.kind == "speech" and owner is None:  # each use renews a shared clip
                had += [it for it in self._log.turns if self._may_have_used(it, made, turn)]
            ends = [it.ended.time for it in had if it is not turn]
            if needed.time > max(ends, default=0) + ttl:
                return Violation(12, f"{what} after it had expired")
        return None

    def _may_have_used(self, other: TurnLog, made: RequestLog, before: TurnLog) -> bool:
        """A turn that was cut short may have found the clip, and not played it."""
        if other.began > before.began or other.context.tenant != before.context.tenant:
            return False
        if (result := other.result) is not None and result.outcome is not Outcome.COMPLETED:
            return True
        return any(word.request is made for word in self._log.words_of(other))

    def _is_common(self, turn: TurnLog, clause: str, at: Heard) -> bool:
        subjects = {
            other.context.subject
            for other in self._log.turns
            if other.frames
            and other.frames[0].submitted < at.first.submitted
            and other.context.tenant == turn.context.tenant
            and other.sharing is not Sharing.NONE
            and not other.context.anonymous
            and letters(clause) in letters(*(it.text for it in self._log.words_of(other)))
        }
        return 0 < self._settings.share_after <= len(subjects)

    def _may_share(self, turn: TurnLog) -> bool:
        return self._settings.sharing and not any(
            self._has_reached(turn, process, at) and not self._nobody_can_tell(turn, process, at)
            for process, at in self._log.sharing_stops
        )

    def _nobody_can_tell(self, turn: TurnLog, process: int, since: Moment) -> bool:
        """The store has lost the switch, and the one process sure to know of it is cut off."""
        lost = [at for at in self._log.losses if at < turn.ended]
        cut_off = any(it == process and since < at < turn.ended for it, at in self._log.outages)
        return process != turn.call.process and bool(lost) and cut_off

    def _has_reached(self, turn: TurnLog, process: int, at: Moment) -> bool:
        """Whether what a process did through the store must be known where the turn begins."""
        bound = 0 if process == turn.call.process else self._settings.purge_bound
        return at < turn.began and at.time + bound <= turn.began.time

    def _unannounced(self, write: RequestLog, turn: TurnLog) -> bool:
        """A write reaches another process only through the store."""
        since = write.turn.began if write.turn else write.began
        # Without the announcement, a write counts for others once it has ended and been recorded.
        running = turn.began.time <= write.ended.time + self._log.scenario.world.store
        troubles = [at for process, at in self._log.outages if process == write.call.process]
        return write.call.process != turn.call.process and any(
            since < at < turn.ended for at in troubles + self._log.losses * running
        )


def _prompt(turn: TurnLog) -> tuple[str, ...]:
    """The locale, history and tools with which the model would be asked, with no cache."""
    alone = turn.step.standalone
    tools = turn.call.release.offered(turn.context, standalone=alone)
    return turn.context.locale, history_word(() if alone else turn.earlier), *tools


def _setup(turn: TurnLog, source: TurnLog | RequestLog) -> object:
    """What was deployed for the call of `source`, as far as it bears on the turn's reply."""
    release = source.call.release
    tools = release.offered(turn.context, standalone=turn.step.standalone).values()
    contracts = [(it.revision, it.description, it.requires) for it in tools]
    return release.model, release.instructions, contracts


def _opens_with_a_hit(turn: TurnLog, made: RequestLog) -> bool:
    parts = turn.result.parts if turn.result else ()
    return next((it.source for it in parts if it.kind == made.kind), None) is Source.HIT


def _may_reuse(turn: TurnLog, origin: TurnLog, fields: Sequence[str]) -> bool:
    return origin is turn or (
        Sharing.NONE not in (turn.sharing, origin.sharing)
        and all(getattr(turn.context, it) == getattr(origin.context, it) for it in fields)
    )


def _unless_one_fits(
    problems: Iterable[Violation | None], otherwise: Violation | None = None
) -> list[Violation]:
    """Nothing if some source has no problem. Else the problem of the source nearest to fitting."""
    found = []
    for problem in problems:
        if problem is None:
            return []
        found.append(problem)
    worst = max(found, key=lambda it: it.invariant, default=otherwise)
    return [worst] if worst else []
