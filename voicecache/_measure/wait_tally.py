"""How long callers wait for a reply's first sound, and how much of that each cache would save.

A transcript holds no times, so each model step, round of tool calls and synthesis takes a given
latency, and a hit takes none.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from voicecache._measure.runtime.dialogue import RecordedTool
from voicecache._measure.runtime.options import ModelledTimes
from voicecache._measure.step_tally import Reuse
from voicecache._measure.transcripts import RecordedCall
from voicecache.ports import Message


class WaitTally:
    def __init__(self, times: ModelledTimes) -> None:
        self._times = times
        #: Waits that ended in a sound, and those of them that followed the caller's words.
        self.turns = 0
        self.answers = 0
        #: Milliseconds: "uncached" in all, and those saved by each cache. "standalone" and
        #: "shared_tools" are what sharing in the tenant would add to "responses" and "tools".
        self.ms: defaultdict[str, float] = defaultdict(float)
        #: How often each tool's stored result would have ended a wait sooner.
        self.tools: Counter[str] = Counter()

    def add(self, call: RecordedCall, reuse: Sequence[Reuse], starts: Sequence[bool]) -> None:
        """`reuse` is for each message, and `starts` says for each reply whether it began stored."""
        times, started = self._times, iter(starts)
        waiting, asked = True, False
        turn: list[tuple[str, float]] = []
        tools: list[str] = []
        for at, message in enumerate(call.messages):
            if message.role == "user" and message.content:
                waiting, asked, turn, tools = True, True, [], []
            if message.role != "assistant":
                continue
            from_cache = bool(message.content) and next(started)
            if not waiting or not (message.content or message.tool_calls):
                continue
            # A greeting is taken to be a fixed line, for which no model is asked.
            if asked or turn or not message.content:
                turn += _spent(times.model_ms, reuse[at], "responses", "standalone")
            if not message.content:
                results = _reuse_of_results(message, call.messages, reuse, at)
                turn += _spent(times.tool_ms, results, "tools", "shared_tools")
                tools += [it.name for it in message.tool_calls if results]
                continue
            turn += _spent(times.voice_ms, Reuse.OWN if from_cache else Reuse.NONE, "speech", "")
            for name, ms in turn:
                self.ms[name] += ms
            self.tools.update(tools)
            self.turns, self.answers, waiting = self.turns + 1, self.answers + asked, False

    def mean(self, *names: str) -> float:
        return sum(self.ms[name] for name in names) / max(self.turns, 1)


def _spent(ms: float, reuse: Reuse, own: str, in_tenant: str) -> Iterator[tuple[str, float]]:
    yield "uncached", ms
    if reuse:
        yield own if reuse is Reuse.OWN else in_tenant, ms


def _reuse_of_results(
    step: Message, messages: Sequence[Message], reuse: Sequence[Reuse], at: int
) -> Reuse:
    """A step's tools run side by side, so its wait goes only if every one is a stored read."""
    results = slice(at + 1, at + 1 + len(step.tool_calls))
    if [it.role for it in messages[results]] != ["tool"] * len(step.tool_calls):
        return Reuse.NONE
    reads = all(RecordedTool(it.name, ()).reads for it in step.tool_calls)
    return min(reuse[results]) if reads else Reuse.NONE
