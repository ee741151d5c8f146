"""`voicecache stats`."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import typer

from voicecache._cli.administration import administered, sharing_is_on
from voicecache._config import Config, ConfigOption, load
from voicecache._fills.ledger import MAX_DAYS
from voicecache._fills.savings import Savings
from voicecache.ports import Usage

_HEADINGS = "day (UTC)", "characters", "tokens", "tool calls", "money*", "waiting (s)*"


def stats(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: ConfigOption = None,
    tenant: Annotated[str | None, typer.Option(help="Show this tenant's savings only.")] = None,
    days: Annotated[int, typer.Option(min=1, max=MAX_DAYS, help="The days of savings.")] = 7,
) -> None:
    """Show what the store holds, what each tenant has saved, and why it missed."""
    kinds, sharing, savings = asyncio.run(_read(load(config), tenant, days))
    total = Usage(sum(it.entries for it in kinds.values()), sum(it.bytes for it in kinds.values()))
    if as_json:
        each = {kind: usage._asdict() for kind, usage in kinds.items()}
        rows = [day.as_json() for its in savings for day in its]
        fields = {**total._asdict(), "kinds": each, "sharing": sharing, "savings": rows}
        print(json.dumps(fields, indent=2))
        return
    for its in savings:
        print(*_table(its), "", sep="\n")
    if savings:
        print("* Estimates. Each figure is less what working ahead wasted.")
        if savings[0][0].money is None:
            print("For money, set speech_price, input_price or output_price under [cache].")
    elif tenant is not None:
        print(f"No savings are recorded for {tenant!r} in {days} {'day' if days == 1 else 'days'}.")
    if savings or tenant is not None:
        print()
    print(f"{'kind':<12}{'entries':>12}{'bytes':>18}")
    for kind, usage in [*kinds.items(), ("total", total)]:
        print(f"{kind:<12}{usage.entries:>12,}{usage.bytes:>18,}")
    print(f"Sharing is {'on' if sharing else 'off'}.")


async def _read(
    config: Config, tenant: str | None, days: int
) -> tuple[Mapping[str, Usage], bool, list[list[Savings]]]:
    async with administered(config) as cache:
        names = await cache._core.ledger.tenants() if tenant is None else [tenant]
        savings = [its for name in names if (its := await cache.savings(name, days=days))]
        return await cache.stats(), config.cache.sharing and await sharing_is_on(cache), savings


def _table(days: Sequence[Savings]) -> Iterator[str]:
    def total(field: str) -> float:
        return sum(getattr(day, field) or 0 for day in days)

    def line(name: str, *amounts: float) -> str:
        *counts, money, seconds = amounts
        priced = "-" if days[0].money is None else f"{money:,.4f}"
        return _aligned(name, *(f"{it:,}" for it in counts), priced, f"{seconds:,.1f}")

    fields = "characters", "tokens", "tool_calls", "money", "seconds"
    yield f"Saved for {days[0].tenant!r}"
    yield _aligned(*_HEADINGS)
    for day in days:
        yield line(day.day.isoformat(), *(getattr(day, it) or 0 for it in fields))
    if len(days) > 1:
        yield line("total", *map(total, fields))
    if any(spent := [total(f"spent_{it}") for it in fields[:3]]):
        yield "Wasted ahead: {:,} characters, {:,} tokens*, {:,} tool calls.".format(*spent)
    if misses := sum((Counter(day.misses) for day in days), Counter[str]()):
        yield f"Misses: {', '.join(f'{count:,} {cause}' for cause, count in misses.most_common())}."


def _aligned(name: str, *cells: str) -> str:
    return f"{name:<12}" + "".join(f" {cell:>12}" for cell in cells)


def register(app: typer.Typer) -> None:
    app.command()(stats)
