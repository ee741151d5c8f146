"""A map capped in bytes that one-off entries cannot flush."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

#: Roughly what the key and the bookkeeping of an entry cost.
ENTRY_OVERHEAD = 600
PROTECTED_SHARE = 0.8


class SegmentedLru(Generic[K, V]):
    """New entries are on probation and are evicted first. One reuse protects an entry."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._probation: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._protected: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._protected_bytes = 0
        self.bytes = 0

    def get(self, key: K) -> V | None:
        held = self._protected.get(key)
        if held is not None:
            self._protected.move_to_end(key)
            return held[0]
        held = self._probation.pop(key, None)
        if held is None:
            return None
        self._protected[key] = held
        self._protected_bytes += held[1]
        while self._protected_bytes > self._max_bytes * PROTECTED_SHARE:
            self._demote()
        return held[0]

    def put(self, key: K, value: V, size: int) -> bool:
        self.discard(key)
        size += ENTRY_OVERHEAD
        if size > self._max_bytes:
            return False
        while self.bytes + size > self._max_bytes:
            self.evict()
        self._probation[key] = value, size
        self.bytes += size
        return True

    def peek(self, key: K) -> V | None:
        """Unlike `get`, this is no use of the entry."""
        held = self._protected.get(key) or self._probation.get(key)
        return held[0] if held else None

    def evict(self) -> None:
        if not self._probation:
            self._demote()
        self.bytes -= self._probation.popitem(last=False)[1][1]

    def discard(self, key: K) -> None:
        if held := self._protected.pop(key, None):
            self._protected_bytes -= held[1]
        if held := held or self._probation.pop(key, None):
            self.bytes -= held[1]

    def items(self) -> list[tuple[K, V]]:
        return [(key, held[0]) for key, held in (self._probation | self._protected).items()]

    def _demote(self) -> None:
        key, held = self._protected.popitem(last=False)
        self._protected_bytes -= held[1]
        self._probation[key] = held
