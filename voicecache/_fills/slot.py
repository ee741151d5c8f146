"""Lookup, fill and commit: the path of a value through any of the caches.

A lookup gives a slot, which holds the key's purge fence. A fill for that slot is shared with
those that read the same fence, and its result is stored only while the fence stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from voicecache._fills.causes import Describe, Miss
from voicecache._fills.core import Core
from voicecache._fills.fills import Admission, Job
from voicecache._model.context import Context
from voicecache._model.keys import BLANK
from voicecache._model.origin import Lineage, Origin
from voicecache._model.outcomes import Lookup
from voicecache._storage.vault import Codec, Entry, Fence, Found
from voicecache.ports import Key

V = TypeVar("V")


@dataclass(slots=True, repr=False)
class Slot(Generic[V]):
    """One caller's place for a value. Until `look_up` it bypasses the cache, and stores nothing."""

    core: Core
    context: Context
    gate: Admission | None
    codec: Codec[V]
    key: Key | None = None
    fence: Fence | None = None
    #: The reply that it is for, if not the gate's.
    lineage: Lineage | None = None
    #: What the store said, and the entry if that was a hit.
    outcome: Lookup | None = None
    entry: Entry[V] | None = None
    #: What the key is made from. With it, a miss can be explained, and an entry leaves a trace.
    describe: Describe | None = None

    async def look_up(self, keys: Sequence[Key], action: str = "speak") -> None:
        """The first hit among `keys`, of which a shared one comes first. Gated around the wait."""
        core, gate = self.core, self.gate
        if gate is not None:
            await gate.admit(action)
        reader = None if gate is not None and gate._lineage.ahead else self.context
        found: Found[V] | None
        for key in keys:
            if found := core.peek(reader, key, gate):
                break
        else:
            key, found = await core.fetch(reader, keys, self.codec, gate, action)
        if gate is not None:
            gate._lineage.saw(key, found.fence)
        self.key, (self.outcome, self.entry, self.fence) = keys[-1], found

    def reject(self, outcome: Lookup) -> None:
        """What was found will not do for this caller."""
        self.outcome, self.entry = outcome, None

    def missed(self, keys: Sequence[Key] = (), text: str = "") -> None:
        """The value has to come from its provider. `keys` were looked up, if more than its own."""
        if self.key and self.describe and self.outcome and self.outcome is not Lookup.HIT:
            miss = Miss(
                context=self.context,
                keys=keys or [self.key],
                outcome=self.outcome,
                fence=self.fence,
                describe=self.describe,
                events=self.core.events_for(self.context, self.gate),
                text=text,
            )
            self.core.causes.explain(miss)

    def not_stored(self, why: str) -> None:
        """Note why its value is not kept, for the next miss."""
        if self.key and self.fence and self.describe:
            self.core.causes.remember(self.context, self.key, self.fence, self.describe, None, why)

    def job(self, *, joinable: bool = True, **work: Any) -> Job[Any]:
        """The provider call for a miss. `work` has the other fields of a `Job`."""
        slot = self.key and (self.key, self.fence)
        identity = slot if joinable else None
        return Job(
            tenant=self.context.tenant, identity=identity, slot=slot, unfit=self.not_stored, **work
        )

    async def store(self, entry: Entry[V], text: str | None, hearers: Sequence[str] = ()) -> bool:
        """Commit, unless a purge has come since the reply's first lookup.

        `text` is the words by which a purge is to find it. With None, every purge by text does.
        A shared entry is due to this caller, and to any `hearers`.
        """
        core, key = self.core, self.key
        lineage = self.lineage or (self.gate._lineage if self.gate else Lineage())
        if key is None or not await core.unpurged(lineage, self.fence):
            return False
        origin = None
        if text is not None:
            caller = (
                [core.keys.contributor(key, self.context.subject)] if key.owner == BLANK else []
            )
            origin = Origin(text, tuple({*hearers, *caller}), lineage.written_form(text))
        events = core.events_of(self.context, self.gate)
        stored = await core.vault.put(key, self.codec, entry, self.fence, origin, events=events)
        if stored and self.fence and self.describe:
            core.causes.remember(self.context, key, self.fence, self.describe, entry)
        return stored
