"""A seed's world, its callers' steps and its faults.

Each seed switches on only a few kinds of trouble, so that a rare one is not drowned by the rest.
Times come from a coarse grid, so that events often fall on the same instant.
"""

import asyncio
import random
from typing import Any

from voicecache.testing._simulation.director import Director
from voicecache.testing._simulation.replies import ReplyScript
from voicecache.testing._simulation.scenario import FAULTS, Scenario, ScenarioStep

_REPLIES = {
    "hours": "We open at nine, {history} {locale}.",
    "code": "Your code is {history} for today, thanks.",
    "balance": "Sure. [balance main] It is {balance}.",
    "savings": "Sure. [balance savings] It is {balance}.",
    "limit": "Sure. [limit main] It is {limit}.",
    "again": "It was {balance}.",
    "stock": "[stock] We have {stock}, {model}.",
    "book": "[book] Booked {book}. [balance main] Now {balance}.",
    "yes": "[book] Done, {book} {history}.",
    "yes, but later": "Later then, {history}.",
    "yes?": "Yes what, {history}?",
    "no": "Fine, {history}.",
}
_SCRIPT = ReplyScript(_REPLIES)
_TEXTS = (
    "Thanks, goodbye.",
    "Thanks, {subject}.",
    "Your code is {subject}.",
    "Your code is ready. Thanks.",
    "Your code is with {subject}, thanks.",
)
_TOOLS: dict[str, dict[str, Any]] = {
    "balance": {
        "returns": "{tenant}-{subject}-{argument}-{writes}",
        "permission": "account",
        "requires": ["account"],
    },
    "limit": {"returns": "high", "requires": ["account"]},
    "stock": {"returns": "{tenant}-{locale}-{writes}", "sharing": "tenant"},
    "book": {"kind": "write", "returns": "{subject}-{writes}", "invalidates": ["balance", "stock"]},
}
#: Another value for each part of a context that can change in a call.
CHANGES: tuple[dict[str, Any], ...] = (
    {"locale": "en-GB"},
    {"voice": "bo"},
    {"voice_settings": {"speed": 1.1}},
    {"permissions": []},
    {"permissions": ["account", "admin"]},
    {"source_revision": "s2"},
    {"policy_revision": "p2"},
    {"subject": "eve", "anonymous": False},
    {"anonymous": True},
)
_TROUBLES = ("barge-in", "revoke", "purge", "switch", "policy", "deploy", "hang_up", *FAULTS)
_TROUBLES += ("stop_sharing", "purge", "store", "sink", "clear acknowledgement")
#: Faults that show only in a narrow race, and so are picked more often.
_FAVOURED = {
    "sink": ("full", "full", "full", "acknowledges dropped audio", "acknowledges dropped audio"),
    "store": ("corrupts", "corrupts"),
    "authority": ("fails",),
    "clear acknowledgement": ("lost", "lost"),
    "model": ("ignores cancellation",),
    "voice": ("ignores cancellation", "ignores cancellation", "late times", "early times"),
}
#: Long enough for the breaker to close and for every late message to arrive.
_RECOVERY = 2.0


class SeedPlan:
    """Callers who talk side by side, and are upset in mid-turn."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self._choose_themes()
        self._callers = self._cast()
        self._survivor = self._pick(list(self._callers))
        self._threads = [
            [ScenarioStep.model_validate({"caller": name} | step) for step in self._steps(name)]
            for name in self._callers
        ]
        self.scenario = Scenario.model_validate(
            {
                "title": f"Seed {seed}",
                "callers": self._callers,
                "replies": _REPLIES,
                "tools": {name: self._tool(fields) for name, fields in _TOOLS.items()},
                "world": self._world(),
                "settings": self._settings(),
                "step": [step for thread in self._threads for step in thread],
            }
        )

    def _choose_themes(self) -> None:
        chance = self._random
        self._troubles = chance.sample(_TROUBLES, self._pick((1, 2, 3, 5)))
        self._troubles += ["barge-in"] * self._pick((0, 1, 2)) + ["revoke"] * self._pick((0, 0, 1))
        # A small repertoire, so that callers often want what another has had.
        self._questions = chance.sample(
            ("hours", "balance", "stock", "book", "book"), self._pick((1, 1, 2))
        )
        self._troubles += ["revoke"] * ("book" in self._questions)
        self._texts = chance.sample(_TEXTS, self._pick((1, 2)))
        self._asks = self._pick((0.0, 0.5, 0.8, 1.0))
        self._standalone = self._pick((0.0, 0.0, 0.5, 1.0))
        # Sentences that open alike, and settings under which that gives a head start.
        self._chorus = chance.random() < 0.17
        if self._chorus:
            self._troubles += ["voice"] * self._pick((0, 1))
            self._texts, self._asks = [it for it in _TEXTS if it.startswith("Your")], 0.0
        # One person on several lines at once, so that fills are joined.
        self._crowd = not self._chorus and chance.random() < 0.15
        if self._crowd:
            self._texts, self._questions = self._texts[:1], self._questions[:1]
            self._troubles += ["barge-in"] * 2
        # So many streamed replies that head starts begin while the model is still writing.
        self._seasoned = self._chorus and chance.random() < 0.1
        if self._seasoned:
            self._questions, self._asks, self._standalone = ["code"], 1.0, 0.0

    def _cast(self) -> dict[str, dict[str, Any]]:
        processes, callers = 1 if self._seasoned else self._pick((1, 2, 3)), {}
        for name in ("ann", "bob", "cy", "dee")[: self._pick((2, 2, 2, 2, 2, 3, 3, 4))]:
            callers[name] = {
                "tenant": self._pick(("acme", "acme", "acme", "globex")),
                "subject": self._pick((name, name, "ann")),
                "anonymous": self._random.random() < 0.1,
                "process": self._random.randint(1, processes),
            } | ({"tenant": "acme", "subject": "ann", "process": 1} if self._crowd else {})
        return callers

    def _tool(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("kind") == "write":
            return fields | {"sharing": self._pick(("subject", "tenant"))}
        ttl, ahead = self._pick((0.3, 1.0, 60.0, 60.0)), self._pick((True, True, False))
        return fields | {"ttl": ttl, "ahead": ahead}

    def _world(self) -> dict[str, Any]:
        pick = self._pick
        return {
            "store": pick((0.0, 0.01, 0.01, 0.03)),
            "model": pick((0.0, 0.05, 0.2)),
            "token": pick((0.02, 0.04) if self._seasoned else (0.0, 0.02)),
            "voice": pick((0.0, 0.05, 0.2)),
            "chunk": pick((0.0, 0.02, 0.06)),
            "tool": pick((0.02, 0.1)),
            "confirmation": pick((0.0, 0.05, 0.05)),
            "authority": pick((0.0, 0.02, 0.05)),
            "transit": pick((0.0, 0.01, 0.05)),
            "lease": 0.25 if "authority" in self._troubles else pick((0.6, 5.0, 5.0, 5.0)),
            "word": 0.04,
            "word_times": self._chorus or pick((True, True, False)),
            "encoding": pick(("pcm16", "pcm16", "mulaw")),
        } | ({"voice": pick((0.0, 0.05)), "chunk": 0.0} if self._seasoned else {})

    def _settings(self) -> dict[str, Any]:
        pick = self._pick
        return {
            "response_ttl": pick((1.0, 3600, 3600)),
            "speech_ttl": pick((1.0, 3600, 3600)),
            "share_after": pick((1, 1, 2) if self._chorus else (0, 1, 2, 2, 3)),
            "sharing": self._random.random() < 0.9,
            "clauses": pick((True, True, False)),
            "head_start": self._chorus or pick((True, False)),
            "store_bytes": pick((20_000, 2**24, 2**24, 2**24)),
            "memory_bytes": pick((0, 2**24, 2**24)),
            "purge_bound": pick((0.2, 1.0)),
            "provider_concurrency": pick((1, 2, 256, 256)),
            "queue_length": pick((1, 64)),
            "queue_timeout": pick((0.2, 2.0)),
            "provider_timeout": 1.5,
            "look_ahead": pick((1, 3)),
            "lead": 0.06 if "authority" in self._troubles else pick((0.06, 0.2, 0.2, 0.2)),
            "sink_timeout": 0.5,
            "ahead": pick((0, 0, 0, 1)),
        } | ({"share_after": 1, "speech_ttl": 3600} if self._seasoned else {})

    def _steps(self, caller: str) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = []
        timing: dict[str, Any] = {"after": self._pick((0.0, 0.0, 0.05, 0.5, 1.5))}
        if self._crowd:
            timing["after"] /= 20
        wanted = self._turn(caller)
        for _ in range(self._pick((1, 1, 1, 2, 2))):
            trouble, fault = self._pick(self._troubles), {}
            if trouble in FAULTS and self._random.random() < 0.7:
                steps.append(fault := self._fault(trouble, caller) | timing)
                others = () if fault["part"] == "sink" else self._troubles
                trouble = self._pick((*others, "barge-in", "revoke"))
                timing = {"after": 0.0}
            steps += self._lead_up(caller, wanted, timing)
            moment = self._moment(caller, wanted, fault)
            # Often the same again, which finds whatever the upset left in the cache.
            wanted = self._pick((wanted, self._turn(caller)))
            timing = self._pick(({}, {}, {}, {"after": 0.0}, {"after": 1.5}))
            if trouble == "barge-in" and self._random.random() < 0.5:
                timing = moment  # the next turn cuts in, or queues
            elif trouble in FAULTS:
                steps.append(self._fault(trouble, caller) | moment)
            else:
                first, *rest = self._upset(trouble, caller)
                steps += [first | moment, *rest]
            if fault.get("part") == "clear acknowledgement":
                steps += [{"do": "interrupt", "after": 0.1}, wanted | {"after": 0.0}]
        if caller != self._survivor:
            steps.append({"do": "hang_up"})
        return steps

    def _lead_up(
        self, caller: str, turn: dict[str, Any], timing: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """The steps up to a turn, and that turn. The first of them has the `timing`."""
        return [turn | timing]

    def _turn(self, caller: str) -> dict[str, Any]:
        chance = self._random.random
        if chance() < self._asks:
            fields = {"standalone": chance() < self._standalone, "store": chance() < 0.95}
            return {"do": "ask", "text": self._pick(self._questions), **fields}
        text = self._pick(self._texts)
        sharing = self._pick(("subject",) * 6 + ("none", "tenant", "tenant"))
        sharing = "subject" if "{" in text and sharing == "tenant" else sharing
        return {
            "do": "say",
            "text": text.format(subject=self._callers[caller]["subject"]),
            "sharing": sharing,
        }

    def _fault(self, part: str, caller: str) -> dict[str, Any]:
        return {
            "do": "fault",
            "caller": self._pick((caller, caller, None)),
            "part": part,
            "fault": self._pick((*FAULTS[part], *_FAVOURED.get(part, ()))),
            "seconds": self._pick((0.02, 0.1, 0.1, 0.3, 1.0)),
            "times": self._pick((1, 1, 2, 5, 12)),
        }

    def _moment(self, caller: str, turn: dict[str, Any], fault: dict[str, Any]) -> dict[str, Any]:
        """When to upset a turn: at some time, or at a point that it is likely to reach."""
        if self._chorus and self._random.random() < 0.5:
            return {"on_hearing": "your", "whose": caller}
        if self._random.random() < 0.3:
            return {"after": self._random.randrange(60) / 100}
        points = ["store read", "store write", "speech request", "speech stream", "authority check"]
        if turn["do"] == "ask":
            reply = _SCRIPT.reply(turn["text"])
            points += ["model request", "model stream", "model stream"]
            points += ["tool read"] * 2 * ("[" in reply)
            points += ["confirmation", "tool write"] * 10 * ("[book]" in reply)
        if "purge" in self._troubles:  # it matters most while a fill is in flight
            points += [it for it in points if it.endswith("request") or it == "tool read"] * 3
        points += ["full sink"] * 2 * len(points) * (fault.get("fault") == "full")
        return {"during": self._pick(points), "whose": caller}

    def _upset(self, trouble: str, caller: str) -> list[dict[str, Any]]:
        pick = self._pick
        later = {"after": pick((0.0, 0.02, 0.1, 0.5))}
        if trouble == "revoke":
            how = pick(({}, {}, {}, {"pushed": False}, {"pushed": False, "tool": "balance"}))
            return [{"do": "revoke"} | how, {"do": "restore"} | later][: pick((1, 2, 2))]
        if trouble == "purge":
            subject = {"subject": self._callers[caller]["subject"]}
            return [{"do": "purge"} | pick(({}, {}, subject, {"tool": "balance"}))]
        if trouble == "switch":
            return [{"do": "switch", "context": pick(CHANGES)}]
        if trouble == "policy":
            adopt = {"do": "switch", "context": {"policy_revision": "p2"}, "after": 0.5}
            return [{"do": "change_policy", "revision": "p2"}, adopt]
        if trouble == "deploy":
            what = pick(({"part": "model"}, {"part": "voice"}, {"part": "tool", "tool": "stock"}))
            return [{"do": "deploy", "revision": "2"} | what, {"do": "hang_up"}]
        if trouble == "barge-in" and self._random.random() < 0.3:
            # Again at once, so that the second upset finds the first one's clear on its way.
            again = pick(("interrupt", "revoke"))
            steps: list[dict[str, Any]] = [{"do": "interrupt"}, self._turn(caller) | {"after": 0.0}]
            steps.append({"do": again, "during": "clear", "whose": caller})
            steps += [{"do": "restore", "after": 0.0}] * (again == "revoke")
            return [*steps, self._turn(caller) | {"after": 0.0}]
        return [{"do": "interrupt" if trouble == "barge-in" else trouble}]

    async def direct(self, director: Director) -> None:
        """The callers act side by side. Then the faults stop, and one of them must be answered."""
        for _ in range(5 if self._seasoned else 0):
            await director.play([ScenarioStep(do="ask", text="code", caller=self._survivor)])
        await asyncio.gather(*(self._follow(director, steps) for steps in self._threads))
        await director.settle("the faults stop")
        director.stage.heal()
        director.permissions.policies.clear()
        for context in director.contexts.values():
            director.permissions.grant(context.tenant, context.subject)
        sinks = [it.frames[-1].end for it in director.log.calls if it.frames]
        await asyncio.sleep(max([0, *(end - director.stage.loop.time() for end in sinks)]))
        await asyncio.sleep(_RECOVERY)
        director.log.calm = director.log.now()
        turn = self._turn(self._survivor) | {"caller": self._survivor}
        if turn["do"] == "ask" and any(it.ttl < 60 for it in self.scenario.tools.values()):
            turn["text"] = "hours"  # a result that expires before it is spoken is no fault
        await director.perform(ScenarioStep.model_validate(turn))

    async def _follow(self, director: Director, steps: list[ScenarioStep]) -> None:
        own: list[asyncio.Future[Any]] = []
        for step in steps:
            if step.during or step.on_hearing:
                await director.await_cue(step, self._pick((0.0, 0.5, 1.0)), patience=0.6)
            elif step.after is not None:
                await asyncio.sleep(step.after)
            else:
                await director.await_all(own, "a step")
            for _ in range(self._pick((0, 0, 0, 1, 2, 3))):
                await asyncio.sleep(0)  # the same instant, but later in the loop's queue
            before = len(director.pending)
            await director.perform(step)
            own += director.pending[before:]
