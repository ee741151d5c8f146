"""A call as plain text, where each turn begins a line with its speaker: "Agent: Hello."."""

import re

from voicecache._measure.transcripts.speakers import Role, Speakers
from voicecache._model.errors import InputError

_TIME = r"[\[(]?[\d:.,TZ+ /-]{4,32}(?:[AP]M)?[\])]?"
#: Markdown, HTML and terminal colours around a speaker.
_MARKS = r"(?:[\s>*_#-]|</?\w{1,9}>|\x1b\[[\d;]{0,20}m){0,20}+"
_LABEL = re.compile(
    rf"{_MARKS}(?:{_TIME}{_MARKS})?([^\W\d][\w .'-]{{0,39}}?)"
    rf"{_MARKS}(?:\({_TIME}\){_MARKS})?[:：](?:\*\*|</\w{{1,9}}>|\x1b\[0?m)?"
)
#: Lines of a title may stand above the first turn.
_FIRST_WITHIN = 25


def turns(text: str, speakers: Speakers) -> list[tuple[Role, str]]:
    """Empty if the text is no transcript. A line with no known speaker goes on with its turn."""
    found: list[tuple[Role, list[str]]] = []
    others = 0
    for number, line in enumerate(text.splitlines()):
        label = _LABEL.match(line)
        if label and (speakers.knows(label[1]) or (speakers.named and _is_name(label[1]))):
            found.append((speakers.role(label[1]), [line[label.end() :].strip()]))
        elif found:
            found[-1][1].append(line)
            others += bool(label and _is_name(label[1]))
        elif number >= _FIRST_WITHIN:
            break
    if others and len({role for role, _ in found} & {"user", "assistant"}) < 2:
        raise InputError("a speaker has a name in place of a role; name the agent with --agent")
    return [(role, "\n".join(lines)) for role, lines in found]


def _is_name(label: str) -> bool:
    return label.istitle() or label.isupper()
