"""How often a model step or a tool call would have been a repeat, by the keys' own rules.

A transcript holds neither times nor which tools only read, so these are upper bounds.
"""

import hashlib
import json
from collections import defaultdict, deque
from dataclasses import dataclass

from voicecache._measure.transcripts import RecordedCall
from voicecache._speech.text.normalisation import normalise
from voicecache.ports import Message, ToolCall


@dataclass(slots=True)
class StepCounts:
    steps: int = 0
    #: The same subject, after the same history.
    reused: int = 0
    #: Other first steps that answer a question which opened an earlier call.
    standalone: int = 0
    input_characters: int = 0
    output_characters: int = 0
    reused_input_characters: int = 0
    reused_output_characters: int = 0


@dataclass(slots=True)
class ToolCounts:
    calls: int = 0
    #: The same arguments and the same recorded result: for this subject, and for anyone.
    reused: int = 0
    reused_in_tenant: int = 0
    #: The same subject and arguments, but another result: a cache would need invalidating.
    changed: int = 0


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).digest()


class StepTally:
    def __init__(self) -> None:
        self.steps = StepCounts()
        self.tools: defaultdict[str, ToolCounts] = defaultdict(ToolCounts)
        self._requests: set[bytes] = set()
        self._results: dict[bytes, bytes] = {}

    def add(self, subject: int, call: RecordedCall) -> None:
        history, size = b"", 0
        proposed: deque[ToolCall] = deque()
        asked = answered = False
        for message in call.messages:
            length = len(message.content) + sum(len(it.arguments) for it in message.tool_calls)
            if message.role == "assistant" and length:
                self._step(subject, history, size, length, opens=asked and not answered)
                answered = asked
            if message.role == "tool":
                self._answer(subject, proposed, message)
            else:
                self._unanswered(proposed)
                proposed.extend(message.tool_calls)
            asked = asked or message.role == "user"
            text = normalise(message.content) if message.role == "user" else message.content
            calls = [(it.name, it.arguments) for it in message.tool_calls]
            history, size = _digest(history.hex(), message.role, text, calls), size + length
        self._unanswered(proposed)

    def _step(self, subject: int, history: bytes, size: int, length: int, *, opens: bool) -> None:
        steps, own = self.steps, history + subject.to_bytes(4)
        steps.steps += 1
        steps.input_characters += size
        steps.output_characters += length
        if own in self._requests:
            steps.reused += 1
            steps.reused_input_characters += size
            steps.reused_output_characters += length
        elif opens:
            steps.standalone += history in self._requests
            self._requests.add(history)
        self._requests.add(own)

    def _unanswered(self, proposed: deque[ToolCall]) -> None:
        while proposed:
            self.tools[proposed.pop().name].calls += 1

    def _answer(self, subject: int, proposed: deque[ToolCall], message: Message) -> None:
        if not proposed:
            return
        call = next((it for it in proposed if it.id == message.tool_call_id), proposed[0])
        proposed.remove(call)
        counts, result = self.tools[call.name], _digest(message.content)
        anyone = _digest(call.name, _canonical(call.arguments))
        own = anyone + subject.to_bytes(4)
        counts.calls += 1
        counts.reused += self._results.get(own) == result
        counts.changed += self._results.get(own, result) != result
        counts.reused_in_tenant += result in (self._results.get(own), self._results.get(anyone))
        self._results[own] = self._results[anyone] = result


def _canonical(arguments: str) -> str:
    """A tool's key holds its validated arguments, so their spacing and order do not matter."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
