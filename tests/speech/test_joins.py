import asyncio

import numpy as np
import pytest

from tests.speech.voices import Humming, decibels, longest_silence, signal
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import AudioFormat, Source
from voicecache._speech.audio import joins

FORMATS = [AudioFormat(8000, "mulaw"), AudioFormat(22050), AudioFormat(48000)]


async def joined(earlier, later, format=FORMAT, text="Thank you, it is all ready."):
    async with open_cache() as cache:
        await speak(cache, context(), earlier, "Thank you, see you soon.", format=format)
        pieces, frames = await speak(cache, context(), later, text, format=format)
    return pieces, signal(frames, format)


@pytest.mark.parametrize("format", FORMATS)
@virtual
async def test_a_join_with_too_short_a_pause_gets_a_natural_one(format):
    voice = Humming(pause=0.06, edge=0.01)
    pieces, sound = await joined(voice, voice, format)
    assert [piece.source for piece in pieces] == [Source.HIT, Source.COMPUTED]
    assert longest_silence(sound, format) == pytest.approx(joins.MIN_PAUSE, abs=0.025)


@virtual
async def test_a_long_silence_before_live_audio_is_trimmed_at_a_join():
    _, sound = await joined(Humming(), Humming(edge=0.7))
    assert longest_silence(sound, FORMAT) == pytest.approx(joins.MAX_PAUSE, abs=0.025)


@virtual
async def test_a_caller_who_had_to_wait_for_live_audio_hears_no_pause_on_top():
    _, sound = await joined(Humming(pause=0.06), Humming(edge=0.01, delay=2))
    assert longest_silence(sound, FORMAT) < 0.06


@pytest.mark.parametrize("edge", [0.01, 0.7])
@virtual
async def test_word_times_follow_the_pause(edge):
    async with open_cache() as cache:
        await speak(cache, context(), Humming(pause=0.06), "Thank you, see you soon.")
        text, voice = "Thank you, it is all ready.", Humming(edge=edge)
        async with cache.speech.speak(context(), voice, text, format=FORMAT) as utterance:
            async for piece in utterance:
                sound = signal([frame async for frame in piece], FORMAT)
    sounding = np.flatnonzero(abs(sound) > 100) / FORMAT.rate
    times = piece.words[0].start, piece.words[-1].end
    assert times == pytest.approx((sounding[0], sounding[-1]), abs=0.002)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("level", [3000, 12000])
@virtual
async def test_the_rest_of_a_sentence_is_as_loud_as_its_start(format, level):
    _, sound = await joined(Humming(), Humming(level=level), format)
    half = format.rate // 2
    assert decibels(sound[-half:]) == pytest.approx(decibels(sound[:half]), abs=0.5)


@virtual
async def test_a_stored_clause_is_matched_to_the_live_one_before_it_and_stays_as_it_was():
    async with open_cache() as cache:
        _, stored = await speak(cache, context(), Humming(), "see you soon.")
        _, frames = await speak(
            cache, context(), Humming(level=3000), "Thank you so much, see you soon."
        )
        _, again = await speak(cache, context(), Humming(), "see you soon.")
    sound = signal(frames, FORMAT)
    assert decibels(sound[-4000:]) == pytest.approx(decibels(sound[:4000]), abs=0.5)
    assert again == stored


@virtual
async def test_a_new_sentence_is_left_as_it_was_rendered():
    async with open_cache() as cache:
        _, first = await speak(cache, context(), Humming(), "Thank you.")
        _, second = await speak(cache, context(), Humming(level=2000), "It is ready.")
        _, both = await speak(cache, context(), Humming(), "Thank you. It is ready.")
    assert both == first + second


@virtual
async def test_a_sentence_put_together_from_its_own_clauses_is_the_original():
    async with open_cache() as cache:
        _, live = await speak(cache, context(), Humming(), "Thank you, see you soon.")
        pieces, stored = await speak(cache, context(), Humming(), "Thank you, see you soon.")
    assert [piece.source for piece in pieces] == [Source.HIT, Source.HIT]
    assert b"".join(stored) == b"".join(live)


@virtual
async def test_measuring_a_slow_stream_never_lets_the_caller_run_dry():
    class Trickling(Humming):
        async def synthesize(self, request):
            async for item in super().synthesize(request):
                if hasattr(item, "data"):
                    for at in range(0, len(item.data), 1600):
                        yield type(item)(item.data[at : at + 1600], item.format)
                        await asyncio.sleep(0.1)
                else:
                    yield item

    now = asyncio.get_running_loop().time
    async with open_cache() as cache:
        await speak(cache, context(), Humming(), "Thank you, see you soon.")
        text, started, seconds = "Thank you, it is a b c d e f g h ready.", now(), 0
        async with cache.speech.speak(context(), Trickling(), text, format=FORMAT) as utterance:
            async for piece in utterance:
                async for frame in piece:
                    assert now() - started <= seconds
                    seconds += len(frame) / FORMAT.bytes_per_second
