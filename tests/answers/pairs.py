"""Reads the model-labelled pairs in `cases`."""

import re
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).parent / "cases"
_CHOICE = re.compile(r"\[(.*?)\|(.*?)\]")


class Pair(NamedTuple):
    kind: str
    original: str
    changed: str


def pairs(name):
    found, kind = [], ""
    for line in (CASES / f"{name}.txt").read_text().splitlines():
        if line.startswith("#"):
            kind = line[2:]
        elif line and not line.startswith(";"):
            sides = (" ".join(_CHOICE.sub(side, line).split()) for side in (r"\1", r"\2"))
            found.append(Pair(kind, *sides))
    return found


class Faq(NamedTuple):
    """Lists of (question, answer). A near miss comes with the answer that it must not get."""

    approved: list
    paraphrases: list
    near_misses: list


def faq(name):
    found, answer = Faq([], [], []), ""
    for line in (CASES / f"{name}.txt").read_text().splitlines():
        if line.startswith("="):
            answer = line[2:]
        elif line and not line.startswith(";"):
            rows = {"+": found.paraphrases, "-": found.near_misses}.get(line[0], found.approved)
            rows += [(question.strip(), answer) for question in line.lstrip("+-").split("|")]
    return found
