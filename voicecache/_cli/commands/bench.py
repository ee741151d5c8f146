"""`voicecache bench`: replay calls with real speech, uncached and cached."""

import json
import math
import tempfile
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from voicecache._cli.options import AgentOption, VoiceFolderOption, VoiceOption
from voicecache._io.outputs import Report
from voicecache._measure.runtime.options import ClockMode, ModelledTimes, Runtime, Variant
from voicecache._model.errors import InputError
from voicecache._model.settings import Settings

if TYPE_CHECKING:
    from voicecache._measure.plan import Plan
    from voicecache._measure.runtime.experiment import Experiment

_PIPER = "Without --runtime: the controller with Piper"
_RUNTIME = "With --runtime"
_MODELLED = "With --runtime: modelled times"
_TIMES = ModelledTimes()


def _milliseconds(help: str) -> Any:
    return Option(min=0, max=10_000, help=help, rich_help_panel=_MODELLED)


def _rate(help: str) -> Any:
    return Option(min=0.5, max=1000, help=help, rich_help_panel=_MODELLED)


def bench(
    command: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(help="Transcripts: a file or a folder. Without it, a few made-up calls."),
    ] = None,
    warm_calls: Annotated[
        int | None,
        Option(min=0, max=10**7, help="Warm on this many first calls.", show_default="up to 300"),
    ] = None,
    calls: Annotated[
        int | None,
        Option(min=1, max=10**7, help="Measure this many after them.", show_default="up to 30"),
    ] = None,
    head_start: Annotated[bool, Option(help="Whether to use head start.")] = Settings.model_fields[
        "head_start"
    ].default,
    burst: Annotated[
        int,
        Option(
            min=0,
            help="Also run cold start, policy rotation, source update and cache loss, "
            "with this many calls arriving together.",
            show_default=False,
            rich_help_panel=_PIPER,
        ),
    ] = 0,
    report: Annotated[
        Path | None, Option(help="Write the results, with latency plots, to this HTML file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    store: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The store to measure on. It keeps the warm-up for a day.",
            show_default="a temporary SQLite file",
            rich_help_panel=_PIPER,
        ),
    ] = None,
    warm_only: Annotated[
        bool,
        Option(
            "--warm-only",
            help="Leave the warm-up in --store, and measure nothing.",
            rich_help_panel=_PIPER,
        ),
    ] = False,
    sentences: Annotated[
        int | None,
        Option(
            min=1,
            help="Cut measured replies after this many, to finish sooner.",
            rich_help_panel=_PIPER,
        ),
    ] = None,
    token_rate: Annotated[
        float, Option(min=1, max=100_000, help="The modelled tokens a second.")
    ] = 60,
    voice: VoiceOption = "en_US-ljspeech-medium",
    voice_folder: VoiceFolderOption = None,
    agent: AgentOption = None,
    tenant: Annotated[
        str | None, Option(help="Replay this tenant's calls.", show_default="the first call's")
    ] = None,
    runtime: Annotated[
        Runtime | None, Option(help="Run whole calls through this, with emulated vendors.")
    ] = None,
    ahead: Annotated[
        float,
        Option(
            min=0,
            max=10,
            help="Extra model requests allowed for each real one.",
            rich_help_panel=_RUNTIME,
        ),
    ] = 0,
    variant: Annotated[
        list[Variant] | None,
        Option(help="Run only this. May be repeated.", rich_help_panel=_RUNTIME),
    ] = None,
    turns: Annotated[
        int | None, Option(min=1, help="End each call after this many.", rich_help_panel=_RUNTIME)
    ] = None,
    warm_folder: Annotated[
        Path | None,
        Option(help="Keep the warm-up here, or use the one that is.", rich_help_panel=_RUNTIME),
    ] = None,
    clock: Annotated[
        ClockMode,
        Option(
            help="cpu skips idle waits, virtual also leaves CPU time out, and real does neither.",
            rich_help_panel=_RUNTIME,
        ),
    ] = ClockMode.CPU,
    side_by_side: Annotated[
        int,
        Option(min=1, max=200, help="Calls at once on the real clock.", rich_help_panel=_RUNTIME),
    ] = 10,
    words_per_second: Annotated[float, _rate("The caller's pace.")] = _TIMES.words_per_second,
    transcript_ms: Annotated[
        float, _milliseconds("From a word to its transcript.")
    ] = _TIMES.transcript_ms,
    turn_end_ms: Annotated[
        float, _milliseconds("From the end of speech to that of the turn.")
    ] = _TIMES.turn_end_ms,
    pause_ms: Annotated[
        float, _milliseconds("From a reply to the caller's next word.")
    ] = _TIMES.pause_ms,
    model_ms: Annotated[float, _milliseconds("To the model's first token.")] = _TIMES.model_ms,
    voice_ms: Annotated[float, _milliseconds("To the voice's first audio.")] = _TIMES.voice_ms,
    voice_speed: Annotated[
        float, _rate("Seconds of audio rendered in a second.")
    ] = _TIMES.voice_speed,
    tool_ms: Annotated[float, _milliseconds("To a tool's result.")] = _TIMES.tool_ms,
) -> None:
    """Replay calls uncached and cached, and compare the waits."""
    from voicecache._measure.plan import Plan, divide, locale_of, shortened
    from voicecache._measure.sample import sample_calls
    from voicecache._measure.transcripts import of_one_tenant, read_calls

    _check_options(command, runtime)
    if warm_only and store in (None, "memory://"):
        raise InputError("--warm-only needs a --store that lasts, such as sqlite:///bench.db")
    html = Report(report) if report else None
    recorded = sample_calls() if file is None else read_calls(file, agent=agent)
    warm, measured = divide(of_one_tenant(recorded, tenant), warm_calls, calls)
    if runtime is not None:
        from voicecache._measure.runtime.dialogue import dialogue
        from voicecache._measure.runtime.experiment import Experiment

        given = {**command.params, "tokens_per_second": token_rate}
        experiment = Experiment(
            runtime=runtime,
            variants=runtime.variants(variant),
            dialogues=[dialogue(call, turns) for call in (*warm, *measured)],
            warm_calls=len(warm),
            times=ModelledTimes(**{it.name: given[it.name] for it in fields(ModelledTimes)}),
            settings=Settings(ahead=ahead, head_start=head_start),
            clock=clock,
            side_by_side=side_by_side,
        )
        _in_runtime(experiment, file, as_json, warm_folder, html)
        return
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
    _with_piper(plan, file, as_json, voice_folder, store, warm_only, html)


def _check_options(command: typer.Context, runtime: Runtime | None) -> None:
    """Refuse an option that this kind of run would ignore, and NaN, which passes any range."""
    for option in command.command.params:
        name, panel = option.name or "", getattr(option, "rich_help_panel", None)
        value, source = command.params[name], command.get_parameter_source(name)
        if source is None or source.name != "COMMANDLINE":
            continue
        if isinstance(value, float) and math.isnan(value):
            raise InputError(f"{option.opts[0]} must be a number")
        if runtime is None and panel in (_RUNTIME, _MODELLED):
            raise InputError(f"{option.opts[0]} needs --runtime")
        if runtime is not None and (panel == _PIPER or name in ("voice", "voice_folder")):
            raise InputError(f"{option.opts[0]} does not go with --runtime")


def _in_runtime(
    experiment: "Experiment",
    file: Path | None,
    as_json: bool,
    warm: Path | None,
    html: Report | None,
) -> None:
    from voicecache._measure import terminal
    from voicecache._measure.page import page
    from voicecache._measure.runtime.figures import figures
    from voicecache._measure.runtime.report import conclusion, conditions, plots, table
    from voicecache._measure.runtime.run import run
    from voicecache._measure.summary import summarize

    logs, stages = [], {}
    with (
        tempfile.TemporaryDirectory(prefix="voicecache-bench-") as folder,
        terminal.progress() as start,
    ):
        for log in run(experiment, Path(folder), warm or Path(folder, "warm")):
            stage = "warming" if log.warm else log.variant
            if stage not in stages:
                calls = experiment.warm_calls if log.warm else len(experiment.measured)
                stages[stage] = start(stage, calls)
            stages[stage]()
            logs.append(log)
    result = figures(experiment, logs)
    turns = result[experiment.variants[0]]["turns"]
    summary = summarize(file, turns, conclusion(result), conditions(result))
    if html:
        html.write(page(summary, plots(logs), [table(result)]))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        terminal.show([*summary.paragraphs(), table(result)])


def _with_piper(
    plan: "Plan",
    file: Path | None,
    as_json: bool,
    voice_folder: Path | None,
    store: str | None,
    warm_only: bool,
    html: Report | None,
) -> None:
    from voicecache._measure import terminal
    from voicecache._measure.bench import Runs, warmed
    from voicecache._measure.figures import figures
    from voicecache._measure.page import page
    from voicecache._measure.report import conclusion, plots
    from voicecache._measure.summary import summarize
    from voicecache._measure.tables import conditions, tables
    from voicecache._virtual.loop import run_skipping
    from voicecache.providers import Piper

    async def run(url: str) -> Runs | None:
        piper = await Piper.load(plan.voice, folder=voice_folder)
        with terminal.progress() as progress:
            async with warmed(plan, piper, url, progress) as ready:
                return None if warm_only else await ready.measure()

    with tempfile.TemporaryDirectory(prefix="voicecache-bench-") as folder:
        url = store or f"sqlite:///{folder}/bench.db"
        runs = run_skipping(run(url))
    if runs is None:
        return
    result = figures(plan, runs, store=url.partition(":")[0])  # the rest may hold a password
    summary = summarize(file, result["cached"]["turns"], conclusion(result), conditions(result))
    if html:
        html.write(page(summary, plots(runs), tables(result)))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        terminal.show([*summary.paragraphs(), *tables(result)])


def register(app: typer.Typer) -> None:
    app.command()(bench)
