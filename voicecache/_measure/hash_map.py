"""A map from hashes to integers that takes 16 bytes an entry, where a dict takes about 100."""

from bisect import bisect_left

import numpy as np

#: So many new entries wait in a dict before they are merged into the sorted arrays.
RECENT = 100_000


class HashMap:
    """Keys and values are of 64 bits, as `hash` gives them."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._keys = self._values = np.empty(0, np.int64).data

    def __len__(self) -> int:
        return len(self._keys) + len(self._recent)

    def __contains__(self, key: int) -> bool:
        return self.get(key) is not None

    def get(self, key: int) -> int | None:
        at = self._index(key)
        return self._recent.get(key) if at is None else self._values[at]

    def __setitem__(self, key: int, value: int) -> None:
        if (at := self._index(key)) is not None:
            self._values[at] = value
            return
        self._recent[key] = value
        if len(self._recent) >= RECENT:
            keys, values = np.array(sorted(self._recent.items()), np.int64).T
            places = np.searchsorted(self._keys, keys)
            self._keys = np.insert(self._keys, places, keys).data
            self._values = np.insert(self._values, places, values).data
            self._recent.clear()

    def _index(self, key: int) -> int | None:
        at = bisect_left(self._keys, key)
        return at if at < len(self._keys) and self._keys[at] == key else None
