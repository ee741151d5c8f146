"""What the endpoint holds, as plain counters. No I/O and no time.

*Frames* are numbered as they are submitted, and the sink acknowledges them cumulatively.

A *clear* drops the frames that have not played, and shuts the barrier. Only the acknowledgement
of the latest clear opens it: an earlier one says nothing about what the endpoint holds now, and
neither does a timeout. Some endpoints acknowledge dropped frames just like played ones, so a
clear writes those frames off, and their acknowledgements change nothing.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Floor:
    submitted: int = 0
    #: Every frame up to this one has played or was written off.
    settled: int = 0
    clears: int = 0
    barrier_open: bool = True

    @property
    def silent(self) -> bool:
        """The endpoint is known to hold no audio."""
        return self.barrier_open and self.settled == self.submitted

    def next_frame(self) -> int:
        self.submitted += 1
        return self.submitted

    def next_clear(self) -> int:
        """Read what has played before this: afterwards `settled` includes the dropped frames."""
        self.settled = self.submitted
        self.barrier_open = False
        self.clears += 1
        return self.clears

    def played(self, frame: int) -> bool:
        """Take an acknowledgement, and say whether it was news."""
        if not self.settled < frame <= self.submitted:
            return False
        self.settled = frame
        return True

    def cleared(self, clear: int) -> bool:
        """Take an acknowledgement, and say whether it opened the barrier."""
        if self.barrier_open or clear != self.clears:
            return False
        self.barrier_open = True
        return True
