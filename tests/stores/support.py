import asyncio
import contextlib
import hashlib
import time

from tests.support import SECRET, context, speak
from voicecache import Settings, VoiceCache
from voicecache._storage import open_store
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Done, Key
from voicecache.testing import FakeSynthesizer, virtual_clock


def real_cache(store, *, on_event=None, secret=SECRET, clock=time.time, **settings):
    settings = Settings(**{"lookup_timeout": 5} | settings)
    return VoiceCache(store, secret=secret, settings=settings, on_event=on_event, clock=clock)


@contextlib.asynccontextmanager
async def bare_store(url, clock=time.time, **settings):
    store = (await open_store(url, SECRET, Settings(**settings), clock)).store
    try:
        yield store
    finally:
        await store.aclose()


def key(name, *, tenant="aa", kind="speech", owner="-", topic="cc"):
    return Key(tenant, kind, owner, topic, hashlib.sha256(str(name).encode()).hexdigest())


async def fill(store, key, value=b"value", ttl=600):
    assert await store.put(key, value, ttl=ttl, fence=await store.touch(key))


async def value(store, key):
    return (await store.get([key]))[0][0]


async def source(cache, text="Hello.", *, sharing="subject", tts=None, **who):
    """Where the first piece of a text came from."""
    tts = tts or FakeSynthesizer(delay=0)
    pieces, _ = await speak(cache, context(**who), tts, text, sharing=sharing)
    return pieces[0].source


async def step(cache, reply="A reply.", *, request="hi", question=None, sharing="subject", **who):
    """The source and the text of a model step."""

    async def produce():
        yield reply
        yield Done(tokens=7)

    async with cache.responses.step(
        context(**who), produce, revision="1", request=request, question=question, sharing=sharing
    ) as found:
        text = "".join([each async for each in found])
    await cache.flush()
    return found.source, text


async def read(cache, result="a result", *, name="balance", **who):
    async def run():
        return result

    found = await cache.tools.read(
        context(**who), run, name=name, revision="1", arguments={}, ttl=600
    )
    await cache.flush()
    return found


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class RemoteStore(MemoryStore):
    """A store in virtual time. It reads on arrival, and its answer takes `latency` to return."""

    def __init__(self, latency=0.001):
        super().__init__(clock=virtual_clock)
        self.latency = latency
        self.error = None
        self.running = asyncio.Event()
        self.running.set()
        self.log = []

    def count(self, operation, kind="speech"):
        return sum(name == operation and key.kind == kind for name, key in self.log)

    async def get(self, keys):
        return await self._remotely("get", keys[0], lambda: MemoryStore.get(self, keys))

    async def touch(self, key):
        return await self._remotely("touch", key, lambda: MemoryStore.touch(self, key))

    async def put(self, key, value, **how):
        return await self._remotely("put", key, lambda: MemoryStore.put(self, key, value, **how))

    async def _remotely(self, operation, key, work):
        self.log.append((operation, key))
        if self.error:
            raise self.error
        await self.running.wait()
        result = await work()
        await asyncio.sleep(self.latency)
        return result
