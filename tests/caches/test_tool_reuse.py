"""When a stored tool result must not be reused, although its arguments look the same."""

import asyncio
from collections.abc import Iterable

import pytest
from pydantic import BaseModel

from tests.caches.test_tool_results import OTHER, Bank, FlakyStore
from tests.support import context, open_cache, virtual
from voicecache import InputError, Sharing, StoreError
from voicecache.testing import virtual_clock


@pytest.mark.parametrize(("sharing", "source"), [("subject", "computed"), ("tenant", "hit")])
@pytest.mark.parametrize("first", [True, False])
@virtual
async def test_a_private_result_does_not_cross_a_login_that_keeps_the_subject(
    first, sharing, source
):
    async with open_cache() as cache:
        await (bank := Bank()).read(cache, context(anonymous=first), sharing=sharing)
        assert (await bank.read(cache, context(anonymous=not first), sharing=sharing))[1] == source


@virtual
async def test_a_subjects_write_reaches_the_tenants_data_while_sharing_is_off():
    async with open_cache(sharing=False) as cache:
        await (bank := Bank()).read(cache, OTHER, sharing=Sharing.TENANT)
        await bank.pay(cache, scope=Sharing.SUBJECT)
        assert await bank.read(cache, OTHER, sharing=Sharing.TENANT) == (90, "computed")
        assert await bank.read(cache, OTHER, sharing=Sharing.TENANT) == (90, "hit")
        assert await bank.read(cache, sharing=Sharing.TENANT) == (90, "computed")


@pytest.mark.parametrize(("ttl", "left"), [(10, 5), (30, 15), (120, 30)])
@virtual
async def test_a_hit_always_leaves_time_for_the_reply(ttl, left):
    async def run():
        return 100

    async with open_cache() as cache:
        lookups = set()
        for _ in range(2 * ttl):
            result = await cache.tools.read(
                context(), run, name="balance", revision="1", arguments={}, ttl=ttl
            )
            assert result.expires - virtual_clock() > left
            lookups.add((result.lookup, result.source))
            await asyncio.sleep(1)
        assert lookups == {("missing", "computed"), ("hit", "hit"), ("expired", "computed")}


@virtual
async def test_arguments_of_two_types_with_the_same_fields_differ():
    class Savings(BaseModel):
        number: int

    class Loan(BaseModel):
        number: int

    async with open_cache() as cache:
        await (bank := Bank()).read(cache, arguments=Savings(number=1))
        assert await bank.read(cache, arguments=Loan(number=1)) == (100, "computed")


@virtual
async def test_an_iterator_among_the_arguments_is_refused_and_not_emptied():
    class Accounts(BaseModel):
        numbers: Iterable[int]

    async with open_cache() as cache:
        with pytest.raises(InputError, match="use a list"):
            await Bank().read(cache, arguments=Accounts(numbers=[1, 2]))


@virtual
async def test_the_order_of_names_is_ignored_and_the_order_inside_a_value_is_not():
    async with open_cache() as cache:
        await (bank := Bank()).read(cache, arguments={"limit": 1, "sort": {"a": 1, "b": 1}})
        for sort, source in [({"a": 1, "b": 1}, "hit"), ({"b": 1, "a": 1}, "computed")]:
            assert await bank.read(cache, arguments={"sort": sort, "limit": 1}) == (100, source)


@virtual
async def test_an_invalidation_that_the_store_refuses_says_so_and_is_still_made_up_for():
    store = FlakyStore(clock=virtual_clock)
    async with open_cache(store) as here, open_cache(store) as there:
        await (bank := Bank()).read(there)
        store.down = True
        with pytest.raises(StoreError):
            await here.tools.invalidate(context(), "balance")
        store.down = False
        await asyncio.sleep(5)
        assert await bank.read(there) == (100, "computed")
