"""`voicecache simulate`."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from voicecache._io.outputs import Report


def simulate(
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to run.")] = 500,
    first_seed: Annotated[int, typer.Option(min=0, help="The seed to begin with.")] = 0,
    sweep: Annotated[
        bool,
        typer.Option(
            "--sweep",
            help="In place of seeds, put a barge-in and then a revocation at every suspension "
            "point of one turn.",
        ),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html", help="Write the timelines of up to 20 runs, failures first."
        ),
    ] = None,
) -> None:
    """Simulate calls under seeded faults, and check the sixteen invariants."""
    from voicecache._timeline.page import render
    from voicecache.testing._simulation.campaign import Campaign

    page = Report(report) if report else None
    campaign, started = Campaign(charts=report is not None), time.perf_counter()
    if sweep:
        campaign.sweep()
    else:
        campaign.seeds(range(first_seed, first_seed + seeds))
    seconds = time.perf_counter() - started
    if as_json:
        summary = {
            "runs": campaign.runs,
            "failed": campaign.failed,
            "seconds": round(seconds, 3),
            "turns": campaign.turns,
            "windows": campaign.windows,
            "violations": [finding._asdict() for finding in campaign.findings],
        }
        print(json.dumps(summary, indent=2))
    else:
        print("Runs that reached each race window:")
        for window, runs in campaign.windows.items():
            print(f"{runs:>8,}  {window}")
        print("Turns:", ", ".join(f"{count:,} {name}" for name, count in campaign.turns.items()))
        for seed, run, invariant, detail in campaign.findings:
            print(f"FAIL  {run}: invariant {invariant}: {detail}")
            if seed is not None:
                print(f"      voicecache simulate --first-seed {seed} --seeds 1 --report seed.html")
        print(
            f"{campaign.runs:,} {'points' if sweep else 'seeds'}, {campaign.failed:,} with a "
            f"violation, in {seconds:.1f} s ({campaign.runs / seconds:.0f} a second)"
        )
    if page:
        shown = campaign.timelines()
        tally = f"{campaign.runs - campaign.failed:,} passed, {campaign.failed:,} failed"
        page.write(render("voicecache simulate", shown, f"{tally}, {len(shown)} shown"))
    raise typer.Exit(1 if campaign.failed else 0)


def register(app: typer.Typer) -> None:
    app.command()(simulate)
