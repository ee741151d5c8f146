"""Turns your download of a public corpus into the chat JSONL that `bench` and `estimate` read.

Calls are written in the order of the SHA-256 of their ids, which shuffles them the same way
for everyone. docs/benchmarks.md says where each corpus comes from.
"""

import argparse
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def _records(files: Iterable[Path]) -> Iterator[Record]:
    for path in sorted(files):
        yield from json.loads(path.read_bytes())


def _messages(turns: list[Record], text: str) -> list[Record]:
    return [
        {
            "role": "user" if turn["speaker"].lower() == "user" else "assistant",
            "content": turn[text],
        }
        for turn in turns
    ]


def coffee(repository: Path) -> Iterator[Record]:
    for dialog in _records(repository.glob("TM-4-2024/data/data_0[0-7].json")):
        yield {
            "call": dialog["conversation_id"],
            "messages": _messages(dialog["utterances"], "text"),
        }


def airline(repository: Path) -> Iterator[Record]:
    """The trials of one task are calls from one person."""
    for run in _records(repository.glob("historical_trajectories/gpt-4o-airline.json")):
        subject = f"task{run['task_id']}"
        messages = [message for message in run["traj"] if message["role"] != "system"]
        yield {"call": f"{subject}-trial{run['trial']}", "subject": subject, "messages": messages}


def assistant(repository: Path) -> Iterator[Record]:
    files = repository.glob("train/dialogues_*.json")
    for dialog in _records(path for path in files if path.stat().st_size < 4 * 2**20):
        yield {"call": dialog["dialogue_id"], "messages": _messages(dialog["turns"], "utterance")}


#: Each corpus, and how many of its calls are kept.
CORPORA = {"coffee": (coffee, None), "airline": (airline, None), "assistant": (assistant, 3000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("repository", type=Path, help="the folder that you cloned")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    read, kept = CORPORA[options.corpus]
    try:
        calls = list(read(options.repository))
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.exit(2, f"{options.repository}: not the {options.corpus} corpus ({error!r})\n")
    if not calls:
        parser.exit(2, f"{options.repository}: holds no file of the {options.corpus} corpus\n")
    calls.sort(key=lambda call: hashlib.sha256(call["call"].encode()).digest())
    lines = (json.dumps(call, ensure_ascii=False) + "\n" for call in calls[:kept])
    options.output.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
