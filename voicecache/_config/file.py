"""Reading the configuration: the file, then the environment on top, then validation."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import typer
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config.answers import AnswersSection
from voicecache._config.environment import PREFIX, read_environment
from voicecache._config.gateway import GatewayFields
from voicecache._config.providers import ChatSection, SpeechSection
from voicecache._io.tables import read_text
from voicecache._io.toml import parse_toml
from voicecache._model.errors import InputError
from voicecache._model.events import Event
from voicecache._model.settings import Settings, describe
from voicecache._storage import SQLITE, checked_url

DEFAULT_FILE = Path("voicecache.toml")
MAX_FILE = 16 * 2**20

#: The `--config` option of every command. Give it the default `None`, and pass it to `load`.
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The TOML configuration. Default: VOICECACHE_CONFIG, or voicecache.toml if it exists.",
    ),
]


class Config(GatewayFields):
    store: str = Field(default=f"{SQLITE}voicecache.db", repr=False, validate_default=True)
    cache: Settings = Field(default_factory=Settings)
    speech: SpeechSection | None = None
    chat: ChatSection | None = None
    answers: AnswersSection | None = None

    @field_validator("store")
    @classmethod
    def _beside_the_file(cls, url: str, info: ValidationInfo) -> str:
        # Otherwise a purge that is run from another folder would purge another database.
        if checked_url(url).startswith(SQLITE) and info.context:
            return f"{SQLITE}{info.context['folder'] / url.removeprefix(SQLITE)}"
        return url

    def with_settings(self, **changes: object) -> Self:
        return self.model_copy(update={"cache": self.cache.model_copy(update=changes)})

    @asynccontextmanager
    async def open_cache(
        self, on_event: Callable[[Event], None] | None = None, *, answers: bool = True
    ) -> AsyncIterator[VoiceCache]:
        """The configured cache. A command that answers no questions need not load their model."""
        more = await self.answers.cache_arguments() if answers and self.answers else {}
        async with VoiceCache(self.store, settings=self.cache, on_event=on_event, **more) as cache:
            yield cache


def load(path: Path | None = None) -> Config:
    """The configuration. A mistake is an `InputError` that names the file and the field."""
    if path is None and (named := os.environ.get(f"{PREFIX}CONFIG")):
        path = Path(named)
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    fields = parse_toml(read_text(path, MAX_FILE), path) if path else {}
    overrides, variables = read_environment(Config)
    try:
        folder = path.absolute().parent if path else Path.cwd()
        return Config.model_validate(_merged(fields, overrides), context={"folder": folder})
    except ValidationError as error:
        sources = [str(path), *variables] if path else variables
        raise InputError(f"{', '.join(sources)}: {describe(error)}") from None


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new
