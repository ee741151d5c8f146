"""Keeps private speech from filling a server, which would then evict shared speech.

Redis cannot be told which keys to evict first. So near `maxmemory`, private speech is stored for
little longer than a call, and nearer still not at all.
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

#: As shares of `maxmemory`.
CROWDED, FULL = 0.7, 0.85
LIFE_IF_CROWDED = 900.0
#: A server is asked again after so many seconds, or once this share of its memory has been written.
_STANDS, _STANDS_FOR = 1.0, 0.02


@dataclass(slots=True)
class _Memory:
    used: int = 0
    #: 0 if it has none, or does not say.
    limit: int = 0
    asked: float = -math.inf
    written: int = 0


class Headroom:
    def __init__(self) -> None:
        self._nodes: dict[str, _Memory] = {}
        self._asking = asyncio.Lock()

    async def life(
        self, node: str, size: int, ttl: float, ask: Callable[[], Awaitable[bytes]]
    ) -> float:
        """How long a private clip may be stored. `ask` gives the node's `INFO memory`."""
        async with self._asking:
            memory, now = self._nodes.get(node, _Memory()), asyncio.get_running_loop().time()
            if now - memory.asked >= _STANDS or memory.written > _STANDS_FOR * memory.limit > 0:
                fields = dict(re.findall(rb"(\w+):(\d+)\r", bytes(await ask())))
                used, limit = (int(fields.get(it, 0)) for it in (b"used_memory", b"maxmemory"))
                memory = self._nodes[node] = _Memory(used, limit, now)
        share = (memory.used + memory.written + size) / memory.limit if memory.limit else 0.0
        if share > FULL:
            return 0.0
        memory.written += size
        return min(ttl, LIFE_IF_CROWDED) if share > CROWDED else ttl
