"""The command line. Each module in `commands` adds its own with `register(app)`."""

import importlib
import importlib.metadata
import io
import pkgutil
import sys
from typing import Annotated

import typer

from voicecache._cli import commands
from voicecache._io.printing import printable
from voicecache._model.errors import VoiceCacheError


def _show_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("voicecache"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Response, speech and tool caches for voice agents."""


def build() -> typer.Typer:
    # Typer's own tracebacks can print local variables, and with them prompts and secrets.
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build()(prog_name="voicecache")
    except VoiceCacheError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or type(error).__name__}")


def _fail(message: str) -> None:
    print("voicecache:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(2)
