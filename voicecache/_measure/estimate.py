"""What caching would save on recorded calls, worked out from their text."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from voicecache._measure import advice
from voicecache._measure.ahead_tally import AheadSample, AheadTally
from voicecache._measure.figures import Figures, fraction
from voicecache._measure.hash_map import HashMap
from voicecache._measure.plan import FORMAT
from voicecache._measure.runtime.options import ModelledTimes
from voicecache._measure.speech_tally import SpeechCounts, SpeechTally
from voicecache._measure.step_tally import StepCounts, StepTally
from voicecache._measure.transcripts import RecordedCall
from voicecache._measure.wait_tally import WaitTally
from voicecache._model.errors import InputError
from voicecache._model.settings import Settings

CHARACTERS_PER_SECOND = 15
CHARACTERS_PER_TOKEN = 4
#: An entry's key, seal and word times, and the record of who was told it.
ENTRY_BYTES = 1000
PHRASES = 10
#: The budget with which working ahead is tried, where none is given.
TRIAL_AHEAD = 0.5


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
    times: ModelledTimes | None = None,
) -> Figures:
    """The first `warm_calls` fill the cache but are not counted."""
    share_after, times = Settings().share_after, times or ModelledTimes()
    speech = SpeechTally(
        locale=locale, share_after=share_after, head_start=head_start, one_context=one_context
    )
    steps, waits, seen = StepTally(), WaitTally(times), 0
    guesses = (AheadTally if ahead else AheadSample)(
        ahead or TRIAL_AHEAD, locale=locale, share_after=share_after, times=times
    )
    subjects = HashMap()
    tenants: set[str] = set()
    for seen, call in enumerate(calls, 1):
        subject = hash((call.tenant, call.subject))
        subjects[subject] = seen
        tenants.add(call.tenant)
        starts = [speech.tell(call.tenant, subject, reply) for reply in call.replies]
        waits.add(call, steps.add(subject, call), starts)
        guesses.add(subject, call)
        if seen == warm_calls:
            speech.counts, waits = SpeechCounts(), WaitTally(times)
            speech.served.clear()
            steps.reset()
            guesses.reset()
    if seen <= warm_calls:
        raise InputError(f"there are {seen:,} calls, so --warm-calls leaves none to count")
    return {
        "calls": seen - warm_calls,
        "warm_calls": warm_calls,
        "subjects": len(subjects),
        "tenants": len(tenants),
        "head_start": head_start,
        "one_context": one_context,
        "share_after": share_after,
        **_speech(speech),
        "responses": {
            "steps": steps.steps.steps,
            "reused": steps.steps.reused,
            "reused_if_standalone": steps.steps.reused + steps.steps.standalone,
            "calls_with_system_prompt": steps.prompted,
            "system_prompts": len(steps.prompts),
        },
        "tools": {name: asdict(counts) for name, counts in sorted(steps.tools.items())},
        **({"ahead": guesses.figures()} if ahead else {}),
        "store": _store(speech),
        "money": _money(speech.counts, steps.steps, prices or Prices()),
        "waiting": _waiting(waits, times),
        "changes": advice.changes(waits, guesses.figures()),
    }


def _waiting(waits: WaitTally, times: ModelledTimes) -> Figures:
    caches = ("speech", "responses", "tools")
    return {
        "latencies_ms": {"model": times.model_ms, "tool": times.tool_ms, "voice": times.voice_ms},
        "turns": waits.turns,
        "uncached_ms": round(waits.mean("uncached"), 1),
        "saved_ms": round(waits.mean(*caches), 1),
        "saved_ms_by_cache": {name: round(waits.mean(name), 1) for name in caches},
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
