"""One tenant cannot take the gateway down: structure, shares and bytes in flight."""

import asyncio
import json
import time
from contextlib import ExitStack, asynccontextmanager

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.support import CHAT, SPEECH, chat, front, principal, speech, stalled_reader
from tests.runtimes.sockets.peers import serving, until
from tests.support import virtual
from voicecache._gateway import bodies
from voicecache._gateway.scheduler import Scheduler

MIB = 2**20
REPLY = {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Hi."}}]}
TENANTS = [
    *(principal(f"loud-{number}", "loud") for number in range(8)),
    principal("second", "second"),
    principal("quiet", "quiet"),
]


class Upstream:
    """Never answers a request for the model `stall`. Its speech is 8 MiB long."""

    audio = bytes(range(256)) * (8 * MIB // 256)

    def __init__(self):
        self.stalled = 0
        self.over = asyncio.Event()

    async def answer(self, request):
        if json.loads(await request.content.read())["model"] == "stall":
            self.stalled += 1
            await self.over.wait()
        if request.path == SPEECH:
            return web.Response(body=self.audio, content_type="audio/mpeg")
        return web.json_response(REPLY)


@asynccontextmanager
async def gateway(**limits):
    upstream = Upstream()
    async with serving([web.post("/{path:.*}", upstream.answer)]) as url:
        async with front(url, **{"principals": TENANTS} | limits) as proxy:
            try:
                yield proxy, upstream
            finally:
                upstream.over.set()


@asynccontextmanager
async def stalling(proxy, upstream, keys, text=""):
    """One miss for each key. Gives the statuses of those refused, once the rest are upstream."""
    requests = [chat(f"{text}{number}", model="stall") for number in range(len(keys))]
    before = upstream.stalled
    tasks = [asyncio.create_task(proxy.send(CHAT, *it)) for it in zip(requests, keys, strict=True)]
    try:
        await until(lambda: upstream.stalled - before + sum(it.done() for it in tasks) == len(keys))
        yield [task.result().status for task in tasks if task.done()]
    finally:
        for task in tasks:
            task.cancel()


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


@pytest.mark.parametrize(
    "make",
    [
        lambda: chat(novel=[{}] * 1_390_000),
        lambda: chat(messages=[{"role": "user", "content": "a"}] * 135_000),
        lambda: chat(novel=[10**4000] * 30),
        lambda: chat("\\", novel=[""] * 250_000),
    ],
    ids=["objects", "messages", "digits", "strings"],
)
async def test_too_much_structure_is_refused_before_it_is_parsed(proxy, vendors, monkeypatch, make):
    monkeypatch.setattr(bodies, "from_json", None)
    reply = await proxy.send(CHAT, compact(make()))
    assert reply.status == 413 and b"more than 100000" in reply.body and not vendors.chats


async def test_too_many_fields_are_refused(proxy):
    assert (await proxy.send(CHAT, chat(**{f"f{at}": 0 for at in range(300)}))).status == 413


async def test_a_long_call_with_large_tools_an_image_and_json_in_its_text_is_cached():
    field = {"type": "string", "description": "One of these.", "enum": ["a", "b", "c"]}
    schema = {"type": "object", "properties": {f"field{at}": field for at in range(30)}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}] * 128
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    turn = [
        {"role": "user", "content": "And the next one?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps([{"a": [1, 2]}] * 70)},
        {"role": "assistant", "content": "It is on its way."},
    ]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2 * MIB}}
    body = chat(messages=[*turn * 750, {"role": "user", "content": [image]}], tools=tools)
    async with gateway() as (proxy, _):
        statuses = [(await proxy.send(CHAT, compact(body), "quiet")).cache for _ in range(2)]
    assert statuses == ["fwd=miss", "hit"]


TEXT = st.text('\\",[{a1é')
JSON = st.recursive(
    TEXT | st.integers(),
    lambda it: st.lists(it, min_size=1) | st.dictionaries(TEXT, it, min_size=1),
    max_leaves=12,
)


@given(JSON, st.integers(1, 9))
def test_values_are_counted_whatever_their_strings_hold(value, step):
    def inside(it):
        members = it.values() if isinstance(it, dict) else it if isinstance(it, list) else ()
        return sum(1 + inside(each) for each in members)

    assert max(bodies.count_values(compact(value), step)) == inside(value)


async def test_more_keys_give_a_tenant_no_larger_share():
    async with gateway(concurrency=16) as (proxy, upstream):
        async with stalling(proxy, upstream, [f"loud-{at % 8}" for at in range(32)]) as refused:
            assert (await proxy.send(CHAT, chat(), "quiet")).status == 200
            assert set(refused) == {503} and upstream.stalled <= 12


async def test_two_tenants_cannot_stall_all_of_an_upstreams_slots():
    cache = {"provider_concurrency": 16, "queue_length": 0, "lookup_timeout": 5}
    async with gateway(cache=cache) as (proxy, upstream):
        async with (
            stalling(proxy, upstream, ["loud-0"] * 16),
            stalling(proxy, upstream, ["second"] * 16),
        ):
            assert (await proxy.send(CHAT, chat(), "quiet")).status == 200
            assert upstream.stalled == 12 + 3


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({"concurrency": 2, "principals": [principal()]}, 503),
        ({"principals": [principal(concurrency=2)]}, 429),
    ],
    ids=["gateway", "key"],
)
async def test_a_hit_is_served_when_misses_hold_every_slot(limits, status):
    async with gateway(**limits) as (proxy, upstream):
        await proxy.send(CHAT, chat())
        async with (
            stalling(proxy, upstream, ["key-1"], "first"),
            stalling(proxy, upstream, ["key-1"], "second"),
        ):
            assert (await proxy.send(CHAT, chat("Another."))).status == status
            assert (await proxy.send(CHAT, chat())).cache == "hit"


async def test_waiting_bodies_take_a_share_of_memory_and_give_it_back():
    text = "-" * 450_000  # held in the body, and again for a purge by text
    async with gateway(max_body=MIB, max_buffered=4 * MIB) as (proxy, upstream):
        await proxy.send(CHAT, chat(text), "loud-0")
        for _ in range(2):
            async with stalling(proxy, upstream, ["loud-0"] * 6, text) as refused:
                assert refused == [503] * 3
                assert (await proxy.send(CHAT, chat(text), "loud-0")).cache == "hit"
                assert (await proxy.send(CHAT, chat(text), "quiet")).status == 200
            await until(lambda: proxy.busy == 0)


async def test_an_answer_past_the_share_arrives_whole_and_is_not_kept():
    async with gateway(max_body=MIB, max_buffered=2 * MIB) as (proxy, upstream):
        together = [proxy.send(SPEECH, speech(), "quiet") for _ in range(3)]
        replies = [*await asyncio.gather(*together), await proxy.send(SPEECH, speech(), "quiet")]
    assert all(reply.body == upstream.audio for reply in replies) and replies[3].cache == "fwd=miss"


async def test_clients_that_do_not_read_hold_no_more_than_their_tenants_share():
    async with gateway(max_buffered=32 * MIB) as (proxy, upstream):
        fills = proxy.gateway.cache._core.fills
        with ExitStack() as stack:
            for number in range(8):
                stack.enter_context(stalled_reader(proxy, speech(f"Take {number}."), "loud-0"))
            await until(lambda: proxy.busy == 8)
            replies = [await proxy.send(SPEECH, speech(), "quiet") for _ in range(2)]
            assert all(reply.body == upstream.audio for reply in replies)
            open_ = [fill for _, each in fills._capacities.values() for fill in each]
            await until(lambda: sum(fill.trimmed for fill in open_) >= 5)
            assert sum(len(item) for fill in open_ for item in fill.items) <= 32 * MIB
        await until(lambda: proxy.busy == 0 and not proxy.gateway._admission.answers.held)


async def test_a_hit_past_the_share_comes_from_the_upstream():
    async with gateway(max_buffered=36 * MIB) as (proxy, upstream):
        long = speech("Three minutes of speech. " * 50)
        await proxy.send(SPEECH, long, "loud-0")
        await proxy.gateway.cache.flush()
        with ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(stalled_reader(proxy, long, "loud-0"))
            await until(lambda: proxy.gateway._admission.local.memory.held["loud"] > 24 * MIB)
            reply = await proxy.send(SPEECH, long, "loud-1")
            assert (reply.cache, reply.body == upstream.audio) == ("fwd=miss; detail=memory", True)
        await until(lambda: proxy.busy == 0)
        assert (await proxy.send(SPEECH, long, "loud-1")).cache == "hit"


async def test_a_hit_that_has_begun_is_not_cut_for_its_age():
    async with gateway() as (proxy, upstream):
        long = speech("Three minutes of speech. " * 50)
        await proxy.send(SPEECH, long, "quiet")
        await proxy.gateway.cache.flush()
        ahead = []
        proxy.gateway.cache._clock = lambda: time.time() + sum(ahead)
        async with proxy.open(SPEECH, long, "quiet") as response:
            ahead.append(8 * 86400)
            assert "hit" in response.headers["Cache-Status"]
            assert await response.read() == upstream.audio


@pytest.mark.parametrize("large", [False, True])
async def test_a_tenants_backlog_is_parsed_in_turn_with_the_others(large):
    scheduler, order = Scheduler(), []

    async def parse(tenant):
        async with scheduler.slice(tenant, large):
            order.append(tenant)

    tasks = [asyncio.create_task(parse(tenant)) for tenant in ["loud"] * 50 + ["quiet"]]
    await asyncio.sleep(0)
    tasks.pop(20).cancel()
    await asyncio.gather(*tasks)
    assert order.index("quiet") == (1 if large else 8) and len(order) == 50


@virtual
async def test_a_flood_of_refusals_is_slowed_for_its_own_tenant_only():
    scheduler = Scheduler()
    delays = [scheduler.refusal_delay("loud") for _ in range(5000)]
    assert [delays[at] for at in (0, 98, 199, 4999)] == pytest.approx([0, 0, 1, 30])
    assert scheduler.refusal_delay("quiet") == 0
    await asyncio.sleep(31)
    assert scheduler.refusal_delay("loud") == 0
