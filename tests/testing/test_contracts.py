import asyncio
import time
from dataclasses import replace

import pytest

from tests.support import virtual
from voicecache._storage.memory import MemoryStore
from voicecache._storage.sqlite import SqliteStore
from voicecache.ports import Audio, AudioFormat, Done, Selector, Word
from voicecache.testing import (
    FakeSink,
    FakeSynthesizer,
    check_sink,
    check_store,
    check_synthesizer,
    run_virtual,
    virtual_clock,
)


@virtual
async def test_the_memory_store_keeps_the_contract_and_is_left_empty():
    await check_store(store := MemoryStore(clock=virtual_clock))
    assert not await store.usage()


async def test_the_store_check_runs_in_real_time(tmp_path):
    store = await SqliteStore.open(tmp_path / "store.db", 2**24, time.time)
    try:
        await check_store(store)
        assert not any(usage.entries for usage in (await store.usage()).values())
    finally:
        await store.aclose()


class IgnoresFence(MemoryStore):
    async def put(self, key, value, *, ttl, fence):
        return await super().put(key, value, ttl=ttl, fence=None)


class ComparesThenStores(MemoryStore):
    async def put(self, key, value, *, ttl, fence):
        if fence not in (None, await self.touch(key)):
            return False
        await asyncio.sleep(0)
        return await super().put(key, value, ttl=ttl, fence=None)


class NeverExpires(MemoryStore):
    async def put(self, key, value, *, ttl, fence):
        return await super().put(key, value, ttl=1e6, fence=fence)


class PurgesTooMuch(MemoryStore):
    async def purge(self, selector, *, dry_run=False):
        return await super().purge(Selector(selector.tenant), dry_run=dry_run)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (IgnoresFence, "fence from before a purge"),
        (ComparesThenStores, "atomically"),
        (NeverExpires, "after its ttl"),
        (PurgesTooMuch, "counts what matches"),
    ],
)
@virtual
async def test_a_broken_store_is_told_which_rule_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_store(broken(clock=virtual_clock))


@pytest.mark.parametrize("format", [AudioFormat(8000, "mulaw"), AudioFormat(22050)])
@pytest.mark.parametrize("run", [run_virtual, asyncio.run])
def test_the_fake_sink_keeps_the_contract(format, run):
    sink = FakeSink(format, ack_delay=0.01)
    run(check_sink(sink, lambda: b"".join(sink.played)))
    assert sink.clears == [1, 2, 3, 4]


class AcknowledgesOnSubmit(FakeSink):
    def submit(self, frame, audio):
        super().submit(frame, audio)
        self._receipts.played(frame)


class KeepsPlaying(FakeSink):
    def clear(self, clear):
        self._receipts.cleared(clear)


class ClearsOnlyWhenBusy(FakeSink):
    def clear(self, clear):
        if self._buffer:
            super().clear(clear)


class DropsShortFrames(FakeSink):
    def submit(self, frame, audio):
        if len(audio) == 320:
            super().submit(frame, audio)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (AcknowledgesOnSubmit, "only after it has played"),
        (KeepsPlaying, "nothing plays once"),
        (ClearsOnlyWhenBusy, "latest clear is acknowledged"),
        (DropsShortFrames, "last frame is acknowledged"),
    ],
)
@virtual
async def test_a_broken_sink_is_told_which_rule_it_breaks(broken, rule):
    sink = broken()

    async def played():
        return b"".join(sink.played)

    with pytest.raises(AssertionError, match=rule):
        await check_sink(sink, played)


@pytest.mark.parametrize("word_times", [True, False])
@virtual
async def test_the_fake_voice_keeps_the_contract(word_times):
    await check_synthesizer(voice := FakeSynthesizer(word_times=word_times), voice="ada")
    assert len(voice.requests) == 5


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda it: None if isinstance(it, Done) else it, "exactly one Done"),
        (lambda it: None if isinstance(it, Audio) else it, "holds audio"),
        (lambda it: None if isinstance(it, Word) and "nine" in it.text else it, "all of the text"),
        (lambda it: replace(it, end=it.end * 1000) if isinstance(it, Word) else it, "seconds"),
        (lambda it: it.data if isinstance(it, Audio) else it, "only Audio"),
    ],
)
@virtual
async def test_a_broken_synthesizer_is_told_which_rule_it_breaks(change, rule):
    class Broken(FakeSynthesizer):
        async def synthesize(self, request):
            async for item in super().synthesize(request):
                if (changed := change(item)) is not None:
                    yield changed

    with pytest.raises(AssertionError, match=rule):
        await check_synthesizer(Broken(), voice="ada")


@virtual
async def test_a_synthesizer_that_speaks_the_neighbouring_text_is_caught():
    class Talkative(FakeSynthesizer):
        def synthesize(self, request):
            return super().synthesize(replace(request, text=f"{request.text} {request.after}"))

    with pytest.raises(AssertionError, match="before and after"):
        await check_synthesizer(Talkative(word_times=False), voice="ada")
