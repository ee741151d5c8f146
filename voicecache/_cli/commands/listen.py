"""`voicecache listen`: paired WAV files, to judge joined speech by ear."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from voicecache._cli.options import AgentOption, VoiceFolderOption, VoiceOption
from voicecache._io.outputs import Folder
from voicecache._model.errors import InputError


def listen(
    file: Annotated[
        Path | None,
        typer.Argument(help="Transcripts: a file or a folder. Without it, six made-up pairs."),
    ] = None,
    out: Annotated[Path, Option(help="Where to write the WAV files.")] = Path("listen-output"),
    pairs: Annotated[
        int, Option(min=1, max=1000, help="The most pairs of each kind: clause and head start.")
    ] = 10,
    clauses: Annotated[bool, Option(help="Include joins between clauses.")] = True,
    voice: VoiceOption = "en_US-ljspeech-medium",
    voice_folder: VoiceFolderOption = None,
    agent: AgentOption = None,
) -> None:
    """Write sentences twice, rendered whole and joined by the cache, to compare by ear."""
    from voicecache._measure import listening, terminal
    from voicecache._measure.plan import locale_of
    from voicecache._measure.transcripts import read_calls
    from voicecache._model.context import Context
    from voicecache.providers import Piper

    context = Context(
        tenant="listen",
        subject="listener",
        permissions=(),
        locale=locale_of(voice),
        voice=voice,
        policy_revision="1",
        source_revision="1",
    )
    if file is None:
        wanted = [*listening.EXAMPLES[:3][:pairs], *listening.EXAMPLES[3:][:pairs]]
    elif not (wanted := listening.chosen(read_calls(file, agent=agent), context.locale, pairs)):
        raise InputError(f"{file}: no clause or opening is heard by enough subjects to be reused")
    wanted = [pair for pair in wanted if clauses or pair.kind != "clause"]
    folder = Folder(out, "[0-9]*-*-*.wav", "pairs.json")
    piper = asyncio.run(Piper.load(voice, folder=voice_folder))
    with terminal.progress() as progress:
        listed = listening.write(wanted, piper, context, folder, progress("Speaking", None))
    print(f"Wrote {len(listed)} pairs of WAV files to {out}. pairs.json lists their texts.")


def register(app: typer.Typer) -> None:
    app.command()(listen)
