"""Invalidation of tool results after a write, with no delete and across processes.

A result's key holds its epoch: random tokens that live in the store. A write replaces them, which
strands every older result. This is sound because a token is used only after it was seen in the
store, and a read of the backend starts only after that. A token that was evicted is replaced by
a new one, so losing it is a miss.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Sequence

from voicecache._fills.core import Core
from voicecache._model.background import Shared
from voicecache._model.context import Context
from voicecache._model.keys import BLANK, SCHEMA
from voicecache._model.outcomes import Sharing
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Key

TOKEN: Codec[str] = Codec(str.encode, bytes.decode, keep=False)
#: Stands in for a token while a write runs, and makes readers in every process go to the backend.
WRITING = "writing"
EPOCH_TTL = 86400.0
RETRY_SECONDS = 0.5


class Epochs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._resolving: Shared[tuple[Key, ...], str | None] = Shared(core.background)
        # Epochs with a write under way here, or whose replacement has not reached the store.
        self._unsettled: Counter[Key] = Counter()
        # For each replacement still owed to the store, the number of writes that it settles.
        self._owed: Counter[Key] = Counter()
        self._retrying = False

    async def current(self, context: Context, tool: str, sharing: Sharing) -> str | None:
        """The epoch of a read, or None if it must bypass the cache."""
        scopes = ("shared",) if sharing is Sharing.TENANT else ("all", "own")
        keys = tuple(self._key(context, tool, scope) for scope in scopes)
        if any(key in self._unsettled for key in keys):
            return None
        epoch = await self._resolving.run(keys, lambda: self._resolve(keys))
        return None if any(key in self._unsettled for key in keys) else epoch

    def affected(self, context: Context, tools: Sequence[str], scope: Sharing) -> list[Key]:
        scopes = ("shared", "all" if scope is Sharing.TENANT else "own")
        return [self._key(context, tool, each) for tool in dict.fromkeys(tools) for each in scopes]

    def hold(self, keys: Sequence[Key]) -> None:
        """Make this process bypass the epochs until `replace`."""
        self._unsettled.update(keys)
        self._resolving.forget()

    async def announce(self, keys: Sequence[Key], seconds: float) -> None:
        """Tell other processes of a write. If this one dies, their bypass ends in `seconds`."""
        entry = self._entry(WRITING, seconds)
        await self._briefly(keys, [self._overwrite(key, entry) for key in keys])

    async def replace(self, keys: Sequence[Key]) -> bool:
        """End a `hold` with new tokens, and say whether the store has taken them all by now.

        Where it has not, go on trying.
        """
        return await self._briefly(keys, self._start_settling(keys))

    async def replace_surely(self, keys: Sequence[Key]) -> bool:
        """Like `replace`, but wait for the store, and say whether it took every token."""
        return all(await asyncio.shield(asyncio.gather(*self._start_settling(keys))))

    def _start_settling(self, keys: Sequence[Key]) -> list[asyncio.Task[bool]]:
        return [self._core.background.start(self._settle(key, 1)) for key in keys]

    async def _settle(self, key: Key, writes: int) -> bool:
        if await self._overwrite(key, self._entry(secrets.token_hex(16), EPOCH_TTL)):
            self._resolving.forget()
            self._unsettled -= Counter({key: writes})
            return True
        self._owed[key] += writes
        if not self._retrying:
            self._retrying = True
            self._core.background.start(self._retry(), daemon=True)
        return False

    async def _retry(self) -> None:
        while self._owed:
            await asyncio.sleep(RETRY_SECONDS)
            owed, self._owed = self._owed, Counter()
            await asyncio.gather(*(self._settle(key, writes) for key, writes in owed.items()))
        self._retrying = False

    async def _resolve(self, keys: tuple[Key, ...]) -> str | None:
        vault = self._core.vault
        tokens, puts = [], []
        for key, found in zip(keys, await vault.read_alone(keys, [TOKEN] * len(keys)), strict=True):
            entry = found.entry
            if entry is None:
                entry = self._entry(secrets.token_hex(16), EPOCH_TTL)
                puts.append(self._core.background.start(vault.put(key, TOKEN, entry, found.fence)))
            tokens.append(entry.value)
        landed = await self._briefly(keys, puts)
        return ":".join(tokens) if landed and WRITING not in tokens else None

    def _overwrite(self, key: Key, entry: Entry[str]) -> asyncio.Task[bool]:
        return self._core.background.start(self._core.vault.overwrite(key, TOKEN, entry))

    async def _briefly(self, keys: Sequence[Key], puts: Sequence[asyncio.Task[bool]]) -> bool:
        """Whether all the puts land within a lookup's deadline. They go on regardless."""
        if puts:
            await self._core.vault.store.briefly(keys[0], puts)
        return all(put.done() and not put.cancelled() and put.result() for put in puts)

    def _entry(self, token: str, ttl: float) -> Entry[str]:
        now = self._core.clock()
        return Entry(token, now, now + ttl)

    def _key(self, context: Context, tool: str, scope: str) -> Key:
        # No revision is in here: a write changes the data whichever revision reads it.
        keys, tenant = self._core.keys, context.tenant
        owner = keys.owner(tenant, context.subject) if scope == "own" else BLANK
        digest = keys.digest((SCHEMA, "epoch", tenant, owner, tool, scope))
        return Key(keys.tenant(tenant), "epoch", owner, keys.tool_topic(tenant, tool), digest)
