import asyncio
from dataclasses import replace

import numpy as np
import pytest

from tests.speech.voices import Humming, decibels, longest_silence, pitches, signal
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, AudioFormat, Outcome, ProviderError, Sharing, Source
from voicecache._speech.latencies import Latency
from voicecache._speech.text.opening import openings
from voicecache.ports import Word
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words

NAMES = ["Ann", "Bob", "Cy"]
NEW = "Your order is waiting at the second window."


async def warm(cache, voice, template="Your order is {} special.", /, format=FORMAT, **changes):
    for name in NAMES:
        caller = context(**{"subject": name} | changes)
        await speak(cache, caller, voice, template.format(name), format=format)


async def timed(cache, voice, text=NEW, **options):
    """The first piece, the wait for the first frame, the longest gap after it, and the frames."""
    now = asyncio.get_running_loop().time
    started, delay, runs_out, gap, frames, pieces = now(), None, 0, 0, [], []
    async with cache.speech.speak(context(), voice, text, format=FORMAT, **options) as utterance:
        async for piece in utterance:
            pieces.append(piece)
            async for frame in piece:
                if delay is None:
                    delay, runs_out = now() - started, now()
                gap = max(gap, now() - runs_out)
                runs_out = max(runs_out, now()) + len(frame) / FORMAT.bytes_per_second
                frames.append(frame)
    return pieces[0], delay, gap, frames


@pytest.mark.parametrize(
    ("clause", "lengths"),
    [
        ("Is that all?", [2]),
        ("Is that all then?", [2, 3]),
        ("a b c d e f", [2, 3, 5]),
        ("a b c d e f g h i j k", [2, 3, 5, 8]),
        ("Okay - your order is", [3, 4]),
        ("At 7 p.m. I", [2]),
        ("Your order is 🙂", [2]),
        ("Your <emphasis>order is ready</emphasis> now", []),
        ("Your order is [laughs] late", [2]),
    ],
)
def test_an_opening_is_plain_words_with_another_after_them(clause, lengths):
    assert openings(clause) == [" ".join(clause.split()[:length]) for length in lengths]


@virtual
async def test_a_new_sentence_starts_at_once_and_is_still_synthesized_whole():
    events, voice = [], FakeSynthesizer()
    async with open_cache(head_start=True, on_event=events.append) as cache:
        await warm(cache, voice)
        piece, delay, gap, frames = await timed(cache, voice)
    assert (piece.source, piece.text, delay, gap) == (Source.HEAD_START, NEW, 0, 0)
    assert heard_words(frames) == voice.requests[-1].text == NEW
    assert len(frames) == 5 * len(NEW.split())
    assert [it.outcome for it in events if it.name == "use"][-1] == Source.HEAD_START


@virtual
async def test_what_is_stored_after_a_head_start_is_the_live_rendering():
    async with open_cache(head_start=True) as cache:
        await warm(cache, voice := FakeSynthesizer())
        _, started = await speak(cache, context(), voice, NEW)
        [piece], stored = await speak(cache, context(), voice, NEW)
    assert piece.source is Source.HIT
    assert stored[0] != started[0]
    assert stored[15:] == started[15:]


@virtual
async def test_two_words_give_a_head_start_where_the_third_always_differs():
    async with open_cache(head_start=True) as cache:
        for at, thing in enumerate(["order", "parcel", "refund", "ticket"]):
            text = f"Thanks for {thing} number {at} today."
            voice = FakeSynthesizer(delay=0.1)
            async with cache.speech.speak(
                context(subject=f"s{at}"), voice, text, format=FORMAT
            ) as utterance:
                piece = await anext(utterance)
                frames = [frame async for frame in piece]
            await cache.flush()
            assert heard_words(frames[:10]).startswith("Thanks for")
            assert piece.source is (Source.HEAD_START if at == 3 else Source.COMPUTED)


@virtual
async def test_only_the_opening_is_shared_and_nothing_of_the_word_after_it():
    async with open_cache(head_start=True) as cache:
        await warm(cache, FakeSynthesizer())
        assert (await cache.stats())["opening"].entries == 2  # of two words and of three
        frames = []
        async with cache.speech.speak(
            context(), FakeSynthesizer(delay=20), NEW, format=FORMAT
        ) as utterance:
            piece = await anext(utterance)
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(10):
                    async for frame in piece:
                        frames.append(frame)
    assert (heard_words(frames), len(frames)) == ("Your order is", 15)


@pytest.mark.parametrize(
    ("settings", "changes", "word_times"),
    [
        ({"head_start": False}, {}, True),
        ({"share_after": 4}, {}, True),
        ({"share_after": 0}, {}, True),
        ({"sharing": False}, {}, True),
        ({}, {"subject": "caller-1"}, True),
        ({}, {"anonymous": True}, True),
        ({}, {"tenant": "other"}, True),
        ({}, {"voice": "bea"}, True),
        ({}, {"policy_revision": "p0"}, True),
        ({}, {}, False),
    ],
)
@virtual
async def test_there_is_no_head_start_without_all_of_its_conditions(settings, changes, word_times):
    async with open_cache(**{"head_start": True} | settings) as cache:
        await warm(cache, voice := FakeSynthesizer(word_times=word_times), **changes)
        piece, delay, _, _ = await timed(cache, voice)
    assert (piece.source, delay) == (Source.COMPUTED, pytest.approx(0.2))


@pytest.mark.parametrize("options", [{"sharing": Sharing.NONE}, {"before": "Hello."}])
@virtual
async def test_uncached_speech_and_the_middle_of_a_reply_get_no_head_start(options):
    async with open_cache(head_start=True) as cache:
        await warm(cache, voice := FakeSynthesizer())
        assert (await timed(cache, voice, **options))[0].source is Source.COMPUTED


@virtual
async def test_any_sentence_counts_but_only_the_first_of_a_reply_starts_early():
    async with open_cache(head_start=True) as cache:
        await warm(cache, voice := FakeSynthesizer(), "Hello {0}. Your order is {0} special.")
        pieces, _ = await speak(cache, context(anonymous=True), voice, f"{NEW} Your order is hot.")
    assert [piece.source for piece in pieces] == [Source.HEAD_START, Source.COMPUTED]


@virtual
async def test_an_opening_grows_while_its_words_stay_common():
    async with open_cache(head_start=True) as cache:
        voice = FakeSynthesizer()
        await warm(cache, voice, "Your order is waiting at {} corner.")
        await warm(cache, voice, "Your order is waiting at {} table.")
        _, _, _, frames = await timed(cache, FakeSynthesizer(revision="1"))
    assert heard_words(frames) == NEW
    assert b"\x026 the" in frames[25]  # the new voice's sixth word,
    assert b"\x025 at" not in frames[20]  # but not its fifth


@virtual
async def test_the_opening_is_held_back_just_enough_for_a_slow_synthesizer():
    async with open_cache(head_start=True) as cache:
        await warm(cache, voice := FakeSynthesizer(delay=1))
        piece, delay, gap, frames = await timed(cache, voice)
    assert (piece.source, gap, heard_words(frames)) == (Source.HEAD_START, 0, NEW)
    assert 0.7 <= delay <= 0.75


@virtual
async def test_live_audio_that_beats_the_hold_back_plays_without_a_seam():
    async with open_cache(head_start=True) as cache:
        await warm(cache, FakeSynthesizer(delay=1))
        piece, delay, _, frames = await timed(cache, FakeSynthesizer(delay=0.1))
    assert (piece.source, delay) == (Source.COMPUTED, pytest.approx(0.1))
    assert heard_words(frames) == " ".join(word.text for word in piece.words) == NEW


@virtual
async def test_late_live_audio_leaves_a_gap_but_loses_no_word():
    async with open_cache(head_start=True) as cache:
        await warm(cache, FakeSynthesizer())
        piece, delay, gap, frames = await timed(cache, FakeSynthesizer(delay=1))
    assert (delay, gap, heard_words(frames)) == (0, pytest.approx(0.7), NEW)
    assert [word.end for word in piece.words] == pytest.approx(np.arange(1, 9) / 10)


@pytest.mark.parametrize(("words", "again"), [(0, "Your order is "), (2, "is ")])
@virtual
async def test_live_word_times_that_stop_short_repeat_words_rather_than_drop_any(words, again):
    class Forgetful(FakeSynthesizer):
        async def synthesize(self, request):
            async for item in super().synthesize(request):
                late = isinstance(item, Word) and item.start > words / 10 - 0.05
                yield replace(item, text="other") if late else item

    async with open_cache(head_start=True) as cache:
        await warm(cache, FakeSynthesizer())
        heard = heard_words((await timed(cache, Forgetful(delay=1)))[3])
    assert heard == NEW.replace("waiting", again + "waiting")


@virtual
async def test_a_synthesizer_that_fails_behind_an_opening_fails_the_piece_and_stores_nothing():
    class Failing(FakeSynthesizer):
        async def synthesize(self, request):
            await asyncio.sleep(0.1)
            raise ProviderError("down")
            yield

    async with open_cache(head_start=True) as cache:
        await warm(cache, FakeSynthesizer())
        stored = await cache.stats()
        with pytest.raises(ProviderError, match="down"):
            await timed(cache, Failing())
        await cache.flush()
        assert await cache.stats() == stored


@virtual
async def test_leaving_during_the_hold_back_abandons_the_synthesis():
    events = []
    async with open_cache(head_start=True, on_event=events.append) as cache:
        await warm(cache, voice := FakeSynthesizer(delay=1))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(timed(cache, voice), 0.3)
        assert [it.outcome for it in events if it.name == "fill"][-1] == "abandoned"


@pytest.mark.parametrize("text", ["Your order is", "your order is waiting at Ann corner."])
@virtual
async def test_a_purge_by_text_removes_openings_of_every_length_and_their_counts(text):
    async with open_cache(head_start=True) as cache:
        voice = FakeSynthesizer()
        await warm(cache, voice, "Your order is waiting at {} corner.")
        await warm(cache, voice, "Your order is waiting at {} table.")
        await cache.purge("acme", text=text)
        assert "opening" not in await cache.stats()
        await speak(cache, context(subject="Di"), voice, "Your order is cold.")
        assert (await timed(cache, voice))[0].source is Source.COMPUTED


@virtual
async def test_an_erased_subject_no_longer_counts_toward_an_opening():
    async with open_cache(head_start=True, share_after=4) as cache:
        await warm(cache, voice := FakeSynthesizer())
        await cache.purge("acme", subject="Ann")
        await speak(cache, context(subject="Di"), voice, "Your order is cold.")
        assert "opening" not in await cache.stats()


@virtual
async def test_an_opening_rendered_across_a_purge_is_not_stored():
    async with open_cache(head_start=True, share_after=1) as cache:
        speaking = asyncio.create_task(speak(cache, context(), FakeSynthesizer(), NEW))
        await asyncio.sleep(0.1)
        await cache.purge("acme")
        await speaking
        assert not await cache.stats()


@pytest.mark.parametrize(("after", "words"), [(0.25, 2), (0.35, 3), (0.55, 5)])
@virtual
async def test_history_is_cut_at_the_right_word_on_either_side_of_the_seam(after, words):
    async with open_cache(head_start=True) as cache:
        await warm(cache, voice := FakeSynthesizer())
        agent = Agent(cache, responder=FakeResponder(str), synthesizer=voice, authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as conversation:
            turn = conversation.say(NEW)
            await asyncio.sleep(after)
            conversation.interrupt()
            result = await turn
    assert (result.outcome, result.first_audio) == (Outcome.INTERRUPTED, 0)
    assert result.played_text.split() == NEW.split()[:words]


@virtual
async def test_an_opening_expires_like_other_speech():
    async with open_cache(head_start=True, speech_ttl=100) as cache:
        await warm(cache, voice := FakeSynthesizer())
        assert (await timed(cache, voice))[0].expires <= cache._core.clock() + 100
        await asyncio.sleep(100)
        assert (await timed(cache, voice))[0].source is Source.COMPUTED


@pytest.mark.parametrize("format", [AudioFormat(8000, "mulaw"), AudioFormat(22050)])
@pytest.mark.parametrize(("pitch", "level"), [(220, 3000), (182, 11000)])
@virtual
async def test_the_live_voice_glides_in_from_the_pitch_and_level_of_the_opening(
    format, pitch, level
):
    async with open_cache(head_start=True) as cache:
        await warm(cache, Humming(), format=format)
        live = Humming(pitch=pitch, level=level)
        live.dips = slice(0)
        [piece], frames = await speak(cache, context(), live, NEW, format=format)
    sound = signal(frames, format)
    inner, step = sound[format.rate // 20 : -format.rate // 20], format.rate // 25
    contour = pitches(inner, format)
    levels = [decibels(inner[at : at + step]) for at in range(0, len(inner) - step, step)]
    assert contour[[0, -1]] == pytest.approx(12 * np.log2([200, pitch]), abs=0.2)
    assert abs(contour[6:] - contour[:-6]).max() < 0.8
    assert abs(np.diff(levels)).max() < 2
    assert longest_silence(sound, format) < 0.002
    assert " ".join(word.text for word in piece.words) == NEW
    assert piece.words[-1].end == pytest.approx(len(sound) / format.rate - 0.03, abs=0.002)


@virtual
async def test_the_expected_latency_follows_length_only_for_a_synthesizer_that_does():
    async with open_cache() as cache:
        streams, renders, unheard = (Latency(cache._core, None) for _ in range(3))
    for characters in range(20, 80):
        streams.record_voice("x" * characters, 0.3)
        renders.record_voice("x" * characters, 0.05 + characters / 200)
    assert streams.voice("x" * 200) == pytest.approx(0.3)
    assert renders.voice("x" * 200) == pytest.approx(1.05)
    assert renders.voice("7" * 25) == pytest.approx(1.05)
    assert unheard.voice("x" * 200) == 0


@virtual
async def test_a_few_stalls_do_not_hold_back_later_turns_and_a_slow_spell_does():
    async with open_cache() as cache:
        latency = Latency(cache._core, None)
    for seconds in [0.2] * 20 + [5, 5]:
        latency.record_voice("x" * 50, seconds)
    assert latency.voice("x" * 50) == 0.2
    for _ in range(4):
        latency.record_voice("x" * 50, 1)
    assert latency.voice("x" * 50) == 1
