"""The figures as text and a table, for a terminal."""

from voicecache._measure.figures import Figures
from voicecache._measure.runtime.options import ClockMode, Variant
from voicecache._measure.tables import ReportTable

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
    ("Turns with no hit", "misses.turns", ","),
    ("Added to those, p50 (ms)", "misses.added_ms.p50", ",.0f"),
    ("Added to those, p95 (ms)", "misses.added_ms.p95", ",.0f"),
    ("Event loop lag, p95 (ms)", "loop_lag_ms.p95", ",.1f"),
)


def report(figures: Figures) -> list[str | ReportTable]:
    conditions = (
        "{calls:,} unseen calls after {warm_calls:,} warm ones, on {runtime}. ".format(**figures)
        + "Settings: ahead={ahead:g}, head_start={head_start}. ".format(**figures["settings"])
        + _CLOCKS[figures["clock"]]
        + " The caller and the vendors are modelled: {words_per_second:g} words a second, "
        "transcripts after {transcript_ms:g} ms, the turn's end after {turn_end_ms:g} ms, the "
        "model after {model_ms:g} ms at {tokens_per_second:g} tokens a second, the voice after "
        "{voice_ms:g} ms and tools after {tool_ms:g} ms. The wait runs from the end of the turn "
        "to the first sound.".format(**figures["modelled"])
    )
    variants = [variant for variant in Variant if variant in figures]
    rows = [
        [label, *(_cell(figures[variant], path, style) for variant in variants)]
        for label, path, style in _ROWS
    ]
    return [conditions, ReportTable(["", *variants], [row for row in rows if any(row[1:])])]


def _cell(figures: Figures, path: str, style: str) -> str:
    *sections, name = path.split(".")
    for section in sections:
        figures = figures.get(section, {})
    return "" if figures.get(name) is None else format(figures[name], style)
