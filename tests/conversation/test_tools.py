import asyncio
import json

import pytest
from pydantic import BaseModel

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll, InputError, Outcome, Sharing, Tool, WriteOutcome
from voicecache.ports import ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer


class Nothing(BaseModel):
    pass


class Account(BaseModel):
    account: str


def proposing(request):
    """Calls the tool that the caller names, then reads out what it returned."""
    last = request.messages[-1]
    if last.role == "tool":
        return f"Result {last.content}"
    return [ToolCall(name=last.content, arguments="{}", id=f"provider-{id(request)}")]


class Desk:
    def __init__(self, cache, *, arguments=Nothing, confirmed=True, error=None, **reading):
        self.readers, self.keys, self.model = [], [], FakeResponder(proposing)

        @Tool.read(arguments, **{"revision": "1", "ttl": 600, "permission": "account"} | reading)
        async def count(context, arguments):
            self.readers.append(context)
            return len(self.keys)

        async def confirm(context, arguments, history):
            return confirmed

        @Tool.write(Nothing, revision="1", confirm=confirm, invalidates=["count"])
        async def book(context, arguments, key):
            self.keys.append(key)
            await asyncio.sleep(2)
            if error:
                raise error
            return "booked"

        self.agent = Agent(
            cache,
            responder=self.model,
            synthesizer=FakeSynthesizer(),
            authority=AllowAll(),
            tools=[count, book],
        )

    def call(self, caller=None):
        return self.agent.conversation(caller or context(), FakeSink())

    async def ask(self, text, caller=None, **options):
        async with self.call(caller) as call:
            return await call.ask(text, **options)


def sources(result, kind):
    return [part.source for part in result.parts if part.kind == kind]


@virtual
async def test_a_turn_with_a_read_replays_whole_and_a_changed_result_misses():
    async with open_cache() as cache:
        desk = Desk(cache)
        await desk.ask("count")
        warm = await desk.ask("count")
        assert {part.source for part in warm.parts} == {"hit"}
        await desk.ask("book")
        after = await desk.ask("count")
        assert after.played_text == "Result 1"
        assert (sources(after, "response"), sources(after, "tool")) == (
            ["hit", "computed"],
            ["computed"],
        )


@virtual
async def test_a_revision_that_adds_a_required_argument_misses_and_refuses_the_old_proposal():
    async with open_cache() as cache:
        await Desk(cache).ask("count")
        result = await (desk := Desk(cache, arguments=Account, revision="2")).ask("count")
        assert sources(result, "response") == ["computed", "computed"]
        assert "account: Field required" in result.played_text and desk.readers == []


@virtual
async def test_a_tool_is_neither_offered_nor_run_without_its_permission():
    async with open_cache() as cache:
        await (desk := Desk(cache)).ask("count")
        result = await desk.ask("count", context(permissions=[]))
        assert [tool.name for tool in desk.model.requests[-1].tools] == ["book"]
        assert "no such tool" in result.played_text and len(desk.readers) == 1


@pytest.mark.parametrize(
    ("sharing", "offered"), [(Sharing.SUBJECT, []), (Sharing.TENANT, ["count"])]
)
@virtual
async def test_a_standalone_turn_has_only_tenant_tools_which_never_learn_the_subject(
    sharing, offered
):
    async with open_cache() as cache:
        await (desk := Desk(cache, sharing=sharing)).ask("count", standalone=True)
        assert [tool.name for tool in desk.model.requests[0].tools] == offered
        assert [reader.subject for reader in desk.readers] == ["-"] * len(offered)


@virtual
async def test_a_proposal_to_write_is_never_replayed():
    async with open_cache() as cache:
        desk = Desk(cache)
        results = [await desk.ask("book") for _ in range(2)]
        assert sources(results[1], "response")[0] == "computed"
        assert len(set(desk.keys)) == 2


@pytest.mark.parametrize("answer", [False, None, "yes"])
@virtual
async def test_only_true_confirms_a_write(answer):
    async with open_cache() as cache:
        result = await (desk := Desk(cache, confirmed=answer)).ask("book")
        assert desk.keys == [] and "not confirmed" in result.played_text


@virtual
async def test_a_write_survives_barge_in_and_its_retry_reports_the_first_result():
    async with open_cache() as cache:
        async with (desk := Desk(cache)).call() as call:
            first = call.ask("book")
            await asyncio.sleep(1)
            retry = await call.ask("book")
            assert ((await first).outcome, retry.outcome) == (
                Outcome.INTERRUPTED,
                Outcome.COMPLETED,
            )
            assert (await first).writes == retry.writes and len(desk.keys) == 1
            outputs = [json.loads(it.content) for it in call.history if it.role == "tool"]
            assert [output["status"] for output in outputs] == ["applied", "applied"]
            await call.ask("book")  # the caller has heard the result, and wants another
            assert len(set(desk.keys)) == 2


@virtual
async def test_a_write_with_an_unknown_outcome_is_never_run_again():
    async with open_cache() as cache:
        async with (desk := Desk(cache, error=ConnectionError())).call() as call:
            results = [await call.ask("book") for _ in range(3)]
        assert {result.writes[0].outcome for result in results} == {WriteOutcome.INDETERMINATE}
        assert len(desk.keys) == 1


@virtual
async def test_hanging_up_waits_for_a_dispatched_write():
    async with open_cache() as cache:
        async with Desk(cache).call() as call:
            turn = call.ask("book")
            await asyncio.sleep(1)
        assert turn.done and (await turn).writes[0].outcome == WriteOutcome.APPLIED


@virtual
async def test_a_reply_stops_when_the_fact_behind_it_expires():
    async with open_cache() as cache:
        result = await Desk(cache, ttl=0.4).ask("count")
        assert (result.outcome, result.submitted_text) == (Outcome.EXPIRED, "")


@virtual
async def test_the_results_of_reads_leave_history_with_the_permission():
    async with open_cache() as cache:
        async with Desk(cache).call() as call:
            await call.ask("count")
            call.switch(context(permissions=[]))
            assert [message.role for message in call.history] == ["user", "assistant"]


@virtual
async def test_a_turn_that_must_not_be_stored_touches_no_cache():
    events = []
    async with open_cache(on_event=events.append) as cache:
        assert (await Desk(cache).ask("count", store=False)).played_text == "Result 0"
        assert await cache.stats() == {} and "lookup" not in {event.name for event in events}


@virtual
async def test_an_invalidation_of_an_unknown_tool_is_refused_at_set_up():
    async with open_cache() as cache:
        with pytest.raises(InputError, match="book invalidates count"):
            Desk(cache, name="counter")
