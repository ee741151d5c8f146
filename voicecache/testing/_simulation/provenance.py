"""Where each word of a turn came from, and whether that turn was entitled to it.

The audio names the request that made it. A model's or a tool's words are traced to the requests
that gave the same words, and the turn must be entitled to what one of those made.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from voicecache._model.outcomes import Outcome, Source, WriteOutcome
from voicecache.testing._simulation import replies
from voicecache.testing._simulation.log import Heard, RequestLog, RunLog, TurnLog
from voicecache.testing._simulation.replies import ModelStep, gist, letters
from voicecache.testing._simulation.reuse import Reuse
from voicecache.testing._simulation.violation import Violation

_CLAUSE_END = re.compile(r"(?<=[.,;:!?]) ")


class _Reading(NamedTuple):
    """One way to fill a reply's fields, and what would be wrong with it."""

    texts: list[str]
    problems: list[Violation]


class Provenance:
    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._reuse = Reuse(log)
        #: By kind, and by a question's gist or a tool's name.
        self._requests: dict[tuple[str, str], list[RequestLog]] = defaultdict(list)
        for request in log.requests:
            about = gist(request.about) if request.kind == "response" else request.about
            self._requests[request.kind, about].append(request)

    def judge(self, turn: TurnLog, words: list[Heard]) -> Iterator[Violation]:
        for request, group in groupby(words, lambda word: word.request):
            run = list(group)
            for clause in _CLAUSE_END.split(" ".join(word.text for word in run)):
                yield from self._reuse.speech(turn, request, clause, run[0])
        parts = turn.result.parts if turn.result else ()
        prepared = any(part.source is Source.PREPARED for part in parts)
        for violation in self._text(turn, words):
            mismatch = prepared and violation.invariant in (5, 11)
            yield violation._replace(invariant=14) if mismatch else violation

    def _text(self, turn: TurnLog, words: list[Heard]) -> Iterator[Violation]:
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
        asked = [
            it for it in self._requests["response", gist(turn.text)] if it.began < turn.stopped
        ]
        for place, text in enumerate(reading.texts if turn.step.do == "ask" else ()):
            part, heard = heard[: len(letters(text))], heard[len(letters(text)) :]
            if part:
                candidates = [it for it in asked if letters(it.value).startswith(part)]
                yield from self._reuse.response(turn, candidates, opens=place == 0)

    def _cut_off(self, turn: TurnLog) -> bool:
        return any(
            it.fault == "truncates"
            and it.began < turn.ended
            and (turn.began < it.ended or (it.call is turn.call and self._log.settings.ahead))
            for it in self._requests["response", gist(turn.text)]
        )

    def _readings(self, turn: TurnLog, heard: str) -> Iterator[_Reading]:
        """What the script gives this turn, for each result that a tool could have handed it."""
        context, release, standalone = turn.context, turn.call.release, turn.step.standalone
        steps = self._log.script.steps(turn.text, release.offered(context, standalone=standalone))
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
                        options = self._results(turn, field[1], steps[:place])
                    for value, wrong in options.items():
                        done = text[: field.start()] + value.strip("{}") + text[field.end() :]
                        yield from fill(
                            [*texts[:place], done, *texts[place + 1 :]], problems + wrong
                        )
                    return
            yield _Reading(texts, problems)

        return fill([step.text for step in steps], [])

    def _results(
        self, turn: TurnLog, name: str, steps: Sequence[ModelStep]
    ) -> dict[str, list[Violation]]:
        """Each value that the tool has given, with what is wrong with this turn speaking it."""
        runs: dict[str, list[RequestLog]] = defaultdict(list)
        for run in self._requests["tool", name]:
            if run.began < turn.stopped:
                runs[run.value].append(run)
        options: dict[str, list[Violation]] = {it: [] for it in (replies.NO_RESULT, *WriteOutcome)}
        called = [place for place, step in enumerate(steps, 1) if step.tool == name]
        for value, among in runs.items():
            crossed = Violation(5, f"{turn} spoke {value!r}, a result for someone else")
            if turn.call.release.tools[name].kind == "write":
                options[value] = [] if any(it.call is turn.call for it in among) else [crossed]
            elif not called:  # the model remembers it from an earlier turn
                own = any(it.told[0] == turn.context.tenant for it in among)
                options[value] = [] if own else [crossed]
            else:
                options[value] = self._reuse.read(turn, among, steps[: called[-1]])
        return options
