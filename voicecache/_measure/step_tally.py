"""How often a model step or a tool call would have been a repeat, by the keys' own rules.

A transcript holds neither times nor which tools only read, so these are upper bounds.
"""

import json
from collections import defaultdict, deque
from dataclasses import dataclass
from enum import IntEnum

from voicecache._measure.hash_map import HashMap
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


class Reuse(IntEnum):
    """Whether a step or a result repeats an earlier one: another subject's, or the same one's."""

    NONE = 0
    IN_TENANT = 1
    OWN = 2


class StepTally:
    """Requests and results are kept as hashes, since a long export has millions."""

    def __init__(self) -> None:
        self.steps = StepCounts()
        self.tools: defaultdict[str, ToolCounts] = defaultdict(ToolCounts)
        #: The calls that begin with a system prompt, and each tenant's different prompts.
        self.prompted = 0
        self.prompts: set[int] = set()
        #: The first subject of each request, and the last result of each tool call.
        self._requests = HashMap()
        self._results = HashMap()

    def reset(self) -> None:
        """Start counting afresh, with all that has been stored."""
        self.steps, self.prompted = StepCounts(), 0
        self.tools.clear()
        self.prompts.clear()

    def add(self, subject: int, call: RecordedCall) -> list[Reuse]:
        """The reuse of each of the call's messages."""
        history, size = hash(call.tenant), 0
        proposed: deque[ToolCall] = deque()
        asked = answered = False
        found = []
        if call.messages and (first := call.messages[0]).role == "system":
            self.prompted += 1
            self.prompts.add(hash((call.tenant, first.content)))
        for message in call.messages:
            reuse = Reuse.NONE
            length = len(message.content) + sum(len(it.arguments) for it in message.tool_calls)
            if message.role == "assistant" and length:
                reuse = self._step(subject, history, size, length, opens=asked and not answered)
                answered = asked
            if message.role == "tool":
                reuse = self._answer(call.tenant, subject, proposed, message)
            else:
                self._unanswered(proposed)
                proposed.extend(message.tool_calls)
            found.append(reuse)
            asked = asked or message.role == "user"
            text = normalise(message.content) if message.role == "user" else message.content
            text = text.replace("\xa0", " ")  # as a spreadsheet may have saved a space
            calls = ((it.name, it.arguments) for it in message.tool_calls)
            history, size = hash((history, message.role, text, *calls)), size + length
        self._unanswered(proposed)
        return found

    def _step(self, subject: int, history: int, size: int, length: int, *, opens: bool) -> Reuse:
        steps, own = self.steps, hash((history, subject))
        steps.steps += 1
        steps.input_characters += size
        steps.output_characters += length
        if own in self._requests:
            steps.reused += 1
            steps.reused_input_characters += size
            steps.reused_output_characters += length
            return Reuse.OWN
        self._requests[own] = subject
        if opens and history in self._requests:
            steps.standalone += 1
            return Reuse.IN_TENANT
        if opens:
            self._requests[history] = subject
        return Reuse.NONE

    def _unanswered(self, proposed: deque[ToolCall]) -> None:
        while proposed:
            self.tools[proposed.pop().name].calls += 1

    def _answer(
        self, tenant: str, subject: int, proposed: deque[ToolCall], message: Message
    ) -> Reuse:
        if not proposed:
            return Reuse.NONE
        call = next((it for it in proposed if it.id == message.tool_call_id), proposed[0])
        proposed.remove(call)
        counts, result = self.tools[call.name], hash(message.content)
        anyone = hash((tenant, call.name, _canonical(call.arguments)))
        own = hash((anyone, subject))
        ours, theirs = self._results.get(own), self._results.get(anyone)
        counts.calls += 1
        counts.reused += ours == result
        counts.changed += ours not in (None, result)
        counts.reused_in_tenant += result in (ours, theirs)
        self._results[own] = self._results[anyone] = result
        return Reuse.OWN if ours == result else Reuse.IN_TENANT if theirs == result else Reuse.NONE


def _canonical(arguments: str) -> str:
    """A tool's key holds its validated arguments, so their spacing and order do not matter."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
