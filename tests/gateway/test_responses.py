"""`POST /v1/responses`."""

import asyncio
import json

import aiohttp
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.gateway.hosted import Platform, called, client_of, said, tool
from tests.gateway.support import configured, principal
from tests.runtimes.sockets.peers import until
from voicecache._openai.events import EventReader

RESPONSES = "/v1/responses"
THOUGHT = {
    "type": "reasoning",
    "summary": [{"type": "summary_text", "text": "Hours."}],
    "content": [{"type": "reasoning_text", "text": "They want the hours."}],
}


def ask(input="When do you open?", **more):
    return {"model": "llm", "input": input} | more


@pytest.fixture
def platform():
    return Platform()


@pytest.fixture
async def proxy(platform):
    keys = [principal(may_share=True, may_name_subject=True, read_tools=["hours"])]
    async with platform.behind_gateway(principals=[*keys, principal("other", "globex")]) as proxy:
        yield proxy


async def statuses(proxy, *requests, **headers):
    return [(await proxy.send(RESPONSES, each, **headers)).cache for each in requests]


@pytest.mark.parametrize("first", [False, True], ids=["whole", "streamed"])
async def test_a_response_is_stored_once_and_served_in_either_form(proxy, platform, first):
    platform.output = lambda body: [THOUGHT, said("Café first."), called("hours", '{"day":1}')]
    request = ask(tools=[tool("hours")])
    assert await statuses(proxy, request | {"stream": first}) == ["fwd=miss"]
    async with client_of(proxy) as client:
        whole = await client.responses.create(**request)
        async with client.responses.stream(**request) as stream:
            snapshots = [it.snapshot async for it in stream if hasattr(it, "snapshot")]
            streamed = await stream.get_final_response()
    assert len(platform.requests) == 1 and snapshots == ["Café first.", '{"day":1}']
    for each in (whole, streamed):
        assert (each.id, each.output_text, each.usage.total_tokens) == ("resp_1", "Café first.", 30)
        assert [item.type for item in each.output] == ["reasoning", "message", "function_call"]
    events = EventReader().feed((await proxy.send(RESPONSES, request | {"stream": True})).body)
    typed = TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [each.sequence_number for each in typed] == list(range(23))


@pytest.mark.parametrize(
    "state",
    [
        {"previous_response_id": "resp_0"},
        {"conversation": "conv_1"},
        {"prompt": {"id": "pmpt_1"}},
        {"background": True},
        {"tools": [tool("hours"), {"type": "web_search"}]},
        {"input": [{"id": "msg_1"}]},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]},
        {"input": [{"type": "function_call_output", "output": [{"file_id": "file-1"}]}]},
        {"input": [{"type": "mcp_approval_response", "approve": True}]},
    ],
    ids=str,
)
async def test_a_request_that_leans_on_the_vendor_passes_through(proxy, platform, state):
    platform.kept.add("resp_0")
    requests = [ask() | state | {"stream": form} for form in (False, True, False)]
    assert await statuses(proxy, *requests) == ["fwd=bypass"] * 3
    assert platform.requests == requests


SCHEMA = {"format": {"type": "json_schema", "name": "a", "schema": {"required": ["hour"]}}}
FORCED = {"tool_choice": {"type": "function", "name": "hours"}}


@pytest.mark.parametrize(
    ("asked", "output", "changes", "stored"),
    [
        ({}, [said("We open")], {"status": "incomplete"}, False),
        ({}, [said("We open")], {"status": "failed"}, False),
        ({}, [said("We open")], {"error": {"message": "no"}}, False),
        ({}, [said("We open", status="incomplete")], {}, False),
        ({}, [said("", content=[{"type": "refusal", "refusal": "No."}])], {}, False),
        ({}, [said("")], {}, False),
        ({}, [THOUGHT], {}, False),
        ({}, [THOUGHT | {"summary": ["Hours."]}, said("Nine.")], {}, False),
        ({}, [said("Let me see.", phase="commentary")], {}, False),
        ({}, [said("Nine."), {"type": "something_new"}], {}, False),
        ({}, [said("One moment."), called("book")], {}, False),
        ({}, [called("hours"), called("book")], {}, False),
        ({}, [called("hours") | {"namespace": "crm"}], {}, False),
        ({}, [called("hours", '{"day": ')], {}, False),
        ({}, [called("hours")], {}, True),
        (FORCED, [said("Nine.")], {}, False),
        (FORCED, [called("hours")], {}, True),
        ({"tool_choice": "none"}, [called("hours")], {}, False),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto"}}, [said("Nine.")], {}, True),
        ({"text": SCHEMA}, [said('{"day": 1}')], {}, False),
        ({"text": SCHEMA}, [said("Hm.", phase="commentary"), said('{"hour": 9}')], {}, True),
        ({"text": {"format": {"type": "text"}}}, [said("Nine.")], {}, True),
    ],
)
async def test_only_a_whole_and_usable_response_is_stored(
    proxy, platform, asked, output, changes, stored
):
    platform.output, platform.changes = lambda body: output, changes
    for form in (False, True):
        request = ask(str(form), tools=[tool("hours"), tool("book")], stream=form, **asked)
        assert (await statuses(proxy, request, request))[1] == ("hit" if stored else "fwd=miss")


async def test_a_stream_that_stops_or_reports_an_error_is_not_stored(proxy, platform):
    platform.edit = lambda events: events[:1]
    with pytest.raises(aiohttp.ClientError):
        await proxy.send(RESPONSES, ask(stream=True))
    platform.edit = lambda events: [events[0], {"type": "error", "message": "no"}, events[1]]
    assert await statuses(proxy, ask(stream=True), ask()) == ["fwd=miss"] * 2


async def test_ids_in_the_history_are_not_keyed_but_what_they_tie_together_is(proxy):
    def history(first, second, order):
        calls = [called(it) | {"id": f"fc_{it}{first}", "call_id": it + first} for it in "ab"]
        results = [
            {"type": "function_call_output", "call_id": it + first, "output": str(place)}
            for place, it in enumerate(order)
        ]
        return ask([said("Hello.", id=second), *calls, *results])

    requests = history("1", "m1", "ab"), history("2", "m2", "ab"), history("1", "m1", "ba")
    assert await statuses(proxy, *requests) == ["fwd=miss", "hit", "fwd=miss"]


async def test_tenants_subjects_and_end_users_share_no_private_response(proxy):
    requests = ask(), ask(user="ann"), ask(user="bob"), ask(safety_identifier="ann")
    assert await statuses(proxy, *requests, *requests) == ["fwd=miss"] * 4 + ["hit"] * 4
    assert await statuses(proxy, ask(), key="other") == ["fwd=miss"]
    assert await statuses(proxy, ask(), VoiceCache_Subject="ann") == ["fwd=miss"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_shared_response_repeats_only_what_this_client_said_of_itself(proxy, stream):
    def about(name):
        return {"user": name, "metadata": {"who": name}, "prompt_cache_key": name}

    def send(fields):
        return proxy.send(RESPONSES, ask(stream=stream, **fields), VoiceCache_Sharing="tenant")

    ann, bob = await asyncio.gather(send(about("anna")), send(about("bob")))
    cy, nobody = await send(about("cyril")), await send({})
    assert b"bob" not in ann.body and b"anna" not in bob.body
    assert (cy.cache, nobody.cache) == ("hit", "hit") and b'{"who":"cyril"}' in cy.body
    assert not any(name in cy.body + nobody.body for name in (b"anna", b"bob"))


async def test_a_client_can_go_on_from_the_id_of_a_hit(proxy, platform):
    async with client_of(proxy) as client:
        await client.responses.create(**ask(store=False))
        first, again = [await client.responses.create(**ask()) for _ in range(2)]
        assert first.id == again.id and len(platform.requests) == 2
        await client.responses.create(**ask("And Sunday?", previous_response_id=again.id))

        platform.kept.clear()
        with pytest.raises(openai.BadRequestError, match="not found"):
            await client.responses.create(**ask("And Sunday?", previous_response_id=again.id))
        assert await statuses(proxy, ask(), ask()) == ["fwd=stale", "hit"]
        assert (await client.responses.create(**ask())).id in platform.kept


@pytest.mark.parametrize("first", [{}, {"stream": True}, {"background": True}], ids=str)
async def test_an_id_goes_on_only_for_the_tenant_that_was_given_it(proxy, platform, first):
    async def status(previous, **key):
        await proxy.gateway.cache.flush()
        return (await proxy.send(RESPONSES, ask(previous_response_id=previous), **key)).status

    await proxy.send(RESPONSES, ask(**first))
    assert await status("resp_1", key="other") == 400 and len(platform.requests) == 1
    await proxy.gateway.cache.purge("acme")
    assert (await status("resp_1", key="other"), await status("resp_1")) == (400, 200)
    platform.kept.add("resp_elsewhere")
    assert await status("resp_elsewhere", key="other") == 200


async def test_another_account_or_another_list_of_reads_is_another_entry(proxy, platform):
    platform.output = lambda body: [called("hours")]
    request, section = ask(tools=[tool("hours")]), {"url": f"{platform.url}/v1", "revision": "1"}
    assert await statuses(proxy, request, request) == ["fwd=miss", "hit"]
    for changes in (
        {"principals": [principal(read_tools=["hours"])], "chat": section | {"api_key": "new"}},
        {"principals": [principal()]},
    ):
        proxy.gateway.reload(configured(platform.url, **changes))
        assert await statuses(proxy, request) == ["fwd=miss"]


async def test_a_purge_by_text_finds_a_response(proxy):
    assert await statuses(proxy, ask(), ask()) == ["fwd=miss", "hit"]
    await proxy.gateway.cache.purge(tenant="acme", text="café included")
    assert await statuses(proxy, ask()) == ["fwd=miss"]


@pytest.mark.parametrize(
    "field", [{"input": [1]}, {"tools": ["a"]}, {"text": "a"}, {"previous_response_id": 1}]
)
async def test_a_bad_field_is_named(proxy, platform, field):
    reply = await proxy.send(RESPONSES, ask() | field)
    assert reply.status == 400 and json.loads(reply.body)["error"]["param"].startswith(*field)
    await until(lambda: not proxy.busy)
    assert not platform.requests
