"""`voicecache estimate`: what caching would save on your own transcripts."""

import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from voicecache._cli.options import AgentOption
from voicecache._measure.runtime.options import ModelledTimes
from voicecache._model.errors import InputError

_TIMES = ModelledTimes()


def _price(unit: str) -> Any:
    return Option(min=0, metavar="PRICE", help=f"What you pay for a million {unit}.")


def _latency(what: str) -> Any:
    return Option(min=0, max=600_000, metavar="MS", help=what, rich_help_panel="Your latencies")


def estimate(
    file: Annotated[Path, typer.Argument(help="Transcripts: an export, or a folder of them.")],
    head_start: Annotated[bool, Option(help="Count head starts.")] = True,
    http_voice: Annotated[
        bool, Option("--http-voice", help="The voice takes a request for each sentence.")
    ] = False,
    ahead: Annotated[
        float,
        Option(metavar="N", help="Work ahead, with N extra model requests for each real one."),
    ] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    speech_price: Annotated[float | None, _price("characters of speech")] = None,
    input_price: Annotated[float | None, _price("input tokens")] = None,
    output_price: Annotated[float | None, _price("output tokens")] = None,
    warm_calls: Annotated[
        int, Option(min=0, max=10**9, help="Let this many first calls fill the cache, uncounted.")
    ] = 0,
    calls: Annotated[
        int | None, Option(min=1, max=10**9, help="Count this many after them.", show_default="all")
    ] = None,
    locale: Annotated[str, Option(help="The language of the calls.")] = "en",
    agent: AgentOption = None,
    tenant_field: Annotated[
        str | None,
        Option(metavar="FIELD", help="The field or column that names a call's tenant."),
    ] = None,
    model_ms: Annotated[float, _latency("To the model's first token.")] = _TIMES.model_ms,
    voice_ms: Annotated[float, _latency("To the voice's first audio.")] = _TIMES.voice_ms,
    tool_ms: Annotated[float, _latency("To a tool's result.")] = _TIMES.tool_ms,
    transcript_ms: Annotated[
        float, _latency("From a word to its transcript.")
    ] = _TIMES.transcript_ms,
    turn_end_ms: Annotated[
        float, _latency("From the end of speech to that of the turn.")
    ] = _TIMES.turn_end_ms,
) -> None:
    """Work out what caching would save on your transcripts, without synthesizing anything."""
    from voicecache._measure import estimate as estimator
    from voicecache._measure import estimate_report, terminal
    from voicecache._measure.transcripts import RecordedCall, read_calls
    from voicecache._model.context import canonical_locale
    from voicecache._model.settings import Settings

    if not all((price or 0) < 1e12 for price in (speech_price, input_price, output_price)):
        raise InputError("a price must be a number below 10^12")
    if math.isnan(model_ms + voice_ms + tool_ms + transcript_ms + turn_end_ms):
        raise InputError("a latency must be a number")

    def recorded() -> Iterator[RecordedCall]:
        with terminal.progress() as progress:
            advance = progress("Reading calls", None)
            found = read_calls(file, agent=agent, tenant_field=tenant_field)
            for call in islice(found, calls and warm_calls + calls):
                yield call
                advance()

    figures = estimator.estimate(
        recorded(),
        head_start=head_start,
        one_context=not http_voice,
        ahead=Settings(ahead=ahead).ahead,
        locale=canonical_locale(locale),
        warm_calls=warm_calls,
        prices=estimator.Prices(speech=speech_price, input=input_price, output=output_price),
        times=ModelledTimes(
            model_ms=model_ms,
            voice_ms=voice_ms,
            tool_ms=tool_ms,
            transcript_ms=transcript_ms,
            turn_end_ms=turn_end_ms,
        ),
    )
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        terminal.show(estimate_report.described(figures))


def register(app: typer.Typer) -> None:
    app.command()(estimate)
