"""Listing shared speech, and how long it lasts."""

import asyncio
import io

import pytest
import soundfile

from tests.library.support import DAY, audio, listed, say, voice
from tests.stores.support import RemoteStore
from tests.support import FORMAT, open_cache, virtual
from voicecache import InputError
from voicecache._speech.library import search
from voicecache.testing import virtual_clock

HELLO = "Hello there."


@virtual
async def test_a_phrase_is_listed_once_it_is_shared_with_its_uses_and_audio():
    tts = voice()
    async with open_cache() as cache:
        for who in "ab":
            await say(cache, tts, f"{HELLO} Your code is {who}.", subject=who)
        assert await listed(cache) == []
        with pytest.raises(InputError, match="no such phrase"):
            await cache.phrases.wav("acme", HELLO)
        heard = [await audio(cache, tts, HELLO, subject=who) for who in "cde"]
        [it] = (await cache.phrases.search("acme")).phrases
        assert (it.text, it.voice, it.locale, it.format) == (HELLO, "ada", "en-US", FORMAT)
        assert (it.seconds, it.uses, it.saved_characters, it.pinned) == (0.2, 2, 24, False)
        assert it.last_used == pytest.approx(virtual_clock(), abs=1)
        played, rate = soundfile.read(
            io.BytesIO(await cache.phrases.wav("acme", it.id)), dtype="int16"
        )
        assert (played.tobytes(), rate) == (heard[-1], 8000)
        assert await listed(cache, tenant="other") == []
        with pytest.raises(InputError, match="no phrase with this id"):
            await cache.phrases.wav("other", it.id)


@virtual
async def test_search_filters_orders_and_pages():
    tts, uses = voice(), {"Our café opens at nine.": 3, "We’re closed.": 1, "A cafeteria.": 2}
    async with open_cache() as cache:
        for text, count in uses.items():
            for _ in range(count + 1):
                await say(cache, tts, text, sharing="tenant")
            await asyncio.sleep(5)
        await say(cache, tts, "Guten Tag.", sharing="tenant", locale="de", voice="uwe")
        await cache.phrases.pin("acme", "Pinned and unheard.")
        cafe, closed, cafeteria = uses
        rest = ["Guten Tag.", "Pinned and unheard."]
        assert await listed(cache) == [cafe, cafeteria, closed, *rest]
        assert await listed(cache, order="recent", limit=3) == [cafeteria, closed, cafe]
        assert await listed(cache, order="text", offset=1, limit=2) == ["Guten Tag.", cafe]
        assert await listed(cache, "CAFE") == [cafe, cafeteria]
        assert await listed(cache, "nine café") == [cafe]
        assert await listed(cache, "we're") == [closed]
        assert await listed(cache, voice="uwe") == await listed(cache, locale="DE") == rest
        assert await listed(cache, pinned=True) == rest[1:]
        assert (await cache.phrases.search("acme", pinned=False, limit=1)).total == 4


@virtual
async def test_every_page_is_its_part_of_the_whole_list(monkeypatch):
    monkeypatch.setattr(search, "_SLICE", 2)
    async with open_cache() as cache:
        for number in range(60):
            await say(cache, voice(), f"Press {number}.", sharing="tenant")
        await cache.phrases.pin("acme", *(f"Press {number} now." for number in range(9)))
        whole = await listed(cache, order="text", limit=100)
        assert whole == sorted(whole) and len(whole) == 69
        for offset in range(72):
            assert await listed(cache, order="text", offset=offset, limit=5) == whole[offset:][:5]


@virtual
async def test_the_counts_of_workers_add_up_and_outlast_an_outage():
    store, tts = RemoteStore(), voice()
    async with open_cache(store) as one, open_cache(store) as two, open_cache(store) as operator:
        await say(one, tts, HELLO, sharing="tenant")
        await asyncio.gather(*(say(it, tts, HELLO) for it in (one, two) * 3))
        store.error = OSError()
        await asyncio.sleep(40)
        store.error = None
        await asyncio.sleep(20)
        assert (await operator.phrases.search("acme")).phrases[0].uses == 6


@virtual
async def test_a_phrase_in_use_lasts_and_an_idle_one_expires():
    tts = voice()
    async with open_cache() as cache:
        await say(cache, tts, f"{HELLO} Goodbye.", sharing="tenant")
        await say(cache, tts, "Private.")
        for day in range(1, 31):
            await asyncio.sleep(DAY)
            assert await say(cache, tts, HELLO, subject=str(day)) == [("hit", HELLO)]
            if day <= 7:
                assert (await say(cache, tts, "Private."))[0][0] == "hit" or day == 7
        assert await listed(cache) == [HELLO]
        assert [it.text for it in tts.requests].count("Private.") == 2
        await asyncio.sleep(7 * DAY)
        assert await listed(cache) == []


@virtual
async def test_an_evicted_clip_leaves_the_list():
    tts = voice()
    async with open_cache(store_bytes=400_000, memory_bytes=0) as cache:
        for number in range(150):
            await say(cache, tts, f"Please press number {number}.", sharing="tenant")
            await asyncio.sleep(16)
        page = await cache.phrases.search("acme", limit=150)
        assert 10 < page.total == len(page.phrases) <= (await cache.stats())["speech"].entries
        for phrase in page.phrases:
            assert await cache.phrases.wav("acme", phrase.id)
