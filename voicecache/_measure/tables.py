"""A benchmark's figures as tables, for the terminal and for the page alike."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from voicecache._measure.figures import Figures


class ReportTable(NamedTuple):
    """The first cell of the header is the title, and that of each row its label."""

    header: list[str]
    rows: list[list[str]]


def conditions(figures: Figures) -> str:
    modelled = figures["modelled"]
    return (
        f"{figures['calls']:,} unseen calls after {figures['warm_calls']:,} warm ones, on "
        f"{figures['store']}, head start {'on' if figures['head_start'] else 'off'}. "
        f"Speech is real: Piper, {figures['voice']}. The model is modelled: the recorded reply at "
        f"{modelled['tokens_per_second']:g} tokens a second, after "
        f"{modelled['first_token_ms']:g} ms. Speech delay runs from first token to first frame."
    )


def tables(figures: Figures) -> list[ReportTable]:
    runs = {name: figures[name] for name in ("uncached", "cached")}
    found = [_latency(runs), _after_text(figures["after_text_ms"]), _work(figures), _outcomes(runs)]
    return [*found, _bursts(figures["bursts"])] if "bursts" in figures else found


def label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{2 if value < 10 else 0}f}"


def _percentiles(spread: Figures) -> list[str]:
    return [milliseconds(spread["p50"]), milliseconds(spread["p95"])]


def _latency(runs: Mapping[str, Figures]) -> ReportTable:
    def row(title: str, pick: Callable[[Figures], Figures | None]) -> list[str]:
        spreads = (pick(run) or {"p50": 0, "p95": 0} for run in runs.values())
        return [title, *(cell for spread in spreads for cell in _percentiles(spread))]

    def phase(name: str) -> list[str]:
        return row(f"Phase: {name}", lambda run: run["phases_ms"].get(name))

    return ReportTable(
        ["Milliseconds", *(f"{label(name)} {it}" for name in runs for it in ("p50", "p95"))],
        [
            row("Time to first audio", lambda run: run["first_audio_ms"]),
            row("Speech delay", lambda run: run["speech_delay_ms"]),
            *map(phase, dict.fromkeys(name for run in runs.values() for name in run["phases_ms"])),
        ],
    )


def _after_text(spreads: Figures) -> ReportTable:
    titles = {
        "hit": "First frame of a hit",
        "same_turns_uncached": "First frame of the same turns, uncached",
        "added_by_miss": "Added to Piper's own time by a miss",
        "added_uncached": "Added to Piper's own time, uncached",
    }
    return ReportTable(
        ["Milliseconds after the text is complete", "p50", "p95", "Turns"],
        [[titles[name], *_percentiles(it), str(it["count"])] for name, it in spreads.items()],
    )


def _work(figures: Figures) -> ReportTable:
    before, after = figures["uncached"]["provider_work"], figures["cached"]["provider_work"]
    return ReportTable(
        ["Provider work", "Uncached", "Cached", "Saved"],
        [
            [label(name), f"{before[name]:,}", f"{after[name]:,}", f"{saved:.1%}"]
            for name, saved in figures["saved"].items()
        ],
    )


def _outcomes(runs: Mapping[str, Figures]) -> ReportTable:
    columns = [_counted(run) for run in runs.values()]
    titles = dict.fromkeys(title for column in reversed(columns) for title in column)
    return ReportTable(
        ["Outcomes", *map(label, runs)],
        [[title, *(column.get(title, "-") for column in columns)] for title in titles],
    )


def _counted(run: Figures) -> dict[str, str]:
    """Each outcome that happened, with its denominator."""
    groups = {
        "Turns": run["outcomes"],
        "First sound": run["first_sound"],
        **{f"{label(kind)} lookups": counts for kind, counts in run["lookups"].items()},
    }
    cells = {
        f"{title}: {name.replace('_', ' ')}": f"{count:,} of {counts['total']:,}"
        for title, counts in groups.items()
        for name, count in counts.items()
        if count and name != "total"
    }
    cells |= {f"Refused: {reason}": f"{count:,}" for reason, count in run["refusals"].items()}
    cells["Turns with a gap over 100 ms"] = f"{run['gaps']['turns']:,} of {run['turns']:,}"
    if started := run["first_sound"]["head_start"]:
        cells["Head-started turns with one"] = f"{run['gaps']['head_started_turns']} of {started}"
    for name, whole in (("characters_reused", "characters"), ("turns_started_from_cache", "turns")):
        cells[f"{label(name)}: shared"] = f"{run[name]:.1%} of {run[whole]:,}"
        cells[f"{label(name)}: own repeats"] = f"{run['own_repeats'][name]:.1%} of {run[whole]:,}"
    return cells


def _bursts(bursts: Figures) -> ReportTable:
    return ReportTable(
        [
            f"{bursts['calls_per_burst']} calls every {bursts['seconds_apart']:g} s",
            *("Delay p50", "Delay p95", "Started from cache", "Gaps", "Completed", "Calls at once"),
        ],
        [
            [
                label(name),
                *_percentiles(run["speech_delay_ms"]),
                f"{run['turns_started_from_cache']:.0%}",
                str(run["gaps"]["turns"]),
                f"{run['outcomes']['completed']} of {run['turns']}",
                str(run["calls_at_once"]),
            ]
            for name, run in bursts["runs"].items()
        ],
    )
