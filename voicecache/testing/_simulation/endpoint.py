"""A sink and the far end behind it. Frames and clears take `transit` each way, in order."""

import asyncio
from collections import deque
from collections.abc import Callable

from voicecache.ports import Receipts
from voicecache.testing._simulation.log import NEVER, CallLog, Clear, Frame
from voicecache.testing._simulation.stage import TURN, Activity, Injected, Stage


class SimulatedEndpoint:
    def __init__(self, stage: Stage, call: CallLog) -> None:
        self.format = call.format
        self._stage, self._log, self._loop = stage, stage.log, stage.loop
        self._call = call
        self._callers = (call.caller,)
        self._transit = stage.world.transit
        self._runs_out = self._full_until = 0.0
        self._playing: deque[tuple[Frame, asyncio.TimerHandle]] = deque()
        self._unacknowledged: deque[Frame] = deque()

    @property
    def writable(self) -> bool:
        return self._loop.time() >= self._full_until - 1e-9

    def attach(self, receipts: Receipts) -> None:
        self._receipts: Receipts | None = receipts

    def detach(self) -> None:
        """The line is closed. What is still on its way is lost."""
        self._receipts = None

    async def wait_writable(self) -> None:
        seconds = self._full_until - self._loop.time()
        activity = self._stage.begin("full sink", self._callers, seconds)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._stage.end(activity)

    def submit(self, frame: int, audio: bytes) -> None:
        now, fault = self._log.now(), self._stage.fault("sink", self._callers)
        start = max(now.time + self._transit, self._runs_out)
        start += fault.seconds if fault.fault == "slow" else 0
        end = start + len(audio) / self.format.bytes_per_second
        record = Frame(frame, TURN.get(), audio, self.format, now, start, end)
        record.dropped = fault.fault == "fails"
        self._call.frames.append(record)
        if record.turn is not None:
            record.turn.frames.append(record)
        if record.dropped:
            raise Injected("the sink failed")
        if fault.fault == "full":
            self._full_until = now.time + fault.seconds
        self._runs_out = end
        self._playing.append((record, self._loop.call_at(end + self._transit, self._played)))

    def clear(self, clear: int) -> None:
        record = Clear(clear, self._log.now())
        self._call.clears.append(record)
        arrives, dropped = record.sent.time + self._transit, []
        while self._playing and self._playing[-1][0].end > arrives + 1e-9:
            frame, timer = self._playing.pop()
            frame.dropped = True
            timer.cancel()
            dropped.append(frame.number)
        self._runs_out = arrives
        if not self._stage.fault("sink", self._callers, clearing=True).fault:
            dropped = []
        delays = self._delays("clear acknowledgement")
        trip = 2 * self._transit
        activity = self._stage.begin("clear", self._callers, trip + min(delays, default=0))
        self._loop.call_later(trip, self._cleared, record, dropped[::-1], delays, activity)

    def _played(self) -> None:
        frame, _ = self._playing.popleft()
        self._unacknowledged.append(frame)
        self._deliver(self._delays("frame acknowledgement"), self._acknowledge, frame.number)
        if self._stage.cues and frame.turn is not None:
            self._stage.heard(self._call, frame.turn)

    def _cleared(
        self, clear: Clear, dropped: list[int], delays: tuple[float, ...], activity: Activity
    ) -> None:
        for number in dropped:
            self._log.windows["dropped audio acknowledged"] += 1
            self._acknowledge(number)
        self._deliver(delays, self._acknowledge_clear, clear.number)
        self._deliver(delays[:1] or (0,), lambda _: self._stage.end(activity), 0)

    def _delays(self, part: str) -> tuple[float, ...]:
        """How late each copy of an acknowledgement is."""
        fault = self._stage.fault(part, self._callers)
        if not fault.fault:
            return (0,)
        return {"lost": (), "late": (fault.seconds,), "repeated": (0, fault.seconds)}[fault.fault]

    def _deliver(self, delays: tuple[float, ...], to: Callable[[int], None], number: int) -> None:
        for delay in delays:
            if delay:
                self._loop.call_later(delay, to, number)
            else:
                to(number)

    def _acknowledge(self, number: int) -> None:
        while self._unacknowledged and self._unacknowledged[0].number <= number:
            self._unacknowledged.popleft().acknowledged = self._log.now()
        if self._receipts is not None:
            self._receipts.played(number)

    def _acknowledge_clear(self, number: int) -> None:
        clears = self._call.clears
        for clear in clears:
            if clear.number == number:
                clear.acknowledged = min(clear.acknowledged, self._log.now())
        if clears[-1].number != number and clears[-1].acknowledged == NEVER:
            self._log.windows["old clear acknowledged while a new one waits"] += 1
        if self._receipts is not None:
            self._receipts.cleared(number)
