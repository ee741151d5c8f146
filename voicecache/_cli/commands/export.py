"""`voicecache export` and `voicecache import`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from voicecache._archive.report import ArchiveReport
from voicecache._cli.administration import administered
from voicecache._config import Config, ConfigOption, load
from voicecache._io.printing import printable
from voicecache._io.toml import toml_table
from voicecache._responses.semantic.options import Approved


def export(
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.")],
    tenant: Annotated[str, typer.Option(help="Whose speech, pins, answers and guesses.")],
    config: ConfigOption = None,
) -> None:
    """Write what a tenant shares to an archive. It holds nothing private."""
    loaded = load(config)

    async def run() -> ArchiveReport:
        async with administered(loaded) as cache:
            return await cache.export_archive(tenant, file, approved=_configured(loaded))

    _print(f"Exported to {file}", asyncio.run(run()))


def import_(
    file: Annotated[Path, typer.Argument(help="An archive from `voicecache export`.")],
    tenant: Annotated[
        str | None, typer.Option(help="Import into this tenant. Default: the archive's own.")
    ] = None,
    answers: Annotated[
        Path, typer.Option(help="The folder for approved answers that are not configured here.")
    ] = Path("answers"),
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the respellings and recordings here.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Add an archive's contents to this store. A damaged archive changes nothing."""
    from voicecache._archive.importing import checked

    loaded = load(config)
    configured = _configured(loaded)

    async def run() -> ArchiveReport:
        # Checked first, so that a bad archive does not even create the store.
        async with checked(file) as archive, administered(loaded, create=True) as cache:
            return await archive.import_into(
                cache._core, cache.phrases, tenant, configured, answers, replace
            )

    report = asyncio.run(run())
    _print(f"Imported into the tenant {report.tenant}", report)
    if new := [each for each in report.approved if each not in configured]:
        print("To serve the approved answers, add this to the configuration:")
        for each in new:
            fields = {
                "file": str(Path(each.file).absolute()),
                "tenant": each.tenant,
                "locale": each.locale,
                "dialogue_state": each.dialogue_state,
            }
            print(toml_table("answers.approved", fields))


def _configured(config: Config) -> list[Approved]:
    return config.answers.files() if config.answers else []


def _print(done: str, report: ArchiveReport) -> None:
    counts = {
        "clip": report.clips,
        "pin": report.pins,
        "recording": report.recordings,
        "answer file": len(report.approved),
        "withdrawal": report.withdrawals,
        "guessed phrase": report.guesses,
    }
    parts = [f"{n:,} {name}{'' if n == 1 else 's'}" for name, n in counts.items() if n]
    for line in (f"{done}: {', '.join(parts) or 'nothing new'}.", *report.notes):
        print(printable(line))


def register(app: typer.Typer) -> None:
    app.command()(export)
    app.command("import")(import_)
