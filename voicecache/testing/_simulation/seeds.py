"""From a seed to a run. Of every five seeds, one varies the keys and one works ahead."""

from typing import Any

from voicecache.testing._simulation.generator import CHANGES, SeedPlan
from voicecache.testing._simulation.log import RunLog
from voicecache.testing._simulation.runner import run
from voicecache.testing._simulation.scenario import Caller

_Fields = dict[str, Any]

_HANG_UP: _Fields = {"do": "hang_up"}
#: Callers who differ from the first in what cannot change on one line.
_OTHER_LINES: dict[str, _Fields] = {
    "gus": {"tenant": "globex"},
    "mo": {"encoding": "mulaw"},
    "wes": {"rate": 16000},
}
#: Each deployment, as what stays the same and what changes from one value to another.
_DEPLOYMENTS: tuple[tuple[_Fields, str, Any, Any], ...] = (
    ({"part": "model"}, "revision", "1", "2"),
    ({"part": "voice"}, "revision", "1", "2"),
    ({"part": "instructions"}, "revision", "Be brief.", "Be kind."),
    ({"part": "tool", "tool": "balance"}, "revision", "1", "2"),
    ({"part": "tool", "tool": "stock"}, "revision", "1", "2"),
    ({"part": "tool", "tool": "stock", "revision": "1"}, "description", "", "What is in stock."),
    ({"part": "tool", "tool": "stock", "revision": "1"}, "requires", [], ["item"]),
)
#: Other transcripts of the same words.
_WORDINGS = {"yes": ("Yeah.", "Yes, please"), "no": ("Nope.",), "balance": ("Um, balance.",)}
#: What a caller may seem to have said, before the transcript goes on or is revised.
_NEAR_MISSES = {"yes, but later": "yes", "yes?": "yes", "savings": "balance", "yes": "no"}


class Variations(SeedPlan):
    """One question again and again, each time with one thing changed that a key must hold."""

    def _choose_themes(self) -> None:
        self._chorus = self._seasoned = False
        self._troubles, self._asks = [], 1.0
        self._standalone = self._pick((0.0, 0.0, 1.0))
        self._questions = ["stock" if self._standalone else "balance"]

    def _cast(self) -> dict[str, _Fields]:
        first = {"subject": "ann", "anonymous": self._random.random() < 0.25}
        others = {
            name: first | fields | {"process": self._pick((1, 2))}
            for name, fields in _OTHER_LINES.items()
        }
        return {"ann": first} | others

    def _tool(self, fields: _Fields) -> _Fields:
        return fields

    def _world(self) -> _Fields:
        return super()._world() | {"encoding": "pcm16", "lease": 5.0}

    def _settings(self) -> _Fields:
        return {"share_after": self._pick((0, 2, 3)), "ahead": self._pick((0, 0, 0, 1))}

    def _steps(self, caller: str) -> list[_Fields]:
        """All the steps are in the first caller's thread, so that each finds what the last left."""
        if caller != "ann":
            return []
        ask: _Fields = {"do": "ask", "text": self._questions[0], "standalone": self._standalone > 0}
        # A private reply depends on the history, and so can be found again only in a new call.
        between = self._pick(([], [_HANG_UP] * (not self._standalone), [_HANG_UP]))
        steps = [{"do": "deploy", "part": "instructions", "revision": "Be brief."}, ask]
        for variation in self._random.sample(self._variations(ask), 8):
            steps += [*between, *variation]
        return steps

    def _variations(self, ask: _Fields) -> list[list[_Fields]]:
        """Each leaves the context and the deployment as they were."""
        usual = Caller(**self._callers["ann"]).model_dump()

        def switched(change: _Fields, turn: _Fields) -> list[_Fields]:
            back = {name: usual[name] for name in change}
            return [{"do": "switch", "context": change}, turn, {"do": "switch", "context": back}]

        def deployed(what: _Fields, field: str, old: object, new: object) -> list[_Fields]:
            deploy = {"do": "deploy"} | what
            return [deploy | {field: new}, _HANG_UP, ask, deploy | {field: old}, _HANG_UP]

        return [
            *(switched(change, ask) for change in CHANGES),
            *(deployed(*deployment) for deployment in _DEPLOYMENTS),
            *([ask | {"caller": name}, _HANG_UP | {"caller": name}] for name in _OTHER_LINES),
            *([ask | {"text": text}] for text in ("savings", "limit")),
            [
                {"do": "say", "text": "Hello."},
                ask | {"text": "hours"},
                _HANG_UP,
                ask | {"text": "hours"},
            ],
            [{"do": "ask", "text": "book"}, _HANG_UP, ask],
            [ask, *switched({"permissions": []}, {"do": "ask", "text": "again"})],
        ]


class WorkingAhead(SeedPlan):
    """Turns that are expected, heard in part or misheard, with an upset before they are asked."""

    def _choose_themes(self) -> None:
        super()._choose_themes()
        self._chorus = self._seasoned = False
        self._asks, self._standalone = 0.9, self._pick((0.0, 0.0, 0.0, 0.3))
        questions = ("yes", "yes", "yes, but later", "yes?", "no", "balance", "savings", "stock")
        self._questions = self._random.sample((*questions, "hours", "book"), self._pick((1, 2, 3)))

    def _settings(self) -> _Fields:
        pick = self._pick
        return super()._settings() | {
            "ahead": pick((0.1, 0.5, 2, 10)),
            "provider_concurrency": pick((2, 4, 256, 256)),
        }

    def _steps(self, caller: str) -> list[_Fields]:
        """First a turn that ends in peace, from which the next calls can learn."""
        opening = self._lead_up(caller, self._turn(caller), {"after": self._pick((0.0, 0.5))})
        return [*opening, {"do": self._pick(("wait", "wait", "hang_up"))}, *super()._steps(caller)]

    def _lead_up(self, caller: str, turn: _Fields, timing: _Fields) -> list[_Fields]:
        pick = self._pick
        if turn["do"] != "ask":
            return [turn | timing]
        words = turn["text"]
        near = _NEAR_MISSES.get(words) or pick(self._questions)
        said, final = pick((words, *_WORDINGS.get(words, ()))), {"do": "hear", "final": True}
        prompt = {"do": "say", "text": pick(self._texts).format(subject="you")}
        ways: list[list[_Fields]] = [
            [final | {"text": words}],
            [{"do": "hear", "text": words[:3]}, {"do": "hear", "text": f"{words}."}],
            [final | {"text": near}, final | {"text": words}],
            [final | {"text": near}],
            [final | {"text": text} for text in ("hours", "no", "stock", "code", "limit")],
            [{"do": "expect", "utterances": [words, near]}],
            [prompt, {"do": "expect", "utterances": [words]}],
            [prompt],
            [{"do": "prepare", "text": words}],
            [{"do": "prepare"}, {"do": "prepare", "tool": pick(("stock", "balance", "book"))}],
        ]
        steps = pick(ways)
        if self._random.random() < 0.4:
            trouble = pick(("switch", "switch", "revoke", "purge", "barge-in", "write"))
            write = {"do": "ask", "text": "book", "caller": pick(list(self._callers))}
            upset = [write] if trouble == "write" else self._upset(trouble, caller)
            steps = pick(([*steps, *upset], [*steps, *upset], [upset[0], *steps, *upset[1:]]))
        first, *rest = [*steps, turn | {"text": said}]
        first = {name: it for name, it in first.items() if name not in ("after", "during", "whose")}
        pauses = (0.0, 0.02, 0.1, 0.3, 0.3, 0.6, 1.2)
        timed = (it if "during" in it else it | {"after": pick(pauses)} for it in rest)
        return [first | timing, *timed]


#: Seed n follows the plan at n modulo their number.
PLANS = (Variations, WorkingAhead, SeedPlan, SeedPlan, SeedPlan)


def simulate(seed: int) -> RunLog:
    plan = PLANS[seed % len(PLANS)](seed)
    return run(plan.scenario, plan.direct)
