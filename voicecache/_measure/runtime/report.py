"""The figures as text, a table and curves, for the terminal and the page."""

from collections.abc import Sequence

from voicecache._measure.figures import Figures
from voicecache._measure.page import Curves
from voicecache._measure.runtime.options import ClockMode, Variant
from voicecache._measure.runtime.run import MeasuredCall
from voicecache._measure.summary import change, compared_waits
from voicecache._measure.tables import ReportTable, label

_CLOCKS = {
    ClockMode.CPU: "Idle waits were skipped, and CPU time counts.",
    ClockMode.VIRTUAL: "The clock was virtual, so CPU time is left out.",
    ClockMode.REAL: "The calls ran in real time.",
}
#: Each row's label, where its figure is in a variant's JSON, and its format.
_ROWS = (
    ("Turns", "turns", ","),
    ("Wrong or missing replies", "wrong_replies", ","),
    ("Wait, p50 (ms)", "wait_ms.p50", ",.0f"),
    ("Wait, p95 (ms)", "wait_ms.p95", ",.0f"),
    ("Median wait over uncached", "over_uncached.wait_p50", ".2f"),
    ("Median wait over preemptive", "over_preemptive.wait_p50", ".2f"),
    ("Instant turns", "instant_turns", ".0%"),
    ("Model requests", "model_requests", ","),
    ("Wrong guesses among them", "wrong_guesses", ","),
    ("Characters synthesized", "characters", ","),
    ("Voice contexts a reply", "contexts.per_reply", ".2f"),
    ("Most contexts at once", "contexts.most_at_once", ","),
    ("Turns with a speech hit", "speech_hit_turns", ".0%"),
    ("Turns with a head start", "head_start_turns", ".0%"),
    ("Turns with a longer gap", "longer_gap_turns", ".0%"),
    ("Turns that started later", "later_turns", ".0%"),
    ("Turns with no hit", "misses.turns", ","),
    ("Added to those, p50 (ms)", "misses.added_ms.p50", ",.0f"),
    ("Added to those, p95 (ms)", "misses.added_ms.p95", ",.0f"),
    ("Event loop lag, p95 (ms)", "loop_lag_ms.p95", ",.1f"),
)


def conditions(figures: Figures) -> str:
    return (
        "{calls:,} unseen calls after {warm_calls:,} warm ones, on {runtime}. ".format(**figures)
        + "Settings: ahead={ahead:g}, head_start={head_start}. ".format(**figures["settings"])
        + _CLOCKS[figures["clock"]]
        + " The caller and the vendors are modelled: {words_per_second:g} words a second, "
        "transcripts after {transcript_ms:g} ms, the turn's end after {turn_end_ms:g} ms, the "
        "model after {model_ms:g} ms at {tokens_per_second:g} tokens a second, the voice after "
        "{voice_ms:g} ms and tools after {tool_ms:g} ms. The wait runs from the end of the turn "
        "to the first sound.".format(**figures["modelled"])
    )


def conclusion(figures: Figures) -> str:
    """Each cached variant against each uncached one."""
    variants, sentences = _variants(figures), []
    for variant in filter(lambda it: it.cached, variants):
        for baseline in filter(lambda it: not it.cached, variants):
            run, usual = figures[variant], figures[baseline]
            waits = compared_waits(run["wait_ms"], usual["wait_ms"], baseline)
            sentences.append(
                f"{label(variant)}: the wait {waits}. "
                f"Model requests: {change(run['model_requests'], usual['model_requests'])}. "
                f"Characters synthesized: {change(run['characters'], usual['characters'])}."
            )
    sentences = sentences or ["Nothing is compared: that takes a cached and an uncached variant."]
    for variant in variants:
        if wrong := figures[variant]["wrong_replies"]:
            sentences.append(f"{label(variant)}: {wrong:,} replies were wrong or missing.")
    return " ".join(sentences)


def table(figures: Figures) -> ReportTable:
    variants = _variants(figures)
    rows = [
        [title, *(_cell(figures[variant], path, style) for variant in variants)]
        for title, path, style in _ROWS
    ]
    return ReportTable(["", *variants], [row for row in rows if any(row[1:])])


def plots(logs: Sequence[MeasuredCall]) -> dict[str, Curves]:
    curves: dict[str, list[float]] = {}
    for log in filter(lambda it: not it.warm, logs):
        waits = (turn.wait for turn in log.turns if turn.wait is not None)
        curves.setdefault(log.variant, []).extend(waits)
    return {"The wait, from the end of the turn to the first sound": curves}


def _variants(figures: Figures) -> list[Variant]:
    return [variant for variant in Variant if variant in figures]


def _cell(figures: Figures, path: str, style: str) -> str:
    *sections, name = path.split(".")
    for section in sections:
        figures = figures.get(section, {})
    return "" if figures.get(name) is None else format(figures[name], style)
