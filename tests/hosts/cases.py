"""The rules of a call. Each case runs unchanged in the controller, in Pipecat and in LiveKit."""

import asyncio
import contextlib

from tests.hosts.drivers import read, write
from tests.runtimes.pipecat.rig import until
from tests.support import context
from tests.vendors import Broken, Call, Truncated, words
from voicecache import AllowAll, InputError, LeasedAuthority, Verdict

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def cases(**variants):
    def register(function):
        for name, value in variants.items():
            CASES[f"{function.__name__}[{name}]"] = lambda host, it=value: function(host, it)

    return register


class Bank:
    """The model proposes what `proposals` holds for the caller's words, and then says `answer`."""

    def __init__(self, host, *, invalidates=("balance",), **reading):
        self.funds, self.reads, self.payments, self.result = 100, 0, [], None
        self.open, self.answer, self.during = asyncio.Event(), "All done.", None
        self.open.set()
        self.proposals = {"pay": Call("pay", {"amount": 30}), "balance": Call("balance")}
        host.vendors.reply = self.reply

        @read(**reading)
        async def balance(account: str = "main", days: float = 30):
            self.reads += 1
            await self.open.wait()
            return self.result or {"funds": self.funds}

        @write(invalidates=invalidates)
        async def pay(amount: float, note: str = "none"):
            self.payments.append(amount)
            await self.open.wait()
            if self.during:
                self.during()
            self.funds -= amount
            return {"receipt": "R-1"}

        self.tools = balance, pay

    def reply(self, body):
        last = body["messages"][-1]
        return (
            self.proposals.get(last["content"], "Yes?") if last["role"] == "user" else self.answer
        )


async def allow(context, action):
    return True


# Writes


@case
async def a_write_runs_again_once_the_caller_has_been_told(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        for _ in range(2):
            await call.ask("pay", 2)
    assert bank.payments == [30, 30]


@cases(empty="", emoji="👍", token_limit=Truncated("You have paid and"))
async def a_write_runs_once_if_its_reply_does_not_tell_of_it(host, answer):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.answer = answer
        await call.ask("pay", 2)
        bank.answer = "All done."
        await call.ask("pay", 2)
    assert bank.payments == [30]
    assert "repeat_of_earlier_call" in host.last_request


@cases(model="chat", voice="speech")
async def a_write_runs_once_if_its_reply_fails(host, kind):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.answer = "One moment. It is paid."
        host.vendors.fail("paid", kind=kind)
        await call.ask("pay", 2)
        await call.ask("pay", 2)
    assert bank.payments == [30]


@case
async def a_write_runs_once_if_the_caller_cuts_its_reply_short(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        hold = host.vendors.hold("done")
        await call.start("pay")
        await hold.reached.wait()
        await call.barge_in()
        hold.release()
        await call.finish(2)
        await call.ask("pay", 2)
    assert bank.payments == [30]


@case
async def a_standalone_reply_tells_of_no_write(host):
    async with host.call(*(bank := Bank(host)).tools, standalone="hours".__eq__) as call:
        bank.answer = ""
        await call.ask("pay", 2)
        await call.ask("hours")
        assert host.last_request == "hours"
        await call.ask("pay", 2)
    assert bank.payments == [30]


@cases(
    number={"amount": 30.0},
    default={"amount": 30, "note": "none"},
    order={"note": "none", "amount": 30},
)
async def a_repeat_that_is_spelt_otherwise_does_not_run(host, arguments):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.answer, bank.proposals["again"] = "", Call("pay", arguments)
        await call.ask("pay", 2)
        await call.ask("again", 2)
    assert bank.payments == [30]


@cases(ill_typed={"amount": "lots"}, unknown={"amount": 30, "tip": 5}, missing={})
async def a_write_with_wrong_arguments_does_not_run_and_the_model_is_told(host, arguments):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.proposals["pay"] = Call("pay", arguments)
        await call.ask("pay", 2)
    assert bank.payments == []
    assert ("tip" if "tip" in arguments else "amount") in host.last_request


@case
async def a_write_from_a_step_that_broke_off_does_not_run_and_the_model_is_told(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.proposals["pay"] = [Truncated(""), Call("pay", {"amount": 30}), Call("balance")]
        await call.ask("pay")
        await call.ask("well")
    assert (bank.payments, len(host.vendors.chats)) == ([], 2)
    assert "cut short" in host.last_request


@case
async def a_write_from_a_stream_that_then_fails_does_not_run_and_the_model_is_told(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.proposals["pay"] = [Broken(""), Call("pay", {"amount": 30}), Call("balance")]
        await call.ask("pay")
        await call.ask("well")
    assert (bank.payments, len(host.vendors.chats)) == ([], 2)
    assert "cut short" in host.last_request


@case
async def a_write_that_is_not_confirmed_does_not_run(host):
    async def never(context, arguments, history):
        return False

    bank = Bank(host)
    bank.tools[1].declared[1]["confirm"] = never
    async with host.call(*bank.tools) as call:
        await call.ask("pay", 2)
    assert bank.payments == []
    assert "not confirmed" in host.last_request


@case
async def a_write_that_is_revoked_while_it_is_confirmed_does_not_run(host):
    class Revocable(AllowAll):
        revoked = False

        def check(self, context, action):
            return Verdict.REVOKED if self.revoked and action == "tool:pay" else Verdict.ALLOWED

    async def revoke(context, arguments, history):
        authority.revoked = True
        return True

    bank, authority = Bank(host), Revocable()
    bank.tools[1].declared[1]["confirm"] = revoke
    async with host.call(*bank.tools, authority=authority) as call:
        await call.ask("pay", 2)
    assert (bank.payments, call.heard) == ([], [])


@case
async def a_step_waits_for_a_write_that_is_still_running(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.open.clear()
        await call.start("pay")
        await until(lambda: bank.payments)
        await call.barge_in()
        await call.start("well")
        await asyncio.sleep(0.2)
        bank.open.set()
        await call.finish(1)
        await until(lambda: len(host.vendors.chats) > 1)
    assert len(host.vendors.chats) == 2
    assert "R-1" in host.last_request


@case
async def a_misspelt_invalidation_is_refused_and_nothing_is_written(host):
    bank = Bank(host, invalidates=["balanse"])
    with contextlib.suppress(InputError):
        async with host.call(*bank.tools) as call:
            await call.ask("pay")
    assert (bank.payments, host.vendors.chats) == ([], [])


# Reads


@case
async def a_read_hits_however_its_arguments_are_spelt_until_a_write(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.proposals["again"] = Call("balance", {"days": 30.0, "account": "main"})
        await call.ask("balance", 2)
        await call.ask("again", 2)
        assert bank.reads == 1
        await call.ask("pay", 2)
        await call.ask("balance", 2)
    assert bank.reads == 2
    assert "70" in host.last_request


@cases(field={"error": "timeout"}, status={"status": "failed"}, text="Error: no connection")
async def an_error_from_a_read_is_not_stored(host, result):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.result = result
        for _ in range(2):
            await call.ask("balance", 2)
    assert bank.reads == 2


@case
async def a_standalone_question_cannot_reach_a_private_tool(host):
    async with host.call(*(bank := Bank(host)).tools, standalone="balance".__eq__) as call:
        await call.ask("balance", 2)
    assert bank.reads == 0


@case
async def a_reply_does_not_start_once_its_result_has_expired(host):
    async with host.call(*(Bank(host)).tools) as call:
        hold = host.vendors.hold("All", kind="chat")
        await call.start("balance")
        await hold.reached.wait()
        host.rig.skew = 61
        hold.release()
        await call.finish(2)
    assert call.heard == []


@case
async def a_reply_that_has_begun_is_not_cut_for_its_age(host):
    async with host.call(*(bank := Bank(host)).tools) as call:
        bank.answer = "You have some money. It is not a lot."
        hold = host.vendors.hold("lot", kind="chat")
        await call.start("balance")
        await hold.reached.wait()
        await until(lambda: call.speaking)
        host.rig.skew = 61
        hold.release()
        await call.finish(2)
    assert call.heard == words(bank.answer)


# Calls side by side


@contextlib.asynccontextmanager
async def four_calls(host, *tools, **options):
    async with contextlib.AsyncExitStack() as stack:
        calls = [host.call(*tools, subject=f"caller-{n}", **options) for n in range(4)]
        yield [await stack.enter_async_context(call) for call in calls]


def lookups(host, kind):
    return sum(it.name == "lookup" and it.kind == kind for it in host.rig.events)


@case
async def four_calls_that_miss_one_shared_step_make_one_request(host):
    async with four_calls(host, standalone=lambda said: True) as calls:
        hold = host.vendors.hold("Hello", kind="chat")
        for call in calls:
            await call.start("hours")
        await until(lambda: lookups(host, "response") == 4)
        await hold.reached.wait()
        await calls[0].barge_in()
        hold.release()
        await asyncio.gather(*(call.finish(1) for call in calls[1:]))
    assert len(host.vendors.chats) == 1
    assert [call.heard for call in calls[1:]] == [["hello", "there"]] * 3


@case
async def four_calls_that_miss_one_shared_sentence_make_one_request(host):
    hold = host.vendors.hold("Hello")
    async with four_calls(host, sharing="tenant") as calls:
        saying = [asyncio.create_task(calls[0].say("Hello there."))]
        await hold.reached.wait()
        saying += [asyncio.create_task(call.say("Hello there.")) for call in calls[1:]]
        await until(lambda: lookups(host, "speech") == 4)
        await asyncio.sleep(0.1)
        await calls[0].barge_in()
        hold.release()
        await asyncio.gather(*saying[1:])
        saying[0].cancel()
    assert host.vendors.spoken == ["Hello there."]
    assert [call.heard for call in calls[1:]] == [["hello", "there"]] * 3


@case
async def four_calls_that_miss_one_shared_read_make_one_request(host):
    bank = Bank(host, sharing="tenant")
    bank.open.clear()
    async with four_calls(host, *bank.tools) as calls:
        for call in calls:
            await call.start("balance")
        await until(lambda: lookups(host, "tool") == 4)
        await asyncio.sleep(0.05)
        bank.open.set()
        await asyncio.gather(*(call.finish(2) for call in calls))
    assert bank.reads == 1
    assert [call.heard for call in calls] == [["all", "done"]] * 4


# The context


@case
async def a_revocation_stops_the_speech(host):
    authority, hold = LeasedAuthority(allow, lease=60), host.vendors.hold("there")
    async with host.call(authority=authority) as call:
        await call.start("hello")
        await hold.reached.wait()
        authority.revoke("acme", "caller-1")
        await call.finish(1)
        hold.release()
    assert "there" not in call.heard


@case
async def a_login_interrupts_and_keeps_the_history(host):
    async with host.call(subject="guest", anonymous=True) as call:
        hold = host.vendors.hold("there")
        await call.start("first")
        await hold.reached.wait()
        call.call.switch(context(subject="ann"))
        await call.finish(1)
        hold.release()
        assert "there" not in call.heard
        await call.ask("second")
    assert "first" in host.last_request


@case
async def a_login_by_a_write_does_not_cut_off_its_reply_or_let_it_run_again(host):
    async with host.call(*(bank := Bank(host)).tools, subject="guest", anonymous=True) as call:
        bank.during = lambda: call.call.switch(context(subject="ann"))
        bank.answer = Truncated("Welcome back and")
        await call.ask("pay", 2)
        assert call.heard == words(bank.answer)
        assert await host.cache.purge("acme", subject="ann", text=bank.answer, dry_run=True)
        await call.ask("pay", 2)
    assert bank.payments == [30]


@case
async def history_does_not_pass_to_another_person(host):
    async with host.call(*Bank(host).tools) as call:
        await call.ask("balance", 2)
        await call.switch(context(subject="bob"))
        await call.ask("hello")
    assert host.last_request == "hello"


@case
async def a_read_does_not_outlive_a_lost_permission_and_a_write_does(host):
    async with host.call(*Bank(host).tools) as call:
        await call.ask("balance", 2)
        await call.ask("pay", 2)
        await call.switch(context(permissions=[]))
        await call.ask("hello")
    assert "funds" not in host.last_request
    assert "R-1" in host.last_request
