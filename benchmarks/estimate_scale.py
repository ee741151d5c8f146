"""The time and memory of `voicecache estimate` on a large export, made from copies of a corpus.

Each copy has its own subjects and its own spelling, so that no copy repeats another's phrases.
"""

import argparse
import csv
import io
import itertools
import json
import os
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def copies(source: Path) -> Iterator[Record]:
    letters = string.ascii_lowercase
    for copy in itertools.count():
        spelling = str.maketrans(letters, "".join(random.Random(copy).sample(letters, 26)))
        for line in source.read_text(encoding="utf-8").splitlines():
            call = json.loads(line)
            call["subject"] = f"{copy} {call.get('subject', call['call'])}"
            call["call"] = f"{copy} {call['call']}"
            for message in call["messages"]:
                message["content"] = (message["content"] or "").translate(spelling)
            yield call


def as_retell(call: Record) -> Record:
    """Its speech alone, twice over and with a time for each word, as Retell exports it."""
    turns = [
        {
            "role": "agent" if message["role"] == "assistant" else "user",
            "content": message["content"],
            "words": [{"word": it, "start": 0.5, "end": 0.75} for it in message["content"].split()],
        }
        for message in call["messages"]
        if message["role"] in ("user", "assistant")
    ]
    return {
        "call_id": call["call"],
        "transcript_object": turns,
        "transcript_with_tool_calls": turns,
    }


def as_rows(call: Record) -> str:
    names = {"call": call["call"], "subject": call["subject"]}
    return "\n".join(json.dumps({**names, **message}) for message in call["messages"])


def as_csv(call: Record) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [call["call"], it["role"], it["content"]] for it in call["messages"] if it["role"] != "tool"
    )
    return text.getvalue()


#: How a file begins, how each call is written, what parts two calls, and how the file ends.
SHAPES: dict[str, tuple[str, Callable[[Record], str], str, str]] = {
    "jsonl": ("", json.dumps, "\n", "\n"),
    "array": ("[", json.dumps, ",", "]"),
    "indented": ("[\n", lambda call: json.dumps(call, indent=2), ",\n", "\n]"),
    "rows": ("", as_rows, "\n", "\n"),
    "csv": ("call,speaker,text\n", as_csv, "", ""),
    "retell": ('{"items":[', lambda call: json.dumps(as_retell(call)), ",", "]}"),
}


def write(source: Path, target: Path, shape: str, size: float) -> None:
    start, written, between, end = SHAPES[shape]
    with target.open("w", encoding="utf-8") as out:
        for number, call in enumerate(copies(source)):
            size -= out.write((between if number else start) + written(call))
            if size <= 0:
                break
        out.write(end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="chat JSONL")
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    options = parser.parse_args()
    print("| Shape | File, MB | CPU time, s | Peak memory, MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls")
        for shape in options.shape or SHAPES:
            write(options.file, path, shape, options.megabytes * 1e6)
            command = [sys.executable, "-m", "voicecache", "estimate", str(path)]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("voicecache estimate failed")
            size, seconds = path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
            peak = usage.ru_maxrss * 1024 / 1e6
            print(f"| {shape} | {size:.0f} | {seconds:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
