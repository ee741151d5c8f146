"""Questions that the semantic tier must not match. Writing one down takes no model."""

from voicecache._caches.core import Core
from voicecache._caches.vault import Codec, Entry
from voicecache._errors import StoreError
from voicecache._keys import BLANK, Keys
from voicecache.ports import Key, Selector

TTL = 365 * 86400.0
#: The kind of entry that a withdrawal deletes.
ALIAS = "alias"
RECORD: Codec[None] = Codec(lambda _: b"", lambda _: None, keep=False)


def key(keys: Keys, tenant: str, topic: str) -> Key:
    """It shares its topic with the question's aliases, so that one read finds both."""
    return Key(tenant, "withdrawal", BLANK, topic, keys.digest(("withdrawal", tenant, topic)))


async def withdraw(core: Core, tenant: str, question: str) -> int:
    keys, now = core.keys, core.clock()
    record = key(keys, keys.tenant(tenant), keys.text_topic(tenant, question))
    # First the record, then the purge, whose new fence refuses a promotion that missed it.
    if not await core.vault.overwrite(record, RECORD, Entry(None, now, now + TTL)):
        raise StoreError("the store did not take the withdrawal")
    return await core.vault.purge(Selector(record.tenant, ALIAS, topic=record.topic), dry_run=False)
