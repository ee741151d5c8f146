"""Savings by tenant and day. The model takes 0.3 s and the voice 0.2 s."""

import asyncio
import datetime
import json

import pytest
from prometheus_client import CollectorRegistry

from tests.cli.test_operator import run
from tests.speech.test_early_start import accustom, written
from tests.stores.support import RemoteStore, read, real_cache, source, step
from tests.support import SECRET, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, InputError, Settings, StoreError
from voicecache.observability import Prometheus
from voicecache.ports import Done
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, virtual_clock

PRICES = {"speech_price": 30_000, "input_price": 1_000, "output_price": 5_000}
LEAD = "Thank you very much for calling us today,"
REPLY = "We open at nine. We close at five."


class Model(FakeResponder):
    async def respond(self, request):
        async for item in super().respond(request):
            yield Done(tokens=100) if isinstance(item, Done) else item


def call(cache):
    model, voice = Model(lambda request: REPLY), FakeSynthesizer()
    agent = Agent(cache, responder=model, synthesizer=voice, authority=AllowAll())
    return agent.conversation(context(), FakeSink())


async def reuse(cache, times=2, **who):
    for _ in range(times):
        await source(cache, "Twelve chars", **who)
        await step(cache, "Eight ch", **who)
        await read(cache, **who)


@virtual
async def test_each_tenant_and_day_has_its_own_figures():
    async with open_cache(**PRICES) as cache:
        await reuse(cache, 3)
        await reuse(cache, 2, tenant="other")
        await asyncio.sleep(86400)
        await source(cache, "Twelve chars")
        (first, second), [other] = await cache.savings("acme"), await cache.savings("other")
        assert await cache.savings("acme", days=1) == [second]
        assert await cache.savings("nobody") == []
    assert (first.characters, first.tokens, first.tool_calls) == (24, 14, 2)
    assert first.money == pytest.approx(24 * 0.03 + 10 * 0.001 + 4 * 0.005)
    assert (first.misses, other.characters, second.characters) == ({"new": 3}, 12, 12)
    today = datetime.datetime.fromtimestamp(virtual_clock(), datetime.UTC).date()
    assert (second.day, (second.day - first.day).days) == (today, 1)


@virtual
async def test_the_waiting_saved_is_what_the_caller_was_spared_though_each_call_has_a_process():
    store, waits = RemoteStore(0), []
    for _ in range(3):
        async with open_cache(store) as cache, call(cache) as it:
            waits.append((await it.ask("hours")).first_audio)
    async with open_cache(store) as cache:
        [day] = await cache.savings("acme")
    assert waits == pytest.approx([0.5, 0, 0], abs=0.01)
    assert (day.seconds, day.tokens, day.money) == (pytest.approx(1.0, abs=0.01), 200, None)


@pytest.mark.parametrize("patience", [1, 0.1], ids=["ended", "abandoned"])
@virtual
async def test_what_was_prepared_in_vain_is_subtracted(patience):
    async with open_cache(ahead=1, **PRICES) as cache:
        async with call(cache) as it:
            await it.ask("hello")
            it.hear("hours", final=True)
            await asyncio.sleep(patience)
        [day] = await cache.savings("acme")
    assert (day.tokens, day.spent_tokens) == (-100, 100)
    assert day.money == -day.spent_money < 0


@virtual
async def test_prepared_speech_costs_its_characters_unless_it_is_used():
    async with open_cache(ahead=1) as cache:
        async with call(cache) as it:
            for said in ("Hello Ann.", None):
                it.prepare(said or "Never said.")
                await asyncio.sleep(1)
                if said:
                    await it.say(said)
        [day] = await cache.savings("acme")
    assert (day.characters, day.spent_characters) == (-11, 11)
    assert day.seconds == pytest.approx(0.2)


@virtual
async def test_a_clause_that_is_rendered_again_with_its_sentence_saves_no_characters():
    async with open_cache() as cache:
        await accustom(cache, voice := FakeSynthesizer(delay=0.1))
        await speak(cache, context(), voice, LEAD, sharing="tenant")
        [before] = await cache.savings("acme")
        pieces, _ = await speak(cache, context(), voice, written(f"{LEAD} Ann Lee."))
        [after] = await cache.savings("acme")
    assert (pieces[0].source, voice.requests[-1].text) == ("hit", f"{LEAD} Ann Lee.")
    assert after.characters == before.characters and after.seconds > before.seconds


async def test_processes_that_save_at_once_lose_no_count(shared_url):
    async with real_cache(shared_url) as cache:
        await source(cache, "Twelve chars")
    together = asyncio.Barrier(6)

    async def worker():
        async with real_cache(shared_url) as cache:
            await source(cache, "Twelve chars")
            await together.wait()

    await asyncio.gather(*(worker() for _ in range(6)))
    async with real_cache(shared_url) as cache:
        assert [it.characters for it in await cache.savings("acme")] == [72]


@virtual
async def test_counts_reach_the_store_by_themselves_and_wait_out_an_outage():
    store = RemoteStore()
    async with open_cache(store) as cache, open_cache(store) as reader:
        await reuse(cache)
        store.error = OSError()
        await asyncio.sleep(35)
        with pytest.raises(StoreError):
            await reader.savings("acme")
        store.error = None
        await asyncio.sleep(11)
        assert [it.characters for it in await reader.savings("acme")] == [12]


@virtual
async def test_a_silent_store_holds_up_closing_only_briefly():
    store, now = RemoteStore(), asyncio.get_running_loop().time
    async with open_cache(store) as cache:
        await reuse(cache)
        store.running.clear()
        began = now()
    assert now() - began < 2.1


@virtual
async def test_savings_outlast_eviction_but_not_their_days_nor_their_tenants_purge():
    async with open_cache(store_bytes=20_000) as cache:
        for tenant in ("acme", "other"):
            await reuse(cache, tenant=tenant)
        await asyncio.sleep(11)
        for number in range(100):
            await step(cache, request=[number], tenant="third")
        await cache.purge("acme", subject="caller-1")
        assert len(await cache.savings("acme")) == 1
        await reuse(cache)
        await cache.purge("acme")
        assert await cache.savings("acme") == []
        await asyncio.sleep(91 * 86400)
        assert [it.characters for it in await cache.savings("other", days=92)] == [12]
        await asyncio.sleep(86400)
        await reuse(cache, 3, tenant="other")  # into the same record
        assert [it.characters for it in await cache.savings("other", days=92)] == [24]


@virtual
async def test_nothing_is_counted_if_so_set_and_mistakes_are_named():
    async with open_cache(savings=False) as cache:
        await reuse(cache)
        assert await cache.savings("acme") == []
        for days in (0, 93, 1.5, True):
            with pytest.raises(InputError, match="days must be"):
                await cache.savings("acme", days=days)
    for price in (-1, float("nan"), True, "dear"):
        with pytest.raises(InputError, match="speech_price"):
            Settings(speech_price=price)
    for tenants in (-1, 5000, True, "acme"):
        with pytest.raises(InputError, match="tenants"):
            Prometheus(CollectorRegistry(), tenants=tenants)


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [(0, {"": 48}), (2, {"a": 12, "b": 12, "": 24}), (["c"], {"c": 12, "": 36})],
)
@virtual
async def test_prometheus_names_only_so_many_tenants(tenants, expected):
    registry = CollectorRegistry()
    async with open_cache(on_event=Prometheus(registry, tenants=tenants), **PRICES) as cache:
        for tenant in "abcd":
            await reuse(cache, tenant=tenant)
        money = (await cache.savings("a"))[0].money

    def series(name):
        samples = (it for metric in registry.collect() for it in metric.samples)
        return {it.labels["tenant"]: it.value for it in samples if it.name == f"voicecache_{name}"}

    assert series("tenant_characters_total") == expected
    assert sum(series("tenant_estimated_money_total").values()) == pytest.approx(4 * money)
    labels = {"kind": "speech", "cause": "new"}
    assert registry.get_sample_value("voicecache_misses_total", labels) == 4


async def test_stats_shows_each_tenants_days(shared_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    config = tmp_path / "voicecache.toml"
    config.write_text(f'store = "{shared_url}"\n')
    async with real_cache(shared_url) as cache:
        await reuse(cache, 3)
        await reuse(cache, tenant="\x1b[2Jother")
    assert "For money, set speech_price" in (await run("stats")).stdout
    config.write_text(f'store = "{shared_url}"\n[cache]\nspeech_price = 30000')
    shown = (await run("stats")).stdout
    assert "\x1b" not in shown and "* Estimates" in shown and "Misses: 3 new." in shown
    assert shown.split("'acme'")[1].splitlines()[2].split()[1:5] == ["24", "14", "2", "0.7200"]
    [row] = json.loads((await run("stats", "--json", "--tenant", "acme")).stdout)["savings"]
    assert (row["tenant"], row["money"], "money" in row["estimated"]) == ("acme", 0.72, True)
    assert "No savings are recorded for 'x'" in (await run("stats", "--tenant", "x")).stdout
