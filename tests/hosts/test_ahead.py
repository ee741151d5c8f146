"""Working ahead, in each host. The caller's transcripts arrive as they would from a recognizer."""

import asyncio

import pytest

from tests.hosts.cases import Bank
from tests.hosts.drivers import HOSTS, Host
from tests.runtimes.livekit.rig import Rig
from tests.runtimes.pipecat.rig import until


@pytest.fixture(params=HOSTS)
async def host(request):
    async with Rig(ahead=1) as rig:
        yield Host(request.param, rig)


def count(host, outcome, kind="response"):
    return sum((it.name, it.kind, it.outcome) == ("ahead", kind, outcome) for it in host.rig.events)


def asked(host):
    return [body["messages"][-1]["content"] for body in host.vendors.chats]


async def filled(host, fills):
    await until(
        lambda: sum(it.name == "fill" and it.kind != "speech" for it in host.rig.events) >= fills
    )


async def test_each_final_transcript_is_answered_by_the_request_made_for_it(host):
    host.vendors.reply = lambda body: "Sure, that's 4.50 in all. Anything else?"
    async with host.call() as call:
        for turn, said in enumerate(("a latte", "And a bun.", "two teas"), 1):
            await call.hear(said, final=True)
            await until(lambda turn=turn: count(host, "prepared") == turn)
            await call.ask(said)
    assert (asked(host), count(host, "used")) == (["a latte", "And a bun.", "two teas"], 3)


async def test_a_reply_is_prepared_through_a_read_and_leaves_no_trace_before_its_turn(host):
    async with host.call(*(bank := Bank(host, ahead=True)).tools) as call:
        await call.hear("balance", final=True)
        await filled(host, 3)
        assert (call.speaking, call.history) == (False, [])
        await call.ask("balance", 2)
    assert (len(host.vendors.chats), bank.reads, call.heard) == (2, 1, ["all", "done"])
    assert (count(host, "used"), count(host, "used", "tool")) == (2, 1)


@pytest.mark.parametrize("said", ["pay", "balance"])
async def test_a_write_or_a_read_without_leave_waits_for_its_turn(host, said):
    async with host.call(*(bank := Bank(host)).tools) as call:
        await call.hear(said, final=True)
        await filled(host, 1)
        await asyncio.sleep(0.05)
        assert (bank.reads, bank.payments) == (0, [])
        await call.ask(said, 2)
    assert (bank.reads + len(bank.payments), asked(host).count(said)) == (1, 1)


async def test_an_expected_answer_is_prepared_while_the_agent_speaks(host):
    host.vendors.reply = lambda body: "Is that all for today?"
    async with host.call() as call:
        hold = host.vendors.hold("today")
        await call.start("a latte")
        await hold.reached.wait()
        call.call.expect("yes")
        await until(lambda: "yes" in asked(host))
        hold.release()
        await call.finish(1)
        await call.ask("Yeah.")
    assert (asked(host)[:2], count(host, "used")) == (["a latte", "yes"], 1)
    assert "Yeah." not in asked(host)
    assert "Yeah." in call.history


async def test_a_revised_transcript_gets_a_reply_of_its_own(host):
    async with host.call() as call:
        await call.hear("yes", final=True)
        await filled(host, 1)
        await call.ask("yes but not today")
    assert (asked(host)[:2], count(host, "used")) == (["yes", "yes but not today"], 0)


async def test_the_greeting_is_prepared_before_the_call_is_answered(host):
    async with host.call(*(bank := Bank(host, ahead=True)).tools) as call:
        call.call.prepare(ask="answered", reads={"balance": {}})
        await filled(host, 2)
        await call.ask("answered")
        await call.ask("balance", 2)
    assert (asked(host).count("answered"), bank.reads, count(host, "used", "tool")) == (1, 1, 1)
