import asyncio

import pytest

from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import AudioFormat, InputError, Lookup, ProviderError, Sharing, Source
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Audio, Done, Word
from voicecache.testing import FakeSynthesizer, heard_words, virtual_clock

NAMES = ["Ann", "Bob", "Cy"]
with_and_without_word_times = pytest.mark.parametrize("word_times", [True, False])


async def sources(cache, caller, voice, text, **options):
    pieces, frames = await speak(cache, caller, voice, text, **options)
    assert heard_words(frames) == text
    return [(piece.text, piece.source) for piece in pieces]


async def source(cache, caller, text="Press one for sales.", **options):
    [piece], _ = await speak(cache, caller, FakeSynthesizer(), text, **options)
    return piece.source


@virtual
async def test_speech_is_shared_once_three_subjects_were_told_it():
    async with open_cache() as cache:
        seen = [await source(cache, context(subject=name)) for name in [*NAMES, "Di"]]
        assert seen == [Source.COMPUTED] * 3 + [Source.HIT]
        assert await source(cache, context(subject="Ed", anonymous=True)) is Source.HIT
        assert await source(cache, context(tenant="other")) is Source.COMPUTED


@virtual
async def test_the_rule_counts_people_and_not_calls():
    async with open_cache() as cache:
        seen = [await source(cache, context(subject=name)) for name in ["Ann", "Bob"] * 3 + ["Cy"]]
    assert seen == [Source.COMPUTED] * 2 + [Source.HIT] * 4 + [Source.COMPUTED]


@pytest.mark.parametrize(
    ("settings", "changes"),
    [({}, {"anonymous": True}), ({"share_after": 0}, {}), ({"sharing": False}, {})],
)
@virtual
async def test_some_callers_never_make_speech_shared(settings, changes):
    async with open_cache(**settings) as cache:
        seen = {await source(cache, context(subject=f"call-{n}", **changes)) for n in range(6)}
        assert seen == {await source(cache, context())} == {Source.COMPUTED}


@virtual
async def test_a_count_expires():
    async with open_cache(speech_ttl=100) as cache:
        for name in [*NAMES, "Di", "Ed"]:
            assert await source(cache, context(subject=name)) is Source.COMPUTED
            await asyncio.sleep(60)


@virtual
async def test_a_caller_who_cut_in_does_not_count():
    async with open_cache(share_after=1) as cache:
        text = "Press one for sales."
        async with cache.speech.speak(context(), FakeSynthesizer(), text, format=FORMAT) as said:
            async for _ in await anext(said):
                break
        await cache.flush()
        assert await source(cache, context(subject="Bob")) is Source.COMPUTED


@virtual
async def test_declared_sharing_needs_no_count_and_none_stores_nothing():
    async with open_cache() as cache:
        await source(cache, context(), sharing=Sharing.NONE)
        assert not await cache.stats()
        await source(cache, context(), sharing=Sharing.TENANT)
        assert await source(cache, context(subject="Bob")) is Source.HIT
        assert await source(cache, context(), sharing=Sharing.NONE) is Source.COMPUTED


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({}, {"voice": "bea"}),
        ({}, {"locale": "en-GB"}),
        ({}, {"policy_revision": "p2"}),
        ({}, {"subject": "Bob"}),
        ({}, {"tenant": "other"}),
        ({"voice_settings": {"speed": 1}}, {"voice_settings": {"speed": True}}),
    ],
)
@virtual
async def test_a_much_used_entry_is_no_hit_for_another_context(earlier, later):
    async with open_cache() as cache:
        for _ in range(3):
            await source(cache, context(**earlier))
        assert await source(cache, context(**later)) is Source.COMPUTED
        assert await source(cache, context(**earlier), format=AudioFormat(16000)) is Source.COMPUTED


@with_and_without_word_times
@virtual
async def test_a_shared_clause_holds_nothing_of_the_private_words_around_it(word_times):
    voice = FakeSynthesizer(word_times=word_times)
    async with open_cache() as cache:
        for name in NAMES:
            text = (
                f"Hello there and good morning {name}, your result is in, as we hear from {name}."
            )
            await sources(cache, context(subject=name), voice, text)
        [piece], frames = await speak(cache, context(), voice, "Your result is in,")
    assert (piece.source, heard_words(frames), len(frames)) == (
        Source.HIT,
        "your result is in,",
        20,
    )
    # Filling the cache costs no second rendering.
    assert " ".join(request.text for request in voice.requests).count("result") == 3
    assert len(voice.requests) == (3 if word_times else 5)


@virtual
async def test_neighbouring_misses_are_one_request_with_the_text_around_them():
    voice = FakeSynthesizer()
    async with open_cache() as cache:
        await sources(cache, context(), voice, "Sure, thank you.")
        text = "Sure, we open at nine, on Friday, thank you."
        assert await sources(cache, context(), voice, text) == [
            ("Sure,", Source.HIT),
            ("we open at nine, on Friday,", Source.COMPUTED),
            ("thank you.", Source.HIT),
        ]
        assert (voice.requests[-1].before, voice.requests[-1].after) == ("Sure,", "thank you.")
        assert await source(cache, context(), "on Friday,") is Source.HIT


@pytest.mark.parametrize("settings", [{"clauses": False}, {}])
@virtual
async def test_sentences_are_reused_whole_without_word_times(settings):
    voice, text = FakeSynthesizer(word_times=False), "Sure, at nine. Anything else?"
    async with open_cache(**settings) as cache:
        await sources(cache, context(), voice, text)
        again = await sources(cache, context(), voice, text)
    assert again == [("Sure, at nine.", Source.HIT), ("Anything else?", Source.HIT)]


@virtual
async def test_a_run_whose_word_times_show_no_boundary_is_reused_whole():
    class Merging(FakeSynthesizer):
        async def synthesize(self, request):
            yield Word(request.text, 0, 0.3)
            async for item in super().synthesize(request):
                if not isinstance(item, Word):
                    yield item

    voice, text = Merging(), "Sure, at nine."
    async with open_cache() as cache:
        callers = [context(subject=name) for name in ["Ann", *NAMES, "Di"]]
        seen = [await sources(cache, caller, voice, text) for caller in callers]
        assert [run[0][1] is Source.HIT for run in seen] == [False, True, False, False, True]
        assert await source(cache, context(), "Sure,") is Source.COMPUTED
        await cache.purge("acme", text=text)
        assert "speech" not in await cache.stats()


@virtual
async def test_a_stored_first_clause_plays_before_its_sentence_has_arrived():
    async def slowly():
        yield "Of course I can, we will be open"
        await asyncio.sleep(5)
        yield " at nine."

    now, voice = asyncio.get_running_loop().time, FakeSynthesizer()
    async with open_cache() as cache:
        await speak(cache, context(), voice, "Of course I can, thank you.")
        started = now()
        async with cache.speech.speak(context(), voice, slowly(), format=FORMAT) as utterance:
            times = [now() - started async for _ in utterance]
    assert times == pytest.approx([0.26, 5])


@pytest.mark.parametrize(("pause", "waited"), [(0.1, 0), (0.5, 0.02)])
@virtual
async def test_the_store_is_read_while_the_token_after_a_stop_is_awaited(pause, waited):
    class Slow(MemoryStore):
        async def get(self, keys):
            await asyncio.sleep(0.01)
            return await super().get(keys)

    async def text():
        yield "We open at nine."
        await asyncio.sleep(pause)
        ended.append(now())

    now, ended, events = asyncio.get_running_loop().time, [], []
    async with open_cache(
        Slow(clock=virtual_clock), on_event=events.append, head_start=True
    ) as cache:
        async with cache.speech.speak(context(), FakeSynthesizer(), text(), format=FORMAT) as said:
            await anext(said)
            assert now() - ended[0] == pytest.approx(waited)
    assert [it.kind for it in events if it.name == "lookup"] == ["speech", *["opening"] * 2]


@virtual
async def test_a_much_used_text_is_synthesized_again_once_it_has_expired():
    async with open_cache(speech_ttl=100) as cache:
        seen = [await source(cache, context()) for _ in range(3)]
        await asyncio.sleep(100)
        seen += [await source(cache, context()) for _ in range(2)]
        await cache.purge("acme")
        assert not cache.speech._recent
    assert seen == [Source.COMPUTED, Source.HIT, Source.HIT, Source.COMPUTED, Source.HIT]


@virtual
async def test_a_hit_waits_its_turn_behind_a_slow_miss():
    async with open_cache() as cache:
        await source(cache, context(), "Two.")
        spoken = await sources(cache, context(), FakeSynthesizer(delay=3), "One. Two. Three.")
    assert [source for _, source in spoken] == [Source.COMPUTED, Source.HIT, Source.COMPUTED]


@virtual
async def test_only_a_few_pieces_are_prepared_ahead():
    voice, text = FakeSynthesizer(), " ".join(f"Item {name}." for name in range(20))
    async with open_cache(look_ahead=2) as cache:
        async with cache.speech.speak(context(), voice, text, format=FORMAT) as utterance:
            await anext(utterance)
            await asyncio.sleep(10)
    assert len(voice.requests) == 3


@pytest.mark.parametrize(("sharing", "requests"), [(Sharing.TENANT, 1), (Sharing.SUBJECT, 50)])
@virtual
async def test_simultaneous_misses_share_one_request_within_their_scope(sharing, requests):
    voice, text = FakeSynthesizer(gap=0.05), "Hello there, and welcome."
    async with open_cache() as cache:
        callers = [context(subject=f"caller-{n}") for n in range(50)]
        await asyncio.gather(*(sources(cache, it, voice, text, sharing=sharing) for it in callers))
    assert len(voice.requests) == requests


@virtual
async def test_a_shared_request_outlives_the_caller_who_began_it():
    voice, text = FakeSynthesizer(gap=0.05), "Hello there and welcome."
    async with open_cache() as cache:
        first, second = (asyncio.create_task(sources(cache, context(), voice, text)) for _ in "ab")
        await asyncio.sleep(0.25)
        first.cancel()
        assert await second == [(text, Source.JOINED)]
        assert await source(cache, context(), text) is Source.HIT


@pytest.mark.parametrize(
    "ending",
    [[], [Done(truncated=True)], [ProviderError("down")], [Audio(b"\0", FORMAT), Done()], ["text"]],
    ids=["stops", "truncated", "raises", "half a sample", "wrong type"],
)
@virtual
async def test_nothing_is_stored_or_counted_from_a_rendering_that_did_not_finish(ending):
    class Broken(FakeSynthesizer):
        async def synthesize(self, request):
            whole = [item async for item in super().synthesize(request)]
            for item in whole[:-1] + ending:
                if isinstance(item, Exception):
                    raise item
                yield item

    async with open_cache(share_after=1, head_start=True) as cache:
        with pytest.raises(ProviderError):
            await speak(cache, context(), Broken(), "Here is your order, and goodbye.")
        await cache.flush()
        assert not await cache.stats()


@virtual
async def test_a_piece_says_what_the_store_found_and_can_be_read_once():
    async with open_cache() as cache:
        [miss], _ = await speak(cache, context(), FakeSynthesizer(), "Hello there.")
        [hit], _ = await speak(cache, context(), FakeSynthesizer(), "Hello there.")
    assert (miss.lookup, hit.lookup) == (Lookup.MISSING, Lookup.HIT)
    assert [(word.text, round(word.end, 3)) for word in hit.words] == [
        ("Hello", 0.1),
        ("there.", 0.2),
    ]
    with pytest.raises(ProviderError, match="read once"):
        await anext(aiter(hit))


@virtual
async def test_text_without_words_never_reaches_the_synthesizer():
    voice = FakeSynthesizer()
    async with open_cache() as cache:
        pieces, _ = await speak(cache, context(), voice, "Done.\n🙂")
    assert [piece.text for piece in pieces] == ["Done.", "🙂"]
    assert [request.text for request in voice.requests] == ["Done."]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": " "}, "must not be empty"),
        ({"text": b"Hi"}, "must be a string"),
        ({"text": "a" * 70_000}, "longer than"),
        ({"format": 8000}, "AudioFormat"),
        ({"sharing": "everyone"}, "sharing must be"),
        ({"before": None}, "before must be"),
        ({"context": "acme"}, "must be a Context"),
    ],
)
@virtual
async def test_misuse_is_refused_before_anything_is_read(changes, message):
    arguments = {"context": context(), "text": "Hi.", "format": FORMAT} | changes
    async with open_cache() as cache:
        with pytest.raises(InputError, match=message):
            cache.speech.speak(synthesizer=FakeSynthesizer(), **arguments)
