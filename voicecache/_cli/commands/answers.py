"""`voicecache answers`: try approved answers before callers meet them, and withdraw a match."""

import asyncio
import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from voicecache._cli.administration import administered
from voicecache._config import ConfigOption, load
from voicecache._responses.semantic.options import ERROR_BUDGET, SIMILARITY, Answers, Approved


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Check and correct the semantic tier.")
    group.command()(check)
    group.command()(withdraw)
    app.add_typer(group, name="answers")


def check(
    approved: Annotated[Path, typer.Option(metavar="CSV", help="The approved question,answer.")],
    queries: Annotated[Path, typer.Option(metavar="CSV", help="Labelled questions to report on.")],
    calibrate: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Other labelled questions, for the budget.")
    ] = None,
    error_budget: Annotated[
        float, typer.Option(help="The largest fraction of served answers that may be wrong.")
    ] = ERROR_BUDGET,
    similarity: Annotated[
        float, typer.Option(help="The lowest cosine for a surface rewording.")
    ] = SIMILARITY,
    locale: Annotated[str, typer.Option(help="The language of the questions.")] = "en",
    embedder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A folder or a Hugging Face repository.")
    ] = None,
    vectors: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep vectors here for the next run.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Report how many labelled questions would be served, and how many of those wrongly."""
    from voicecache._responses.semantic import check as checking
    from voicecache._responses.semantic.embedder import OnnxEmbedder

    file = Approved(approved, tenant="-", locale=locale, dialogue_state="-", calibrate=calibrate)
    with tempfile.TemporaryDirectory() as scratch:
        answers = Answers(
            approved=[file],
            error_budget=error_budget,
            similarity=similarity,
            embedder=OnnxEmbedder(embedder) if embedder else None,
            vectors=vectors or scratch,
        )
        report = checking.check(answers, queries)
    print(json.dumps(report, indent=2) if as_json else _described(report))


def withdraw(
    question: Annotated[str, typer.Argument(help="The caller's words.")],
    tenant: Annotated[str, typer.Option(help="The tenant in which they were matched.")],
    config: ConfigOption = None,
) -> None:
    """Stop matching one question, in every process. The answer that it got stays for others."""

    async def run() -> int:
        async with administered(load(config)) as cache:
            return await cache.responses.withdraw(tenant, question)

    print(f"Withdrawn. Aliases deleted: {asyncio.run(run()):,}")


def _described(report: dict[str, Any]) -> str:
    rows = [("voicecache", report)]
    rows += [(f"cosine >= {each['threshold']:.2f}", each) for each in report["cosine"]]
    lines = [f"{report['queries']:,} questions", "", f"{'':16}{'served':>8}{'wrong, of those':>18}"]
    lines += [f"{name:16}{each['served']:8.1%}{each['wrong']:18.2%}" for name, each in rows]
    lines.append("")
    if found := report["calibration"]:
        lines.append(
            f"Calibrated: {found['mistakes']:,} wrong of {found['questions']:,} at a score of "
            f"{found['threshold']:.3f} or more, so at most {found['bound']:.2%} (95% confidence)."
        )
    if found and found["borrowed"]:
        lines.append(
            f"{found['borrowed']:,} of those are approved phrasings, held out. The bound assumes "
            "that they are as hard as callers' questions; label more questions to do without them."
        )
    lines += report["notes"]
    if not found and not report["notes"]:
        lines.append("Without --calibrate, only surface rewordings are served.")
    for name in "matched", "refused":
        counts = ", ".join(f"{reason} {count:,}" for reason, count in report[name].items())
        lines.append(f"{name.capitalize()}: {counts or 'none'}")
    if report["mistakes"]:
        lines += ["", "Worst mistakes:"]
    for each in report["mistakes"]:
        # By repr, so that no control character in a file reaches the terminal.
        expected = repr(each["expected"][:80]) if each["expected"] else "nothing"
        lines.append(f"  {each['score']:.2f}  {each['question']!r}")
        lines.append(f"        got {each['answer'][:80]!r}, expected {expected}")
    return "\n".join(lines)
