"""The memory front, the deadline and the breaker, in virtual time."""

import asyncio

import pytest
from pydantic import BaseModel

from tests.stores.support import RemoteStore, key, read, source, step
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, InputError, StoreError, Tool
from voicecache._storage import guarded
from voicecache._storage.envelope import Envelope
from voicecache.ports import ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words, virtual_clock


def outcomes(events, name):
    return [event.outcome for event in events if event.name == name]


async def first_frame(cache, text="Hello.", **who):
    """Seconds to the first frame of a synthesizer that takes none."""
    started, tts = virtual_clock(), FakeSynthesizer(delay=0)
    async with cache.speech.speak(context(**who), tts, text, format=FORMAT) as utterance:
        await anext(aiter(await anext(utterance)))
        return round(virtual_clock() - started, 4)


@virtual
async def test_concurrent_reads_of_a_key_share_a_round_trip_that_none_can_cancel():
    store = RemoteStore(0.01)
    async with open_cache(store) as writer, open_cache(store) as cache:
        await source(writer, sharing="tenant")
        store.log.clear()
        first = asyncio.create_task(source(cache, sharing="tenant"))
        await asyncio.sleep(0.001)
        others = asyncio.gather(*(source(cache, sharing="tenant") for _ in range(100)))
        await asyncio.sleep(0.001)
        first.cancel()
        assert set(await others) == {"hit"} and store.count("get") == 1


@virtual
async def test_a_hot_phrase_never_waits_and_is_never_read_again():
    store = RemoteStore(0.01)
    async with open_cache(store) as cache:
        await source(cache, sharing="tenant")
        store.log.clear()
        for _ in range(50):
            assert await first_frame(cache) == 0
            await asyncio.sleep(0.1)
        assert store.count("get") == 0 and store.count("touch") <= 11


@virtual
async def test_one_off_phrases_do_not_flush_the_memory_front():
    store = RemoteStore()
    async with open_cache(store, memory_bytes=30_000) as cache:
        await source(cache, "Hot.")
        await source(cache, "Hot.")
        for number in range(100):
            await source(cache, f"Once {number}.")
        store.log.clear()
        assert (await source(cache, "Hot."), store.count("get")) == ("hit", 0)
        assert (await source(cache, "Once 0."), store.count("get")) == ("hit", 1)
        assert cache._core.vault._ready.bytes <= 30_000


@virtual
async def test_a_copy_keeps_its_age_and_lifetimes_are_jittered():
    store = RemoteStore()
    async with open_cache(store, response_ttl=100) as writer, open_cache(store) as cache:
        await step(writer)
        await asyncio.sleep(60)
        assert (await step(cache))[0] == "hit"
        await asyncio.sleep(40)
        assert (await step(cache))[0] == "computed"
        lives = [cache._core.vault.entry(key(n), b"", 100, 0).expires for n in range(200)]
        assert 90 <= min(lives) < 91 and 99 < max(lives) <= 100


def flipped(sealed, at):
    return sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]


DAMAGE = {
    "empty": (lambda own, other, foreign: b"", "corrupt"),
    "cut short": (lambda own, other, foreign: own[:-1], "corrupt"),
    "only a header": (lambda own, other, foreign: own[:15], "corrupt"),
    "lengthened": (lambda own, other, foreign: own + b"\0", "corrupt"),
    "a bit of the nonce": (lambda own, other, foreign: flipped(own, 5), "corrupt"),
    "a bit of the expiry": (lambda own, other, foreign: flipped(own, 30), "corrupt"),
    "a bit of the body": (lambda own, other, foreign: flipped(own, 40), "corrupt"),
    "in clear": (lambda own, other, foreign: b'{"text":"Forged.","calls":[]}', "corrupt"),
    "another tenant's": (lambda own, other, foreign: other, "corrupt"),
    "forged under another secret": (lambda own, other, foreign: foreign, "corrupt"),
    "of a later release": (lambda own, other, foreign: b"VC\x03" + own[3:], "incompatible"),
}


def responses(store):
    return [it for it in store._entries.items() if it[0].kind == "response"]


@pytest.mark.parametrize("damage", DAMAGE)
@virtual
async def test_a_bad_value_is_a_typed_miss_and_is_replaced(damage):
    store, events = RemoteStore(), []
    async with open_cache(store, on_event=events.append, memory_bytes=0) as cache:
        await step(cache, "Ours.")
        await step(cache, "Theirs.", tenant="other")
        (ours, (own, expires)), (_, (other, _)) = responses(store)
        forged = Envelope(b"x" * 32).seal(ours, b'{"text":"Forged."}', 0, expires)
        change, outcome = DAMAGE[damage]
        await store.put(ours, change(own, other, forged), ttl=600, fence=None)
        assert await step(cache, "Fresh.") == ("computed", "Fresh.")
        assert await step(cache) == ("hit", "Fresh.")
    assert outcomes(events, "lookup")[2:] == [outcome, "hit"]


@virtual
async def test_a_store_that_keeps_a_value_too_long_cannot_extend_its_life():
    store, events = RemoteStore(), []
    async with open_cache(store, on_event=events.append, response_ttl=10) as cache:
        await step(cache)
        [(where, (sealed, _))] = responses(store)
        await store.put(where, sealed, ttl=600, fence=None)
        await asyncio.sleep(10)
        await step(cache)
    assert outcomes(events, "lookup") == ["missing", "expired"]


@virtual
async def test_a_bad_context_reads_nothing_and_a_miss_reads_before_it_writes():
    store = RemoteStore()
    async with open_cache(store) as cache:
        store.log.clear()
        with pytest.raises(InputError):
            await speak(cache, {"tenant": "acme"}, FakeSynthesizer(), "Hello.")
        assert store.log == []
        await step(cache)
        assert [name for name, key in store.log if key.kind == "response"] == ["get", "put"]


def banking_agent(cache):
    class Nothing(BaseModel):
        pass

    async def agreed(*args):
        return True

    @Tool.read(Nothing, revision="1", ttl=600)
    async def balance(context, arguments):
        """The balance."""
        return 9

    @Tool.write(Nothing, revision="1", confirm=agreed, invalidates=["balance"])
    async def pay(context, arguments, idempotency_key):
        """Pay it."""
        return "paid"

    def script(request):
        if request.messages[-1].role == "tool":
            return "One, two, three. Four. Five."
        return [ToolCall(name="balance", arguments="{}"), ToolCall(name="pay", arguments="{}")]

    return Agent(
        cache,
        responder=FakeResponder(script),
        synthesizer=FakeSynthesizer(),
        authority=AllowAll(),
        tools=[balance, pay],
    )


@virtual
async def test_a_pause_costs_a_turn_one_deadline_and_later_turns_nothing():
    async def delay(cache, subject):
        sink = FakeSink()
        async with banking_agent(cache).conversation(context(subject=subject), sink) as call:
            result = await call.ask("pay it")
        assert (sink.heard, result.writes[0].outcome) == ("One, two, three. Four. Five.", "applied")
        return result.first_audio

    store = RemoteStore(0)
    async with open_cache(store) as cache:
        usual = await delay(cache, "a")
        store.running.clear()
        assert await delay(cache, "b") == pytest.approx(usual + 0.035, abs=1e-4)
        for subject in "cdef":
            assert await delay(cache, subject) == pytest.approx(usual)
        store.running.set()


@pytest.mark.parametrize("trouble", ["pause", "error", "slowness"])
@virtual
async def test_the_breaker_opens_probes_gently_and_closes_without_a_caller(trouble):
    store, events = RemoteStore(), []
    async with open_cache(store, on_event=events.append, memory_bytes=0) as cache:
        await source(cache)
        if trouble == "pause":
            store.running.clear()
        store.error = OSError() if trouble == "error" else None
        store.latency = 0.15 if trouble == "slowness" else 0.001
        assert sum([await first_frame(cache) for _ in range(5)]) <= 0.0371
        store.log.clear()
        for _ in range(100):
            assert await first_frame(cache) == 0
            await asyncio.sleep(0.1)
        assert len(store.log) < 25 and outcomes(events, "breaker") == ["open"]
        store.running.set()
        store.error, store.latency = None, 0.001
        await asyncio.sleep(0.55)
        assert await source(cache) == "hit" and outcomes(events, "breaker") == ["open", "closed"]


@virtual
async def test_a_stalled_event_loop_is_not_taken_for_an_outage():
    store, events, loop = RemoteStore(), [], asyncio.get_running_loop()

    def stall():
        loop._virtual.now += 0.5

    async with open_cache(store, on_event=events.append, memory_bytes=0) as cache:
        await step(cache)
        loop.call_later(0.0005, stall)
        assert (await step(cache))[0] == "hit" and outcomes(events, "breaker") == []


@virtual
async def test_a_queue_that_moves_is_not_taken_for_an_outage():
    class OneAtATime(RemoteStore):
        lock = asyncio.Lock()

        async def get(self, keys):
            async with self.lock:
                return await super().get(keys)

    async with open_cache(OneAtATime(), memory_bytes=0) as cache:
        for number in range(100):
            await step(cache, request=[number])
        found = await asyncio.gather(*(step(cache, request=[number]) for number in range(100)))
        assert {origin for origin, _ in found} == {"hit"}


@virtual
async def test_stuck_writes_delay_no_speech_and_are_bounded(monkeypatch):
    class StuckWrites(RemoteStore):
        async def put(self, key, value, **how):
            if key.kind != "switch":
                self.log.append(("put", key))
                await asyncio.Event().wait()
            return await super().put(key, value, **how)

    monkeypatch.setattr(guarded, "MAX_PENDING_BYTES", 10_000)
    store = StuckWrites(0)
    async with open_cache(store, share_after=0) as cache:
        started, tts = virtual_clock(), FakeSynthesizer(delay=0)
        for number in range(50):
            async with cache.speech.speak(context(), tts, f"{number}.", format=FORMAT) as utterance:
                frames = [frame async for piece in utterance async for frame in piece]
            assert heard_words(frames) == f"{number}."
        assert virtual_clock() == started and 1 < store.count("put") < 10


@pytest.mark.parametrize("connected", [True, False])
@virtual
async def test_a_purge_elsewhere_takes_effect_within_the_bound(connected):
    store = RemoteStore()
    async with open_cache(store) as here, open_cache(store) as elsewhere:
        await step(here, "Old.")
        await elsewhere.purge("acme")
        store.error = None if connected else ConnectionError()
        await asyncio.sleep(1)
        assert await step(here, "New.") == ("computed", "New.")


@virtual
async def test_a_slow_read_from_before_a_purge_is_not_joined_after_the_bound():
    store = RemoteStore(2)
    async with open_cache(store, lookup_timeout=9, memory_bytes=0) as here:
        await step(here, "Old.")
        early = asyncio.create_task(step(here))
        await asyncio.sleep(0.1)
        async with open_cache(store) as elsewhere:
            await elsewhere.purge("acme")
        await asyncio.sleep(1)
        assert await step(here, "New.") == ("computed", "New.")
        await early


@virtual
async def test_a_purge_here_overtakes_a_read_of_its_own_tenant_only():
    store = RemoteStore(0.01)
    async with open_cache(store, memory_bytes=0) as cache:
        await step(cache, "Old.")
        await step(cache, "Old.", tenant="other")
        reads = asyncio.gather(step(cache, "New."), step(cache, "New.", tenant="other"))
        await asyncio.sleep(0.005)
        await cache.purge("acme")
        assert await reads == [("computed", "New."), ("hit", "Old.")]


@pytest.mark.parametrize("idle", [True, False])
@virtual
async def test_the_switch_stops_sharing_in_another_process_and_keeps_private_hits(idle):
    store = RemoteStore()
    async with open_cache(store) as cache, open_cache(store) as operator:
        await source(cache, sharing="tenant")
        await step(cache, "Shared.", sharing="tenant")
        await read(cache)
        await operator.set_sharing(False)
        for _ in range(10):
            await asyncio.sleep(0.1)
            if not idle:
                await source(cache, sharing="tenant")
        together = [step(cache, who, sharing="tenant", subject=who) for who in "bc"]
        assert await asyncio.gather(*together) == [("computed", "b"), ("computed", "c")]
        for who in "defg":
            assert [await source(cache, subject=who) for _ in range(2)] == ["computed", "hit"]
        assert (await read(cache)).source == "hit"
        await operator.set_sharing(True)
        await asyncio.sleep(1)
        await source(cache)
        assert await step(cache, sharing="tenant", subject="h") == ("hit", "Shared.")


@virtual
async def test_a_process_that_starts_or_reconnects_obeys_the_switch_at_once():
    store = RemoteStore()
    async with open_cache(store) as cut_off, open_cache(store) as operator:
        await source(cut_off, sharing="tenant")
        await operator.set_sharing(False)
        store.error = ConnectionError()
        await asyncio.sleep(1)
        await source(cut_off, subject="b")
        store.error = None
        await asyncio.sleep(0.5)
        assert await source(cut_off, subject="c") == "computed"
        async with open_cache(store) as started:
            assert await source(started, subject="d") == "computed"


@virtual
async def test_a_switch_that_cannot_be_stored_says_so_and_still_holds_here():
    store = RemoteStore()
    async with open_cache(store) as cache:
        await source(cache, sharing="tenant")
        store.error = OSError()
        with pytest.raises(StoreError, match="other processes go on"):
            await cache.set_sharing(False)
        store.error = None
        assert await source(cache, subject="b") == "computed"


@virtual
async def test_the_switch_works_on_a_memory_store():
    async with open_cache() as cache:
        await source(cache, sharing="tenant")
        await cache.set_sharing(False)
        assert await source(cache, subject="b") == "computed"
        await cache.set_sharing(True)
        assert await source(cache, subject="c") == "hit"


@pytest.mark.parametrize("silent", ["0", "0123456789abcdef"])
@virtual
async def test_silent_nodes_cost_one_deadline_in_all_and_leave_the_others_in_use(silent):
    class Nodes(RemoteStore):
        down = ""

        async def get(self, keys):
            if keys[0].topic[0] in self.down:
                await asyncio.Event().wait()
            return await super().get(keys)

    store, events = Nodes(0), []
    async with open_cache(store, on_event=events.append, memory_bytes=0) as cache:
        cache._core.vault.store._node = lambda key: key.topic[0]
        for number in range(100):
            await step(cache, request=[number])
        store.down = silent
        for _ in range(3):
            found = [(await step(cache, request=[number]))[0] for number in range(100)]
        assert sum(it.seconds for it in events if it.name == "lookup") == pytest.approx(
            0.035, abs=1e-4
        )
        assert found.count("hit") == sum(it.topic[0] not in silent for it, _ in responses(store))
