"""`voicecache purge`."""

import asyncio
from typing import Annotated

import typer

from voicecache._cli.administration import administered, check_secret, entries
from voicecache._config import ConfigOption, load

_NOTHING = (
    "If you expected some, check the store, the spelling and VOICECACHE_SECRET: "
    "under another secret, no entry can be found."
)


def purge(
    tenant: Annotated[str, typer.Option(help="Whose entries. Alone, it means all of them.")],
    subject: Annotated[str | None, typer.Option(help="Only this subject's.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool's results.")] = None,
    text: Annotated[
        str | None,
        typer.Option(help="Only the speech of this text, and replies to it as a question."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete a tenant's entries, or those of one subject, tool or text."""
    loaded = load(config)

    async def run(dry_run: bool) -> int:
        async with administered(loaded) as cache:
            count = await cache.purge(
                tenant, subject=subject, tool=tool, text=text, dry_run=dry_run
            )
            if not count:
                await check_secret(cache)
            return count

    if dry_run or not yes:
        count = asyncio.run(run(dry_run=True))
        if dry_run:
            print(f"Would delete {entries(count)}." + ("" if count else f" {_NOTHING}"))
            return
        typer.confirm(f"Delete {entries(count)}?", abort=True)
    count = asyncio.run(run(dry_run=False))
    bound = f"Running processes drop their copies within {loaded.cache.purge_bound:g} s."
    print(f"Deleted {entries(count)}. {bound if count else _NOTHING}")


def register(app: typer.Typer) -> None:
    app.command()(purge)
