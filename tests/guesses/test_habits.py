"""The guesser in the store. Two caches on one store stand for two processes."""

import asyncio

import pytest

from tests.support import context, virtual
from voicecache import Settings, VoiceCache
from voicecache._guesses.guesser import Lesson
from voicecache._guesses.habits import BATCH_SECONDS, KIND
from voicecache._guesses.words import Wording
from voicecache._storage.memory import MemoryStore
from voicecache.testing import virtual_clock

LOCALE = context().locale


def process(store, events=None, **settings):
    return VoiceCache(
        store,
        secret="s" * 40,
        settings=Settings(ahead=1, **settings),
        clock=virtual_clock,
        on_event=None if events is None else events.append,
    )


def in_a_call(cache):
    habits = cache._habits("acme")
    habits.calls.add("call")
    return habits


async def learn(habits, text, *subjects):
    lesson = Lesson((), (), (text,), Wording(LOCALE, {}, {}))
    for subject in subjects:
        await habits.learn(context(subject=subject), await habits.recall(LOCALE), lesson)


async def hang_up(cache, habits):
    habits.leave("call")
    await cache.flush()


async def known(habits):
    guesser = habits.guesser(await habits.recall(LOCALE))
    return sorted(guesser.phrases) if guesser else None


@virtual
async def test_turns_are_saved_in_batches_and_when_the_last_call_ends():
    def saves():
        return sum(it.name == "store" and it.kind == KIND for it in events)

    events = []
    async with process(MemoryStore(clock=virtual_clock), events) as cache:
        await learn(habits := in_a_call(cache), "latte", *"abcdefgh")
        assert (saves(), await known(habits)) == (0, ["latte"])
        await asyncio.sleep(BATCH_SECONDS)
        await learn(habits, "mocha", *"abc")
        assert saves() == 1
        await hang_up(cache, habits)
        assert (saves(), await known(habits)) == (2, ["latte", "mocha"])


@virtual
async def test_two_processes_add_to_each_others_counts():
    store = MemoryStore(clock=virtual_clock)
    async with process(store) as one, process(store) as two:
        await learn(first := in_a_call(one), "latte", "ann", "bob")
        await learn(second := in_a_call(two), "latte", "cy")
        await hang_up(one, first)
        assert await known(first) == []
        await hang_up(two, second)
        assert await known(second) == ["latte"]


@pytest.mark.parametrize("purge", [{"subject": "bob"}, {"text": "latte"}, {}])
@pytest.mark.parametrize("saved", [True, False])
@virtual
async def test_a_purge_in_another_process_erases_what_is_stored_and_what_is_held(purge, saved):
    store = MemoryStore(clock=virtual_clock)
    async with process(store) as one, process(store) as two:
        await learn(habits := in_a_call(one), "latte", "ann", "bob", "cy")
        if saved:
            await hang_up(one, habits)
        assert await known(in_a_call(one)) == ["latte"]
        await two.purge("acme", **purge)
        assert await known(habits) == []
        await learn(habits, "mocha", "di")
        await hang_up(one, habits)
        assert await known(habits) == []


@virtual
async def test_a_subjects_purge_spares_what_others_said():
    async with process(MemoryStore(clock=virtual_clock)) as cache:
        await learn(habits := in_a_call(cache), "latte", "ann", "bob", "cy")
        await learn(habits, "mocha", "ann", "cy", "di", "bob")
        await hang_up(cache, habits)
        await cache.purge("acme", subject="bob")
        assert await known(habits) == ["mocha"]


@virtual
async def test_nothing_is_learned_or_guessed_while_sharing_is_off():
    async with process(MemoryStore(clock=virtual_clock)) as cache:
        await learn(habits := in_a_call(cache), "latte", *"abc")
        recalled = await habits.recall(LOCALE)
        await cache.set_sharing(False)
        await learn(habits, "mocha", *"abc")
        assert habits.guesser(recalled) is await known(habits) is None
        await cache.set_sharing(True)
        assert await known(habits) == ["latte"]
