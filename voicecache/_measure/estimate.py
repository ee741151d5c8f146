"""What caching would save on recorded calls, worked out from their text."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from voicecache._measure import ahead_tally
from voicecache._measure.figures import Figures, fraction
from voicecache._measure.plan import FORMAT
from voicecache._measure.speech_tally import SpeechCounts, SpeechTally
from voicecache._measure.step_tally import StepCounts, StepTally
from voicecache._measure.tables import ReportTable
from voicecache._measure.transcripts import RecordedCall
from voicecache._model.errors import InputError
from voicecache._model.settings import Settings

CHARACTERS_PER_SECOND = 15
CHARACTERS_PER_TOKEN = 4
#: An entry's key, seal and word times, and the record of who was told it.
ENTRY_BYTES = 1000
PHRASES = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Prices:
    """For a million characters of speech, and a million tokens into and out of the model."""

    speech: float | None = None
    input: float | None = None
    output: float | None = None


def estimate(
    calls: Iterable[RecordedCall],
    *,
    head_start: bool = True,
    one_context: bool = True,
    ahead: float = 0,
    locale: str = "en",
    warm_calls: int = 0,
    prices: Prices | None = None,
) -> Figures:
    """The first `warm_calls` fill the cache but are not counted."""
    share_after = Settings().share_after
    speech = SpeechTally(
        locale=locale, share_after=share_after, head_start=head_start, one_context=one_context
    )
    steps, seen = StepTally(), 0
    guesses = ahead_tally.AheadTally(ahead, locale=locale, share_after=share_after)
    subjects: dict[str, int] = {}
    for seen, call in enumerate(calls, 1):
        subject = subjects.setdefault(call.subject, len(subjects))
        for reply in call.replies:
            speech.tell(subject, reply)
        steps.add(subject, call)
        if ahead:
            guesses.add(subject, call)
        if seen == warm_calls:
            speech.counts, steps.steps = SpeechCounts(), StepCounts()
            speech.served.clear()
            steps.tools.clear()
            guesses.reset()
    if seen <= warm_calls:
        raise InputError(f"there are {seen:,} calls, so --warm-calls leaves none to count")
    return {
        "calls": seen - warm_calls,
        "warm_calls": warm_calls,
        "subjects": len(subjects),
        "head_start": head_start,
        "one_context": one_context,
        "share_after": share_after,
        **_speech(speech),
        "responses": {
            "steps": steps.steps.steps,
            "reused": steps.steps.reused,
            "reused_if_standalone": steps.steps.reused + steps.steps.standalone,
        },
        "tools": {name: asdict(counts) for name, counts in sorted(steps.tools.items())},
        **({"ahead": guesses.figures()} if ahead else {}),
        "store": _store(speech),
        "money": _money(speech.counts, steps.steps, prices or Prices()),
    }


def _speech(speech: SpeechTally) -> Figures:
    counts = speech.counts
    return {
        "turns": counts.turns,
        "characters": counts.characters,
        "characters_reused": fraction(counts.shared_characters, counts.characters),
        "turns_started_from_cache": fraction(
            counts.shared_starts + counts.head_starts, counts.turns
        ),
        "turns_head_started": fraction(counts.head_starts, counts.turns),
        "own_repeats": {
            "characters_reused": fraction(counts.own_characters, counts.characters),
            "turns_started_from_cache": fraction(counts.own_starts, counts.turns),
        },
        "phrases": [
            {"text": text, "reused": times} for text, times in speech.served.most_common(PHRASES)
        ],
    }


def _store(speech: SpeechTally) -> Figures:
    def size(entries: int, characters: int) -> dict[str, int]:
        audio = characters * FORMAT.bytes_per_second // CHARACTERS_PER_SECOND
        return {"entries": entries, "bytes": audio + entries * ENTRY_BYTES}

    shared = speech.shared_texts
    return {
        "shared": size(len(shared), sum(map(len, shared))),
        "own": size(speech.own_entries, speech.own_entry_characters),
    }


def _money(speech: SpeechCounts, steps: StepCounts, prices: Prices) -> Figures:
    amounts = {
        "speech": (speech.characters, speech.shared_characters + speech.own_characters, 1),
        "input": (steps.input_characters, steps.reused_input_characters, CHARACTERS_PER_TOKEN),
        "output": (steps.output_characters, steps.reused_output_characters, CHARACTERS_PER_TOKEN),
    }
    return {
        name: {
            "uncached": round(whole / unit * price / 1e6, 6),
            "saved": round(saved / unit * price / 1e6, 6),
        }
        for name, (whole, saved, unit) in amounts.items()
        if (price := getattr(prices, name)) is not None
    }


def described(figures: Figures) -> list[str | ReportTable]:
    """The figures as paragraphs and tables."""
    warm = figures["warm_calls"]
    blocks: list[str | ReportTable] = [
        f"{figures['calls']:,} calls, {figures['turns']:,} agent turns and "
        f"{figures['characters']:,} characters, "
        f"{f'after {warm:,} warm calls' if warm else 'from an empty cache'}. Speech is shared once "
        f"{figures['share_after']} subjects have heard it. Subjects: {figures['subjects']:,}.",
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
    ]
    if not figures["money"]:
        return [*blocks, "For money, give --speech-price, --input-price or --output-price."]
    titles = {"speech": "Speech", "input": "Model input", "output": "Model output"}
    rows = [
        [titles[name], f"{it['uncached']:,.2f}", f"{it['saved']:,.2f}"]
        for name, it in figures["money"].items()
    ]
    return [*blocks, ReportTable(["Money, at your prices", "Uncached", "Saved"], rows)]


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


def _step_tables(figures: Figures) -> list[ReportTable]:
    responses = figures["responses"]
    found = [
        ReportTable(
            ["Responses, at most", "Steps"],
            [
                [title, f"{responses[name]:,} of {responses['steps']:,}"]
                for title, name in (
                    ("Reused: same subject, same history", "reused"),
                    ("Reused if opening questions were standalone", "reused_if_standalone"),
                )
            ],
        ),
        ReportTable(
            ["Tool calls, if read-only", "Calls", "Reused", "If shared", "Changed"],
            [
                [name, *(f"{count:,}" for count in counts.values())]
                for name, counts in figures["tools"].items()
            ],
        ),
    ]
    return [table for table in found if table.rows]
