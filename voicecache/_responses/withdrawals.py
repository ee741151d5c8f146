"""Questions that the semantic tier must not match. Writing one down takes no model.

A record holds its question's fingerprint, which is the same under every secret. An import has only
that, so it files a withdrawal under the fingerprint, and a question is looked for under both.
"""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping

from voicecache._fills.core import Core
from voicecache._model.errors import StoreError
from voicecache._model.keys import BLANK, Keys, encode
from voicecache._model.outcomes import Lookup
from voicecache._storage.journal import MAX_NOTES
from voicecache._storage.kept import WITHDRAWAL
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Key, Selector

TTL = 365 * 86400.0
#: The kind of entry that a withdrawal deletes.
ALIAS = "alias"
#: The fingerprint. It is empty in a record of 0.1.0.
_RECORD: Codec[str] = Codec(str.encode, bytes.decode, keep=False)


async def withdraw(core: Core, tenant: str, question: str) -> int:
    now, record = core.clock(), _key(core.keys, tenant, question)
    entry = Entry(_fingerprint(question), now, now + TTL)
    aliases = Selector(core.keys.tenant(tenant), ALIAS, topic=record.topic)
    return await _record(core, {record: entry}, aliases)


async def is_withdrawn(core: Core, tenant: str, question: str) -> bool:
    """Ask after reading the fence under which the question would be promoted."""
    keys, journal = core.keys, core.vault.journal
    records = _key(keys, tenant, question), _imported_key(keys, tenant, _fingerprint(question))
    asked = asyncio.get_running_loop().time()
    reads = await asyncio.gather(*(core.vault.read_alone([it], [_RECORD]) for it in records))
    outcomes = {found.outcome for [found] in reads}
    current = await core.switch.confirm(asked) is not None
    if any(core.clock() < journal.time_of(it.topic) + TTL for it in records):
        return True
    if Lookup.UNAVAILABLE in outcomes or not (current and journal.complete):
        raise StoreError("the store cannot say what was withdrawn")
    return not outcomes <= {Lookup.MISSING, Lookup.EXPIRED}


async def in_force(core: Core, tenant: str, known: Iterable[str]) -> tuple[dict[str, float], int]:
    """When each withdrawal ends, by fingerprint, and how many have no fingerprint.

    A record without one is recognized only if its question is among the `known`.
    """
    keys, now = core.keys, core.clock()
    ends: dict[str, float] = {}
    unnamed: dict[str, float] = {}
    async for batch in core.vault.scan(Selector(_label(keys, tenant), WITHDRAWAL)):
        for key, entry, _ in batch:
            if entry is None or not entry.value:
                unnamed[key.topic] = entry.expires if entry else now + TTL
            else:
                name = str(entry.value, "ascii")
                ends[name] = max(entry.expires, ends.get(name, 0))
    for question in known if unnamed else ():
        if (end := unnamed.pop(keys.text_topic(tenant, question), None)) is not None:
            ends[_fingerprint(question)] = end
    current = {name: end for name, end in ends.items() if end > now}
    return current, sum(end > now for end in unnamed.values())


async def adopt(core: Core, tenant: str, ends: Mapping[str, float]) -> None:
    """Take on the withdrawals of another store. None that is in force here is shortened."""
    now, (held, _) = core.clock(), await in_force(core, tenant, ())
    records = {
        _imported_key(core.keys, tenant, name): Entry(name, now, min(end, now + TTL))
        for name, end in ends.items()
        if end > held.get(name, now)
    }
    if records:
        await _record(core, records, Selector(core.keys.tenant(tenant), ALIAS))


async def _record(core: Core, records: Mapping[Key, Entry[str]], aliases: Selector) -> int:
    # An import must leave room in the journal for what was ordered here.
    await core.vault.journal.publish(*[key.topic for key in records][: MAX_NOTES // 4])
    # First the record, then the purge, whose new fence refuses a promotion that missed it.
    for key, entry in records.items():
        if not await core.vault.overwrite(key, _RECORD, entry):
            raise StoreError("the store did not take the withdrawal")
    deleted = await core.vault.purge(aliases, dry_run=False)
    await core.vault.journal.make_durable()
    return deleted


def _fingerprint(question: str) -> str:
    """Like a topic, it is the same for every letter case and punctuation."""
    letters = "".join(filter(str.isalnum, question.casefold()))
    return hashlib.sha256(encode((WITHDRAWAL, letters))).hexdigest()[:16]


def _label(keys: Keys, tenant: str) -> str:
    """Not the tenant's own, where a purge would bring the wrong match back."""
    return keys.digest(("withdrawals", tenant))[:32]


def _key(keys: Keys, tenant: str, question: str) -> Key:
    return _key_at(keys, tenant, keys.text_topic(tenant, question))


def _imported_key(keys: Keys, tenant: str, fingerprint: str) -> Key:
    return _key_at(keys, tenant, keys.digest(("fingerprint", tenant, fingerprint))[:32])


def _key_at(keys: Keys, tenant: str, topic: str) -> Key:
    label = _label(keys, tenant)
    return Key(label, WITHDRAWAL, BLANK, topic, keys.digest(("withdrawal", label, topic)))
