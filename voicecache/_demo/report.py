"""Runs the demo, and reports it as a table, WAV files and a timeline."""

import contextlib
import tempfile
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from voicecache._conversation.turn import TurnResult
from voicecache._demo.calls import CALLS, PlayedCall, play
from voicecache._demo.shop import FIRST_TOKEN_SECONDS, VOICE
from voicecache._io.outputs import Folder
from voicecache._model.errors import ProviderError
from voicecache._timeline.page import render
from voicecache.providers import OpenAIChat, Piper

_KINDS = ("response", "tool", "speech")


async def run(voices: Path | None, chat: OpenAIChat | None) -> list[PlayedCall]:
    console, calls = Console(stderr=True), []
    async with contextlib.AsyncExitStack() as stack:
        responder = chat and await stack.enter_async_context(chat)
        with console.status("Loading the voice (a 64 MB download the first time)"):
            piper = await Piper.load(VOICE, folder=voices)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        played = await stack.enter_async_context(
            contextlib.aclosing(play(folder, piper, responder))
        )
        with Progress(console=console, transient=True) as progress:
            task = progress.add_task("Playing the calls in real time", total=len(CALLS))
            async for call in played:
                for _, result in call.turns:
                    if isinstance(result.error, ProviderError):
                        raise result.error
                calls.append(call)
                progress.advance(task)
    return calls


def report(calls: list[PlayedCall], out: Folder, *, scripted: bool) -> None:
    for number, call in enumerate(calls, 1):
        for recording in call.timeline.recordings:
            out.write(f"{number}-{call.name}.wav", recording.wav)
    wait = f"{FIRST_TOKEN_SECONDS * 1000:.0f} ms"
    notes = [f"The agent is scripted, with a modelled {wait} to its first token."] * scripted
    notes.append("The speech is Piper's, and the times are measured.")
    page = render("voicecache demo", [call.timeline for call in calls], " ".join(notes))
    out.write("timeline.html", page.encode())
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, 100) if not console.is_terminal else console.width
    console.print(_table(calls))
    console.print(*notes, sep="\n")
    console.print(
        f"{out.path} has timeline.html, and a WAV file for each caller who heard anything.",
        soft_wrap=True,
    )


def _table(calls: list[PlayedCall]) -> Table:
    table = Table("call", "turn", *_KINDS, box=box.SIMPLE_HEAD, collapse_padding=True)
    table.add_column("first audio", justify="right")
    table.add_column("outcome", no_wrap=True)
    for call in calls:
        for place, (label, result) in enumerate(call.turns):
            first = "" if result.first_audio is None else f"{result.first_audio * 1000:.1f} ms"
            sources = (_sources(result, kind) for kind in _KINDS)
            table.add_row("" if place else call.name, label, *sources, first, result.outcome)
    return table


def _sources(result: TurnResult, kind: str) -> Text:
    sources: list[str] = [part.source for part in result.parts if part.kind == kind]
    if kind == "tool":
        sources += [write.outcome for write in result.writes]
    text = " ".join(dict.fromkeys(sources))
    return Text(text, style="green" if text in ("hit", "prepared") else "")
