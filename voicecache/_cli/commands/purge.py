"""`voicecache purge`."""

import asyncio
from typing import Annotated

import typer

from voicecache._cache.erasure import Erased
from voicecache._cache.voice_cache import VoiceCache
from voicecache._cli.administration import administered, entries
from voicecache._config import ConfigOption, load
from voicecache._model.context import checked_name

_KINDS = {
    "speech": "clips",
    "opening": "openings",
    "pins": "pins",
    "pinned": "pinned clips",
    "recording": "recordings",
    "response": "replies",
    "tool": "tool results",
    "guesses": "tables of guesses",
    "audience": "counts toward sharing",
}
_NOTHING = "If you expected some, check the store and the spelling."


def purge(
    tenant: Annotated[str, typer.Option(help="Whose entries. Alone, it means all of them.")],
    subject: Annotated[
        str | None, typer.Option(help="Only this subject's, and what is shared because of them.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool's results.")] = None,
    text: Annotated[
        str | None,
        typer.Option(help="Only what holds these words, in any letter case."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete a tenant's entries, or those of one subject, tool or text."""
    loaded = load(config)

    async def run(dry_run: bool) -> Erased:
        async with administered(loaded) as cache:
            if dry_run and (subject, tool, text) == (None, None, None):
                await _mention_pins(cache, tenant)
            return await cache._erase(tenant, subject, tool, text, dry_run)

    if dry_run or not yes:
        erased = asyncio.run(run(dry_run=True))
        if dry_run:
            print(f"Would delete {_described(erased)}." + ("" if erased.total else f" {_NOTHING}"))
            return
        typer.confirm(f"Delete {_described(erased)}?", abort=True)
    erased = asyncio.run(run(dry_run=False))
    bound = f"Running processes drop their copies within {loaded.cache.purge_bound:g} s."
    print(f"Deleted {_described(erased)}. {bound if erased.total else _NOTHING}")


async def _mention_pins(cache: VoiceCache, tenant: str) -> None:
    """Unlike the rest, calls do not make these again."""
    table = await cache.speech._library.pins.read(checked_name("tenant", tenant))
    if pins := table.by_take.values():
        recorded = sum(pin.recorded for pin in pins)
        print(
            f"Its pins go too, unless you export them first: {len(pins):,} ({recorded:,} recorded)."
        )


def _described(erased: Erased) -> str:
    if erased.total == erased.selected:
        return entries(erased.total)
    counts = {"the subject's own": erased.selected}
    counts |= {_KINDS.get(kind, kind): count for kind, count in sorted(erased.found.items())}
    counts["not searchable, so perhaps affected"] = erased.unknown
    parts = "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    return f"{entries(erased.total)} ({parts})"


def register(app: typer.Typer) -> None:
    app.command()(purge)
