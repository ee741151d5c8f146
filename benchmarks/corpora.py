"""Turns your download of a public corpus into the chat JSONL that `bench` and `estimate` read.

Calls are written in the order of the SHA-256 of their ids, which shuffles them the same way
for everyone. docs/benchmarks.md says where each corpus comes from.
"""

import argparse
import hashlib
import json
import re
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


_PLACEHOLDER = re.compile(r"(\S+?)_(phone|address|post_code)\b")
_STREETS = ("Regent Street", "Mill Road", "Hills Road", "Bridge Street", "Newmarket Road")


def restaurant(repository: Path) -> Iterator[Record]:
    """DSTC2, from dialog bAbI task 6. A blank line ends a call, and each line has a number."""
    for path in sorted(repository.rglob("dialog-babi-task6-dstc2-trn.txt"))[:1]:
        for number, call in enumerate(path.read_text(encoding="utf-8").strip().split("\n\n")):
            lines = [line.partition(" ")[2] for line in call.splitlines()]
            yield {"call": f"restaurant-{number}", "messages": _restaurant_messages(lines)}


def _restaurant_messages(lines: list[str]) -> list[Record]:
    """A line is the caller's words, a tab and the reply, or else a fact that a lookup found."""
    messages: list[Record] = []
    found: list[str] = []
    for line in lines:
        heard, tab, reply = line.partition("\t")
        if not tab:
            if (name := line.split()[0]) not in (*found, "api_call"):
                found.append(name)
                messages[-1]["content"] = json.dumps(found[:5])
            continue
        if heard != "<SILENCE>":
            messages.append({"role": "user", "content": heard})
        if not reply.startswith("api_call"):
            messages.append({"role": "assistant", "content": _as_written(reply)})
            continue
        wanted = zip(("food", "area", "price"), reply.split()[1:], strict=False)
        arguments = json.dumps({name: it for name, it in wanted if not it.startswith("R_")})
        function = {"name": "find_restaurants", "arguments": arguments}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "[]"})
        found = []
    return messages


def _as_written(reply: str) -> str:
    """The source has a space before each stop, and placeholders for a restaurant's details."""
    text = _PLACEHOLDER.sub(_made_up, reply).replace("_", " ")
    text = re.sub(r" (?=[,.?!])", "", " ".join(text.split()))
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def _made_up(placeholder: re.Match[str]) -> str:
    number = int(hashlib.sha256(placeholder[1].encode()).hexdigest(), 16)
    return {
        "phone": f"01632 96{number % 10_000:04}",
        "address": f"{number % 190 + 1} {_STREETS[number % 5]}",
        "post_code": f"CB{number % 5 + 1} {number % 9 + 1}AB",
    }[placeholder[2]]


#: Each corpus, and how many of its calls are kept.
CORPORA = {
    "coffee": (coffee, None),
    "airline": (airline, None),
    "assistant": (assistant, 3000),
    "restaurant": (restaurant, None),
}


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
