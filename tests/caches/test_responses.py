"""The exact response cache."""

import asyncio

import pytest

from tests.support import context, open_cache, virtual
from voicecache import InputError, Lookup, ProviderError, Sharing, Source
from voicecache.caches import Question
from voicecache.ports import Done, ToolCall

READ = ToolCall(name="balance", arguments='{"of":"savings"}', id="from-the-model")
WRITE = ToolCall(name="pay", arguments="{}", id="from-the-model")


class Model:
    """Yields its items a tenth of a second apart, and raises any that is an error."""

    def __init__(self, *items):
        self.items = items or ("We open ", "at nine.", Done(tokens=7))
        self.calls = self.finished = 0

    async def __call__(self):
        self.calls += 1
        for item in self.items:
            await asyncio.sleep(0.1)
            if isinstance(item, Exception):
                raise item
            self.finished += isinstance(item, Done)
            yield item


async def take(cache, model, caller=None, **options):
    options = {"revision": "m1", "request": ["when do you open"], "reads": ["balance"]} | options
    async with cache.responses.step(caller or context(), model, **options) as step:
        items = [item async for item in step]
    await cache.flush()
    return step, items


@virtual
async def test_a_repeat_makes_no_model_call_and_counts_the_tokens_saved():
    model, events = Model(), []
    async with open_cache(on_event=events.append) as cache:
        first, streamed = await take(cache, model)
        second, stored = await take(cache, model)
    assert (first.source, first.lookup) == (Source.COMPUTED, Lookup.MISSING)
    assert (second.source, second.lookup) == (Source.HIT, Lookup.HIT)
    assert (streamed, stored, model.calls) == (["We open ", "at nine."], ["We open at nine."], 1)
    assert [(it.outcome, it.amount) for it in events if it.name == "use"][-1] == ("hit", 7)


@pytest.mark.parametrize(
    "change",
    [
        {"caller": context(tenant="other")},
        {"caller": context(subject="other")},
        {"caller": context(permissions=[])},
        {"caller": context(locale="en-GB")},
        {"caller": context(policy_revision="p2")},
        {"caller": context(source_revision="s2")},
        {"revision": "m2"},
        {"request": ["when do you close"]},
        {"question": Question("and on sunday")},
        {"sharing": Sharing.TENANT},
    ],
)
@virtual
async def test_any_difference_that_could_change_the_reply_misses(change):
    async with open_cache() as cache:
        await take(cache, Model())
        assert (await take(cache, Model(), **change))[0].source is Source.COMPUTED
        assert (await take(cache, Model(), context(voice="other")))[0].source is Source.HIT


@virtual
async def test_a_shared_step_reaches_other_subjects_of_its_tenant_only():
    async with open_cache() as cache:
        callers = [context(), context(subject="other"), context(tenant="other")]
        steps = [(await take(cache, Model(), it, sharing=Sharing.TENANT))[0] for it in callers]
    assert [step.source for step in steps] == ["computed", "hit", "computed"]


@virtual
async def test_without_sharing_nothing_is_read_or_stored():
    async with open_cache() as cache:
        await take(cache, Model(), sharing=Sharing.NONE)
        assert await cache.stats() == {}
        await take(cache, Model())
        step, _ = await take(cache, Model(), sharing=Sharing.NONE)
    assert (step.source, step.lookup) == (Source.COMPUTED, None)


@virtual
async def test_a_shared_fill_survives_its_first_caller():
    model = Model()
    async with open_cache() as cache:
        first = asyncio.create_task(take(cache, model))
        await asyncio.sleep(0.15)
        second = asyncio.create_task(take(cache, model))
        await asyncio.sleep(0.01)
        first.cancel()
        step, items = await second
        assert (step.source, items) == (Source.JOINED, ["We open ", "at nine."])
        assert (await take(cache, model))[0].source is Source.HIT
    assert model.calls == 1


@virtual
async def test_a_fill_that_everyone_left_stops_and_stores_nothing():
    model = Model()
    async with open_cache() as cache:
        caller = asyncio.create_task(take(cache, model))
        await asyncio.sleep(0.15)
        caller.cancel()
        await asyncio.sleep(1)
        assert (model.finished, await cache.stats()) == (0, {})


@pytest.mark.parametrize(
    ("items", "error"),
    [(["We open"], ProviderError), (["We open", OSError()], OSError), ([7, Done()], ProviderError)],
)
@virtual
async def test_a_step_that_did_not_finish_fails_every_reader_and_is_not_stored(items, error):
    model = Model(*items)
    async with open_cache() as cache:
        ends = await asyncio.gather(take(cache, model), take(cache, model), return_exceptions=True)
        await cache.flush()
        assert [type(end) for end in ends] == [error, error]
        assert await cache.stats() == {}


@pytest.mark.parametrize(
    "items",
    [
        ["We open", Done(truncated=True)],
        [READ, Done(truncated=True)],
        ["Paying now.", WRITE, Done()],
        [READ, WRITE, Done()],
        [" ", Done()],
        [Done()],
    ],
)
@virtual
async def test_a_truncated_empty_or_writing_step_is_delivered_but_not_stored(items):
    async with open_cache() as cache:
        step, delivered = await take(cache, Model(*items))
        assert (delivered, step.truncated) == (items[:-1], items[-1].truncated)
        assert await cache.stats() == {}


@virtual
async def test_every_reuse_of_a_proposal_has_a_call_id_of_its_own():
    model = Model(READ, Done())
    async with open_cache() as cache:
        taken = await asyncio.gather(take(cache, model), take(cache, model))
        taken += [await take(cache, model), await take(cache, model)]
    assert [step.source for step, _ in taken] == ["computed", "joined", "hit", "hit"]
    calls = [items[0] for _, items in taken]
    assert {(call.name, call.arguments) for call in calls} == {(READ.name, READ.arguments)}
    assert len({call.id for call in calls} - {""}) == 4


@virtual
async def test_a_stored_proposal_is_not_replayed_once_its_tool_is_no_longer_a_read():
    async with open_cache() as cache:
        await take(cache, Model(READ, Done()))
        step, _ = await take(cache, Model(READ, Done()), reads=[])
    assert (step.source, step.lookup) == (Source.COMPUTED, Lookup.INCOMPATIBLE)


@virtual
async def test_a_step_that_may_write_is_not_shared_in_flight_but_its_text_is_stored():
    model = Model()
    async with open_cache() as cache:
        both = await asyncio.gather(*(take(cache, model, offers_writes=True) for _ in range(2)))
        assert [step.source for step, _ in both] == [Source.COMPUTED] * 2
        assert (await take(cache, model, offers_writes=True))[0].source is Source.HIT
    assert model.calls == 2


@virtual
async def test_a_call_that_joined_another_calls_own_model_carries_on_when_that_one_dies():
    async def dying():
        await asyncio.sleep(1)
        raise ConnectionError
        yield

    async with open_cache() as cache:
        both = (take(cache, model, per_call=True) for model in (dying, Model()))
        first, (second, items) = await asyncio.gather(*both, return_exceptions=True)
    assert isinstance(first, ConnectionError)
    assert (second.source, bool(items)) == (Source.COMPUTED, True)


@virtual
async def test_a_fill_that_a_purge_overtook_is_neither_joined_nor_stored():
    async with open_cache() as cache:
        early = asyncio.create_task(take(cache, Model("Old.", "", "", "", Done())))
        await asyncio.sleep(0.15)
        await cache.purge("acme")
        assert (await take(cache, Model("New.", Done())))[1] == ["New."]
        await early
        assert (await take(cache, Model()))[1] == ["New."]


@virtual
async def test_a_step_expires():
    async with open_cache(response_ttl=100) as cache:
        await take(cache, Model())
        await asyncio.sleep(75)
        assert (await take(cache, Model()))[0].source is Source.HIT
        await asyncio.sleep(25)
        assert (await take(cache, Model()))[0].source is Source.COMPUTED


@pytest.mark.parametrize(
    "mistake", [{"request": []}, {"request": {1j}}, {"revision": ""}, {"reads": "balance"}]
)
@virtual
async def test_a_mistake_is_refused_before_the_model_is_called(mistake):
    model = Model()
    async with open_cache() as cache:
        with pytest.raises(InputError):
            await take(cache, model, **mistake)
    assert model.calls == 0


@pytest.mark.parametrize("arguments", ['{"of":', "[]", '{"of":NaN}', "[" * 5000], ids=len)
@virtual
async def test_a_proposal_whose_arguments_are_no_json_object_is_not_stored(arguments):
    model = Model(ToolCall(name="balance", arguments=arguments), Done())
    async with open_cache() as cache:
        await take(cache, model)
        await take(cache, model)
    assert model.calls == 2


@virtual
async def test_a_whole_step_that_is_not_storable_is_acted_on_and_asked_for_again():
    model = Model(READ, Done(storable=False))
    async with open_cache() as cache:
        step, items = await take(cache, model)
        await take(cache, model)
    assert (items, step.truncated, model.calls) == ([READ], False, 2)


@virtual
async def test_a_replayed_proposal_keeps_its_signature_and_has_an_id_that_mistral_takes():
    model = Model(ToolCall(name="balance", arguments="", extra_content='{"a":1}'), Done())
    async with open_cache() as cache:
        await take(cache, model)
        step, (call,) = await take(cache, model)
    assert (step.source, call.extra_content) == (Source.HIT, '{"a":1}')
    assert len(call.id) == 9 and call.id.isalnum()
