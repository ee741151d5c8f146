"""One store behind a network, as each process sees it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from voicecache._model.keys import Keys
from voicecache._storage import kept
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Key, Selector, Usage
from voicecache.testing._simulation.log import Operation
from voicecache.testing._simulation.scenario import ScenarioStep
from voicecache.testing._simulation.stage import Injected, Stage

T = TypeVar("T")

#: Fixed, because an entry's lifetime depends on its key, and a seed must replay exactly.
SECRET = "a synthetic secret, for simulations only"


def _awaited_by(key: Key) -> str:
    """The tenant that waits for an operation on the key, if any. No step is timed by another."""
    return "" if key.kind in kept.UNCOUNTED else key.tenant


class SimulatedServer:
    def __init__(self, stage: Stage) -> None:
        self._max_bytes = stage.log.settings.store_bytes
        #: The requests on their way, which arrive even if their sender has given up.
        self.arriving: set[asyncio.Task[object]] = set()
        self.latest = b""
        self._clock = stage.wall_clock
        #: Until the processes have started, the store answers them at once.
        self.started = False
        self._snapshots: list[tuple[float, dict[Key, tuple[bytes, float]]]] = []
        self._evictions = 0
        self.forget()

    def forget(self) -> None:
        self.entries = MemoryStore(self._max_bytes, self._clock)

    def snapshot(self) -> None:
        self._snapshots.append((self._clock(), dict(self.entries._kept)))

    def roll_back(self, seconds: float) -> None:
        """The kept records are as they were. The rest is dropped, as after a restart of Redis."""
        earlier = [it for at, it in self._snapshots if at <= self._clock() - seconds]
        self.forget()
        self.entries._kept.update((earlier or [self._snapshots[0][1]])[-1])

    def evict(self) -> None:
        """In turn: every control record, the journal, and all of them but the journal."""
        spared = self._evictions % 3
        self._evictions += 1
        for key, _ in self.entries._items():
            if key.kind in (*kept.KINDS, "epoch") and spared != 1 + (key == kept.JOURNAL):
                self.entries._discard(key)


class SimulatedConnection:
    def __init__(self, stage: Stage, server: SimulatedServer, process: int) -> None:
        self._stage, self._log, self._server, self._process = stage, stage.log, server, process
        keys, callers = Keys(SECRET.encode()), stage.log.scenario.callers
        self._callers = tuple(name for name, it in callers.items() if it.process == process)
        self._by_tenant: dict[str, tuple[str, ...]] = {}
        for name in self._callers:
            tenant = keys.tenant(callers[name].tenant)
            self._by_tenant[tenant] = (*self._by_tenant.get(tenant, ()), name)

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        fault = self._begin("read", keys[0].kind)
        server = self._server
        values, fence = await self._trip(
            "store read", _awaited_by(keys[0]), fault, lambda: server.entries.get(keys)
        )
        if fault.fault == "corrupts":
            values = [value and self._damaged(value) for value in values]
        return values, fence

    async def touch(self, key: Key) -> bytes:
        fault, server = self._begin("touch", key.kind), self._server
        return await self._trip(
            "store read", _awaited_by(key), fault, lambda: server.entries.touch(key)
        )

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        async def put() -> bool:
            stored = await self._server.entries.put(key, value, ttl=ttl, fence=fence)
            if stored:
                if key.kind in kept.KINDS:
                    self._server.snapshot()
                self._server.latest = value
                self._log.operations.append(Operation("stored", key.kind, self._log.now()))
            else:
                self._log.windows["fill refused by the fence"] += 1
            return stored

        return await self._trip(
            "store write", _awaited_by(key), self._begin("write", key.kind), put
        )

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        return await self._trip(
            "store purge",
            selectors[0].tenant,
            self._begin("purge", ""),
            lambda: self._server.entries.purge(*selectors, dry_run=dry_run),
        )

    def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        return self._server.entries.scan(selector)

    async def delete(self, keys: Sequence[Key]) -> None:
        await self._server.entries.delete(keys)

    async def usage(self) -> Mapping[str, Usage]:
        return await self._server.entries.usage()

    async def aclose(self) -> None:
        """There is nothing to release."""

    def _begin(self, name: str, kind: str) -> ScenarioStep:
        self._log.operations.append(Operation(name, kind, self._log.now()))
        # These are read and written behind the calls, and must not use up a fault meant for a turn.
        behind = kind == kept.SWITCH or kind in kept.UNCOUNTED
        fault = self._stage.fault("store", self._callers, counts=not behind)
        if fault.fault in ("slow", "fails"):
            self._log.outages.append((self._process, self._log.now()))
        elif fault.fault in ("forgets", "evicts", "rolls back"):
            self._log.losses.append(self._log.now())
            if fault.fault == "rolls back":
                self._server.roll_back(fault.seconds)
            else:
                (self._server.forget if fault.fault == "forgets" else self._server.evict)()
        return fault

    async def _trip(
        self, point: str, tenant: str, fault: ScenarioStep, operate: Callable[[], Awaitable[T]]
    ) -> T:
        """A read takes effect as it is sent, and a change just before its answer.

        Those are the worst cases: the oldest answer, and the latest change.
        """
        stage, callers = self._stage, self._by_tenant.get(tenant, ())
        reads, point = point == "store read", point if tenant else "store upkeep"
        if not self._server.started:
            return await operate()
        if fault.fault == "fails":
            await stage.take(point, callers, stage.world.store, fault)
            raise Injected("the store failed")
        if reads:
            result = await operate()
            await stage.take(point, callers, stage.world.store, fault)
            return result
        arrives = stage.loop.time() + stage.world.store + (fault.fault == "slow") * fault.seconds
        try:
            await stage.take(point, callers, stage.world.store, fault)
        except asyncio.CancelledError:
            self._server.arriving.add(stage.loop.create_task(self._arrive(arrives, operate)))
            raise
        return await operate()

    async def _arrive(self, when: float, operate: Callable[[], Awaitable[T]]) -> None:
        await asyncio.sleep(when - self._stage.loop.time())
        await operate()

    def _damaged(self, value: bytes) -> bytes:
        """In turn: a flipped bit, a lost tail, and the value of another key."""
        self._log.windows["corrupt value read"] += 1
        flipped = value[:-20] + bytes([value[-20] ^ 1]) + value[-19:]
        swapped = flipped if self._server.latest == value else self._server.latest
        return (swapped, flipped, value[: len(value) // 2])[
            self._log.windows["corrupt value read"] % 3
        ]
