"""The calls' logs as the figures that the benchmark reports, in the shape of its JSON."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from voicecache import Source
from voicecache._measure.figures import GAP_SECONDS, Figures, fraction
from voicecache._measure.runtime.caller import HeardTurn
from voicecache._measure.runtime.experiment import Experiment
from voicecache._measure.runtime.options import ClockMode, Variant
from voicecache._measure.runtime.run import MeasuredCall

INSTANT_SECONDS, _LATER_SECONDS = 0.1, 0.02
#: Two gaps are at the same place in a reply if the sound before them differs by less than this.
_SAME_PLACE_SECONDS = 0.12


@dataclass(frozen=True, slots=True)
class _MeasuredTurn:
    heard: HeardTurn
    #: The kind and the source of each value that the cache gave.
    uses: Sequence[tuple[str, str]]
    #: The start and the end of each of the voice's contexts that began in this turn.
    contexts: Sequence[Sequence[float]]


def figures(experiment: Experiment, logs: Sequence[MeasuredCall]) -> Figures:
    result: Figures = {
        "runtime": experiment.runtime,
        "clock": experiment.clock,
        "warm_calls": experiment.warm_calls,
        "calls": len(experiment.measured),
        "settings": experiment.settings.model_dump(include={"ahead", "head_start"}),
        "modelled": asdict(experiment.times),
    }
    turns: dict[Variant, list[_MeasuredTurn]] = {}
    for variant in experiment.variants:
        own = (log for log in logs if log.variant is variant and not log.warm)
        calls = sorted(own, key=lambda log: log.number)
        turns[variant] = [turn for log in calls for turn in _turns(log)]
        result[variant] = _totals(calls, turns[variant])
        if experiment.clock is ClockMode.REAL:
            lags = [lag for log in calls for lag in log.lags]
            result[variant]["loop_lag_ms"] = _spread(lags) | {"max": _ms(max(lags, default=0))}
    for variant in filter(lambda it: it.cached, experiment.variants):
        result[variant] |= _reuse(turns[variant])
        baseline = Variant.PREEMPTIVE if variant.preemptive else Variant.UNCACHED
        if baseline in turns:
            result[variant] |= _turn_by_turn(turns[variant], turns[baseline])
        for other in (Variant.UNCACHED, Variant.PREEMPTIVE):
            if other in turns:
                result[variant][f"over_{other}"] = _ratios(result[variant], result[other])
    return result


def _turns(log: MeasuredCall) -> Iterable[_MeasuredTurn]:
    for turn in log.turns:
        events = (event for at, event in log.events if turn.began <= at < turn.ended)
        yield _MeasuredTurn(
            turn,
            [(event.kind, event.outcome) for event in events if event.name == "use"],
            [it for it in log.vendors.contexts.values() if turn.began <= it[0] < turn.ended],
        )


def _totals(calls: Sequence[MeasuredCall], turns: Sequence[_MeasuredTurn]) -> Figures:
    waits = [turn.heard.wait for turn in turns if turn.heard.wait is not None]
    contexts = [len(turn.contexts) for turn in turns]
    return {
        "turns": len(turns),
        "wrong_replies": sum(not turn.heard.right for turn in turns),
        "wait_ms": _spread(waits),
        "instant_turns": fraction(sum(wait < INSTANT_SECONDS for wait in waits), len(turns)),
        "model_requests": sum(log.vendors.model_requests for log in calls),
        "wrong_guesses": sum(log.vendors.wrong_guesses for log in calls),
        "characters": sum(log.vendors.characters for log in calls),
        "contexts": {
            "per_reply": fraction(sum(contexts), len(turns)),
            "most_in_a_reply": max(contexts, default=0),
            "most_at_once": max(_at_once(log.vendors.contexts.values()) for log in calls),
        },
    }


def _at_once(spans: Iterable[Sequence[float]]) -> int:
    edges = sorted(edge for span in spans for edge in zip(span, (1, -1), strict=False))
    return max(itertools.accumulate(change for _, change in edges), default=0)


def _reuse(turns: Sequence[_MeasuredTurn]) -> Figures:
    def share(source: Source) -> float:
        return fraction(sum(("speech", source) in turn.uses for turn in turns), len(turns))

    return {"speech_hit_turns": share(Source.HIT), "head_start_turns": share(Source.HEAD_START)}


def _turn_by_turn(turns: Sequence[_MeasuredTurn], baseline: Sequence[_MeasuredTurn]) -> Figures:
    pairs = list(zip(turns, baseline, strict=True))
    misses = [
        (turn.heard.wait, plain.heard.wait, len(turn.contexts) - len(plain.contexts))
        for turn, plain in pairs
        if all(source == Source.COMPUTED for _, source in turn.uses)
        and turn.heard.wait is not None
        and plain.heard.wait is not None
    ]
    longer = sum(added_gap(turn.heard, plain.heard) > GAP_SECONDS for turn, plain in pairs)
    later = sum(
        (turn.heard.wait or 0) > (plain.heard.wait or math.inf) + _LATER_SECONDS
        for turn, plain in pairs
    )
    return {
        "later_turns": fraction(later, len(pairs)),
        "longer_gap_turns": fraction(longer, len(pairs)),
        "misses": {
            "turns": len(misses),
            "wait_ms": _spread([wait for wait, _, _ in misses]),
            "uncached_wait_ms": _spread([plain for _, plain, _ in misses]),
            "added_ms": _spread([wait - plain for wait, plain, _ in misses]),
            "turns_with_more_contexts": sum(more > 0 for _, _, more in misses),
        },
    }


def added_gap(turn: HeardTurn, baseline: HeardTurn) -> float:
    """The most by which a silence in a reply outlasts the baseline's at the same place."""
    gaps = baseline.gaps

    def usual(place: float) -> float:
        return max((gap for at, gap in gaps if abs(at - place) < _SAME_PLACE_SECONDS), default=0)

    return max((gap - usual(place) for place, gap in turn.gaps), default=0)


def _ratios(cached: Figures, baseline: Figures) -> Figures:
    def ratio(part: float | None, whole: float | None) -> float | None:
        return round(part / whole, 3) if part is not None and whole else None

    waits = {f"wait_{p}": ratio(cached["wait_ms"][p], baseline["wait_ms"][p]) for p in _PERCENTILES}
    return waits | {it: ratio(cached[it], baseline[it]) for it in ("model_requests", "characters")}


_PERCENTILES = {"p50": 50, "p95": 95}


def _spread(seconds: Sequence[float]) -> Figures:
    return {
        name: _ms(float(np.percentile(seconds, rank))) if seconds else None
        for name, rank in _PERCENTILES.items()
    }


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 1) + 0.0  # never -0.0
