"""Which tenant each response id was given to. The vendor cannot tell, as all use its one key.

A record holds only digests, and is filed under no tenant, so that one read finds it and a purge
does not open the id to others. An id without one passes: it may have been made elsewhere.
"""

from voicecache._fills.core import Core
from voicecache._gateway.problems import Problem
from voicecache._model.events import SILENT
from voicecache._model.keys import BLANK
from voicecache._openai.responses import RETENTION
from voicecache._storage import kept
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Key

_TENANT: Codec[str] = Codec(str.encode, bytes.decode, keep=False)


def note_issued(core: Core, tenant: str, response_id: str) -> None:
    async def note() -> None:
        key, now = _key(core, response_id), core.clock()
        [found] = await core.vault.read([key], [_TENANT])
        if found.entry is None:
            entry = Entry(core.keys.tenant(tenant), now, now + RETENTION)
            await core.vault.put(key, _TENANT, entry, found.fence, events=SILENT)

    core.background.start(note())


async def check_issued(core: Core, tenant: str, response_id: str) -> None:
    """Another tenant's id is refused as the vendor refuses an unknown one."""
    [found] = await core.vault.read([_key(core, response_id)], [_TENANT])
    if found.entry and found.entry.value != core.keys.tenant(tenant):
        message = "the previous response was not found"
        raise Problem(400, "previous_response_not_found", message, "previous_response_id")


def _key(core: Core, response_id: str) -> Key:
    digest = core.keys.digest((kept.ISSUED, response_id))
    return Key(core.keys.digest((kept.ISSUED,))[:32], kept.ISSUED, BLANK, digest[:32], digest)
