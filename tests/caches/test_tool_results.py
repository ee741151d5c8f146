import asyncio
import contextvars

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.support import context, open_cache, virtual
from voicecache import (
    AllowAll,
    InputError,
    LeasedAuthority,
    ProviderError,
    Refused,
    Sharing,
    Source,
    WriteOutcome,
    WriteRejected,
)
from voicecache._storage.memory import MemoryStore
from voicecache.testing import virtual_clock

OTHER = context(subject="caller-2")


class Bank:
    def __init__(self):
        self.balance, self.reads, self.keys = 100, 0, []

    async def _read(self):
        self.reads += 1
        seen = self.balance
        await asyncio.sleep(1)
        return {"balance": seen}

    async def read(self, cache, caller=None, **options):
        asked = {"name": "balance", "revision": "1", "arguments": {}, "ttl": 600} | options
        result = await cache.tools.read(caller or context(), self._read, **asked)
        await asyncio.sleep(0.001)
        return result.value["balance"], result.source

    def pay(self, cache, error=None, seconds=1, gate=None, **options):
        async def run(key):
            self.keys.append(key)
            self.balance -= 10
            await asyncio.sleep(seconds)
            if error:
                raise error
            return "paid"

        gate = gate or cache.gate(context(), AllowAll())
        return cache.tools.write(
            context(), run, name="pay", invalidates=["balance"], gate=gate, **options
        )


class FlakyStore(MemoryStore):
    down = False

    async def put(self, key, value, *, ttl, fence):
        if self.down:
            raise ConnectionError
        return await super().put(key, value, ttl=ttl, fence=fence)


async def allow(context, action):
    return True


@virtual
async def test_a_read_is_reused_until_its_ttl_or_a_new_revision():
    async with open_cache() as cache:
        bank = Bank()
        assert [await bank.read(cache) for _ in "ab"] == [(100, "computed"), (100, "hit")]
        assert await bank.read(cache, revision="2") == (100, "computed")
        assert await bank.read(cache, OTHER) == (100, "computed")
        await asyncio.sleep(600)
        assert await bank.read(cache) == (100, "computed")


@virtual
async def test_a_shorter_ttl_applies_to_what_is_already_stored():
    async with open_cache() as cache:
        await (bank := Bank()).read(cache)
        await asyncio.sleep(60)
        assert await bank.read(cache, ttl=30) == (100, "computed")


@virtual
async def test_a_thousand_identical_reads_make_one_call():
    async with open_cache() as cache:
        bank = Bank()
        results = await asyncio.gather(*(bank.read(cache) for _ in range(1000)))
        assert (bank.reads, results.count((100, Source.JOINED))) == (1, 999)


@virtual
async def test_a_shared_read_survives_the_revocation_of_the_caller_who_started_it():
    async with open_cache() as cache:
        bank, authority = Bank(), LeasedAuthority(allow)
        reads = [
            asyncio.create_task(
                bank.read(cache, it, sharing="tenant", gate=cache.gate(it, authority))
            )
            for it in (context(), OTHER)
        ]
        await asyncio.sleep(0.5)
        authority.revoke("acme", "caller-1")
        with pytest.raises(Refused, match="revoked"):
            await reads[0]
        assert (await reads[1], bank.reads) == ((100, "joined"), 1)


@pytest.mark.parametrize(("per_call", "seen"), [(False, "unset"), (True, "token")])
@virtual
async def test_a_fill_sees_the_callers_variables_only_if_it_is_the_callers_own(per_call, seen):
    credential = contextvars.ContextVar("credential", default="unset")
    credential.set("token")

    async def run():
        return credential.get()

    async with open_cache() as cache:
        asked = {"name": "who", "revision": "1", "arguments": {}, "ttl": 5, "per_call": per_call}
        assert (await cache.tools.read(context(), run, **asked)).value == seen


@virtual
async def test_arguments_that_pydantic_would_hide_are_still_keyed():
    class Login(BaseModel):
        pin: SecretStr
        account: int = Field(exclude=True)
        extras: dict[str, int] = {"a": 1, "b": 2}

    async with open_cache() as cache:
        bank = Bank()
        for pin, account in [("1", 1), ("2", 1), ("1", 2)]:
            assert await bank.read(cache, arguments=Login(pin=pin, account=account)) == (
                100,
                "computed",
            )
        same = Login(pin="1", account="1", extras={"a": 1, "b": 2})
        assert await bank.read(cache, arguments=same) == (100, "hit")


@virtual
async def test_changing_a_result_does_not_change_the_next_callers():
    async with open_cache() as cache:
        asked = {"name": "balance", "revision": "1", "arguments": {}, "ttl": 600}
        for _ in range(3):
            result = await cache.tools.read(context(), Bank()._read, **asked)
            assert result.value.pop("balance") == 100


@pytest.mark.parametrize("result", [object(), "x" * 2**20], ids=["not JSON", "too large"])
@virtual
async def test_a_result_that_cannot_be_stored_is_an_error(result):
    async def run():
        return result

    async with open_cache() as cache:
        with pytest.raises(ProviderError):
            await cache.tools.read(context(), run, name="x", revision="1", arguments={}, ttl=5)
        assert "tool" not in await cache.stats()


@pytest.mark.parametrize("option", [{"ttl": 0}, {"ttl": "5"}, {"sharing": "all"}, {"revision": ""}])
@virtual
async def test_a_wrong_option_is_named(option):
    async with open_cache() as cache:
        with pytest.raises(InputError, match=next(iter(option))):
            await Bank().read(cache, **option)


@pytest.mark.parametrize(
    ("error", "seconds", "outcome"),
    [
        (None, 1, WriteOutcome.APPLIED),
        (WriteRejected("no funds"), 1, WriteOutcome.REJECTED),
        (ConnectionError(), 1, WriteOutcome.INDETERMINATE),
        (None, 100, WriteOutcome.INDETERMINATE),
    ],
)
@virtual
async def test_a_write_invalidates_in_every_process_whatever_its_outcome(error, seconds, outcome):
    store = MemoryStore(clock=virtual_clock)
    async with open_cache(store) as here, open_cache(store) as there:
        await (bank := Bank()).read(there)
        result = await bank.pay(here, error, seconds)
        assert (result.outcome, [result.idempotency_key]) == (outcome, bank.keys)
        assert [await bank.read(it) for it in (there, here)] == [(90, "computed"), (90, "hit")]


@virtual
async def test_reads_bypass_the_cache_in_every_process_while_a_write_runs():
    store = MemoryStore(clock=virtual_clock)
    async with open_cache(store) as here, open_cache(store) as there:
        await (bank := Bank()).read(here)
        write = bank.pay(here, seconds=10)
        await asyncio.sleep(0.1)
        assert [await bank.read(it) for it in (here, there) * 2] == [(90, "computed")] * 4
        await write


@virtual
async def test_a_read_that_began_before_a_write_is_not_reused_after_it():
    async with open_cache() as cache:
        early = asyncio.create_task((bank := Bank()).read(cache))
        await asyncio.sleep(0.1)
        await bank.pay(cache, seconds=0.1)
        assert await bank.read(cache) == (90, "computed")
        assert (await early, await bank.read(cache)) == ((100, "computed"), (90, "hit"))


@pytest.mark.parametrize(("scope", "others"), [("tenant", "computed"), ("subject", "hit")])
@virtual
async def test_a_write_reaches_other_subjects_unless_its_scope_is_the_subject(scope, others):
    async with open_cache() as cache:
        bank = Bank()
        await bank.read(cache, OTHER)
        await bank.read(cache, OTHER, sharing=Sharing.TENANT)
        await bank.pay(cache, scope=scope)
        assert (await bank.read(cache, OTHER))[1] == others
        assert await bank.read(cache, OTHER, sharing=Sharing.TENANT) == (90, "computed")


@virtual
async def test_an_invalidation_that_the_store_missed_is_made_up_for():
    store = FlakyStore(clock=virtual_clock)
    async with open_cache(store) as here, open_cache(store) as there:
        await (bank := Bank()).read(here)
        store.down = True
        assert (await bank.pay(here)).outcome == WriteOutcome.APPLIED
        assert await bank.read(here) == (90, "computed")
        store.down = False
        await asyncio.sleep(5)
        assert [await bank.read(it) for it in (there, here)] == [(90, "computed"), (90, "hit")]


@virtual
async def test_a_change_made_elsewhere_can_be_declared():
    async with open_cache() as cache:
        await (bank := Bank()).read(cache, OTHER)
        await cache.tools.invalidate(context(), "balance")
        assert await bank.read(cache, OTHER) == (100, "computed")


@virtual
async def test_a_write_revoked_while_it_waits_for_the_store_never_runs():
    authority = LeasedAuthority(allow)

    class Revoking(MemoryStore):
        async def put(self, key, value, *, ttl, fence):
            authority.revoke("acme")
            return await super().put(key, value, ttl=ttl, fence=fence)

    async with open_cache(Revoking(clock=virtual_clock)) as cache:
        result = await (bank := Bank()).pay(cache, gate=cache.gate(context(), authority))
        assert (result.outcome, result.error.reason, bank.keys) == ("not_started", "revoked", [])
