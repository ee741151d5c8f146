"""Records a timeline from outside: through the event hook, and by wrapping ports."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from voicecache._conversation.turn import Turn, TurnResult
from voicecache._model.context import Context
from voicecache._model.events import Event
from voicecache._speech.audio.samples import to_wav
from voicecache._timeline.marks import Timeline, TimelineAudio, TimelineMark, Tone
from voicecache.ports import (
    Audio,
    AudioFormat,
    Done,
    ModelRequest,
    Receipts,
    Responder,
    Sink,
    SpeechRequest,
    Synthesizer,
    ToolCall,
    Word,
)

T = TypeVar("T")


class Recorder:
    """Records one call at a time, from `begin` to `finish`. The wrapped ports outlast the calls."""

    def __init__(self, *, audio: bool = False) -> None:
        self._audio = audio
        self._timeline = Timeline("")
        self._caller = ""

    def on_event(self, event: Event) -> None:
        self._timeline.add_event(event, _now(), self._caller)

    def synthesizer(self, synthesizer: Synthesizer) -> Synthesizer:
        return _TappedSynthesizer(synthesizer, self)

    def responder(self, responder: Responder) -> Responder:
        return _TappedResponder(responder, self)

    def begin(self, context: Context, sink: Sink) -> Sink:
        """Gives the sink for the call to use."""
        self._timeline, self._caller = Timeline(""), context.subject
        self._timeline.add_caller(self._caller, context.tenant, context.subject)
        self._sink = _TappedSink(self._caller, sink)
        return self._sink

    async def turn(self, label: str, turn: Turn) -> TurnResult:
        """Await a turn that has just begun."""
        start = _now()
        result = await turn
        self._timeline.add_turn(self._caller, label, start, _now(), result)
        return result

    def note(self, label: str, tone: Tone = "alarm") -> None:
        """A moment in the caller's lane, such as a barge-in or a revocation."""
        self._timeline.marks.append(TimelineMark("caller", label, _now(), None, tone, self._caller))

    @contextmanager
    def provider(self, label: str) -> Iterator[None]:
        """A stretch in the providers' lane, such as a tool's run."""
        start, marks, caller = _now(), self._timeline.marks, self._caller
        try:
            yield
        finally:
            marks.append(TimelineMark("providers", label, start, _now(), "wait", caller))

    def finish(self, title: str, description: str = "") -> Timeline:
        timeline, self._timeline = self._timeline, Timeline("")
        timeline.title, timeline.description = title, description
        self._sink.add_to(timeline, audio=self._audio)
        return timeline


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _tapped(recorder: Recorder, label: str, stream: AsyncIterator[T]) -> AsyncIterator[T]:
    with recorder.provider(label):
        try:
            async for item in stream:
                yield item
        finally:
            if aclose := getattr(stream, "aclose", None):
                await aclose()


class _TappedSynthesizer:
    def __init__(self, inner: Synthesizer, recorder: Recorder) -> None:
        self.revision, self.word_times = inner.revision, inner.word_times
        self.speed = getattr(inner, "speed", 1.0)
        self._inner, self._recorder = inner, recorder

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        return _tapped(self._recorder, f"voice: {request.text}", self._inner.synthesize(request))


class _TappedResponder:
    def __init__(self, inner: Responder, recorder: Recorder) -> None:
        self.revision = inner.revision
        self._inner, self._recorder = inner, recorder

    def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]:
        return _tapped(self._recorder, "model", self._inner.respond(request))


@dataclass(slots=True)
class _Frame:
    """It is placed as if the endpoint played each frame as soon as it could."""

    audio: bytes
    start: float
    end: float
    #: Frames that play without a gap have the same one.
    stretch: int
    discarded: bool = False


class _TappedSink:
    def __init__(self, caller: str, inner: Sink) -> None:
        self.format = inner.format
        self.wait_writable = inner.wait_writable
        self._caller, self._inner = caller, inner
        self._frames: dict[int, _Frame] = {}
        self._sent: dict[int, float] = {}
        self._acknowledged: dict[int, float] = {}
        self._played = self._stretch = 0
        self._runs_out = 0.0

    @property
    def writable(self) -> bool:
        return self._inner.writable

    def attach(self, receipts: Receipts) -> None:
        self._receipts = receipts
        self._inner.attach(self)

    def submit(self, frame: int, audio: bytes) -> None:
        start = max(_now(), self._runs_out)
        if start > self._runs_out:
            self._stretch = frame
        self._runs_out = start + len(audio) / self.format.bytes_per_second
        self._frames[frame] = _Frame(audio, start, self._runs_out, self._stretch)
        self._inner.submit(frame, audio)

    def clear(self, clear: int) -> None:
        self._sent[clear], self._runs_out = _now(), 0.0
        for number, frame in self._frames.items():
            frame.discarded |= number > self._played and frame.end > self._sent[clear]
        self._inner.clear(clear)

    def played(self, frame: int) -> None:
        self._played = max(self._played, frame)
        self._receipts.played(frame)

    def cleared(self, clear: int) -> None:
        self._acknowledged.setdefault(clear, _now())
        self._receipts.cleared(clear)

    def add_to(self, timeline: Timeline, *, audio: bool) -> None:
        frames = self._frames.values()
        for number, time in self._sent.items():
            timeline.add_clear(self._caller, number, time, self._acknowledged.get(number))
        for (_, discarded), group in groupby(frames, lambda it: (it.stretch, it.discarded)):
            run = list(group)
            start, end = run[0].start, run[-1].end
            tone: Tone = "discarded" if discarded else "good"
            label = f"{'discarded' if discarded else 'heard'} {end - start:.2f} s"
            timeline.marks.append(TimelineMark("playback", label, start, end, tone, self._caller))
        if audio and (heard := [frame for frame in frames if not frame.discarded]):
            wav = _wav(heard, self.format)
            timeline.recordings.append(TimelineAudio(self._caller, heard[0].start, wav))


def _wav(frames: list[_Frame], format: AudioFormat) -> bytes:
    """With the gaps kept as silence, so that the page's playhead stays true."""
    pcm, raw = format.encoding == "pcm16", bytearray()
    for frame in frames:
        place = round((frame.start - frames[0].start) * format.rate) * format.sample_bytes
        raw += (b"\0" if pcm else b"\xff") * (place - len(raw)) + frame.audio
    return to_wav(bytes(raw), format)
