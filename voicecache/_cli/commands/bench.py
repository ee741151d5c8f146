"""`voicecache bench`: replay calls with real speech, uncached and cached."""

import json
import math
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from voicecache._cli.options import AgentOption, VoiceFolderOption, VoiceOption
from voicecache._io.outputs import Report
from voicecache._model.errors import InputError


def bench(
    file: Annotated[
        Path | None,
        typer.Argument(help="Transcripts, as chat JSONL or CSV. Without it, a few made-up calls."),
    ] = None,
    warm_calls: Annotated[
        int | None,
        Option(min=0, max=10**7, help="Warm on this many first calls.", show_default="up to 300"),
    ] = None,
    calls: Annotated[
        int | None,
        Option(min=1, max=10**7, help="Measure this many after them.", show_default="up to 30"),
    ] = None,
    head_start: Annotated[bool, Option("--head-start", help="Turn head start on.")] = False,
    burst: Annotated[
        int,
        Option(
            min=0,
            help="Also run cold start, policy rotation, source update and cache loss, "
            "with this many calls arriving together.",
            show_default=False,
        ),
    ] = 0,
    report: Annotated[Path | None, Option(help="Write latency plots to this HTML file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    store: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The store to measure on. It keeps the warm-up for a day.",
            show_default="a temporary SQLite file",
        ),
    ] = None,
    warm_only: Annotated[
        bool, Option("--warm-only", help="Leave the warm-up in --store, and measure nothing.")
    ] = False,
    sentences: Annotated[
        int | None, Option(min=1, help="Cut measured replies after this many, to finish sooner.")
    ] = None,
    token_rate: Annotated[
        float, Option(min=1, max=100_000, help="The modelled tokens a second.")
    ] = 60,
    voice: VoiceOption = "en_US-ljspeech-medium",
    voice_folder: VoiceFolderOption = None,
    agent: AgentOption = None,
) -> None:
    """Replay calls with real speech, uncached and cached, and compare the waits."""
    from voicecache._measure import clock, terminal
    from voicecache._measure.bench import Runs, warmed
    from voicecache._measure.figures import figures
    from voicecache._measure.page import page
    from voicecache._measure.plan import Plan, divide, locale_of, shortened
    from voicecache._measure.sample import sample_calls
    from voicecache._measure.tables import conditions, tables
    from voicecache._measure.transcripts import read_calls
    from voicecache.providers import Piper

    if math.isnan(token_rate):
        raise InputError("--token-rate must be a number")
    if warm_only and store in (None, "memory://"):
        raise InputError("--warm-only needs a --store that lasts, such as sqlite:///bench.db")
    plots = Report(report) if report else None
    recorded = sample_calls() if file is None else read_calls(file, agent=agent)
    warm, measured = divide(recorded, warm_calls, calls)
    if burst > len(measured):
        raise InputError(
            f"--burst is more than the {len(measured):,} calls measured; raise --calls"
        )
    plan = Plan(
        warm=warm,
        measured=tuple(shortened(it, sentences) for it in measured) if sentences else measured,
        voice=voice,
        locale=locale_of(voice),
        head_start=head_start,
        token_rate=token_rate,
        burst=burst,
    )

    async def run(url: str) -> Runs | None:
        piper = await Piper.load(voice, folder=voice_folder)
        with terminal.progress() as progress:
            async with warmed(plan, piper, url, progress) as ready:
                return None if warm_only else await ready.measure()

    with tempfile.TemporaryDirectory(prefix="voicecache-bench-") as folder:
        url = store or f"sqlite:///{folder}/bench.db"
        runs = clock.run(run(url))
    if runs is None:
        return
    result = figures(plan, runs, store=url.partition(":")[0])  # the rest may hold a password
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        note = [] if file else ["The calls are made up, so their reuse says nothing about yours."]
        terminal.show([conditions(result), *note, *tables(result)])
    if plots:
        plots.write(page(result, runs))


def register(app: typer.Typer) -> None:
    app.command()(bench)
