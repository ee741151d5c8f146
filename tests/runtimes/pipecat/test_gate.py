"""A denial stops the audio that is buffered, and keeps unheard text out of history."""

import asyncio

import pytest
from pipecat.frames.frames import TTSSpeakFrame
from pipecat.services.tts_service import TextAggregationMode

from tests.runtimes.pipecat.rig import SERVICES, Line, each, until, warm
from tests.vendors import words
from voicecache import AllowAll, LeasedAuthority, Verdict

LONG = "Your balance is " + "very " * 30 + "secret."


def leased():
    async def allow(context, action):
        return True

    return LeasedAuthority(allow, lease=60, timeout=20)


class Unannounced(AllowAll):
    """Changes its mind without telling those who watch."""

    verdict = Verdict.ALLOWED

    def check(self, context, action):
        return self.verdict


def assert_cut_short(line):
    assert line.heard[0] == "your"
    assert "secret" not in line.heard + line.remembered


async def test_a_revocation_in_mid_sentence_interrupts():
    async def case(cache, vendors, service, stored):
        if stored:
            await warm(cache, vendors, service, LONG)
        authority = leased()
        async with Line(cache, vendors, authority=authority, paced=True).running(service) as line:
            await line.start_reply(LONG)
            await until(lambda: len(line.ear.audio) > 3200)
            authority.revoke("acme", "caller-1")
            await until(lambda: line.ear.interruptions)
        assert_cut_short(line)
        assert len(line.ear.interruptions) <= 3

    await each(case, SERVICES, [False, True])


async def test_a_revoked_caller_hears_nothing_until_restored(cache, vendors):
    await warm(cache, vendors, "cartesia-http", "Stored.")
    authority = leased()
    authority.revoke("acme")
    async with Line(cache, vendors, authority=authority).running("cartesia-http") as line:
        for text in ["Stored.", "Live."] * 2:
            seen = len(line.ear.interruptions)
            await line.start_reply(text)
            await until(lambda seen=seen: len(line.ear.interruptions) > seen)
            await line.barge_in()
        authority.restore("acme")
        await line.reply("Back.")
    assert line.heard == line.remembered == ["back"]
    assert (vendors.spoken, line.errors) == (["Back."], [])


@pytest.mark.parametrize("mode", list(TextAggregationMode))
async def test_an_unannounced_denial_is_noticed_while_buffered_audio_plays(cache, vendors, mode):
    line = Line(cache, vendors, authority=(authority := Unannounced()), paced=True)
    async with line.running("cartesia-ws", text_aggregation_mode=mode):
        await line.start_reply(LONG)
        await until(lambda: len(line.ear.audio) > 3200)
        authority.verdict = Verdict.REVOKED
        await until(lambda: line.ear.interruptions)
    assert_cut_short(line)


async def test_the_output_gate_stops_even_uninterruptible_speech_at_once(cache, vendors):
    line = Line(cache, vendors, authority=(authority := leased()), paced=True)
    line.call.gate(line.ear)
    async with line.running("cartesia-http"):
        prompt = TTSSpeakFrame(LONG)
        prompt.interruptible = False
        await line.send(prompt)
        await until(lambda: len(line.ear.audio) > 3200)
        authority.revoke("acme")
        written = len(line.ear.audio)
    assert len(line.ear.audio) == written
    assert_cut_short(line)


async def test_uninterruptible_speech_outlasts_a_barge_in(cache, vendors):
    hold = vendors.hold("recorded")
    async with Line(cache, vendors).running("cartesia-ws") as line:
        prompt = TTSSpeakFrame("Calls are recorded.")
        prompt.interruptible = False
        await line.send(prompt)
        await hold.reached.wait()
        await line.barge_in()
        hold.release()
    assert line.heard == words("Calls are recorded.")


async def test_switching_to_another_subject_interrupts_and_misses(cache, vendors):
    async with Line(cache, vendors, paced=True).running("cartesia-ws") as line:
        await line.reply("Your")
        await line.start_reply(LONG)
        await until(lambda: len(line.ear.audio) > 4800)
        line.call.switch(line.call.context.replace(subject="caller-2"))
        await until(lambda: line.ear.interruptions)
        await line.reply("Your")
    assert_cut_short(line)
    assert vendors.spoken == ["Your", LONG, "Your"]


async def test_hanging_up_just_after_a_revocation_ends_the_pipeline():
    async def case(cache, vendors, mode, turns_of_the_loop):
        line = Line(cache, vendors, authority=(authority := leased()), paced=True)
        async with line.running("cartesia-ws", text_aggregation_mode=mode):
            await line.start_reply(LONG)
            await until(lambda: len(line.ear.audio) > 3200)
            authority.revoke("acme")
            for _ in range(turns_of_the_loop):
                await asyncio.sleep(0)
        assert_cut_short(line)

    await each(case, TextAggregationMode, range(0, 12, 3))
