"""A recorded call as turns to replay, and the tools that those turns call."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from voicecache._emulators.chat import FunctionCall
from voicecache._measure.transcripts import RecordedCall

#: A transcript does not say which tools only read, so their names decide.
_READS = re.compile(r"get|find|search|list|look|check|fetch|read|query|calculate|think", re.I)


@dataclass(frozen=True, slots=True, repr=False)
class RecordedStep:
    text: str
    calls: tuple[FunctionCall, ...] = ()


@dataclass(frozen=True, slots=True, repr=False)
class RecordedTurn:
    """What the caller said, and the model's steps. Only the last step calls no tool."""

    words: str
    steps: tuple[RecordedStep, ...]

    @property
    def reply(self) -> str:
        return " ".join(step.text for step in self.steps if step.text)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Dialogue:
    subject: str
    greeting: str
    turns: tuple[RecordedTurn, ...]
    #: What each tool returned, by `signature`.
    results: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class RecordedTool:
    name: str
    parameters: tuple[str, ...]

    @property
    def reads(self) -> bool:
        return bool(_READS.match(self.name))

    @property
    def description(self) -> str:
        return self.name.replace("_", " ").capitalize() + "."

    @property
    def properties(self) -> dict[str, Any]:
        """The JSON Schema of each parameter, which takes any value."""
        return {name: {} for name in self.parameters}


def signature(name: str, arguments: Mapping[str, Any]) -> str:
    given = {key: value for key, value in arguments.items() if value is not None}
    return json.dumps([name, given], sort_keys=True)


def dialogue(call: RecordedCall, max_turns: int | None = None) -> Dialogue:
    """Neighbouring lines of one speaker are joined. A turn with no spoken end is left out."""
    exchanges: list[tuple[list[str], list[RecordedStep]]] = [([], [])]
    unanswered: list[str] = []
    results: dict[str, str] = {}
    for message in call.messages:
        words, steps = exchanges[-1]
        if message.role == "user" and message.content:
            if steps or not words:
                exchanges.append(([], []))
            exchanges[-1][0].append(message.content)
        elif message.role == "assistant" and (message.content or message.tool_calls):
            calls = [FunctionCall(it.name, _arguments(it.arguments)) for it in message.tool_calls]
            before = steps.pop().text if steps and not steps[-1].calls else ""
            steps.append(RecordedStep(f"{before} {message.content}".strip(), tuple(calls)))
            unanswered = [signature(it.name, it.arguments) for it in calls]
        elif message.role == "tool" and unanswered:
            results.setdefault(unanswered.pop(0), message.content)
    opening, *rest = (RecordedTurn(" ".join(words), tuple(steps)) for words, steps in exchanges)
    turns = [turn for turn in rest if turn.steps and not turn.steps[-1].calls]
    return Dialogue(
        subject=call.subject,
        greeting=opening.reply,
        turns=tuple(turns[:max_turns]),
        results=results,
    )


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": text}


def tools_of(dialogues: Iterable[Dialogue]) -> Sequence[RecordedTool]:
    parameters: dict[str, set[str]] = {}
    for turn in (turn for it in dialogues for turn in it.turns):
        for call in (call for step in turn.steps for call in step.calls):
            parameters.setdefault(call.name, set()).update(call.arguments)
    return [RecordedTool(name, tuple(sorted(parameters[name]))) for name in sorted(parameters)]
