"""The cause of a miss. Each `visit` opens a cache of its own, as each of LiveKit's calls does."""

import asyncio
import contextlib

import pytest

from tests.stores.support import RemoteStore, bare_store, read, real_cache, source, step
from tests.support import context, open_cache, speak, virtual
from voicecache import AudioFormat
from voicecache._responses.cache import Question
from voicecache._storage import kept
from voicecache.ports import Done, ToolCall
from voicecache.testing import FakeSynthesizer

TEXT = "Thank you for calling."


class Site:
    def __init__(self, latency=0.001, **settings):
        self.store, self.settings, self.events = RemoteStore(latency), settings, []

    @contextlib.asynccontextmanager
    async def visit(self):
        self.events.clear()
        async with open_cache(self.store, on_event=self.events.append, **self.settings) as cache:
            yield cache

    @property
    def misses(self):
        return [(it.cause, it.detail) for it in self.events if it.name == "miss"]

    async def say(self, text=TEXT, *, rate=8000, revision="1", sharing="subject", **who):
        async with self.visit() as cache:
            voice, format = FakeSynthesizer(revision=revision), AudioFormat(rate)
            await speak(cache, context(**who), voice, text, format=format, sharing=sharing)
        return self.misses

    async def ask(self, system="Be brief.", *, history=(), sharing="tenant", who=None, **fields):
        request = {"messages": [{"role": "system", "content": system}, *history]} | fields
        async with self.visit() as cache:
            question = Question("When do you open?")
            await step(cache, request=request, question=question, sharing=sharing, **who or {})
        return self.misses

    async def purge(self, **scope):
        async with self.visit() as cache:
            return await cache.purge("acme", **scope)

    def kinds(self):
        return [key.kind for key, _ in self.store._items() if key.kind != kept.SWITCH]


@virtual
async def test_speech_is_new_then_heard_by_one_and_by_two_and_then_a_hit():
    site = Site()
    assert [await site.say(subject=who) for who in "abcd"] == [
        [("new", "new text")],
        [("heard", "heard by 1 of 3 callers")],
        [("heard", "heard by 2 of 3 callers")],
        [],
    ]


@virtual
async def test_a_miss_matches_its_lookup_whose_outcome_is_as_it_was():
    await (site := Site()).say()
    lookup, miss = (
        next(it for it in site.events if it.name == name) for name in ("lookup", "miss")
    )
    assert (lookup.outcome, lookup.reason, lookup.tenant) == ("missing", "", "acme")
    assert (miss.outcome, miss.entry, miss.tenant) == ("missing", lookup.entry, "acme")


@pytest.mark.parametrize("sharing", ["tenant", "subject"])
@pytest.mark.parametrize(
    ("change", "cause", "detail"),
    [
        ({"voice": "bob"}, "voice", "the voice differs"),
        ({"voice_settings": {"speed": 1.1}}, "voice", "a voice setting differs"),
        ({"rate": 16000}, "rate", "the sample rate or encoding differs"),
        ({"locale": "en-GB"}, "locale", "the locale differs"),
        ({"revision": "2"}, "revision", "the provider's revision or setup differs"),
        ({"policy_revision": "p2"}, "revision", "the policy revision differs"),
        ({"voice": "bob", "locale": "de"}, "voice", "the voice differs, and the locale differs"),
    ],
)
@virtual
async def test_a_changed_part_of_the_key_is_named(sharing, change, cause, detail):
    await (site := Site()).say(sharing=sharing)
    assert await site.say(**change) == [(cause, detail)]


@virtual
async def test_a_phrase_that_was_shared_by_being_heard_explains_another_voice():
    site = Site()
    for who in "abc":
        await site.say(subject=who)
    assert await site.say(subject="d", voice="bob") == [("voice", "the voice differs")]
    assert (await site.say(subject="e", voice="bob"))[0][0] == "heard"


@pytest.mark.parametrize(
    "who",
    [{"subject": "other"}, {"tenant": "other"}, {"anonymous": True}],
    ids=lambda it: next(iter(it)),
)
@virtual
async def test_nothing_is_told_of_what_another_was_told_in_private(who):
    fresh, used = Site(share_after=0), Site(share_after=0)
    await used.say()
    await used.ask(sharing="subject")
    for site in (fresh, used):
        site.told = [
            await site.say(voice="bob", **who),
            await site.ask("Be kind.", sharing="subject", who=who),
        ]
    assert fresh.told == used.told
    assert [cause for [(cause, _)] in used.told] == ["new", "new"]


@virtual
async def test_nothing_is_told_of_what_another_tenant_shares_or_purges():
    await (site := Site()).say(sharing="tenant")
    assert await site.say(tenant="other", voice="bob") == [("new", "new text")]
    await site.purge()
    assert await site.say(tenant="other", locale="de", subject="b") == [("new", "new text")]


@virtual
async def test_an_entry_that_the_store_has_dropped_is_known_to_have_expired():
    await (site := Site(speech_ttl=3600)).say(sharing="tenant")
    await asyncio.sleep(4 * 3600)
    assert await site.say() == [("expired", "it expired 3 h ago")]
    await asyncio.sleep(3 * 86400)
    assert (await site.say())[0][0] == "new"


@virtual
async def test_a_greeting_that_is_in_use_for_a_month_still_explains_another_voice():
    await (site := Site()).say(sharing="tenant")
    for day in range(30):
        await asyncio.sleep(86400)
        if day == 28:  # as if evicted, or never made
            await site.store.delete([it for it, _ in site.store._items() if it.kind == kept.TRACE])
        assert await site.say(subject=str(day)) == []
    assert await site.say(voice="bob") == [("voice", "the voice differs")]
    await asyncio.sleep(8 * 86400)
    assert (await site.say())[0][0] == "expired"


@virtual
async def test_a_use_brings_back_no_trace_that_another_process_has_purged():
    await (site := Site()).say(sharing="tenant")
    async with site.visit() as cache:
        await source(cache, TEXT)
        await site.purge(text=TEXT)
    assert kept.TRACE not in site.kinds()


@virtual
async def test_a_pinned_phrase_that_is_not_yet_rendered_and_a_removed_one_are_named():
    await (site := Site()).say("Goodbye.", sharing="tenant")
    async with site.visit() as cache:
        await cache.phrases.pin("acme", TEXT)
        await cache.phrases.remove("acme", "Goodbye.")
    assert await site.say() == [("new", "pinned, but not yet rendered in this voice")]
    assert {it.kind for it in site.events if it.name == "miss"} == {"speech"}
    assert (await site.say("Goodbye."))[0][0] == "purged"


@virtual
async def test_an_entry_that_went_early_was_evicted():
    await (site := Site()).say()
    await site.store.delete([key for key, _ in site.store._items() if key.kind == "speech"])
    await asyncio.sleep(5)
    assert (await site.say())[0][0] == "evicted"


@pytest.mark.parametrize(
    ("scope", "detail", "others"),
    [
        ({}, "the tenant's entries were", ["purged", "purged"]),
        ({"subject": "caller-1"}, "the caller's entries were", ["purged", "new"]),
        ({"text": "thank you"}, "it was", ["new", "new"]),
    ],
)
@virtual
async def test_a_purge_deletes_the_trace_and_is_named_for_a_while(scope, detail, others):
    await (site := Site(share_after=0)).say()
    assert await site.purge(**scope) >= 1
    assert kept.TRACE not in site.kinds()
    await asyncio.sleep(120)
    assert await site.say() == [("purged", f"{detail} purged 2 min ago")]
    causes = [(await site.say("Goodbye.", subject=who))[0][0] for who in ("caller-1", "b")]
    assert causes == others
    await asyncio.sleep(86400)
    assert (await site.say("Something else."))[0][0] == "new"
    assert kept.PURGE_MARKS not in await site.store.usage()


@pytest.mark.parametrize("scope", [{"text": "calling"}, {"subject": "caller-1"}])
@virtual
async def test_a_purge_takes_traces_that_it_cannot_rule_out_and_spares_the_rest(scope):
    await (site := Site(speech_ttl=3600)).say(sharing="tenant")
    await asyncio.sleep(7200)  # only its trace is left
    await site.say("Goodbye.", sharing="tenant", subject="b")
    await site.purge(**scope)
    assert site.kinds().count(kept.TRACE) == 1
    assert (await site.say("Goodbye.", voice="bob", subject="c"))[0][0] == "voice"


@pytest.mark.parametrize("delay", [it / 2000 for it in range(12)])
@virtual
async def test_no_trace_lands_after_a_purge_that_raced_it(delay):
    site = Site()
    async with site.visit() as cache, open_cache(site.store) as other:
        asked = asyncio.create_task(step(cache, request={"messages": []}))
        while "response" not in site.kinds():  # noqa: ASYNC110
            await asyncio.sleep(0.0001)
        await asyncio.sleep(delay)
        await other.purge("acme")
        await asked
    assert kept.TRACE not in site.kinds()


@virtual
async def test_a_system_prompt_with_the_time_in_it_is_named_with_its_line():
    site = Site()
    asked = [await site.ask(f"Be brief.\nIt is 9:0{it}.\nBe kind.") for it in range(3)]
    assert asked == [
        [("new", "a new request")],
        [("request", "line 2 of the system prompt differs")],
        [("request", "line 2 of the system prompt keeps differing")],
    ]


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"history": [{"role": "assistant", "content": "Hello."}]}, "the history differs"),
        ({"tools": ["pay"]}, "the list of tools differs"),
        ({"temperature": 1}, "a model setting differs"),
        ({"system_instruction": "It is 9:00."}, "the system prompt differs"),
        ({"who": {"permissions": []}}, "the set of permissions differs"),
    ],
)
@virtual
async def test_the_part_of_a_request_that_differs_is_named(change, detail):
    await (site := Site()).ask()
    assert await site.ask(**change) == [("request", detail)]


@virtual
async def test_a_greeting_that_answers_no_question_is_compared_too():
    site = Site()
    for time in ("9:00", "9:01"):
        async with site.visit() as cache:
            await step(cache, request={"messages": [("system", f"It is {time}.", ())]})
    assert site.misses == [("request", "the system prompt differs")]


@pytest.mark.parametrize(
    ("items", "why"),
    [
        ([ToolCall(name="pay", arguments="{}"), Done()], "not declared as a read"),
        (["Half a", Done(truncated=True)], "cut short"),
    ],
)
@virtual
async def test_a_step_that_is_never_stored_says_why(items, why):
    async def produce():
        for item in items:
            yield item

    site = Site()
    for _ in range(2):
        async with site.visit() as cache:
            async with cache.responses.step(context(), produce, revision="1", request="hi") as it:
                _ = [item async for item in it]
            await cache.flush()
    [(cause, detail)] = site.misses
    assert cause == "not_stored" and why in detail


@virtual
async def test_a_read_names_the_write_or_the_purge_that_ended_it():
    async with (site := Site()).visit() as cache:
        await read(cache)
        await cache.tools.invalidate(context(), "balance")
        await read(cache)
        await cache.purge("acme", tool="balance")
        await read(cache)
        await read(cache, name="hours")
    assert [cause for cause, _ in site.misses] == ["new", "invalidated", "purged", "new"]


@virtual
async def test_sharing_that_is_off_and_a_store_that_is_down_are_named():
    await (site := Site()).say(sharing="tenant")
    async with site.visit() as cache:
        await cache.set_sharing(False)
        await source(cache, TEXT, subject="b")
        site.store.error = OSError()
        await source(cache, "Goodbye.")
    assert [cause for cause, _ in site.misses] == ["sharing_off", "unavailable"]


@pytest.mark.parametrize("slow", [0, 30])
@virtual
async def test_finding_causes_delays_no_caller_and_asks_nothing_on_a_hit(slow):
    async def waits(causes):
        site, now, found = Site(0.005, causes=causes), asyncio.get_running_loop().time, []
        get = site.store.get

        async def slow_for_marks(keys):
            await asyncio.sleep(slow * (keys[0].kind == kept.PURGE_MARKS))
            return await get(keys)

        site.store.get = slow_for_marks
        for _ in range(2):
            async with site.visit() as cache:
                site.store.log.clear()
                began, voice = now(), FakeSynthesizer()
                text = f"{TEXT} We open at nine. Goodbye."
                async with cache.speech.speak(
                    context(), voice, text, format=AudioFormat(8000)
                ) as it:
                    async for piece in it:
                        found += [round(now() - began, 6) async for _ in piece]
                await cache.flush()
        assert not {key.kind for _, key in site.store.log} & {kept.TRACE, kept.PURGE_MARKS}
        assert (kept.TRACE in site.kinds()) == causes
        return found

    assert await waits(True) == await waits(False)


@virtual
async def test_a_storm_is_looked_into_once_for_each_key_and_within_a_bound():
    async with (site := Site()).visit() as cache:
        callers = [{"subject": str(it), "sharing": "tenant"} for it in range(300)]
        await asyncio.gather(*(source(cache, tts=FakeSynthesizer(), **it) for it in callers))
        assert site.misses == [("new", "new text")] * 300
        assert site.store.count("get", kept.TRACE) == 2
        site.events.clear()
        await asyncio.gather(*(step(cache, request=[it]) for it in range(300)))
    causes = [cause for cause, _ in site.misses]
    assert (causes.count("new"), causes.count("unknown")) == (256, 44)


async def test_causes_are_found_and_purged_in_each_real_store(shared_url):
    events = []
    for who in ({"subject": "a"}, {"subject": "b"}, {"subject": "a", "voice": "bob"}):
        async with real_cache(shared_url, on_event=events.append) as cache:
            await source(cache, **who)
            await step(cache, request={"messages": [("system", str(who), ())]}, sharing="tenant")
    async with real_cache(shared_url, on_event=events.append) as cache:
        held = sum(it.entries for it in (await cache.stats()).values())
        assert await cache.purge("acme", text="hello", dry_run=True) < held
        await cache.purge("acme", text="hello")
        await source(cache)
        await cache.purge("acme")
    causes = [it.cause for it in events if it.name == "miss"]
    assert causes == ["new", "new", "heard", "request", "voice", "request", "purged"]
    async with bare_store(shared_url) as store:
        assert set(await store.usage()) == {kept.SWITCH, kept.PURGE_MARKS}
