"""Functions of Pipecat Flows, as cached reads and authorized writes."""

from types import SimpleNamespace

import pytest
from pipecat.flows import FlowManager, FlowsFunctionSchema

from tests.runtimes.pipecat.rig import Line, until
from tests.vendors import Call


async def agreed(context, arguments, history):
    return True


def node(name, *functions):
    task = [{"role": "developer", "content": f"You are at {name}."}]
    return {
        "name": name,
        "task_messages": task,
        "functions": list(functions),
        "respond_immediately": False,
    }


async def start(line, first):
    pair = SimpleNamespace(user=lambda: line.history, assistant=lambda: line.history)
    flow = FlowManager(llm=line.llm, context_aggregator=pair, worker=line.worker)
    await flow.initialize(first)
    await until(lambda: line.contents("developer"))
    await line.drain()
    return flow


def reply(body):
    last = body["messages"][-1]
    return Call(last["content"], {"days": 7}) if last["role"] == "user" else "Done."


@pytest.mark.parametrize("direct", [True, False])
async def test_a_read_and_its_proposal_are_reused_in_the_next_call(cache, vendors, direct):
    vendors.reply, runs = reply, []
    for _ in range(2):
        line = Line(cache, vendors).with_llm()

        @line.call.read(revision="1", ttl=60)
        async def spent(flow_manager, days: int):
            """What was spent lately."""
            runs.append(days)
            return {"spent": 12}, None

        @line.call.read(revision="1", ttl=60)
        async def handler(args, flow_manager):
            runs.append(args["days"])
            return {"spent": 12}

        days = {"days": {"type": "integer"}}
        schema = FlowsFunctionSchema("spent", "What was spent.", days, ["days"], handler)
        async with line.running():
            await start(line, node("start", spent if direct else schema))
            await line.ask("spent", steps=2)
        await cache.flush()
        assert line.contents("tool") == ['{"spent": 12}']
    assert (runs, len(vendors.chats)) == ([7], 2)


@pytest.mark.parametrize("kind", ["read", "write"])
async def test_a_function_that_leads_to_another_node_does_so_in_every_call(cache, vendors, kind):
    vendors.reply = reply
    for _ in range(2):
        line = Line(cache, vendors).with_llm()
        options = {"ttl": 60} if kind == "read" else {"confirm": agreed}

        @getattr(line.call, kind)(revision="1", **options)
        async def book(flow_manager, days: int):
            """Book a stay."""
            return {"booked": days}, node("goodbye")

        async with line.running():
            flow = await start(line, node("start", book))
            await line.ask("book")
            await until(lambda flow=flow: flow.current_node == "goodbye")
        await cache.flush()
