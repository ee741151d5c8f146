import asyncio
import contextvars
import json

import pytest
from livekit.agents import Agent, RunContext, ToolError, ToolResult, function_tool, llm

from tests.runtimes.livekit.rig import until
from tests.vendors import Call, words
from voicecache import LeasedAuthority, VoiceCacheError, WriteRejected
from voicecache.runtimes.livekit import CachedCall, idempotency_key


class Bank:
    def __init__(self):
        self.funds, self.reads, self.writes = 90, 0, []
        self.before_write = self.during_write = None

    def agent(self, revision="1", ttl=60):
        bank = self

        async def confirm(context, arguments, history):
            assert arguments == {"amount": 10}
            assert history[-1].role == "user" and history[-1].content.startswith("pay")
            return await bank.before_write() if bank.before_write else True

        class Teller(Agent):
            @function_tool
            @CachedCall.read(revision=revision, ttl=ttl)
            async def balance(self, run: RunContext, account: str = "main") -> int:
                """The balance of an account.

                Args:
                    account: Which one.
                """
                bank.reads += 1
                return bank.funds

            @CachedCall.write(revision="1", invalidates=["balance"], confirm=confirm)
            @function_tool
            async def pay(self, amount: int) -> str:
                """Pay a bill."""
                bank.writes.append(idempotency_key())
                if bank.during_write:
                    await bank.during_write()
                bank.funds -= amount
                return "paid"

        return Teller(instructions="Be brief.")


def reply(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return f"Result {last['content']}."
    if last["content"].startswith("pay"):
        return Call("pay", {"amount": 10})
    return ["One moment.", Call("balance", {"account": last["content"].split()[-1]})]


@pytest.fixture
def bank(rig):
    rig.vendors.reply = reply
    return Bank()


def items(line, kind):
    return [item for item in line.session.history.items if item.type == kind]


async def agreed(context, arguments, history):
    return True


async def allow(context, action):
    return True


async def test_proposals_replay_with_fresh_ids_and_the_read_hits(rig, bank):
    lines = [await rig.line(agent=bank.agent()) for _ in range(3)]
    for line in lines:
        assert await line.ask("balance of main") == words("One moment. Result 90.")
    assert (bank.reads, len(rig.vendors.chats)) == (1, 2)
    assert rig.sources("tool") == ["computed", "hit", "hit"]
    assert len({call.call_id for line in lines for call in items(line, "function_call")}) == 3


async def test_the_model_sees_the_tools_as_they_were_written(rig, bank):
    await (await rig.line(agent=bank.agent())).ask("balance of main")
    balance, pay = (tool["function"] for tool in rig.vendors.chats[0]["tools"])
    assert balance["description"].strip() == "The balance of an account."
    assert list(balance["parameters"]["properties"]) == ["account"]
    assert balance["parameters"]["properties"]["account"]["description"] == "Which one."
    assert (pay["name"], list(pay["parameters"]["properties"])) == ("pay", ["amount"])


async def test_a_new_tool_revision_misses_the_result_and_the_reply(rig, bank):
    for revision in "12":
        await (await rig.line(agent=bank.agent(revision))).ask("balance of main")
    assert (bank.reads, len(rig.vendors.chats)) == (2, 4)


async def test_other_arguments_subjects_and_tenants_miss(rig, bank):
    for reads, (account, caller) in enumerate(
        [("main", {}), ("savings", {}), ("main", {"subject": "bob"}), ("main", {"tenant": "x"})], 1
    ):
        await (await rig.line(agent=bank.agent(), **caller)).ask(f"balance of {account}")
        assert bank.reads == reads


async def test_a_write_is_never_replayed_and_invalidates_its_reads(rig, bank):
    for funds in (80, 70):
        line = await rig.line(agent=bank.agent())
        assert await line.ask("pay") == words("Result paid")
        assert await line.ask("balance of main") == words(f"One moment. Result {funds}.")
    assert len(set(bank.writes)) == 2
    assert [body["messages"][-1]["content"] for body in rig.vendors.chats].count("pay") == 2


@pytest.mark.parametrize("cause", ["revocation", "barge-in", "no confirmation"])
async def test_a_write_that_is_stopped_at_the_last_moment_never_runs(rig, bank, cause):
    authority = LeasedAuthority(allow, lease=60)
    line = await rig.line(agent=bank.agent(), authority=authority)

    async def before_write():
        if cause == "revocation":
            authority.revoke("acme", "caller-1")
        elif cause == "barge-in":
            line.session.interrupt()
        return cause != "no confirmation"

    bank.before_write = before_write
    await line.ask("pay")
    assert bank.writes == []
    assert "not started" in items(line, "function_call_output")[0].output


async def test_a_stored_proposal_does_not_permit_a_tool(rig, bank):
    async def no_tools(context, action):
        return action == "speak"

    await (await rig.line(agent=bank.agent())).ask("balance of main")
    for question in ("balance of main", "pay"):
        line = await rig.line(agent=bank.agent(), authority=LeasedAuthority(no_tools, lease=60))
        assert "result" not in await line.ask(question)
    assert (bank.writes, rig.sources("tool")) == ([], ["computed"])


async def test_a_write_survives_a_barge_in_and_its_retry_does_not_run(rig, bank):
    line, release = await rig.line(agent=bank.agent()), asyncio.Event()
    bank.during_write = release.wait
    asking = asyncio.create_task(line.ask("pay"))
    await until(lambda: bank.writes)
    line.session.interrupt()
    release.set()
    assert await asking == []
    assert "paid" in await line.ask("pay, I said")
    assert "repeat_of_earlier_call" in line.history[-1]
    assert bank.funds == 80
    await line.ask("pay another")  # the caller has been told, so this one is new
    assert bank.funds == 70


@pytest.mark.parametrize(
    ("error", "told", "runs"),
    [
        (WriteRejected("no funds"), "no funds", 2),
        (ToolError("the bank is down"), "the bank is down", 1),
        (TimeoutError("secret detail"), "the outcome is unknown", 1),
    ],
)
async def test_only_a_rejected_write_may_be_tried_again(rig, bank, error, told, runs):
    async def fail():
        raise error

    bank.during_write = fail
    line = await rig.line(agent=bank.agent())
    await line.ask("pay")
    await line.ask("pay")
    assert [it.output.startswith(told) for it in items(line, "function_call_output")] == [True] * 2
    assert len(bank.writes) == runs


async def test_a_speculative_step_runs_no_tool(rig, bank):
    line, chat = await rig.line(agent=bank.agent()), llm.ChatContext()
    chat.add_message(role="user", content="balance of main")
    for _ in range(2):
        tools = line.session.current_agent.tools
        step = await line.session.llm.chat(chat_ctx=chat, tools=tools).collect()
        assert [call.name for call in step.tool_calls] == ["balance"]
        await rig.cache.flush()
    assert (len(rig.vendors.chats), bank.reads, rig.vendors.spoken) == (1, 0, [])


async def test_a_proposal_of_an_undeclared_tool_is_not_stored(rig, bank):
    @function_tool
    async def balance(account: str) -> ToolResult:
        return ToolResult(90, reply_required=False)

    for _ in range(2):
        await (await rig.line(tools=[balance])).ask("balance of main")
    assert len(rig.vendors.chats) == 2


async def test_a_raw_tool_that_wants_no_reply_is_cached_and_its_errors_are_not(rig, bank):
    results = [ToolError("try later"), ToolResult({"funds": 90}, reply_required=False)]

    @CachedCall.read(revision="1", ttl=60)
    @function_tool(raw_schema={"name": "balance", "parameters": {"type": "object"}})
    async def raw(raw_arguments: dict[str, object]):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    for output in ("try later", "{'funds': 90}", "{'funds': 90}"):
        line = await rig.line(tools=[raw])
        await line.ask("balance of main")
        assert items(line, "function_call_output")[0].output == output
    assert "funds" not in json.dumps(rig.vendors.chats)


async def test_a_write_can_hand_the_call_to_another_agent(rig, bank):
    other, entered = bank.agent(), asyncio.Event()

    async def on_enter():
        entered.set()

    other.on_enter = on_enter

    @function_tool
    @CachedCall.write(revision="1", confirm=agreed)
    async def pay(amount: int) -> Agent:
        return other

    line = await rig.line(tools=[pay])
    await line.ask("pay")
    await entered.wait()
    assert await line.ask("balance of main") == words("One moment. Result 90.")


async def test_a_write_cannot_be_run_around_its_gate(bank):
    with pytest.raises(VoiceCacheError, match="only a session"):
        await bank.agent().pay(10)
    with pytest.raises(VoiceCacheError, match="only a running write"):
        idempotency_key()
    assert bank.writes == []


async def test_a_standalone_reply_does_not_count_as_telling_of_a_write(rig, bank):
    rig.vendors.reply = lambda body: "Nine." if "open" in str(body["messages"][-1]) else reply(body)
    line = await rig.line(agent=bank.agent(), llm={"standalone": "open".__eq__})

    async def barge_in():
        line.session.interrupt()

    bank.during_write = barge_in
    assert await line.ask("pay") == []
    bank.during_write = None
    assert await line.ask("open") == ["nine"]
    await line.ask("pay")
    assert bank.funds == 80


async def test_a_tool_keeps_the_context_that_it_was_authorized_for(rig, bank):
    seen = []

    async def log_in_as_bob():
        line.call.switch(line.call.context.replace(subject="bob"))

    @function_tool
    @CachedCall.read(revision="1", ttl=60)
    async def balance(account: str) -> str:
        await asyncio.create_task(log_in_as_bob(), context=contextvars.Context())
        seen.append(line.call.context.subject)
        return seen[-1]

    # The anonymous caller's turn goes on through a login, and its result is stored.
    line = await rig.line(tools=[balance], subject="guest", anonymous=True)
    await line.ask("balance of main")
    assert (seen, line.call.context.subject) == (["guest"], "bob")


async def test_a_tool_that_logs_the_caller_in_sees_the_new_context(rig, bank):
    @function_tool
    @CachedCall.write(revision="1", confirm=agreed)
    async def pay(amount: int) -> str:
        line.call.switch(line.call.context.replace(subject="bob", anonymous=False))
        return line.call.context.subject

    line = await rig.line(tools=[pay], subject="guest", anonymous=True)
    assert await line.ask("pay") == words("Result bob")


async def test_a_read_cannot_log_the_caller_in(rig, bank):
    @function_tool
    @CachedCall.read(revision="1", ttl=60)
    async def balance(account: str) -> None:
        with pytest.raises(VoiceCacheError, match="cannot switch") as raised:
            line.call.switch(line.call.context.replace(subject="bob"))
        refusals.append(raised)

    line, refusals = await rig.line(tools=[balance]), []
    await line.ask("balance of main")
    assert (len(refusals), line.call.context.subject) == (1, "caller-1")


def paying(rig, answer, result=lambda pay: "paid"):
    """A write, and the list of its runs. The model says "Paying now." as it proposes it."""
    payments = []

    @function_tool
    @CachedCall.write(revision="1", confirm=agreed)
    async def pay():
        """Pay the bill."""
        payments.append(30)
        return result(pay)

    def reply(body):
        return ["Paying now.", Call("pay")] if body["messages"][-1]["content"] == "pay" else answer

    rig.vendors.reply = reply
    return pay, payments


@pytest.mark.parametrize("wrapped", [True, False])
async def test_a_write_that_the_next_agent_never_saw_does_not_run_again(rig, wrapped):
    class Greeter(Agent):
        async def on_enter(self):
            await self.session.generate_reply()
            greeted.set()

    greeted = asyncio.Event()
    pay, payments = paying(rig, "Hi.", lambda pay: Greeter(instructions="Be brief.", tools=[pay]))
    line = await rig.line(tools=[pay], session={} if wrapped else {"llm": rig.model()})
    await line.ask("pay")
    await greeted.wait()
    await line.ask("pay")
    assert payments == [30]


@pytest.mark.parametrize(("answer", "runs"), [("Paid.", 2), ("", 1)])
async def test_a_model_that_is_not_wrapped_can_tell_of_a_write(rig, answer, runs):
    pay, payments = paying(rig, answer)
    line = await rig.line(tools=[pay], session={"llm": rig.model()})
    for _ in range(2):
        await line.ask("pay")
    assert len(payments) == runs


async def test_a_read_that_hands_off_does_so_each_time(rig):
    @function_tool
    @CachedCall.read(revision="1", ttl=60)
    async def account():
        """Find the caller's account."""
        return Agent(instructions="Serve them."), "found"

    rig.vendors.reply = lambda body: Call("account") if len(body["messages"]) == 2 else "Found."
    for _ in range(2):
        line = await rig.line(tools=[account])
        assert await line.ask("find me") == ["found"]
        assert items(line, "function_call_output")[0].output == "found"
        await until(lambda line=line: line.session.current_agent.instructions == "Serve them.")


async def test_the_progress_that_a_write_reports_is_spoken_while_it_runs(rig):
    finished, payments = asyncio.Event(), []

    @function_tool
    @CachedCall.write(revision="1", confirm=agreed)
    async def pay(run: RunContext):
        """Pay the bill."""
        payments.append(30)
        await run.update("started")
        await finished.wait()
        return "paid"

    rig.vendors.reply = lambda body: Call("pay") if len(body["messages"]) == 2 else "On it."
    line = await rig.line(tools=[pay])
    line.session.generate_reply(user_input="pay")
    try:
        await until(lambda: line.heard == ["on", "it"])
    finally:
        finished.set()
    await until(lambda: len(line.history) == 2)
    assert payments == [30]
