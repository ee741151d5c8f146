import asyncio
import gc
import weakref

import pytest

from tests.support import context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, InputError, LeasedAuthority, Outcome, Refused
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer


@virtual
async def test_a_very_long_call_forgets_its_oldest_turns_and_goes_on():
    async with open_cache() as cache:
        model = FakeResponder(lambda request: "Yes.")
        agent = Agent(cache, responder=model, synthesizer=FakeSynthesizer(), authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as call:
            for number in range(14):
                result = await call.ask(f"{number} " + "😀" * 60_000)
                assert result.outcome is Outcome.COMPLETED
    asked = [it.content.split()[0] for it in model.requests[-1].messages if it.role == "user"]
    assert asked == [str(number) for number in range(5, 14)]


@virtual
async def test_a_miss_that_is_turned_away_leaves_nothing_for_the_cycle_collector():
    async def turned_away(text):
        voice = FakeSynthesizer()
        try:
            await speak(cache, context(), voice, text)
        except Refused:
            return weakref.ref(voice)

    gc.disable()
    try:
        async with open_cache(provider_concurrency=1, queue_length=1) as cache:
            refused = await asyncio.gather(*(turned_away(f"Number {n}.") for n in range(4)))
            await asyncio.sleep(60)
            assert [voice() for voice in refused if voice] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["revoke", "restore"])
@pytest.mark.parametrize("who", [{"subject": 7}, {"subject": ""}, {"permission": ["account"]}])
def test_a_revocation_that_could_match_nobody_is_refused(method, who):
    with pytest.raises(InputError, match=next(iter(who))):
        getattr(LeasedAuthority(None), method)("acme", **who)
