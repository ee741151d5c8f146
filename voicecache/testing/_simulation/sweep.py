"""A barge-in, then a revocation, at every point where one turn's work is suspended.

The event loop runs one callback at a time, and each resumes a task or fires a timer. Nothing can
happen in between but another callback, so cutting in before each of them covers every point.
"""

from collections.abc import Iterator
from functools import partial

from voicecache.testing._simulation.director import Director
from voicecache.testing._simulation.log import RunLog
from voicecache.testing._simulation.loop import SimulatedLoop
from voicecache.testing._simulation.runner import run
from voicecache.testing._simulation.scenario import Scenario, ScenarioStep

UPSETS = ("interrupt", "revoke")

_SCENARIO = {
    "title": "Sweep",
    "replies": {"book it": "Sure. [balance] [book] Booked, {balance}."},
    "tools": {
        "balance": {"returns": "{subject}-{writes}"},
        "book": {"kind": "write", "returns": "done", "invalidates": ["balance"]},
    },
    "world": {"word": 0.04, "token": 0.0},
    # With nothing held in memory, the hit too has to wait for the store.
    "settings": {"lead": 0.06, "memory_bytes": 0},
    "step": [{"do": "say", "text": "Sure."}, {"do": "ask", "text": "book it"}],
}


def sweep(upset: str) -> Iterator[RunLog]:
    """One run for each point, until the turn has ended before the upset."""
    scenario, point = Scenario.model_validate(_SCENARIO), 0
    while True:
        point += 1
        titled = scenario.model_copy(update={"title": f"{upset} at point {point}"})
        log = run(titled, partial(_direct, upset=upset, point=point))
        if not log.stuck and not any(step.do == upset for step, *_ in log.steps):
            return
        yield log
        if log.stuck:
            return


async def _direct(director: Director, upset: str, point: int) -> None:
    loop, log, passed = director.stage.loop, director.log, 0
    assert isinstance(loop, SimulatedLoop)

    def count() -> None:
        nonlocal passed
        passed += 1
        if passed == point and log.turns[-1].result is None:
            director.act(ScenarioStep(do=upset))

    await director.play(log.scenario.step)
    loop.before_each(count)
    await director.settle("the retry")
    loop.before_each(None)
    await director.perform(ScenarioStep(do="restore"))
    log.calm = log.now()
    await director.perform(log.scenario.step[-1])
