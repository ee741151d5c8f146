import pytest

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll, InputError, LeasedAuthority, Outcome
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


@pytest.mark.parametrize("method", ["revoke", "restore"])
@pytest.mark.parametrize("who", [{"subject": 7}, {"subject": ""}, {"permission": ["account"]}])
def test_a_revocation_that_could_match_nobody_is_refused(method, who):
    with pytest.raises(InputError, match=next(iter(who))):
        getattr(LeasedAuthority(None), method)("acme", **who)
