"""Working ahead in the controller, in virtual time. The model takes 0.3 s and the voice 0.2 s."""

import asyncio

import pytest
from pydantic import BaseModel

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll, LeasedAuthority, Source, Tool
from voicecache.ports import ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer

QUESTION = "Is that all for today?"


class Nothing(BaseModel):
    pass


def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"It is {last.content}."
    if last.content in ("balance", "pay"):
        return [ToolCall(name=last.content, arguments="{}")]
    return f"You said {last.content}."


class Shop:
    def __init__(self, cache, *, ahead=True, authority=None):
        self.cache, self.model, self.funds, self.reads = cache, FakeResponder(script), 100, 0
        self.during_read = lambda: None

        @Tool.read(Nothing, revision="1", ttl=60, ahead=ahead)
        async def balance(context, arguments):
            self.reads += 1
            funds = self.funds
            self.during_read()
            await asyncio.sleep(0.3)
            return funds

        async def agreed(*args):
            return True

        @Tool.write(Nothing, revision="1", confirm=agreed, invalidates=["balance"])
        async def pay(context, arguments, key):
            self.funds -= 30

        self.agent = Agent(
            cache,
            responder=self.model,
            synthesizer=FakeSynthesizer(),
            authority=authority or AllowAll(),
            tools=[balance, pay],
        )

    def call(self, subject="ann", **caller):
        self.sink = FakeSink()
        return self.agent.conversation(context(subject=subject, **caller), self.sink)

    @property
    def asked(self):
        return [it.messages[-1].content for it in self.model.requests]

    async def hear_out(self, subject, answer, **caller):
        """A call in which the caller answers `QUESTION`."""
        async with self.call(subject, **caller) as call:
            await call.say(QUESTION)
            await asyncio.sleep(1)
            call.hear(answer.split()[0])
            result = await call.ask(answer)
        await self.cache.flush()
        return result

    async def earn_credit(self):
        for number in range(20):
            async with self.call(f"early-{number}") as call:
                await call.say(f"Hello number {number}.")
                await call.ask(f"thing {number}")
        await self.cache.flush()
        self.model.requests.clear()


def steps(result):
    return [part.source for part in result.parts if part.kind != "speech"]


async def prepared(call, text):
    call.hear(text, final=True)
    await asyncio.sleep(2)


@virtual
async def test_a_final_transcript_is_joined_in_flight_and_the_wait_saved_is_reported():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        call.hear("hello", final=True)
        await asyncio.sleep(0.25)
        result = await call.ask("hello")
    assert (shop.asked, steps(result)) == (["hello"], [Source.PREPARED])
    assert result.phases["response"] == pytest.approx(0.05)
    assert (result.ahead.used, result.ahead.wasted) == (1, 0)
    assert result.ahead.saved >= 0.249


@virtual
async def test_nothing_is_prepared_by_default():
    async with open_cache() as cache, (shop := Shop(cache)).call() as call:
        await prepared(call, "hello")
    assert shop.asked == []


@virtual
async def test_prepared_work_is_not_heard_remembered_or_stored_until_a_turn_uses_it():
    async with open_cache(ahead=0.5) as cache:
        async with (shop := Shop(cache)).call() as call:
            await prepared(call, "balance")
            assert (shop.reads, shop.sink.submitted, call.history) == (1, [], ())
            assert not {"response", "tool", "speech"} & set(await cache.stats())
            result = await call.ask("balance")
        await cache.flush()
        assert {"response", "tool"} <= set(await cache.stats())
    assert (steps(result), shop.reads, len(shop.asked)) == ([Source.PREPARED] * 3, 1, 2)
    assert result.played_text == "It is 100."


@pytest.mark.parametrize(
    ("heard", "said", "same"),
    [
        ("yes", "Yeah.", True),
        ("no", "No, thank you.", True),
        ("a large latte", "Um, a large LATTE.", True),
        ("yes", "yes, but later", False),
        ("yes", "yes?", False),
        ("yes", "no, yes", False),
        ("send 1.50", "send 150", False),
        ("rooms 1, 500", "rooms 1 500", False),
        ("ask O'Neil", "ask O Neil", False),
    ],
)
@virtual
async def test_a_reply_is_used_only_for_the_same_words(heard, said, same):
    async with open_cache(ahead=0.5) as cache, Shop(cache).call() as call:
        await prepared(call, heard)
        result = await call.ask(said)
    assert steps(result) == [Source.PREPARED if same else Source.COMPUTED]
    assert call.history[0].content == said


@virtual
async def test_the_application_can_change_the_plain_yeses():
    async with open_cache(ahead=0.5, plain_yes={"en": ["yes", "aye"]}) as cache:
        for said, source in (("aye", Source.PREPARED), ("yeah", Source.COMPUTED)):
            async with Shop(cache).call(said) as call:
                await prepared(call, "yes")
                assert steps(await call.ask(said)) == [source]


@virtual
async def test_a_reply_that_was_used_for_another_yes_does_not_cross_calls():
    async with open_cache(ahead=0.5) as cache:
        for _ in range(2):
            async with (shop := Shop(cache)).call() as call:
                await prepared(call, "yes")
                result = await call.ask("yeah")
            await cache.flush()
    assert (shop.asked[0], result.played_text) == ("yeah", "You said yeah.")


@virtual
async def test_a_barge_in_changes_the_history_so_the_reply_is_made_anew():
    async with open_cache(ahead=1) as cache, (shop := Shop(cache)).call() as call:
        call.say("one two three four five six seven eight nine ten.")
        call.expect("yes")
        await asyncio.sleep(0.65)
        result = await call.ask("yes")
    assert (steps(result), result.ahead.wasted) == ([Source.COMPUTED], 1)
    assert shop.model.requests[-1].messages[0].content == "one two three four"


@virtual
async def test_a_write_is_proposed_ahead_and_runs_only_in_its_turn():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        await prepared(call, "pay")
        assert shop.funds == 100
        result = await call.ask("pay")
    assert (steps(result)[0], shop.funds) == (Source.PREPARED, 70)


@virtual
async def test_a_read_runs_ahead_only_if_its_tool_and_the_authority_allow_it():
    async def no_tools(context, action):
        return action == "speak"

    for options in ({"ahead": False}, {"authority": LeasedAuthority(no_tools)}):
        async with open_cache(ahead=0.5) as cache, (shop := Shop(cache, **options)).call() as call:
            await prepared(call, "balance")
        assert (shop.asked, shop.reads) == (["balance"], 0)


@virtual
async def test_a_read_that_speaks_is_left_to_its_turn():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        shop.during_read = lambda: call.say("One moment.")
        await prepared(call, "balance")
        assert shop.sink.submitted == []
        assert (await call.ask("balance")).played_text == "It is 100."


@pytest.mark.parametrize("upset", ["write", "purge", "context", "age"])
@virtual
async def test_a_read_is_dropped_by_what_comes_between_preparing_and_using(upset):
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        await prepared(call, "balance")
        shop.funds = 70
        if upset == "write":
            await cache.tools.invalidate(call.context, "balance")
        elif upset == "purge":
            await cache.purge("acme", subject="ann")
        elif upset == "context":
            call.switch(call.context.replace(source_revision="s2"))
        else:
            await asyncio.sleep(31)
        assert (await call.ask("balance")).played_text == "It is 70."


@virtual
async def test_the_greeting_and_its_reads_are_prepared_while_the_phone_rings():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        call.prepare(ask="answered", reads={"balance": {}})
        await asyncio.sleep(2)
        assert steps(await call.ask("answered")) == [Source.PREPARED]
        assert Source.PREPARED in steps(await call.ask("balance"))
    assert shop.reads == 1


@virtual
async def test_an_utterance_is_guessed_once_three_subjects_have_said_it():
    async with open_cache(ahead=1) as cache:
        await (shop := Shop(cache)).earn_credit()
        for subject in ("ann", "ann", "ann", "bob"):
            assert (await shop.hear_out(subject, "one more latte")).ahead.prepared == 0
        await shop.hear_out("guest", "one more latte", anonymous=True)
        assert (await shop.hear_out("cy", "one more latte")).ahead.prepared == 0
        assert steps(await shop.hear_out("di", "One more latte.")) == [Source.PREPARED]
        assert (await shop.hear_out("ed", "one more latte", tenant="globex")).ahead.prepared == 0


@pytest.mark.parametrize("purge", [{"subject": "bob"}, {"text": "latte"}, {}])
@virtual
async def test_a_purge_erases_a_guess(purge):
    async with open_cache(ahead=1) as cache:
        await (shop := Shop(cache)).earn_credit()
        for subject in ("ann", "bob", "cy"):
            await shop.hear_out(subject, "one more latte")
        await cache.purge("acme", **purge)
        shop.model.requests.clear()
        await shop.hear_out("di", "nothing")
    assert shop.asked == ["nothing"]


@virtual
async def test_the_end_of_a_sentence_is_guessed_from_its_beginning():
    async with open_cache(ahead=0.2) as cache:
        shop = Shop(cache)
        for number in range(120):
            await shop.hear_out(f"c{number}", f"no {number}" if number % 20 else "one more latte")
        async with shop.call() as call:
            await call.say(QUESTION)
            assert shop.asked[-1] == "no 119"
            call.hear("one")
            await asyncio.sleep(0.6)
            assert steps(await call.ask("one more latte")) == [Source.PREPARED]


@virtual
async def test_wrong_guesses_stay_within_the_budget_across_calls():
    async with open_cache(ahead=0.5) as cache:
        shop = Shop(cache)
        for number in range(20):
            async with shop.call(f"c{number}") as call:
                for wrong in "abcde":
                    call.hear(wrong, final=True)
                    await asyncio.sleep(0.1)
                await call.ask("right")
    assert 20 + 9 <= len(shop.asked) <= 20 * 1.5 + 2


@virtual
async def test_what_is_expected_straight_after_an_ask_is_for_the_turn_after_it():
    async with open_cache(ahead=1) as cache, (shop := Shop(cache)).call() as call:
        turn = call.ask("a table")
        call.expect("yes")
        await turn
        result = await call.ask("yes")
    assert (shop.asked[:2], result.ahead.prepared, result.ahead.used) == (["a table", "yes"], 1, 1)


@virtual
async def test_a_turn_that_names_a_dialogue_state_takes_what_was_prepared():
    async with open_cache(ahead=1) as cache, Shop(cache).call() as call:
        await prepared(call, "yes")
        assert (await call.ask("yes", dialogue_state="confirm")).ahead.used == 1


@virtual
async def test_a_failing_model_stops_the_guessing():
    async with open_cache(ahead=1) as cache, (shop := Shop(cache)).call() as call:
        shop.model.script = lambda request: 1 / 0
        await prepared(call, "first")
        shop.model.script = script
        await prepared(call, "second")
        assert shop.asked == ["first"]
        assert (await call.ask("first")).played_text == "You said first."


@virtual
async def test_prepared_work_takes_no_slot_that_a_real_turn_may_need():
    async with open_cache(ahead=1, provider_concurrency=2) as cache:
        async with (shop := Shop(cache)).call() as busy, shop.call("bob") as idle:
            turn = busy.ask("real")
            await asyncio.sleep(0.1)
            await prepared(idle, "guess")
            await turn
    assert shop.asked == ["real"]


@virtual
async def test_a_turn_whose_prepared_step_is_lost_sends_its_own_words():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        await prepared(call, "yes")
        await cache.purge("acme")
        assert (await call.ask("yeah")).played_text == "You said yeah."
    assert shop.asked[:2] == ["yes", "yeah"]


@virtual
async def test_a_call_stops_preparing_if_its_requests_never_match(caplog):
    async with open_cache(ahead=1) as cache, (shop := Shop(cache)).call() as call:
        for number in range(6):
            await prepared(call, f"thing {number}")
            shop.model.revision = f"changed {number}"
            await call.ask(f"thing {number}")
    assert [shop.asked.count(f"thing {number}") for number in range(6)] == [2, 2, 2, 1, 1, 1]
    assert "nothing more is prepared" in caplog.text


@virtual
async def test_a_guess_that_could_not_afford_its_second_step_goes_on_at_the_final_transcript():
    async with open_cache(ahead=0.5) as cache, (shop := Shop(cache)).call() as call:
        call.expect("balance")
        await asyncio.sleep(2)
        assert len(shop.asked) == 1
        await prepared(call, "balance")
        assert steps(await call.ask("balance")) == [Source.PREPARED] * 3
