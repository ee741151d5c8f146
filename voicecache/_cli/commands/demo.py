"""`voicecache demo`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from voicecache._io.outputs import Folder


def demo(
    out: Annotated[
        Path, typer.Option(help="Where to write the WAV files and the timeline.")
    ] = Path("demo-output"),
    chat_url: Annotated[
        str | None,
        typer.Option(
            help="An OpenAI-compatible base URL, to use in place of the script. "
            "Its key, if it needs one, is read from VOICECACHE_CHAT__API_KEY."
        ),
    ] = None,
    chat_model: Annotated[str, typer.Option(help="The model's name at that URL.")] = "default",
    voice_folder: Annotated[
        Path | None, typer.Option(help="A folder that holds the Piper voice, to skip the download.")
    ] = None,
) -> None:
    """Hear calls to a scripted shop: misses, hits, a barge-in, a write and working ahead."""
    from voicecache._demo.report import report, run
    from voicecache.providers import OpenAIChat

    key = os.environ.get("VOICECACHE_CHAT__API_KEY")
    chat = (
        OpenAIChat(chat_url, model=chat_model, revision="demo", api_key=key) if chat_url else None
    )
    folder = Folder(out, "[1-7]-*.wav", "timeline.html")
    report(asyncio.run(run(voice_folder, chat)), folder, scripted=chat is None)


def register(app: typer.Typer) -> None:
    app.command()(demo)
