"""The one ordered writer to a sink: paced frames behind the last gate, and clears."""

import asyncio
from collections.abc import Callable

from voicecache._conversation.floor import Floor
from voicecache._conversation.ledger import Span
from voicecache._conversation.metronome import Metronome
from voicecache._conversation.turn import Run
from voicecache._model.errors import Refused
from voicecache._model.events import Events, log_failure
from voicecache._model.gate import Gate
from voicecache._model.outcomes import Outcome
from voicecache._model.settings import Settings
from voicecache._speech.pieces import frame_bytes
from voicecache.ports import Sink

#: Seconds of audio that one wake-up submits. The rest of the lead is there to outlast a stall.
_TOP_UP = 0.1


class Playback:
    """It is also the sink's `Receipts`."""

    def __init__(
        self, sink: Sink, settings: Settings, events: Events, metronome: Metronome
    ) -> None:
        self._metronome = metronome
        self.floor = Floor()
        self.format = sink.format
        self._bytes_per_second = self.format.bytes_per_second
        self.frame_seconds = frame_bytes(self.format) / self._bytes_per_second
        self._sink = sink
        self._lead = settings.lead
        self._low_water = max(settings.lead / 2, settings.lead - _TOP_UP)
        self._timeout = settings.sink_timeout
        self._events = events
        self._loop = asyncio.get_running_loop()
        #: When the audio submitted so far should have finished playing.
        self._runs_out = 0.0
        self._cleared_at = 0.0
        self._changed = asyncio.Event()
        sink.attach(self)

    def played(self, frame: int) -> None:
        if self.floor.played(frame) and self.floor.silent:
            self._changed.set()

    def cleared(self, clear: int) -> None:
        if self.floor.cleared(clear):
            self._events.emit("clear", outcome="acknowledged", amount=clear)
            self._changed.set()

    def clear(self) -> None:
        """Drop what has not played, unless the endpoint is known to be silent."""
        self._runs_out = 0.0
        if self.floor.silent:
            return
        number = self.floor.next_clear()
        self._cleared_at = self._loop.time()
        self._events.emit("clear", outcome="sent", amount=number)
        try:
            self._sink.clear(number)
        except Exception as error:  # the barrier stays shut
            log_failure("the sink's clear", error)

    async def submit(self, audio: bytes, span: Span, run: Run) -> None:
        """Wait for whatever is in the way, then check and submit with no await between.

        Every wait goes back to the top, so the pass that submits has seen all the conditions hold
        at one instant.
        """
        reply, gate = run.reply, run.reply.gate
        seconds, has_room = len(audio) / self._bytes_per_second, False
        expires = span.piece.expires
        while True:
            now = self._loop.time()
            if not reply.allows(expires):
                await gate.admit()
            elif not self.floor.barrier_open:
                await self._wait_for_barrier(gate)
            elif self._runs_out + seconds - now > self._lead + 1e-6:
                await self._metronome.at(self._loop, self._runs_out - self._low_water)
            elif not (has_room or self._sink.writable):
                await self._wait_for_room(gate)
                has_room = True
            else:
                break
        # The books come first: a sink may acknowledge, or interrupt, from inside `submit`.
        frame = self.floor.next_frame()
        span.first = span.first or frame
        span.frames += 1
        span.seconds += seconds
        self._runs_out = (self._runs_out if self._runs_out > now else now) + seconds
        if run.first_audio is None:
            reply.begun = True
            run.first_audio, run.phases = now - run.started, dict(gate._phases)
        try:
            self._sink.submit(frame, audio)
        except Exception as error:
            raise Refused(Outcome.FAILED, "sink_failed") from error

    async def wait_played(self) -> None:
        floor = self.floor
        deadline = max(self._runs_out, self._loop.time()) + self._timeout
        await self._until(lambda: floor.settled == floor.submitted, deadline, "playout_timeout")

    async def _wait_for_barrier(self, gate: Gate) -> None:
        started = self._loop.time()
        if started - self._cleared_at >= self._timeout:
            self.clear()  # that acknowledgement is lost, and only a new one can open the barrier
        deadline = started + self._timeout
        await self._until(lambda: self.floor.barrier_open, deadline, "barrier_timeout")
        gate._spend("delivery", self._loop.time() - started)

    async def _wait_for_room(self, gate: Gate) -> None:
        started = self._loop.time()
        try:
            async with asyncio.timeout(self._timeout):
                await self._sink.wait_writable()
        except TimeoutError:
            raise Refused(Outcome.FAILED, "sink_timeout") from None
        except Exception as error:
            raise Refused(Outcome.FAILED, "sink_failed") from error
        gate._spend("delivery", self._loop.time() - started)

    async def _until(self, holds: Callable[[], bool], deadline: float, reason: str) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                while not holds():
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise Refused(Outcome.FAILED, reason) from None
