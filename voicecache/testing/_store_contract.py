"""What the caches assume of a `Store`, as checks to run against one."""

import asyncio
import secrets

from voicecache.ports import Key, Scannable, Selector, Store
from voicecache.testing._contracts import require

_TTL = 600.0


async def check_store(store: Store) -> None:
    """Raise `AssertionError`, naming the rule, if the store breaks its contract.

    It takes about a second, and needs room for 1 MB. It writes under tenants of its own and purges
    them, so the store may be in use. The store is left open.
    """
    for check in (_values, _expiry, _fences, _selectors, _racing_purge, _scan, _usage):
        tenant, other = _label(), _label()
        try:
            await check(store, tenant, other)
        finally:
            await store.purge(Selector(tenant))
            await store.purge(Selector(other))


def _label() -> str:
    return secrets.token_hex(16)


def _key(tenant: str, kind: str = "speech", owner: str = "-", topic: str = "-") -> Key:
    return Key(tenant, kind, owner, topic, secrets.token_hex(32))


async def _value(store: Store, key: Key) -> bytes | None:
    return (await store.get([key]))[0][0]


async def _fill(store: Store, key: Key, value: bytes = b"value", ttl: float = _TTL) -> None:
    _, fence = await store.get([key])
    stored = await store.put(key, value, ttl=ttl, fence=fence)
    require(stored is True, "put returns True under an unchanged fence")


async def _values(store: Store, tenant: str, other: str) -> None:
    key, absent, large = _key(tenant, owner=_label()), _key(tenant), _key(tenant)
    require(await _value(store, key) is None, "get gives None for a key that was never stored")
    binary = bytes(range(256))
    await _fill(store, key, binary)
    await _fill(store, large, binary * 2048)
    values, _ = await store.get([absent, key, large])
    require(
        list(values) == [None, binary, binary * 2048],
        "get gives each key's exact bytes, in the order of the keys",
    )
    for part, changed in zip(
        Key._fields, (other, "tool", "-", _label(), _key(tenant).digest), strict=True
    ):
        neighbour = key._replace(**{part: changed})
        require(await _value(store, neighbour) is None, f"keys that differ in {part} are distinct")
    await _fill(store, key, b"newer")
    require(await _value(store, key) == b"newer", "put replaces a value")


async def _expiry(store: Store, tenant: str, other: str) -> None:
    brief, renewed = _key(tenant), _key(tenant)
    await _fill(store, renewed, ttl=0.25)
    await _fill(store, renewed)
    await _fill(store, brief, ttl=0.25)
    await store.touch(brief)
    await asyncio.sleep(0.5)
    require(await _value(store, brief) is None, "a value is gone after its ttl, even if touched")
    require(await _value(store, renewed) is not None, "put replaces the ttl")


async def _fences(store: Store, tenant: str, other: str) -> None:
    topic = _label()
    key, sibling = _key(tenant, topic=topic), _key(tenant, "audience", _label(), topic)
    _, fence = await store.get([key])
    require(isinstance(fence, bytes) and len(fence) >= 8, "a fence is at least 8 random bytes")
    require(await store.touch(key) == fence, "touch and get give the same fence")
    require(await store.touch(sibling) == fence, "keys of one tenant and topic share a fence")
    await _fill(store, key)
    await store.purge(Selector(tenant), dry_run=True)
    await store.purge(Selector(other))
    require(
        await store.touch(key) == fence,
        "a put, a dry run and another tenant's purge leave the fence as it is",
    )
    seen = {fence}
    for selector in (Selector(tenant), Selector(tenant), Selector(tenant, topic=_label())):
        await store.purge(selector)
        stored = await store.put(key, b"stale", ttl=_TTL, fence=fence)
        require(stored is False, "put returns False under a fence from before a purge")
        require(await _value(store, key) is None, "a refused put stores nothing")
        fence = await store.touch(key)
        require(fence not in seen, "every purge makes a new fence, even if it deletes nothing")
        seen.add(fence)
    stored = await store.put(key, b"marker", ttl=_TTL, fence=None)
    require(stored is True and await _value(store, key) == b"marker", "put with no fence stores")


async def _selectors(store: Store, tenant: str, other: str) -> None:
    owner, topic = _label(), _label()
    keys = [
        _key(each_tenant, kind, each_owner, each_topic)
        for each_tenant in (tenant, other)
        for kind in ("speech", "tool")
        for each_owner in (owner, "-")
        for each_topic in (topic, "-")
    ]
    for selector in (
        Selector(tenant, kind="tool"),
        Selector(tenant, owner=owner),
        Selector(tenant, topic=topic),
        Selector(tenant, owner=owner, topic=topic),
        Selector(tenant),
    ):
        for key in keys:
            await _fill(store, key)
        parts = " and ".join(name for name, part in selector._asdict().items() if part)
        doomed = [key for key in keys if selector.matches(key)]
        counted = await store.purge(selector, dry_run=True)
        require(counted == len(doomed), f"a dry run by {parts} counts what matches")
        counted = await store.purge(selector)
        require(counted == len(doomed), f"a purge by {parts} counts what it deletes")
        gone = [key for key in keys if await _value(store, key) is None]
        require(gone == doomed, f"a purge by {parts} deletes what matches, and nothing else")


async def _racing_purge(store: Store, tenant: str, other: str) -> None:
    for place in range(0, 12, 2):
        keys = [_key(tenant, topic=_label()) for _ in range(10)]
        fences = [await store.touch(key) for key in keys]
        puts = [
            store.put(key, b"stale", ttl=_TTL, fence=fence)
            for key, fence in zip(keys, fences, strict=True)
        ]
        await asyncio.gather(*puts[:place], store.purge(Selector(tenant)), *puts[place:])
        require(
            all([await _value(store, key) is None for key in keys]),
            "put compares the fence and stores atomically, so nothing slips past a purge",
        )


async def _scan(store: Store, tenant: str, other: str) -> None:
    if not isinstance(store, Scannable):
        return
    shared = {_key(tenant, kind, topic=_label()) for kind in ("speech", "tool") for _ in range(40)}
    private, foreign = _key(tenant, owner=_label()), _key(other)
    await asyncio.gather(
        *(_fill(store, it, it.digest.encode()) for it in (*shared, private, foreign))
    )
    seen: dict[Key, bytes] = {}
    async for batch in store.scan(Selector(tenant, owner="-")):
        seen.update(batch)
        await store.delete([key for key, _ in batch])
    require(
        seen == {key: key.digest.encode() for key in shared},
        "scan gives each entry that matches with its bytes, even while entries are deleted",
    )
    left = {key async for batch in store.scan(Selector(tenant)) for key, _ in batch}
    require(left == {private}, "delete deletes the given keys, and nothing else")


async def _usage(store: Store, tenant: str, other: str) -> None:
    await _fill(store, _key(tenant, "response"), bytes(1000))
    entries, size = (await store.usage()).get("response", (0, 0))
    require(entries >= 1 and size >= 1000, "usage counts entries and bytes by kind")
