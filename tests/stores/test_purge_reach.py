"""What a purge by subject or by text reaches, and what it leaves."""

import asyncio

import pytest

from tests.stores.support import read, real_cache, source, step
from tests.support import FORMAT, context, speak
from voicecache import AllowAll
from voicecache._storage.memory import MemoryStore
from voicecache.caches import Question
from voicecache.ports import Done
from voicecache.testing import FakeSynthesizer


class BasicStore:
    """A user's own store, with no more than the `Store` protocol."""

    def __init__(self):
        store = MemoryStore()
        for name in ("get", "touch", "put", "purge", "usage", "aclose"):
            setattr(self, name, getattr(store, name))


@pytest.fixture
async def cache():
    async with real_cache("memory://") as cache:
        yield cache


async def is_shared(cache, text):
    return await source(cache, text, subject="visitor", anonymous=True) == "hit"


# By subject


async def test_a_shared_reply_goes_with_the_subject_who_caused_it(shared_url):
    async with real_cache(shared_url) as cache:
        await step(cache, "Sure, Ann Smith.", request="name", sharing="tenant", subject="ann")
        await step(cache, "Nine to five.", request="hours", sharing="tenant", subject="bob")
        await cache.purge("acme", subject="ann")
        asked = [
            await step(cache, "New.", request=it, sharing="tenant") for it in ("name", "hours")
        ]
        assert asked == [("computed", "New."), ("hit", "Nine to five.")]


async def test_the_speech_of_that_reply_goes_too_whoever_heard_it(cache):
    await step(cache, "Your name is Ann Smith.", sharing="tenant", subject="ann")
    for text in ("Your name is Ann Smith.", "Goodbye."):
        await source(cache, text, sharing="tenant", subject="bob")
    assert await cache.purge("acme", subject="ann", dry_run=True) == 2
    assert await cache.purge("acme", subject="ann") == 2
    assert not await is_shared(cache, "Your name is Ann Smith.")
    assert await is_shared(cache, "Goodbye.")


@pytest.mark.parametrize("erased", "abc")
async def test_a_clip_left_with_two_hearers_is_private_until_a_third(shared_url, erased):
    async with real_cache(shared_url) as cache:
        for who in "abc":
            await source(cache, "Rare.", subject=who)
        for who in "xyz":
            await source(cache, "Common.", subject=who)
        await cache.purge("acme", subject=erased)
        assert not await is_shared(cache, "Rare.") and await is_shared(cache, "Common.")
        await source(cache, "Rare.", subject="d")
        assert await is_shared(cache, "Rare.")


async def test_speech_is_shared_although_every_second_caller_is_purged(cache):
    for number in range(6):
        await source(cache, subject=f"caller-{number}")
        if number % 2:
            await cache.purge("acme", subject=f"caller-{number}")
    assert await is_shared(cache, "Hello.")


# By text


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ("Thank you Ms Nguyen for calling.", "NGUYEN"),
        ("That is Mr Nguyễn's order.", "nguyen"),
        ("It is spelled N-G-U-Y-E-N.", "Nguyen"),
        ("Hello Ann <emphasis>Smith</emphasis> there.", "Ann Smith"),
        ("Hello Mr O&apos;Neil.", "O'Neil"),
        ("Herr Strauß ist da.", "STRAUSS"),
        ("我们找到了王小明的订单。", "王小明"),
        ("Call 555-0100 now.", "5550100"),
    ],
)
async def test_words_are_found_inside_speech_replies_and_results(cache, stored, words):
    async def use(text):
        return [
            await source(cache, text),
            (await step(cache, text, request=text))[0],
            (await step(cache, question=Question(text)))[0],
            (await read(cache, {"note": f"to\n{text}"}, name=text)).source,
        ]

    await use(stored)
    await use("Goodbye.")
    await cache.purge("acme", text=words)
    assert await use(stored) == ["computed"] * 4
    assert await use("Goodbye.") == ["hit"] * 4


async def test_words_that_span_two_clauses_are_found_in_both(cache):
    clauses = ["We have Ann Smith,", "High Street in Leeds.", "Goodbye."]
    await source(cache, " ".join(clauses))
    await cache.purge("acme", text="Smith, High Street")
    assert [await source(cache, it) for it in clauses] == ["computed", "computed", "hit"]


async def test_letters_in_the_middle_of_a_word_are_not_that_word(cache):
    await source(cache, "We cannot plan it.")
    assert await cache.purge("acme", text="Ann") == 0


async def test_words_are_found_in_shared_clips_and_openings(shared_url):
    async with real_cache(shared_url, head_start=True, share_after=1) as cache:
        await source(cache, "Doctor Nguyen will see you on Monday.")
        assert "opening" in await cache.stats()
        await cache.purge("acme", text="nguyen")
        assert await cache.stats() == {}


async def test_a_copy_made_behind_the_scan_is_found_by_the_next():
    class Slow(MemoryStore):
        async def delete(self, keys):
            while behind:
                await behind.pop()
            await super().delete(keys)

    store = Slow()
    async with real_cache(store, share_after=0) as before:
        await source(before, "Hello Nguyen.")
    async with real_cache(store, share_after=1) as cache, real_cache(store) as operator:
        behind = [source(cache, "Hello Nguyen.")]
        await operator.purge("acme", text="Nguyen")
        assert await operator.stats() == {}


@pytest.mark.parametrize("scope", [{"subject": "ann"}, {"text": "smith"}])
async def test_a_store_that_cannot_be_scanned_loses_too_much_and_never_too_little(scope):
    async with real_cache(BasicStore()) as cache:
        await step(cache, "Sure, Ann Smith.", sharing="tenant", subject="ann")
        await source(cache, "Hello Ann Smith.", subject="ann")
        await source(cache, tenant="other")
        await cache.purge("acme", **scope)
        assert await cache.purge("acme", dry_run=True) == 0
        assert await source(cache, tenant="other") == "hit"


# A reply that is under way


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_nothing_more_of_a_reply_is_stored_after_a_purge(shared_url, elsewhere):
    async def produce():
        yield "Your code is 1234."
        yield Done()

    async def run():
        return "1234"

    async def rest(gate):
        async with cache.responses.step(
            who, produce, revision="1", request="next", gate=gate
        ) as found:
            assert [item async for item in found]
        await cache.tools.read(who, run, name="code", revision="1", arguments={}, ttl=60, gate=gate)
        await speak(cache, who, tts, "Your code is 1234. Keep it safe.", gate=gate)
        return set(await cache.stats()) - {"epoch"}

    who, tts = context(), FakeSynthesizer(delay=0)
    async with real_cache(shared_url) as cache, real_cache(shared_url) as operator:
        gate = cache.gate(who, AllowAll())
        await speak(cache, who, tts, "One moment.", gate=gate)
        await (operator if elsewhere else cache).purge("acme", subject=who.subject)
        assert await rest(gate) == set()
        assert await rest(cache.gate(who, AllowAll())) == {"audience", "response", "speech", "tool"}


async def test_an_utterance_without_a_gate_is_one_reply(shared_url):
    async def text():
        yield "One moment. Your"
        await asyncio.sleep(0)
        await operator.purge("acme", subject="caller-1")
        yield " code is 1234. Keep it safe."

    async with real_cache(shared_url) as cache, real_cache(shared_url) as operator:
        pieces, _ = await speak(cache, context(), FakeSynthesizer(delay=0), text(), format=FORMAT)
        assert len(pieces) == 3 and await cache.stats() == {}


# Anonymous callers


async def test_an_anonymous_callers_entries_belong_to_its_call(cache):
    async def use(**who):
        who = {"subject": "anonymous", "anonymous": True} | who
        return {
            await source(cache, "Your code is 1234.", **who),
            (await step(cache, **who))[0],
            (await read(cache, **who)).source,
        }

    assert await use() == await use() == await use(anonymous=False) == {"computed"}
    assert await use(call="one") == await use(call="two") == {"computed"}
    assert await use(call="one") == {"hit"}
    await cache.purge("acme", subject="anonymous")
    assert await use(call="one") == {"computed"}


async def test_a_context_is_one_call_and_a_changed_copy_is_another(cache):
    caller, tts = context(anonymous=True), FakeSynthesizer(delay=0)
    callers = [caller, caller, caller, caller.replace(permissions=[])]
    heard = [(await speak(cache, it, tts, "Hello."))[0][0].source for it in callers]
    assert heard == ["computed", "hit", "hit", "computed"]
