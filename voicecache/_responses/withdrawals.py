"""Questions that the semantic tier must not match. Writing one down takes no model."""

import asyncio

from voicecache._fills.core import Core
from voicecache._model.errors import StoreError
from voicecache._model.keys import BLANK, Keys
from voicecache._model.outcomes import Lookup
from voicecache._storage.kept import WITHDRAWAL
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Key, Selector

TTL = 365 * 86400.0
#: The kind of entry that a withdrawal deletes.
ALIAS = "alias"
_RECORD: Codec[None] = Codec(lambda _: b"", lambda _: None, keep=False)


async def withdraw(core: Core, tenant: str, question: str) -> int:
    keys, now = core.keys, core.clock()
    record = _key(keys, tenant, question)
    await core.vault.journal.publish(record.topic)
    # First the record, then the purge, whose new fence refuses a promotion that missed it.
    if not await core.vault.overwrite(record, _RECORD, Entry(None, now, now + TTL)):
        raise StoreError("the store did not take the withdrawal")
    aliases = Selector(keys.tenant(tenant), ALIAS, topic=record.topic)
    deleted = await core.vault.purge(aliases, dry_run=False)
    await core.vault.journal.make_durable()
    return deleted


async def is_withdrawn(core: Core, tenant: str, question: str) -> bool:
    """Ask after reading the fence under which the question would be promoted."""
    record, journal = _key(core.keys, tenant, question), core.vault.journal
    asked = asyncio.get_running_loop().time()
    [found] = await core.vault.read_alone([record], [_RECORD])
    current = await core.switch.confirm(asked) is not None
    if core.clock() < journal.time_of(record.topic) + TTL:
        return True
    if found.outcome is Lookup.UNAVAILABLE or not (current and journal.complete):
        raise StoreError("the store cannot say what was withdrawn")
    return found.outcome not in (Lookup.MISSING, Lookup.EXPIRED)


def _key(keys: Keys, tenant: str, question: str) -> Key:
    """Not under the tenant's own label, where a purge would bring the wrong match back."""
    label, topic = keys.digest(("withdrawals", tenant))[:32], keys.text_topic(tenant, question)
    return Key(label, WITHDRAWAL, BLANK, topic, keys.digest(("withdrawal", label, topic)))
