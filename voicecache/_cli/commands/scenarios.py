"""`voicecache scenarios`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from voicecache._io.outputs import Report
from voicecache._io.printing import printable


def scenarios(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Scenario files, or folders of them.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of timelines.")
    ] = None,
) -> None:
    """Run scenario files through the real controller and caches, in virtual time."""
    from voicecache._timeline.page import render
    from voicecache.testing._simulation import chart, expectations, runner, scenario_file

    page = Report(report) if report else None
    loaded = {path: scenario_file.load(path) for path in scenario_file.find(paths)}
    results, timelines, failed = [], [], 0
    for path, scenario in loaded.items():
        log = runner.run(scenario)
        checks = expectations.check(log)
        passed = all(check.passed for check in checks)
        failed += not passed
        results.append(
            {
                "file": str(path),
                "title": scenario.title,
                "passed": passed,
                "checks": [check._asdict() for check in checks],
            }
        )
        if report:
            timelines.append(timeline := chart.chart(log, checks))
            timeline.description = f"{path}: {scenario.why}".removesuffix(": ")
        if not as_json:
            print(printable(f"{'pass' if passed else 'FAIL'}  {path}: {scenario.title}"))
            for name, expected, actual, agrees in (check.as_text() for check in checks):
                mark = "ok  " if agrees else "FAIL"
                print(f"  {mark}  {name}: expected {expected}, actual {actual}")
    tally = f"{len(results) - failed} passed, {failed} failed"
    if as_json:
        summary = {"passed": len(results) - failed, "failed": failed, "scenarios": results}
        print(json.dumps(summary, indent=2))
    else:
        print(tally)
    if page:
        page.write(render("voicecache scenarios", timelines, tally))
    raise typer.Exit(1 if failed else 0)


def register(app: typer.Typer) -> None:
    app.command()(scenarios)
