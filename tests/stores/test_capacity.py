"""Miss storms, in virtual time."""

import asyncio
from collections import Counter

from tests.support import FORMAT, context, open_cache, virtual
from voicecache import Agent, AllowAll, Refused
from voicecache.testing import FakeSink, FakeSynthesizer, virtual_clock

LIMITS = {"provider_concurrency": 8, "queue_length": 16, "queue_timeout": 2.5}


async def wait(cache, tts, text, tenant="storm"):
    """Seconds until the speech is there, or why it was refused."""
    started = virtual_clock()
    try:
        async with cache.speech.speak(context(tenant=tenant), tts, text, format=FORMAT) as speech:
            [frame async for piece in speech async for frame in piece]
    except Refused as refusal:
        return refusal.reason
    return round(virtual_clock() - started, 2)


def storm(cache, tts, size=100, tenant="storm"):
    return asyncio.gather(*(wait(cache, tts, f"{number}.", tenant) for number in range(size)))


@virtual
async def test_concurrency_queue_length_and_queue_age_are_bounded():
    tts = FakeSynthesizer(delay=1)
    async with open_cache(**LIMITS | {"queue_timeout": 1.5}) as cache:
        waits = Counter(await storm(cache, tts))
        assert waits == {1: 6, 2: 6, "queue_timeout": 6, "queue_full": 82}
        assert len(tts.requests) == 12 and await wait(cache, tts, "Afterwards.") == 1


@virtual
async def test_a_storm_does_not_delay_another_tenant_or_another_provider():
    tts, other = FakeSynthesizer(delay=1), FakeSynthesizer(delay=1, revision="2")
    async with open_cache(**LIMITS) as cache:
        raging = storm(cache, tts)
        await asyncio.sleep(0.1)
        quiet = wait(cache, tts, "Hello.", "quiet"), wait(cache, other, "Hello.")
        assert await asyncio.gather(*quiet) == [1, 1]
        await raging


@virtual
async def test_storms_that_hold_every_slot_cannot_shut_a_tenant_out_of_the_queue():
    tts = FakeSynthesizer(delay=1)
    async with open_cache(**LIMITS) as cache:
        raging = asyncio.gather(*(storm(cache, tts, tenant=tenant) for tenant in "abc"))
        await asyncio.sleep(0.5)
        assert await wait(cache, tts, "Hello.", "quiet") == 1.5
        await raging


@virtual
async def test_callers_who_leave_at_any_moment_leak_no_slot():
    tts = FakeSynthesizer(delay=1)
    async with open_cache(**LIMITS) as cache:
        keeper = asyncio.create_task(wait(cache, FakeSynthesizer(delay=20), "Long.", "keeper"))
        for moment in (0.5, 1, 1.5, 2):
            raging = storm(cache, tts, tenant=f"storm {moment}")
            await asyncio.sleep(moment)
            raging.cancel()
            await asyncio.gather(raging, return_exceptions=True)
        await asyncio.sleep(0.1)
        assert await storm(cache, tts, 5) == [1] * 5
        await keeper


@virtual
async def test_an_overloaded_turn_says_so_and_hits_still_play():
    tts, events = FakeSynthesizer(delay=1), []
    async with open_cache(on_event=events.append, provider_concurrency=1, queue_length=0) as cache:
        agent = Agent(cache, synthesizer=tts, authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as call:
            await call.say("Please hold.")
            busy = storm(cache, tts, 1)
            await asyncio.sleep(0.1)
            refused = await call.say("Something new.")
            assert (refused.outcome, refused.reason) == ("overloaded", "queue_full")
            assert (await call.say("Please hold.")).outcome == "completed"
        await busy
    assert [event.reason for event in events if event.name == "refusal"] == ["queue_full"]
