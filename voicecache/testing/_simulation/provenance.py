"""Where each word of a turn came from, and whether that turn was entitled to it.

The audio names the request that made it. A model's or a tool's words are traced to the requests
that gave the same words, and one of those must be fit for the turn: in scope, whole, not purged
and fresh. These rules are stated here anew, and share no code with the keys.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from voicecache._model.outcomes import Outcome, Sharing, WriteOutcome
from voicecache.testing._simulation import replies
from voicecache.testing._simulation.log import Heard, Log, Moment, Request, TurnLog
from voicecache.testing._simulation.violation import Violation

_NOT_LETTERS = re.compile(r"[\W_]+")
_CLAUSE_END = re.compile(r"(?<=[.,;:!?]) ")
_ROUNDING = 1e-6


def letters(*texts: str) -> str:
    return _NOT_LETTERS.sub("", "".join(texts)).casefold()


class _Reading(NamedTuple):
    """One way to fill a reply's fields, and what would be wrong with it."""

    texts: list[str]
    problems: list[Violation]


class Provenance:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._settings = log.settings
        self._replies = replies.by_question(log.scenario.replies)
        self._requests: dict[tuple[str, str], list[Request]] = defaultdict(list)
        for request in log.requests:
            self._requests[request.kind, request.about].append(request)
        self._writes = [request for request in log.requests if request.idempotency_key]

    def judge(self, turn: TurnLog, words: list[Heard]) -> Iterator[Violation]:
        for request, group in groupby(words, lambda word: word.request):
            run = list(group)
            for clause in _CLAUSE_END.split(" ".join(word.text for word in run)):
                yield from self._speech(turn, request, clause, run[0])
        heard = letters(*(word.text for word in words))
        said = " ".join(word.text for word in words)
        if turn.step.do == "say":
            readings = [_Reading([turn.text], [])]
        else:
            readings = list(self._readings(turn, heard))
        fitting = [it for it in readings if letters(*it.texts).startswith(heard)]
        if not fitting:
            yield Violation(11 if turn.step.do == "ask" else 4, f"{turn} said {said!r}")
            return
        if turn.result and turn.result.outcome is Outcome.COMPLETED and not self._cut_off(turn):
            whole = [it for it in fitting if letters(*it.texts) == heard]
            if not whole:
                yield Violation(4, f"{turn} completed, but said only {said!r}")
            fitting = whole or fitting
        reading = min(fitting, key=lambda it: len(it.problems))
        yield from reading.problems
        for text in reading.texts if turn.step.do == "ask" else ():
            part, heard = heard[: len(letters(text))], heard[len(letters(text)) :]
            if part:
                yield from self._response(turn, part)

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

    # Speech

    def _speech(self, turn: TurnLog, made: Request, clause: str, at: Heard) -> list[Violation]:
        context = turn.context
        wanted = (context.locale, context.voice, turn.call.release.voice)
        what = f"{turn} played {clause!r}, made for {made.call.caller},"
        if made.told != wanted:
            return [Violation(5, f"{what} in another voice")]
        ttl = self._settings.speech_ttl

        def problem(origin: TurnLog) -> Violation | None:
            if not _may_reuse(turn, origin, ("tenant", "policy_revision")):
                return Violation(5, f"{what} across tenants, policies or a turn not to be stored")
            own = origin.context.subject == context.subject
            if own and not self._stale(turn, made, what, ttl, owner=context.subject):
                return None
            declared = origin.sharing is Sharing.TENANT
            if self._may_share(turn) and (declared or self._is_common(turn, clause, at)):
                return self._stale(turn, made, what, ttl, owner=None)
            if own:
                return self._stale(turn, made, what, ttl, owner=context.subject)
            return Violation(5, f"{what} which too few subjects had been told")

        return _unless_one_fits(map(problem, _origins(made)))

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

    # Model steps

    def _response(self, turn: TurnLog, part: str) -> list[Violation]:
        fields = ("tenant", "policy_revision", "source_revision", "permissions", "locale")
        shared = turn.step.standalone and self._may_share(turn)

        def problem(made: Request, origin: TurnLog) -> Violation | None:
            what = f"{turn} used the reply made for {origin}"
            if (
                not _may_reuse(turn, origin, fields if shared else (*fields, "subject"))
                or (shared and not origin.step.standalone)
                or made.call.release.model != turn.call.release.model
            ):
                return Violation(5, what)
            owner = None if shared else turn.context.subject
            return self._stale(turn, made, what, self._settings.response_ttl, owner)

        return _unless_one_fits(
            (
                problem(made, origin)
                for made in reversed(self._requests["response", turn.text])
                if made.began < turn.stopped and letters(made.value).startswith(part)
                for origin in _origins(made)
                if origin.text == turn.text
            ),
            Violation(11, f"{turn} said words that the model never gave"),
        )

    def _cut_off(self, turn: TurnLog) -> bool:
        return any(
            it.fault == "truncates" and turn.began < it.ended and it.began < turn.ended
            for it in self._requests["response", turn.text]
        )

    def _readings(self, turn: TurnLog, heard: str) -> Iterator[_Reading]:
        """What the script gives this turn, for each result that a tool could have handed it."""
        context, release, standalone = turn.context, turn.call.release, turn.step.standalone
        offered = [
            name
            for name, tool in release.tools.items()
            if tool.permission in (None, *context.permissions)
            and not (standalone and (tool.kind, tool.sharing) != ("read", Sharing.TENANT))
        ]
        steps = replies.steps(self._replies[turn.text], offered)
        known = {
            "history": replies.history_word(() if standalone else turn.earlier),
            "locale": context.locale,
            "model": release.model,
        }

        def fill(texts: list[str], problems: list[Violation]) -> Iterator[_Reading]:
            for place, text in enumerate(texts):
                if field := replies.FIELD.search(text):
                    before = letters(*texts[:place], text[: field.start()])
                    options: dict[str, list[Violation]] = {known.get(field[1], "?"): []}
                    if field[1] not in known and heard.startswith(before) and heard != before:
                        called = [tool for _, tool in steps[:place] if tool]
                        options = self._results(turn, field[1], called)
                    for value, wrong in options.items():
                        done = text[: field.start()] + value.strip("{}") + text[field.end() :]
                        yield from fill(
                            [*texts[:place], done, *texts[place + 1 :]], problems + wrong
                        )
                    return
            yield _Reading(texts, problems)

        return fill([text for text, _ in steps], [])

    # Tools

    def _results(self, turn: TurnLog, name: str, called: list[str]) -> dict[str, list[Violation]]:
        """Each value that the tool has given, with what is wrong with this turn speaking it."""
        runs: dict[str, list[Request]] = defaultdict(list)
        for run in self._requests["tool", name]:
            if run.began < turn.stopped:
                runs[run.value].append(run)
        options: dict[str, list[Violation]] = {it: [] for it in (replies.NO_RESULT, *WriteOutcome)}
        for value, among in runs.items():
            crossed = Violation(5, f"{turn} spoke {value!r}, a result for someone else")
            if turn.call.release.tools[name].kind == "write":
                options[value] = [] if any(it.call is turn.call for it in among) else [crossed]
            elif name not in called:  # the model remembers it from an earlier turn
                own = any(it.told[0] == turn.context.tenant for it in among)
                options[value] = [] if own else [crossed]
            else:
                earlier = called[: len(called) - called[::-1].index(name)]
                options[value] = _unless_one_fits(
                    self._read(turn, run, origin, earlier)
                    for run in reversed(among)
                    for origin in _origins(run)
                )
        return options

    def _read(
        self, turn: TurnLog, run: Request, origin: TurnLog, earlier: Sequence[str]
    ) -> Violation | None:
        tool, context = turn.call.release.tools[run.about], turn.context
        what = f"{turn} spoke {run.value!r}, read for {origin},"
        fields = ("tenant", "policy_revision", "source_revision", "permissions", "locale")
        shared = tool.sharing is Sharing.TENANT and self._may_share(turn)
        if (
            not _may_reuse(turn, origin, fields if shared else (*fields, "subject"))
            or run.told[1] not in ("-", context.subject)
            or run.call.release.tools[run.about] != tool
        ):
            return Violation(5, f"{what} out of its scope")
        if turn.frames[0].submitted.time > run.began.time + tool.ttl + _ROUNDING:
            return Violation(11, f"{what} after its ttl")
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
        return self._stale(turn, run, what, tool.ttl, None if shared else context.subject)

    def _unannounced(self, write: Request, turn: TurnLog) -> bool:
        """A write reaches another process only through the store."""
        since = write.turn.began if write.turn else write.began
        # Without the announcement, a write counts for others once it has ended and been recorded.
        running = turn.began.time <= write.ended.time + self._log.scenario.world.store
        troubles = [at for process, at in self._log.outages if process == write.call.process]
        return write.call.process != turn.call.process and any(
            since < at < turn.ended for at in troubles + self._log.losses * running
        )

    def _stale(
        self, turn: TurnLog, made: Request, what: str, ttl: float, owner: str | None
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
        if turn.began.time > made.ended.time + ttl:
            # A shared copy's life begins when one of the fill's callers has been told it.
            ends = [it.ended.time for it in self._log.turns if it.began < made.ended]
            if turn.began.time > max(ends) + ttl:
                return Violation(11, f"{what} after it had expired")
        return None


def _origins(request: Request) -> Iterator[TurnLog]:
    """The turns that a request may have been made for, the likeliest first."""
    return (turn for turn in reversed(request.call.turns) if turn.began < request.began)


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
