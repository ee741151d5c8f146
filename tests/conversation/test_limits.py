import asyncio
import gc
import weakref

import pytest
from pydantic import BaseModel

from tests.support import context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, InputError, LeasedAuthority, Outcome, Refused, Tool
from voicecache.ports import ToolCall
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


class Nothing(BaseModel):
    pass


@virtual
async def test_a_huge_tool_result_gives_way_before_any_turn_does():
    @Tool.read(Nothing, revision="1", ttl=60)
    async def dump(context, arguments):
        return "x" * 600_000

    def script(request):
        return (
            [ToolCall(name="dump", arguments="")]
            if request.messages[-1].content == "dump"
            else "OK."
        )

    async with open_cache() as cache:
        parts = {"synthesizer": FakeSynthesizer(), "authority": AllowAll(), "tools": [dump]}
        agent = Agent(cache, responder=(model := FakeResponder(script)), **parts)
        async with agent.conversation(context(), FakeSink()) as call:
            for said in ("my name is Ann", "dump", "who am I"):
                await call.ask(said)
    said = [(it.role, it.content) for it in model.requests[-1].messages if it.role != "assistant"]
    assert [content for role, content in said if role == "user"] == [
        "my name is Ann",
        "dump",
        "who am I",
    ]
    assert len(model.requests[-2].messages[-1].content) == 600_000
    assert "too long" in dict(said)["tool"]


@virtual
async def test_a_turn_does_not_rebuild_the_messages_of_earlier_turns():
    async with open_cache() as cache:
        model = FakeResponder(lambda request: "Yes.")
        agent = Agent(cache, responder=model, synthesizer=FakeSynthesizer(), authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as call:
            for said in ("one", "two", "three"):
                await call.ask(said)
    assert model.requests[1].messages[0] is model.requests[2].messages[0]
