"""The virtual loop as the simulator needs it.

Timers that tie run in the order they were set, a run that never ends is given up, and the sweep
can cut in between any two callbacks.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from voicecache._virtual.loop import Stuck, VirtualLoop

#: A run is given up after this many rounds of the loop, which is some seconds of real time.
MAX_ROUNDS = 400_000


class _ReadyQueue(deque[asyncio.Handle]):
    """asyncio takes each callback from here just before it runs it."""

    before_each: Callable[[], None] | None = None

    def popleft(self) -> asyncio.Handle:
        handle = deque.popleft(self)
        if self.before_each is not None and not handle.cancelled():
            self.before_each()
        return handle


class SimulatedLoop(VirtualLoop):
    def __init__(self) -> None:
        super().__init__()
        self._ready = _ReadyQueue()
        self._rounds = 0
        self._last_tie: dict[float, float] = {}

    def before_each(self, hook: Callable[[], None] | None) -> None:
        """Call `hook` before each callback, outside that callback's context."""
        self._ready.before_each = hook

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        # asyncio's heap is not stable, so a tie is set later by the least that a float can tell.
        tie = self._last_tie.get(when)
        due = self._last_tie[when] = when if tie is None else math.nextafter(tie, math.inf)
        return super().call_at(due, callback, *args, context=context)

    def _run_once(self) -> None:
        self._rounds += 1
        if self._rounds % MAX_ROUNDS == 0:
            raise Stuck(
                f"still running after {MAX_ROUNDS:,} rounds of the event loop, at "
                f"{self.time():,.0f} s; hang up before a long wait, as an open call keeps "
                "renewing its lease"
            )
        super()._run_once()  # type: ignore[misc]
