"""A model and a voice that are deterministic, go wrong on request, and log what they did."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar, cast

from voicecache.ports import (
    Audio,
    AudioFormat,
    Done,
    Message,
    ModelRequest,
    SpeechRequest,
    ToolCall,
    Word,
)
from voicecache.testing._simulation import replies, signal
from voicecache.testing._simulation.log import CallLog, RequestLog
from voicecache.testing._simulation.scenario import WARPS, ScenarioStep
from voicecache.testing._simulation.stage import TURN, Injected, Stage

T = TypeVar("T")

_CUT_SHORT = ("stalls", "fails", "stops", "truncates")
#: Longer than any deadline that a scenario is likely to set.
_STALL_SECONDS = 3600.0


class SimulatedModel:
    def __init__(self, stage: Stage, call: CallLog) -> None:
        self.revision = call.release.model
        self._stage = stage
        self._call = call

    def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        messages, offered = request.messages, {tool.name: tool for tool in request.tools}
        log, world = self._stage.log, self._stage.world
        # A greeting has no question.
        asked = max((place for place, it in enumerate(messages) if it.role == "user"), default=0)
        question = messages[asked].content if messages and messages[asked].role == "user" else ""
        answered = sum(it.role == "tool" for it in messages[asked:])
        template, tool, argument = log.script.steps(question, offered)[: answered + 1][-1]
        history = replies.history_word(messages[:asked])
        known = {"history": history, "locale": request.locale, "model": self.revision}
        text = replies.filled(template, _results(messages) | known)
        chunks: list[list[str | ToolCall]] = [[it] for it in re.findall(r"\s*\S+", text)]
        if tool is not None:
            arguments = dict.fromkeys(offered[tool].parameters.get("required", ()), argument)
            chunks.append([ToolCall(name=tool, arguments=json.dumps(arguments), id="provider-id")])
        told = (request.locale, history, *offered)
        record = RequestLog("response", self._call, question, log.now(), told, TURN.get(), text)
        record.recalled = tuple(call.name for it in messages[:asked] for call in it.tool_calls)
        fault = self._stage.fault("model", (self._call.caller,))
        return _stream(self._stage, record, fault, chunks, world.model, world.token)


def _results(messages: Sequence[Message]) -> dict[str, str]:
    """The latest result of each tool. Like a real server, it refuses a call without an output."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    results = {}
    for message in messages:
        if message.role == "tool":
            value = message.content
            if value.startswith("{"):
                fields = json.loads(value)
                applied = fields.get("status") == "applied"
                value = fields["result"] if applied else fields.get("status", replies.NO_RESULT)
            results[names.pop(message.tool_call_id)] = value
    if names:
        raise ValueError("the history holds a tool call without an output")
    return results


class SimulatedVoice:
    def __init__(self, stage: Stage, call: CallLog) -> None:
        self.revision = call.release.voice
        self.word_times = stage.world.word_times
        self.speed = 0.4 / stage.world.word
        self._stage = stage
        self._call = call

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        log, world = self._stage.log, self._stage.world
        settings, pcm = dict(request.settings), AudioFormat(request.format.rate)
        told = (request.locale, request.voice, settings, self.revision, self._call.format)
        record = RequestLog("speech", self._call, request.text, log.now(), told, TURN.get())
        fault = self._stage.fault("voice", (self._call.caller,))
        seconds, warp = (log.ticks + 2) / 100, WARPS.get(fault.fault, float)
        edge, level = 0.005 / seconds, len(request.text) % 3
        chunks: list[list[Audio | Word]] = []
        for place, word in enumerate(request.text.split()):
            audio = Audio(signal.word(len(log.words), log.ticks, level, pcm.rate), pcm)
            log.words.append((word, record))
            timed = Word(word, warp(place + edge) * seconds, warp(place + 1 - edge) * seconds)
            chunks.append([timed, audio] if self.word_times else [audio])
        return _stream(self._stage, record, fault, chunks, world.voice, world.chunk)


async def _stream(
    stage: Stage,
    record: RequestLog,
    fault: ScenarioStep,
    chunks: Sequence[Sequence[T]],
    first: float,
    gap: float,
) -> AsyncIterator[T | Done]:
    part, point = ("model", "model") if record.kind == "response" else ("voice", "speech")
    record.fault = fault.fault
    stage.log.requests.append(record)
    if fault.fault in _CUT_SHORT:
        chunks = chunks[: len(chunks) // 2]
    try:
        await stage.take(f"{point} request", (record.call.caller,), first, fault)
        for place, chunk in enumerate(() if fault.fault == "silent" else chunks):
            if place and gap:
                await stage.take(f"{point} stream", (record.call.caller,), gap, fault)
            for item in chunk:
                yield item
        if fault.fault == "stalls":
            await asyncio.sleep(_STALL_SECONDS)
        if fault.fault in ("stalls", "fails"):
            raise Injected(f"the {part} failed")
        if fault.fault == "half a sample":
            yield cast(T, Audio(b"\0", AudioFormat(record.call.format.rate)))
        record.complete = fault.fault not in (*_CUT_SHORT, "silent", "half a sample")
        if fault.fault != "stops":
            yield stage.done(truncated=fault.fault == "truncates")
    finally:
        record.ended = stage.log.now()
