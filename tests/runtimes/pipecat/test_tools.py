"""Pipecat's own function tools as cached reads and authorized writes."""

import asyncio
import json

import pytest
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames.frames import FunctionCallResultProperties, TTSSpeakFrame

from tests.runtimes.pipecat.rig import Line, until
from tests.vendors import Call
from voicecache import AllowAll, Verdict, VoiceCache, WriteRejected
from voicecache.runtimes.pipecat import idempotency_key


async def agreed(context, arguments, history):
    said = [message.content for message in history if message.role == "user"]
    return said[-1] == f"pay {arguments['amount']}"


class Bank:
    def __init__(self, vendors):
        vendors.reply = self.reply
        self.funds, self.reads, self.keys = 100, 0, []
        self.open = asyncio.Event()
        self.open.set()

    def reply(self, body):
        last = body["messages"][-1]
        if last["role"] != "user":
            return f"Result {last['content']}"
        if last["content"].startswith("pay"):
            return Call("pay", {"amount": int(last["content"].split()[1])})
        return Call("balance", {"account": "savings"}) if "balance" in last["content"] else "Yes?"

    def tools(self, call, revision="1", confirm=None):
        @call.read(revision=revision, ttl=60)
        async def balance(params, account: str):
            """The balance of an account."""
            self.reads += 1
            await params.result_callback({account: self.funds})

        @call.write(revision="1", confirm=confirm or agreed, invalidates=["balance"])
        async def pay(params, amount: int):
            """Pay a bill."""
            if amount > self.funds:
                raise WriteRejected("too much")
            self.keys.append(idempotency_key())
            await self.open.wait()
            self.funds -= amount
            await params.result_callback({"paid": amount})

        return balance, pay


@pytest.fixture
def bank(vendors):
    return Bank(vendors)


def results(line):
    return [json.loads(it) for it in line.contents("tool")]


async def test_a_proposal_and_its_result_replay_until_the_revision_changes(cache, vendors, bank):
    ids, counts = set(), []
    for revision in ("1", "1", "2"):
        line = Line(cache, vendors)
        async with line.with_llm(*bank.tools(line.call, revision)).running():
            await line.ask("balance", steps=2)
        await cache.flush()
        assert line.contents("assistant") == ['Result {"savings": 100}']
        ids |= {it["tool_call_id"] for it in line.chat.messages if it["role"] == "tool"}
        counts.append((len(vendors.chats), bank.reads))
    assert counts == [(2, 1), (2, 1), (4, 2)]
    assert len(ids) == 3
    schema = vendors.chats[0]["tools"][0]["function"]
    assert (schema["name"], schema["parameters"]["required"]) == ("balance", ["account"])


async def test_a_write_outdates_reads_and_is_never_replayed(cache, vendors, bank):
    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call)).running():
        for said in ("balance", "balance", "pay 30", "balance"):
            await line.ask(said, steps=2)
            await cache.flush()
    assert results(line) == [{"savings": 100}, {"savings": 100}, {"paid": 30}, {"savings": 70}]
    assert bank.reads == 2
    for _ in range(2):
        line, asked = Line(cache, vendors), len(vendors.chats)
        async with line.with_llm(*bank.tools(line.call)).running():
            await line.ask("pay 1", steps=2)
        await cache.flush()
        assert vendors.chats[asked]["messages"][-1]["content"] == "pay 1"
    assert len(set(bank.keys)) == 3


async def test_the_same_write_runs_again_once_the_caller_has_heard_of_it(cache, vendors, bank):
    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call)).running("cartesia-http"):
        await line.ask("pay 30", steps=2)
        await line.ask("pay 30", steps=2)
    assert bank.funds == 40


async def test_a_write_revoked_while_it_awaits_confirmation_never_runs(cache, vendors, bank):
    class NoMoreTools(AllowAll):
        revoked = False

        def check(self, context, action):
            return Verdict.REVOKED if self.revoked and action == "tool:pay" else Verdict.ALLOWED

    async def confirm(context, arguments, history):
        authority.revoked = True
        return True

    line = Line(cache, vendors, authority=(authority := NoMoreTools()))
    async with line.with_llm(*bank.tools(line.call, confirm=confirm)).running():
        await line.ask("pay 30", steps=0)
        await until(lambda: line.ear.interruptions)
    assert bank.keys == []
    assert results(line) == [{"error": "not done: not permitted"}]


async def test_a_write_that_has_not_started_is_dropped_by_a_barge_in(cache, vendors, bank):
    async def confirm(context, arguments, history):
        await line.barge_in()
        return True

    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call, confirm=confirm)).running():
        await line.ask("pay 30", steps=0)
        await until(lambda: "not done: interrupted" in str(line.chat.messages))
    assert bank.keys == []


async def test_a_started_write_survives_a_barge_in_once_and_enters_history(cache, vendors, bank):
    bank.open.clear()
    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call)).running():
        await line.ask("pay 30")
        await until(lambda: bank.keys)
        await line.barge_in()
        await line.ask("pay 30", steps=0)
        bank.open.set()
        await until(lambda: "paid" in "".join(line.contents("assistant")))
    assert (bank.funds, len(bank.keys)) == (70, 1)


async def test_a_late_result_stays_out_of_a_standalone_turn(cache, vendors, bank):
    bank.open.clear()
    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call), standalone="open".__eq__).running():
        await line.ask("pay 30")
        await until(lambda: bank.keys and line.contents("tool"))
        await line.ask("hours", steps=0)
        await until(lambda: "hours" in line.contents("user"))
        bank.open.set()
        await until(lambda: "paid" in "".join(line.contents("assistant")))
        await line.ask("open")
    assert "paid" in line.contents("developer")[0]
    assert [it["role"] for it in vendors.chats[-1]["messages"]] == ["system", "user"]


async def test_the_model_is_told_of_a_rejected_write(cache, vendors, bank):
    line = Line(cache, vendors)
    async with line.with_llm(*bank.tools(line.call)).running():
        await line.ask("pay 300", steps=2)
    assert (results(line), line.errors) == ([{"error": "too much"}], [])


@pytest.mark.parametrize(
    ("result", "properties", "runs"),
    [
        ({"savings": 1}, None, 1),
        ({"error": "offline"}, None, 2),
        ({"savings": 1}, FunctionCallResultProperties(run_llm=True), 2),
    ],
)
async def test_a_registered_handler_is_cached_alone(cache, vendors, bank, result, properties, runs):
    line = Line(cache, vendors)

    @line.call.read(revision="1", ttl=60)
    async def under_another_name(params):
        bank.reads += 1
        await params.result_callback(result, properties=properties)

    line.with_llm(FunctionSchema("balance", "The balance.", {}, []), revision=None)
    line.llm.register_function("balance", under_another_name)
    async with line.running():
        for _ in range(2):
            await line.ask("balance", steps=2)
            await cache.flush()
    assert (results(line), bank.reads) == ([result, result], runs)


async def test_a_proposal_to_call_an_undeclared_tool_is_not_stored(cache, vendors, bank):
    async def balance(params, account: str):
        """The balance of an account."""
        await params.result_callback({account: 1})

    for _ in range(2):
        async with Line(cache, vendors).with_llm(balance).running() as line:
            await line.ask("balance", steps=2)
        await cache.flush()
    assert [it["messages"][-1]["role"] for it in vendors.chats] == ["user", "tool", "user"]


async def test_a_result_that_has_expired_is_not_spoken(vendors, bank):
    now = [1000.0]
    async with VoiceCache("memory://", clock=lambda: now[0]) as cache:
        hold, line = vendors.hold("Result"), Line(cache, vendors)
        async with line.with_llm(*bank.tools(line.call)).running("cartesia-ws"):
            await line.ask("balance", steps=0)
            await hold.reached.wait()
            now[0] += 61
            hold.release()
            await until(lambda: line.ear.interruptions)
            await line.ask("hello")
            await until(lambda: line.remembered)
    assert line.heard == line.remembered == ["yes"]


async def test_a_filler_does_not_count_as_telling_the_caller_of_a_write(cache, vendors, bank):
    line, hold = Line(cache, vendors), vendors.hold("Result", kind="chat")
    async with line.with_llm(*bank.tools(line.call)).running("cartesia-http"):
        await line.ask("pay 30", steps=0)
        await hold.reached.wait()
        await line.tts.queue_frame(TTSSpeakFrame("One moment."))
        await until(lambda: line.ear.silences)
        await line.barge_in()
        hold.release()
        await line.ask("pay 30", steps=0)
        await until(lambda: "paid" in line.remembered)
    assert bank.funds == 70
    assert results(line)[-1]["repeat_of_earlier_call"]


async def test_a_standalone_reply_does_not_count_as_telling_of_a_write(cache, vendors, bank):
    line, hold = Line(cache, vendors), vendors.hold("Result", kind="chat")
    line.with_llm(*bank.tools(line.call), standalone="open".__eq__)
    async with line.running("cartesia-http"):
        await line.ask("pay 30", steps=0)
        await hold.reached.wait()
        await line.barge_in()
        hold.release()
        await line.ask("open", steps=0)
        await until(lambda: line.remembered and line.ear.silences)
        await line.ask("pay 30", steps=0)
        await until(lambda: "paid" in line.remembered)
    assert bank.funds == 70


async def test_a_read_shared_in_the_tenant_is_not_told_the_subject(cache, vendors, bank):
    for subject in ("ann", "bob"):
        line = Line(cache, vendors, subject=subject)

        @line.call.read(revision="1", ttl=60, sharing="tenant")
        async def balance(params, call=line.call):
            await params.result_callback({"of": call.context.subject})

        line.with_llm(FunctionSchema("balance", "The balance.", {}, []))
        line.llm.register_function("balance", balance)
        async with line.running():
            await line.ask("balance", steps=2)
        await cache.flush()
        assert (results(line), line.call.context.subject) == ([{"of": "-"}], subject)


async def test_two_functions_under_one_name_keep_their_own_results(cache, vendors, bank):
    line = Line(cache, vendors).with_llm(FunctionSchema("balance", "The balance.", {}, []))

    @line.call.read(revision="1", ttl=60)
    async def of_the_card(params):
        await params.result_callback({"card": 1})

    @line.call.read(revision="1", ttl=60)
    async def of_the_loan(params):
        await params.result_callback({"loan": 2})

    async with line.running():
        for handler in (of_the_card, of_the_loan):
            line.llm.register_function("balance", handler)
            await line.ask("balance", steps=2)
            await cache.flush()
    assert results(line) == [{"card": 1}, {"loan": 2}]
