"""The conclusion and the curves of a benchmark with Piper."""

from collections.abc import Mapping

from voicecache._measure.bench import Runs
from voicecache._measure.figures import Figures
from voicecache._measure.page import Curves
from voicecache._measure.replay import ReplayLog
from voicecache._measure.summary import change, compared_waits


def conclusion(figures: Figures) -> str:
    cached, uncached = figures["cached"], figures["uncached"]
    waits = compared_waits(cached["first_audio_ms"], uncached["first_audio_ms"], "uncached")
    characters = (run["provider_work"]["speech_characters"] for run in (cached, uncached))
    text = (
        f"With the cache, the time to first audio {waits}. "
        f"Characters synthesized: {change(*characters)}."
    )
    for name in ("uncached", "cached"):
        run = figures[name]
        if unfinished := run["turns"] - run["outcomes"]["completed"]:
            text += f" {unfinished:,} of {run['turns']:,} {name} turns did not complete."
    return text


def plots(runs: Runs) -> dict[str, Curves]:
    both = {"uncached": runs.uncached, "cached": runs.cached}
    found: dict[str, Curves] = {
        "Speech delay": _waits(both, "speech_delay"),
        "Time to first audio": _waits(both, "first_audio"),
        "Speech delay, by where the first sound came from": _by_start(runs),
    }
    if runs.bursts:
        found["Speech delay in bursts"] = _waits(runs.bursts, "speech_delay")
    return found


def _waits(logs: Mapping[str, ReplayLog], measure: str) -> dict[str, list[float]]:
    return {
        name: [getattr(it, measure) for it in log.samples if it.first_audio is not None]
        for name, log in logs.items()
    }


def _by_start(runs: Runs) -> dict[str, list[float]]:
    series = _waits({"uncached": runs.uncached}, "speech_delay")
    for sample in sorted(runs.cached.samples, key=lambda it: it.start or "", reverse=True):
        if sample.start is not None and sample.speech_delay is not None:
            series.setdefault(sample.start, []).append(sample.speech_delay)
    return series
