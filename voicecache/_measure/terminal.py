"""Tables and progress on a terminal. Whatever comes from a transcript stays plain text."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from voicecache._io.printing import printable
from voicecache._measure.tables import ReportTable


def show(blocks: Iterable[str | ReportTable]) -> None:
    console = Console()
    for block in blocks:
        if isinstance(block, str):
            console.print(_plain(block, console))
            continue
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for place, heading in enumerate(block.header):
            table.add_column(heading, justify="right" if place else "left", overflow="fold")
        for row in block.rows:
            table.add_row(*(_plain(cell, console) for cell in row))
        console.print(table)


def _plain(text: str, console: Console) -> Text:
    text = text.encode(console.encoding, "replace").decode(console.encoding)
    return Text(printable(text))


@contextmanager
def progress() -> Iterator[Callable[[str, int | None], Callable[[], None]]]:
    """Bars on standard error, or a line for each stage where that is no terminal."""
    console = Console(stderr=True)
    bars = rich.progress.Progress(
        "{task.description}",
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=1,  # drawing takes the interpreter from what is being timed
        disable=not console.is_terminal,
    )

    def start(stage: str, steps: int | None) -> Callable[[], None]:
        if not console.is_terminal and steps is not None:
            console.print(f"{stage} ({steps:,} calls)", highlight=False)
        return partial(bars.advance, bars.add_task(stage, total=steps))

    with bars:
        yield start
