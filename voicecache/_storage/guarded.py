"""Deadlines and a breaker around a store, so that its trouble costs money and not the call.

A caller waits for a read until its deadline, but the read itself goes on: a connection that takes
longer than one deadline to open would otherwise never open. The first missed deadline opens the
breaker, so a turn with many lookups waits once. Only a probe in the background closes it again,
and no caller is ever the probe. Unless the deadline was set by hand, it allows for the distance to
the store, which every answer measures, however late.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from voicecache._model.errors import StoreError
from voicecache._model.events import Events, logger
from voicecache._storage import Opened
from voicecache._storage.flight import Flight, Progress
from voicecache.ports import Key

T = TypeVar("T")

WRITE_TIMEOUT = 5.0
MAX_PENDING_BYTES = 64 * 2**20
MAX_PENDING_WRITES = 4096
ERRORS_TO_OPEN = 3
FIRST_PAUSE = 0.05
MAX_PAUSE = 0.5
#: A breaker that opens again sooner than this after closing goes on with its longer pauses.
STEADY_SECONDS = 5.0
LOG_SECONDS = 30.0
#: Past this round trip, waiting for lookups costs about what a hit saves, so it is an outage.
MAX_DISTANCE = 0.1


@dataclass(slots=True, eq=False, repr=False)
class _Breaker:
    """One node of the store. `key` is the latest that was asked of it, and serves as the probe."""

    key: Key
    progress: Progress
    open: bool = False
    errors: int = 0
    closed_at: float = -math.inf
    pause: float = 0.0


class GuardedStore:
    """Gives None where the store failed, was too slow or is being left alone."""

    def __init__(
        self,
        opened: Opened,
        lookup_timeout: float | None,
        join_within: float,
        events: Events,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._fixed_timeout = lookup_timeout
        self._base_timeout = opened.lookup_timeout
        self.round_trips: deque[float] = deque(maxlen=5)
        self._store = opened.store
        self._node = opened.node
        self._join_within = join_within
        self._events = events
        self._spawn = spawn
        self._loop = asyncio.get_running_loop()
        self._breakers: dict[str, _Breaker] = {}
        self._flights: dict[Hashable, Flight[Any]] = {}
        self._pending_bytes = self._pending_writes = 0
        self._logged: dict[str, float] = {}
        self._closed = False

    @property
    def lookup_timeout(self) -> float:
        """The deadline of a read. The first one for a tenant takes two round trips."""
        distance = sorted(trips)[len(trips) // 2] if (trips := self.round_trips) else 0.0
        allowance = 2 * distance if distance <= MAX_DISTANCE else 0.0
        return self._fixed_timeout or self._base_timeout + allowance

    def send(
        self, key: Key, read: Callable[[], Awaitable[T]], identity: Hashable | None = None
    ) -> Flight[T] | None:
        """Start a read of the node that holds `key`, or join a recent one of the same identity."""
        breaker = self._breaker(key)
        if breaker.open or self._closed:
            return None
        flight = self._flights.get(identity)
        if flight is None or self._loop.time() - flight.started >= self._join_within:

            def ended(flight: "Flight[T]") -> None:
                if self._flights.get(identity) is flight:
                    del self._flights[identity]
                self._judge(breaker, flight)

            flight = Flight(read, self.lookup_timeout, breaker.progress, self._spawn, ended)
            if identity is not None:
                self._flights[identity] = flight
        return flight

    def is_open(self, key: Key) -> bool:
        """Whether the node that holds `key` is being left alone."""
        return self._breaker(key).open

    async def ask(
        self, key: Key, read: Callable[[], Awaitable[T]], identity: Hashable | None = None
    ) -> T | None:
        flight = self.send(key, read, identity)
        return None if flight is None else await flight.wait()

    async def briefly(self, key: Key, writes: Sequence[asyncio.Task[Any]]) -> None:
        """Wait for writes as long as for a lookup. They go on regardless."""
        await self.ask(key, lambda: asyncio.wait(writes))

    async def put(self, key: Key, value: bytes, ttl: float, fence: bytes | None) -> bool | None:
        # A marker is always tried: other processes may be reaching the store, and rely on it.
        if self._closed:
            return None
        if fence is not None and (
            self.is_open(key)
            or self._pending_writes >= MAX_PENDING_WRITES
            or self._pending_bytes >= MAX_PENDING_BYTES
        ):
            return None
        self._pending_writes += 1
        self._pending_bytes += len(value)
        try:
            async with asyncio.timeout(WRITE_TIMEOUT):
                return await self._store.put(key, value, ttl=ttl, fence=fence)
        except Exception as error:
            # This does not open the breaker: a full disk can still be read.
            self._log("a store write failed, and calls go on without it: %s", _problem(error))
            return None
        finally:
            self._pending_writes -= 1
            self._pending_bytes -= len(value)

    def forget(self) -> None:
        """Let nobody join the reads that are under way."""
        self._flights.clear()

    def close(self) -> None:
        self._closed = True

    def _breaker(self, key: Key) -> _Breaker:
        node = self._node(key)
        breaker = self._breakers.get(node)
        if breaker is None:
            suspect = any(other.open for other in self._breakers.values())
            breaker = self._breakers[node] = _Breaker(key, Progress(self.round_trips))
            if suspect:
                self._open(breaker, "suspect")
        breaker.key = key
        return breaker

    def _judge(self, breaker: _Breaker, flight: Flight[Any]) -> None:
        if isinstance(flight.error, asyncio.CancelledError):
            return
        if flight.error is None:
            breaker.errors = 0
        elif breaker.open or self._closed or flight.started < breaker.closed_at:
            return
        elif flight.late:
            late = f"no answer within lookup_timeout ({self.lookup_timeout:.3f} s)"
            self._log("calls go on without the store: %s", late)
            self._open(breaker, "timeout")
            # The other nodes may be as silent, and a turn must not wait for each in turn.
            for other in self._breakers.values():
                self._open(other, "suspect")
        else:
            breaker.errors += 1
            if breaker.errors >= ERRORS_TO_OPEN:
                self._log("calls go on without the store: %s", _problem(flight.error))
                self._open(breaker, "error")

    def _open(self, breaker: _Breaker, reason: str) -> None:
        if not breaker.open and not self._closed:
            breaker.open = True
            if reason == "suspect" or self._loop.time() - breaker.closed_at > STEADY_SECONDS:
                breaker.pause = 0.0
            self._events.emit("breaker", outcome="open", reason=reason)
            self._spawn(self._probe_until_well(breaker))

    async def _probe_until_well(self, breaker: _Breaker) -> None:
        answer = None
        while answer is None:
            await asyncio.sleep(breaker.pause)
            breaker.pause = min(max(2 * breaker.pause, FIRST_PAUSE), MAX_PAUSE)
            probe, alone = partial(self._store.get, [breaker.key]), Progress(self.round_trips)
            answer = await Flight(probe, self.lookup_timeout, alone, self._spawn).wait()
        breaker.open, breaker.errors, breaker.closed_at = False, 0, self._loop.time()
        self._events.emit("breaker", outcome="closed")
        logger.info("the store answers again")

    def _log(self, message: str, problem: str) -> None:
        now = self._loop.time()
        if now - self._logged.get(message, -math.inf) >= LOG_SECONDS:
            self._logged[message] = now
            logger.warning(message, problem)


def _problem(error: BaseException) -> str:
    """Only our own messages are known to hold no data."""
    return str(error) if isinstance(error, StoreError) else type(error).__name__
