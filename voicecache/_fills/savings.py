"""What the cache saved a tenant in a day, from what was counted. Pure arithmetic.

A `Tally` counts these measures, each by kind:

    saved, spent   characters, tokens or calls that were reused, or prepared in vain. Beside the
                   three kinds, "output" is the part of the tokens that the model wrote, and
                   "steps" are wasted model requests whose tokens were never reported
    resaid         characters of a clause that was a hit, but was rendered again with its sentence
    spared, held   waits for a provider that did not happen, and seconds that their audio was held
    ahead          seconds that prepared work saved
    samples, sum   of each kind's waits for a first item, and of the "tokens" of a step
    missed         misses, by cause
"""

import dataclasses
import datetime
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

from voicecache._model.settings import Settings
from voicecache._model.tally import Counts

KINDS = ("speech", "response", "tool")
OUTCOMES = ("saved", "spent")
#: An average stands for at most so many samples, so that it follows a provider that changes.
_WINDOW = 500

#: By name, how many samples an average has, and the average.
Averages = dict[str, tuple[float, float]]
#: By a measure and a kind, with a space between. This is what is stored for a day.
Totals = Mapping[str, float]


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Savings:
    """One tenant's day, in UTC. What working ahead wasted is subtracted, and given as `spent_*`."""

    ESTIMATED: ClassVar = ("money", "seconds", "spent_money", "spent_tokens")

    tenant: str = dataclasses.field(repr=False)
    day: datetime.date
    characters: int
    tokens: int
    tool_calls: int
    #: At the prices in `Settings`, or None without any.
    money: float | None
    #: The waiting that callers were spared.
    seconds: float
    spent_characters: int
    spent_tokens: int
    spent_tool_calls: int
    spent_money: float | None
    #: By `Cause`.
    misses: Mapping[str, int]

    def as_json(self) -> dict[str, Any]:
        more = {"day": self.day.isoformat(), "estimated": list(self.ESTIMATED)}
        return dataclasses.asdict(self) | more


def savings_of(tenant: str, day: int, totals: Totals, prices: Settings) -> Savings:
    saved, spent = ([round(totals.get(f"{it} {kind}", 0)) for kind in KINDS] for it in OUTCOMES)
    gained, lost = (sum(money(totals, it, kind, prices) for kind in KINDS) for it in OUTCOMES)
    priced = {prices.speech_price, prices.input_price, prices.output_price} != {None}
    missed = {name: round(count) for name, count in totals.items() if name.startswith("missed ")}
    return Savings(
        tenant=tenant,
        day=datetime.date(1970, 1, 1) + datetime.timedelta(day),
        characters=saved[0] - spent[0],
        tokens=saved[1] - spent[1],
        tool_calls=saved[2] - spent[2],
        money=round(gained - lost, 6) if priced else None,
        seconds=round(sum(totals.get(f"seconds {kind}", 0.0) for kind in KINDS), 3),
        spent_characters=spent[0],
        spent_tokens=spent[1],
        spent_tool_calls=spent[2],
        spent_money=round(lost, 6) if priced else None,
        misses={name.split()[1]: count for name, count in Counter(missed).most_common()},
    )


def money(totals: Totals, outcome: str, kind: str, prices: Settings) -> float:
    amount = totals.get(f"{outcome} {kind}", 0.0)
    if kind != "response":
        return amount * (prices.speech_price or 0) / 1e6 if kind == "speech" else 0.0
    output = totals.get(f"{outcome} output", 0.0)
    written = output * (prices.output_price or 0)
    return (max(0.0, amount - output) * (prices.input_price or 0) + written) / 1e6


def averaged(averages: Averages, counts: Counts) -> Averages:
    """With the samples among `counts` added."""
    added = dict(averages)
    for name in (*KINDS, "tokens"):
        if new := counts.get(("samples", name)):
            old, mean = averages.get(name, (0, 0.0))
            mean = (old * mean + counts.get(("sum", name), 0.0)) / (old + new)
            added[name] = min(old + new, _WINDOW), mean
    return added


def totals_of(counts: Counts, averages: Averages) -> dict[str, float]:
    """What is kept of some counts. Waiting and unreported tokens are estimated by the averages."""

    def count(measure: str, kind: str) -> float:
        return counts.get((measure, kind), 0.0)

    usual = {name: averages.get(name, (0, 0.0))[1] for name in (*KINDS, "tokens")}
    totals = {" ".join(name): it for name, it in counts.items() if name[0] in (*OUTCOMES, "missed")}
    unreported = round(totals.pop("spent steps", 0) * usual["tokens"])
    totals["spent response"] = count("spent", "response") + unreported
    totals["saved speech"] = max(0.0, count("saved", "speech") - count("resaid", "speech"))
    for kind in KINDS:
        spared = max(0.0, count("spared", kind) * usual[kind] - count("held", kind))
        totals[f"seconds {kind}"] = spared + count("ahead", kind)
    return {name: amount for name, amount in totals.items() if amount}
