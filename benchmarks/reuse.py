"""Reuse on transcripts: voicecache beside memcat's own splitter, filter and normaliser.

Both start empty, take the calls in order, and serve a piece once three subjects have heard it.
Needs the environment of peers.txt. See docs/benchmarks.md.
"""

import argparse
import importlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from voicecache._measure.estimate import estimate
from voicecache._measure.transcripts import RecordedCall, read_calls
from voicecache._speech.text.segmenter import segment


def memcat(calls: Iterable[RecordedCall]) -> tuple[float, float]:
    """The shares of characters reused and of turns started. Sentences are cut as for voicecache."""
    split = importlib.import_module("memcat.core.chunker").split
    normalise = importlib.import_module("memcat.core.keys").normalize_text
    told: defaultdict[str, set[str]] = defaultdict(set)
    characters = reused = turns = started = 0
    for call in calls:
        for reply in call.replies:
            turns += 1
            sentences = segment(reply, clauses=False)
            for place, clause in enumerate(it for each in sentences for it in split(each.text)):
                length, subjects = len(clause.text.strip()), told[normalise(clause.text)]
                characters += length
                if len(subjects) == 3:
                    reused += length
                    started += place == 0
                elif clause.cacheable:
                    subjects.add(call.subject)
    return reused / characters, started / turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    files = parser.parse_args().files
    print("| Corpus | Characters reused | memcat | Turns started | With head start | memcat |")
    print("|---|--:|--:|--:|--:|--:|")
    for path in files:
        ours, early = (
            estimate(read_calls(path), head_start=on, one_context=False) for on in (False, True)
        )
        reused, started = memcat(read_calls(path))
        starts = (it["turns_started_from_cache"] for it in (ours, early))
        shares = (ours["characters_reused"], reused, *starts, started)
        print(f"| {path.stem} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
