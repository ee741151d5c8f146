import asyncio

import pytest

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll, InputError, LeasedAuthority, Outcome, Source
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer

LONG = "one two three four five six seven eight nine ten eleven twelve."


def agent_on(cache, reply="Sure, we open at nine. Anything else?", **changes):
    parts = {
        "responder": FakeResponder(lambda request: reply),
        "synthesizer": FakeSynthesizer(),
        "authority": AllowAll(),
    }
    return Agent(cache, **parts | changes)


def said(conversation):
    return [(message.role, message.content) for message in conversation.history]


async def allow(context, action):
    return True


@virtual
async def test_a_repeated_question_is_answered_at_once_without_any_provider():
    async with open_cache() as cache:
        agent, results = agent_on(cache), []
        for _ in range(2):
            async with agent.conversation(context(), sink := FakeSink()) as conversation:
                results.append(await conversation.ask("when do you open"))
            assert sink.heard == "Sure, we open at nine. Anything else?"
    cold, warm = results
    assert cold.first_audio == pytest.approx(0.5)
    assert cold.phases == pytest.approx({"lookup": 0, "response": 0.3, "speech": 0.2})
    assert warm.first_audio == 0
    assert {part.source for part in warm.parts} == {Source.HIT}
    assert warm.played_text == cold.played_text == cold.generated_text


@virtual
async def test_history_is_cut_at_the_last_word_that_the_sink_acknowledged():
    async with open_cache() as cache:
        async with agent_on(cache, LONG).conversation(context(), sink := FakeSink()) as call:
            turn = call.ask("count")
            await asyncio.sleep(0.5 + 0.35)
            call.interrupt()
            submitted = len(sink.submitted)
            result = await turn
            await asyncio.sleep(5)
        assert (result.outcome, result.played_text) == (Outcome.INTERRUPTED, "one two three")
        assert result.submitted_text.startswith("one two three four")
        assert said(call) == [("user", "count"), ("assistant", "one two three")]
        assert (sink.clears, len(sink.submitted)) == ([1], submitted)


@virtual
async def test_says_queue_and_an_ask_supersedes_them():
    async with open_cache() as cache:
        async with agent_on(cache, "C.").conversation(context(), sink := FakeSink()) as call:
            first, second = call.say("a b c d."), call.say("never heard.")
            await asyncio.sleep(0.41)
            call.ask("next")
            await call.say("D.")
        assert sink.heard == "a b C. D."
        assert (await first).outcome == (await second).outcome == Outcome.INTERRUPTED


@virtual
async def test_a_hit_is_paced_within_the_lead():
    async with open_cache() as cache:
        async with agent_on(cache).conversation(context(), sink := FakeSink()) as call:
            await call.say(LONG)
            turn, leads = call.say(LONG), []
            while not turn.done:
                await asyncio.sleep(0.007)
                leads.append(len(sink.submitted) - len(sink.played))
        assert 9 <= max(leads) <= 11
        assert (await turn).played_seconds == pytest.approx(1.2)


@virtual
async def test_a_long_lead_is_topped_up_long_before_it_runs_low():
    async with open_cache(lead=0.5) as cache:
        async with agent_on(cache).conversation(context(), sink := FakeSink()) as call:
            await call.say(LONG)
            call.say(LONG)
            for _ in range(80):
                await asyncio.sleep(0.007)
                assert 19 <= len(sink.submitted) - len(sink.played) <= 26


@virtual
async def test_no_frame_passes_before_the_clear_is_acknowledged():
    async with open_cache() as cache:
        async with agent_on(cache).conversation(context(), FakeSink(ack_delay=1)) as call:
            call.say(LONG)
            await asyncio.sleep(0.5)
            call.interrupt()
            result = await call.say("Next.")
        assert result.first_audio == pytest.approx(1)
        assert result.phases["delivery"] == pytest.approx(0.8)


@virtual
async def test_a_lost_acknowledgement_fails_one_turn_and_the_next_clears_again():
    async with open_cache() as cache:
        async with agent_on(cache).conversation(context(), sink := FakeSink()) as call:
            call.say(LONG)
            await asyncio.sleep(0.5)
            sink.ack_delay = 1000
            call.interrupt()
            sink.ack_delay = 0
            stuck = await call.say("Stuck.")
            freed = await call.say("Freed.")
        assert (stuck.outcome, stuck.reason) == (Outcome.FAILED, "barrier_timeout")
        assert (freed.outcome, sink.clears) == (Outcome.COMPLETED, [1, 2])
        assert "Stuck." not in sink.heard


@virtual
async def test_a_pushed_revocation_clears_audio_that_was_all_submitted():
    async with open_cache() as cache:
        authority = LeasedAuthority(allow)
        agent = agent_on(cache, authority=authority)
        async with agent.conversation(context(), sink := FakeSink()) as call:
            turn = call.say("one two")
            await asyncio.sleep(0.25)
            assert len(sink.submitted) == 10
            authority.revoke("acme", "caller-1")
            assert sink.clears == [1]
            assert ((await turn).outcome, (await turn).reason) == (Outcome.DENIED, "revoked")
            assert (await call.ask("again")).outcome == Outcome.DENIED


@virtual
async def test_a_sentence_that_fails_is_not_skipped():
    class Failing(FakeSynthesizer):
        def synthesize(self, request):
            if "Second" in request.text:
                raise ConnectionError
            return super().synthesize(request)

    async with open_cache() as cache:
        agent = agent_on(cache, synthesizer=Failing())
        async with agent.conversation(context(), sink := FakeSink()) as call:
            result = await call.say("First one. Second one. Third one.")
        assert (result.outcome, result.played_text) == (Outcome.FAILED, "First one.")
        assert isinstance(result.error, ConnectionError)
        assert sink.heard == "First one."


@virtual
async def test_look_ahead_is_bounded():
    async with open_cache(look_ahead=2) as cache:
        agent = agent_on(cache, synthesizer=(voice := FakeSynthesizer()))
        async with agent.conversation(context(), FakeSink()) as call:
            call.say(" ".join(f"{n}th {LONG}" for n in range(20)))
            await asyncio.sleep(0.6)
            assert len(voice.requests) == 3


@virtual
async def test_a_change_of_voice_applies_to_the_next_turn_and_does_not_interrupt():
    async with open_cache() as cache:
        agent = agent_on(cache, synthesizer=(voice := FakeSynthesizer()))
        async with agent.conversation(context(), FakeSink()) as call:
            first = call.say("Hello.")
            call.switch(context(voice="bo", locale="de-DE"))
            await call.say("Hello.")
        assert (await first).outcome == Outcome.COMPLETED
        assert [(it.voice, it.locale) for it in voice.requests] == [
            ("ada", "en-US"),
            ("bo", "de-DE"),
        ]


@pytest.mark.parametrize(("anonymous", "kept"), [(True, 2), (False, 0)])
@virtual
async def test_history_survives_a_login_but_not_a_change_of_person(anonymous, kept):
    async with open_cache() as cache:
        async with agent_on(cache).conversation(context(anonymous=anonymous), FakeSink()) as call:
            await call.ask("hello")
            turn = call.say(LONG)
            call.switch(context(subject="caller-2"))
            assert (await turn).reason == "context_changed"
            assert len(call.history) == kept
            with pytest.raises(InputError, match="tenant"):
                call.switch(context(tenant="globex"))


@virtual
async def test_a_standalone_answer_is_made_without_history_and_shared_in_the_tenant():
    async with open_cache() as cache:
        agent = agent_on(cache, responder=(model := FakeResponder(lambda request: "At nine.")))
        for caller in (context(), context(subject="caller-2"), context(tenant="globex")):
            async with agent.conversation(caller, FakeSink()) as call:
                await call.say(f"Hello {caller.subject}.")
                await call.ask("when do you open", standalone=True)
        assert [[it.content for it in each.messages] for each in model.requests] == [
            ["when do you open"]
        ] * 2
        assert model.requests[0].cache_salt != model.requests[1].cache_salt
