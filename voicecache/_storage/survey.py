"""What the entries of a store without a journal say of its past."""

import asyncio
from dataclasses import dataclass, field

from voicecache._model.outcomes import Lookup
from voicecache._storage import Opened, kept
from voicecache._storage.envelope import Contents, Envelope
from voicecache.ports import Key

#: The most entries that are tried, and how many of our own are enough.
SAMPLE, ENOUGH = 500, 100
BATCH = 20
MAX_WITHDRAWALS = 1000


@dataclass(slots=True)
class Survey:
    #: It holds entries, and none that was tried opens under this secret.
    foreign: bool = False
    #: An entry has an origin, and those are stored only beside a journal.
    had_journal: bool = False
    #: The topic and time of each withdrawal, as 0.1.0 left them in no journal.
    withdrawals: dict[str, float] = field(default_factory=dict)


async def survey(opened: Opened, envelope: Envelope) -> Survey:
    async def read(keys: list[Key]) -> dict[Key, Contents | Lookup]:
        answers = await asyncio.gather(*(opened.store.get([key]) for key in keys))
        values = zip(keys, (value for [value], _ in answers), strict=True)
        return {key: envelope.open(key, value) for key, value in values if value is not None}

    found, ours, others = Survey(), 0, 0
    if opened.sample is None:
        return found
    keys = [key for key in await opened.sample(SAMPLE, None) if key != kept.JOURNAL]
    for at in range(0, len(keys), BATCH):
        for entry in (await read(keys[at : at + BATCH])).values():
            ours += entry is not Lookup.CORRUPT
            others += entry is Lookup.CORRUPT
            found.had_journal |= isinstance(entry, Contents) and entry.origin is not None
        if found.had_journal or ours >= ENOUGH:
            break
    found.foreign = bool(others and not ours)
    if ours:
        records = await read(await opened.sample(MAX_WITHDRAWALS, kept.WITHDRAWAL))
        found.withdrawals = {
            key.topic: it.created for key, it in records.items() if isinstance(it, Contents)
        }
    return found
