"""Working ahead, in each host. The caller's transcripts arrive as they would from a recognizer."""

import asyncio

import pytest
from pipecat.frames.frames import MetricsFrame

from tests.hosts.cases import Bank
from tests.hosts.drivers import HOSTS, Host
from tests.runtimes.livekit.rig import Rig
from tests.runtimes.pipecat.rig import Line, until
from tests.vendors.tones import words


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


async def test_a_barge_in_ends_the_preparing_of_the_reply_that_it_cut(host):
    async with host.call(*(bank := Bank(host, ahead=True)).tools) as call:
        bank.open.clear()
        await call.hear("balance", final=True)
        await until(lambda: bank.reads)
        await call.start("balance")
        await until(lambda: count(host, "used", "tool"))
        await call.barge_in()
        bank.open.set()
        await asyncio.sleep(0.2)
        assert (len(host.vendors.chats), host.vendors.spoken) == (1, [])


BOOKED = "Your table is booked. See you on Friday."
HELLO = "Hello Ann, thanks for calling."


async def rendered(host, requests):
    await until(
        lambda: sum((it.name, it.kind) == ("fill", "speech") for it in host.rig.events) >= requests
    )


def spoken(host):
    return [text.strip() for text in host.vendors.spoken]


async def test_the_first_sound_is_rendered_unheard_and_then_begins_the_reply(host):
    host.vendors.reply = lambda body: BOOKED
    async with host.call() as call:
        await call.hear("book it", final=True)
        await rendered(host, 1)
        assert (spoken(host), call.speaking, call.history) == (["Your table is booked."], False, [])
        await call.ask("book it")
    assert spoken(host) == ["Your table is booked.", "See you on Friday."]
    assert (call.heard, count(host, "used", "speech")) == (words(BOOKED), 1)
    assert call.history[-1] == BOOKED


async def test_a_first_sound_is_joined_in_flight(host):
    host.vendors.reply = lambda body: BOOKED
    async with host.call() as call:
        hold = host.vendors.hold("booked")
        await call.hear("book it", final=True)
        await hold.reached.wait()
        await call.start("book it")
        await until(lambda: count(host, "used", "speech"))
        hold.release()
        await call.finish(1)
    assert (" ".join(spoken(host)), call.heard) == (BOOKED, words(BOOKED))


async def test_a_first_sound_that_stalls_does_not_hold_up_other_speech(host):
    async with host.call() as call:
        hold = host.vendors.hold("calling")
        call.call.prepare(HELLO)
        await hold.reached.wait()
        await call.say("Please hold.")
        hold.release()
    assert (call.heard, count(host, "wasted", "speech")) == (["please", "hold"], 1)


async def test_a_first_sound_that_fails_is_rendered_again_by_its_turn(host):
    async with host.call() as call:
        host.vendors.fail("calling")
        call.call.prepare(HELLO)
        await rendered(host, 1)
        await call.say(HELLO)
    assert call.heard == words(HELLO)
    assert host.name == "controller" or not call.line.errors


async def test_a_personal_greeting_is_prepared_before_the_host_has_started(host):
    async with host.call(ringing=lambda call: call.prepare(HELLO)) as call:
        await rendered(host, 1)
        assert not call.speaking
        await call.say(HELLO)
    assert (spoken(host), call.heard, count(host, "used", "speech")) == ([HELLO], words(HELLO), 1)


async def test_livekit_prepares_the_text_as_its_transforms_leave_it_and_reports_no_metrics():
    async with Rig(ahead=1) as rig, (host := Host("livekit", rig)).call() as call:
        metrics = []
        call.line.session.tts.on("metrics_collected", metrics.append)
        call.call.prepare("Hello **Ann**, thanks for calling.")
        await rendered(host, 1)
        await call.say("Hello **Ann**, thanks for calling.")
        assert (spoken(host), metrics) == ([HELLO], [])
        await call.say("Goodbye.")
        await until(lambda: metrics)


async def test_pipecat_gets_no_metrics_of_a_first_sound():
    async with Rig(ahead=1) as rig:
        line, metrics = Line(rig.cache, rig.vendors), []
        line.params = {"enable_metrics": True, "enable_usage_metrics": True}
        async with line.running("cartesia-ws"):
            await line.drain()
            line.history.add_event_handler(
                "on_after_process_frame",
                lambda _, frame: isinstance(frame, MetricsFrame) and metrics.append(frame),
            )
            line.call.prepare(HELLO)
            await rendered(Host("pipecat", rig), 1)
            await line.drain()
            assert metrics == []
            await line.reply("Goodbye.")
        assert metrics
