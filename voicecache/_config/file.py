"""Reading the configuration: the file, then the environment on top, then validation."""

import os
import tomllib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Self

import typer
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config.answers import AnswersSection
from voicecache._config.gateway import GatewayFields
from voicecache._config.providers import ChatSection, SpeechSection
from voicecache._io.tables import read_text
from voicecache._model.errors import InputError
from voicecache._model.events import Event
from voicecache._model.settings import Settings, describe
from voicecache._storage import SQLITE, checked_url

DEFAULT_FILE = Path("voicecache.toml")
MAX_FILE = 16 * 2**20
_PREFIX = "VOICECACHE_"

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


def load(path: Path | None = None, environment: Mapping[str, str] = os.environ) -> Config:
    """The configuration. A mistake is an `InputError` that names the file and the field."""
    if path is None and (named := environment.get(f"{_PREFIX}CONFIG")):
        path = Path(named)
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    text = read_text(path, MAX_FILE) if path else ""
    try:
        fields = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    variables = _override(fields, environment)
    try:
        folder = path.absolute().parent if path else Path.cwd()
        return Config.model_validate(fields, context={"folder": folder})
    except ValidationError as error:
        sources = [str(path), *variables] if path else variables
        raise InputError(f"{', '.join(sources)}: {describe(error)}") from None


def _override(fields: dict[str, Any], environment: Mapping[str, str]) -> list[str]:
    """Apply `VOICECACHE_TABLE__FIELD` variables, and name those that were applied."""
    applied = []
    for variable in sorted(environment):
        names = variable.removeprefix(_PREFIX).lower().split("__")
        known = len(names) > 1 or names[0] in Config.model_fields
        if not (variable.startswith(_PREFIX) and known and environment[variable]):
            continue
        table = fields
        for name in names[:-1]:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise InputError(f"{variable}: {name} is not a table")
        table[names[-1]] = _value(environment[variable])
        applied.append(variable)
    return applied


def _value(text: str) -> object:
    """Arrays and tables are written in TOML. All else is text, which each field converts."""
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):  # "[::1]:8400" is text
            return tomllib.loads(f"value = {text}")["value"]
    return text
