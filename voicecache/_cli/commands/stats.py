"""`voicecache stats`."""

import asyncio
import json
from collections.abc import Mapping
from typing import Annotated

import typer

from voicecache._cli.administration import administered, sharing_is_on
from voicecache._config import Config, ConfigOption, load
from voicecache.ports import Usage


def stats(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: ConfigOption = None,
) -> None:
    """Show what the store holds, by kind, and whether sharing is on."""
    kinds, sharing = asyncio.run(_read(load(config)))
    total = Usage(sum(it.entries for it in kinds.values()), sum(it.bytes for it in kinds.values()))
    if as_json:
        each = {kind: usage._asdict() for kind, usage in kinds.items()}
        print(json.dumps({**total._asdict(), "kinds": each, "sharing": sharing}, indent=2))
        return
    print(f"{'kind':<12}{'entries':>12}{'bytes':>18}")
    for kind, usage in [*kinds.items(), ("total", total)]:
        print(f"{kind:<12}{usage.entries:>12,}{usage.bytes:>18,}")
    print(f"Sharing is {'on' if sharing else 'off'}.")


async def _read(config: Config) -> tuple[Mapping[str, Usage], bool]:
    async with administered(config) as cache:
        return await cache.stats(), config.cache.sharing and await sharing_is_on(cache)


def register(app: typer.Typer) -> None:
    app.command()(stats)
