"""Wakes all the calls that are due at about the same time with one timer.

A thousand calls that each sleep ten times a second spend a fifth of their time in the loop's heap
of timers, whose comparisons run in Python.
"""

import asyncio
import math

_BEATS_PER_SECOND = 200


class Metronome:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._due: dict[int, list[asyncio.Future[None]]] = {}

    def at(self, loop: asyncio.AbstractEventLoop, when: float) -> asyncio.Future[None]:
        """Resolves on the first beat from `when` on."""
        if loop is not self._loop:  # the beats of a loop that has closed will never come
            self._loop, self._due = loop, {}
        beat, future = math.ceil(when * _BEATS_PER_SECOND), loop.create_future()
        if beat not in self._due:
            self._due[beat] = []
            loop.call_at(beat / _BEATS_PER_SECOND, self._beat, beat)
        self._due[beat].append(future)
        return future

    def _beat(self, beat: int) -> None:
        for future in self._due.pop(beat):
            if not future.done():
                future.set_result(None)
