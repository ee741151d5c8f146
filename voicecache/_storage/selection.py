"""What one purge deletes."""

from collections.abc import Sequence

from voicecache.ports import Key, Selector


class Selection:
    """The keys that match any of one tenant's selectors, however many topics those name."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self.selectors = selectors
        self.tenant = selectors[0].tenant
        #: The kind, owner and topic, each where all selectors agree on it.
        self.common = [
            parts[0] if len(set(parts)) == 1 else None for parts in zip(*selectors, strict=True)
        ][1:]
        self._by_topic: dict[str | None, list[Selector]] = {}
        for selector in selectors:
            self._by_topic.setdefault(selector.topic, []).append(selector)

    def __contains__(self, key: Key) -> bool:
        return key.tenant == self.tenant and any(
            selector.matches(key)
            for topic in (key.topic, None)
            for selector in self._by_topic.get(topic, ())
        )
