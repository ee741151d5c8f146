"""A benchmark's logs as the figures that it reports, in the shape of its JSON."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from voicecache._measure.bench import Runs
from voicecache._measure.plan import BURST_SECONDS, FIRST_TOKEN_SECONDS, FORMAT, Plan
from voicecache._measure.replay import ReplayLog, Sample
from voicecache._model.outcomes import Lookup, Outcome, Source

Figures = dict[str, Any]

GAP_SECONDS = 0.1
_PHASES = ("authority", "lookup", "capacity", "response", "speech", "delivery")
_FROM_CACHE = (Source.HIT, Source.HEAD_START)


def fraction(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0.0


def figures(plan: Plan, runs: Runs, *, store: str) -> Figures:
    uncached, cached = _run(runs.uncached), _run(runs.cached)
    result = {
        "warm_calls": len(plan.warm),
        "calls": len(plan.measured),
        "store": store,
        "voice": plan.voice,
        "sample_rate": FORMAT.rate,
        "head_start": plan.head_start,
        "modelled": {
            "tokens_per_second": plan.token_rate,
            "first_token_ms": FIRST_TOKEN_SECONDS * 1000,
        },
        "uncached": uncached,
        "cached": cached,
        "saved": {
            name: fraction(amount - cached["provider_work"][name], amount)
            for name, amount in uncached["provider_work"].items()
        },
        "after_text_ms": _after_text(runs.uncached.samples, runs.cached.samples),
    }
    if runs.bursts:
        result["bursts"] = {
            "calls_per_burst": plan.burst,
            "seconds_apart": BURST_SECONDS,
            "runs": {name: _run(log) for name, log in runs.bursts.items()},
        }
    return result


def _run(log: ReplayLog) -> Figures:
    samples = log.samples
    heard = [it for it in samples if it.first_audio is not None]
    head_starts = [it for it in samples if it.start is Source.HEAD_START]
    characters = sum(it.characters for it in samples)
    shared_starts = sum(it.start in _FROM_CACHE and not it.own_start for it in samples)
    phases = dict.fromkeys((*_PHASES, *(name for it in heard for name in it.phases)))
    return {
        "turns": len(samples),
        "characters": characters,
        "calls_at_once": log.calls_at_once,
        "first_audio_ms": _spread(it.first_audio for it in heard),
        "speech_delay_ms": _spread(it.speech_delay for it in heard),
        "phases_ms": {name: _spread(it.phases.get(name, 0.0) for it in heard) for name in phases},
        "characters_reused": fraction(sum(it.shared_characters for it in samples), characters),
        "turns_started_from_cache": fraction(shared_starts, len(samples)),
        "own_repeats": {
            "characters_reused": fraction(sum(it.own_characters for it in samples), characters),
            "turns_started_from_cache": fraction(sum(it.own_start for it in samples), len(samples)),
        },
        "gaps": {
            "turns": sum(map(_has_gap, samples)),
            "head_started_turns": sum(map(_has_gap, head_starts)),
        },
        "provider_work": asdict(log.work),
        "outcomes": _counts(Outcome, Counter(it.outcome for it in samples)),
        "refusals": dict(log.refusals),
        "first_sound": _counts(
            (Source.HIT, Source.HEAD_START, Source.JOINED, Source.COMPUTED),
            Counter(it.start for it in heard if it.start is not None),
        ),
        "sources": _by_kind((), Counter(each for it in samples for each in it.sources)),
        "lookups": _by_kind(Lookup, log.lookups),
    }


def _has_gap(sample: Sample) -> bool:
    return any(length > GAP_SECONDS for _, length in sample.gaps)


def _counts(names: Iterable[str], counted: Counter[Any]) -> dict[str, int]:
    """Every outcome, those that never happened too, with the denominator."""
    counts = {str(name): counted[name] for name in (*names, *counted)}
    return counts | {"total": counted.total()}


def _by_kind(names: Iterable[str], counted: Counter[tuple[str, Any]]) -> Figures:
    return {
        kind: _counts(names, Counter({it[1]: n for it, n in counted.items() if it[0] == kind}))
        for kind in sorted({kind for kind, _ in counted})
    }


def _after_text(uncached: Sequence[Sample], cached: Sequence[Sample]) -> Figures:
    """The wait for the first frame once its text is complete, without the model's share of it."""
    pairs = zip(uncached, cached, strict=True)
    hits = [pair for pair in pairs if pair[1].start is Source.HIT]
    return {
        "hit": _spread(warm.after_text for _, warm in hits),
        "same_turns_uncached": _spread(cold.after_text for cold, _ in hits),
        "added_by_miss": _spread(map(_added, cached)),
        "added_uncached": _spread(map(_added, uncached)),
    }


def _added(sample: Sample) -> float | None:
    """What the library added to the synthesizer's own time."""
    if sample.start is not Source.COMPUTED or not sample.after_text or not sample.provider_seconds:
        return None
    return sample.after_text - sample.provider_seconds


def _spread(seconds: Iterable[float | None]) -> Figures:
    known = [it * 1000 for it in seconds if it is not None]
    if not known:
        return {"p50": None, "p95": None, "count": 0}
    p50, p95 = np.percentile(known, (50, 95)).round(3).tolist()
    return {"p50": p50, "p95": p95, "count": len(known)}
