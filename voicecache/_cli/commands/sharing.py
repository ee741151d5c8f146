"""`voicecache sharing`."""

import asyncio
from enum import StrEnum
from typing import Annotated

import typer

from voicecache._cli.administration import administered
from voicecache._config import Config, ConfigOption, load


class Position(StrEnum):
    ON = "on"
    OFF = "off"


def sharing(
    position: Annotated[Position, typer.Argument(help="Off keeps every entry with its subject.")],
    config: ConfigOption = None,
) -> None:
    """Stop or resume all sharing between subjects, in every running process."""
    loaded = load(config)
    asyncio.run(_set(loaded, position is Position.ON))
    print(f"Sharing is {position} within {loaded.cache.purge_bound:g} s, in every process.")
    if position is Position.ON and not loaded.cache.sharing:
        print("It stays off wherever the setting cache.sharing is false, as it is here.")


async def _set(config: Config, on: bool) -> None:
    async with administered(config) as cache:
        await cache.set_sharing(on)


def register(app: typer.Typer) -> None:
    app.command()(sharing)
