"""An estimate's figures as paragraphs and tables."""

from voicecache._measure import advice, ahead_tally
from voicecache._measure.figures import Figures
from voicecache._measure.tables import ReportTable


def described(figures: Figures) -> list[str | ReportTable]:
    warm = figures["warm_calls"]
    return [
        f"{figures['calls']:,} calls, {figures['turns']:,} agent turns and "
        f"{figures['characters']:,} characters, "
        f"{f'after {warm:,} warm calls' if warm else 'from an empty cache'}. Speech is shared once "
        f"{figures['share_after']} subjects of a tenant have heard it. "
        f"Tenants: {figures['tenants']:,}. Subjects: {figures['subjects']:,}.",
        *_speech_tables(figures),
        *_step_tables(figures),
        *(ahead_tally.described(figures["ahead"]) if "ahead" in figures else ()),
        ReportTable(
            ["Store needed, at 24 kHz", "Entries", "MB"],
            [
                [title, f"{size['entries']:,}", f"{size['bytes'] / 1e6:,.1f}"]
                for title, size in (
                    ("Shared speech", figures["store"]["shared"]),
                    ("Subjects' own speech, if none is evicted", figures["store"]["own"]),
                )
            ],
        ),
        _money(figures["money"]),
        *_waiting(figures["waiting"]),
        *advice.described(figures["changes"]),
    ]


def _money(money: Figures) -> str | ReportTable:
    if not money:
        return "For money, give --speech-price, --input-price or --output-price."
    titles = {"speech": "Speech", "input": "Model input", "output": "Model output"}
    rows = [
        [titles[name], f"{it['uncached']:,.2f}", f"{it['saved']:,.2f}"]
        for name, it in money.items()
    ]
    return ReportTable(["Money, at your prices", "Uncached", "Saved"], rows)


def _waiting(waiting: Figures) -> list[str | ReportTable]:
    saved = waiting["saved_ms_by_cache"]
    rows = {
        "Uncached": waiting["uncached_ms"],
        "Saved": waiting["saved_ms"],
        "  by speech": saved["speech"],
        "  by responses, at most": saved["responses"],
        "  by tools named like reads, at most": saved["tools"],
    }
    latencies = " ".join(f"--{name}-ms {ms:g}" for name, ms in waiting["latencies_ms"].items())
    return [
        ReportTable(
            ["Mean wait for a reply's first sound", "ms"],
            [[title, f"{ms:,.0f}"] for title, ms in rows.items()],
        ),
        f"Waits are modelled with {latencies}. Give your own.",
    ]


def _speech_tables(figures: Figures) -> list[ReportTable]:
    rows = [
        [title, f"{figures[name]:.1%}", f"{figures['own_repeats'][name]:.1%}"]
        for title, name in (
            ("Characters reused", "characters_reused"),
            ("Turns started from cache", "turns_started_from_cache"),
        )
    ]
    if figures["head_start"]:
        rows.append(["  by a head start", f"{figures['turns_head_started']:.1%}", "-"])
    phrases = [[it["text"], f"{it['reused']:,}"] for it in figures["phrases"]]
    found = [
        ReportTable(["Speech", "Shared", "A subject's own repeats"], rows),
        ReportTable(["Most repeated phrases", "Times reused"], phrases),
    ]
    return [table for table in found if table.rows]


def _step_tables(figures: Figures) -> list[str | ReportTable]:
    responses = figures["responses"]
    steps = [
        [title, f"{responses[name]:,} of {responses['steps']:,}"]
        for title, name in (
            ("Reused: same subject, same history", "reused"),
            ("Reused if opening questions were standalone", "reused_if_standalone"),
        )
    ]
    tools = [
        [name, *(f"{count:,}" for count in counts.values())]
        for name, counts in figures["tools"].items()
    ]
    header = ["Tool calls, if read-only", "Calls", "Reused", "If shared", "Changed"]
    return [
        ReportTable(["Responses, at most", "Steps"], steps),
        _standalone(responses, figures["calls"]),
        *([ReportTable(header, tools)] if tools else []),
    ]


def _standalone(responses: Figures, calls: int) -> str:
    prompted = responses["calls_with_system_prompt"]
    assumes = "The standalone row assumes that an opening question has one answer for all callers"
    if prompted == calls:
        return (
            f"{assumes} with the same system prompt. "
            f"Different prompts in these calls: {responses['system_prompts']:,}."
        )
    return (
        f"{assumes}, and that a tenant's system prompt never differs. {calls - prompted:,} of "
        f"these calls do not show theirs. If it holds the caller's details or the time, "
        "nothing is shared."
    )
