"""Head starts on text that a model is still writing."""

import asyncio
import re

import pytest

from tests.speech.test_head_start import NEW, timed, warm
from tests.speech.voices import Humming, longest_silence, signal
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, Source
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words


async def written(text, gap=0.02):
    for word in re.findall(r"\s*\S+", text):
        yield word
        await asyncio.sleep(gap)


async def accustom(cache, voice, gap=0.02):
    """Share "Your order is", and show the cache how long text takes."""
    await warm(cache, voice)
    for number in range(3):
        text = written(f"Your order is number {number} in our line.", gap)
        pieces, _ = await speak(cache, context(anonymous=True), voice, text)
        assert pieces[0].source is Source.HEAD_START


def quick():
    return FakeSynthesizer(delay=0.1)


@virtual
async def test_an_opening_plays_as_soon_as_the_word_after_it_begins():
    events = []
    async with open_cache(head_start=True, on_event=events.append) as cache:
        await accustom(cache, voice := quick(), gap=0.025)
        events.clear()
        piece, delay, gap, frames = await timed(cache, voice, written(NEW))
    assert (piece.text, piece.source, gap) == ("Your order is", Source.HEAD_START, 0)
    assert delay == pytest.approx(0.06)
    assert heard_words(frames) == voice.requests[-1].text == NEW
    uses = [(it.outcome, it.amount) for it in events if it.name == "use"]
    assert uses == [(Source.HEAD_START, 0), (Source.COMPUTED, len(NEW))]


@virtual
async def test_an_opening_waits_for_as_much_of_a_slow_model_as_it_cannot_cover():
    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick(), gap=0.1)
        piece, delay, gap, _ = await timed(cache, voice, written(NEW, 0.1))
    assert (piece.text, delay, gap) == ("Your order is", pytest.approx(0.64), 0)


@virtual
async def test_an_opening_that_has_led_to_a_long_clause_is_held_back_for_one():
    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick(), gap=0.025)
        gaps = []
        for name in ("Ann", "Bob"):
            text = f"Your order is {'very ' * 20}late for {name}."
            gaps.append((await timed(cache, voice, written(text, 0.025)))[2])
    assert gaps[0] > 0.3
    assert gaps[1] == 0


@virtual
async def test_an_early_opening_hands_over_to_a_stored_sentence_without_synthesis():
    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick())
        await speak(cache, context(), voice, NEW)
        requests = len(voice.requests)
        pieces, frames = await speak(cache, context(), voice, written(NEW))
        [whole], _ = await speak(cache, context(), voice, written(NEW, 0))
    assert [piece.source for piece in pieces] == [Source.HEAD_START, Source.HIT]
    assert heard_words(frames) == " ".join(piece.text for piece in pieces) == NEW
    assert (whole.source, len(voice.requests)) == (Source.HIT, requests)


@virtual
async def test_a_model_that_stalls_behind_an_opening_leaves_a_gap_and_no_word_twice():
    async def stalling():
        async for word in written(NEW):
            await asyncio.sleep(2 if word == " window." else 0)
            yield word

    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick())
        _, _, gap, frames = await timed(cache, voice, stalling())
    assert gap > 1
    assert heard_words(frames) == NEW


@virtual
async def test_an_opening_that_is_purged_while_it_is_held_back_does_not_play():
    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := FakeSynthesizer(delay=0.1), gap=0.2)
        speaking = asyncio.create_task(timed(cache, voice, written(NEW, 0.2)))
        await asyncio.sleep(0.9)
        await cache.purge("acme")
        assert (await speaking)[0].source is Source.COMPUTED


@virtual
async def test_a_model_that_fails_behind_an_opening_fails_the_next_piece():
    async def failing():
        async for word in written("Your order is not at all"):
            yield word
        raise ConnectionError

    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick())
        async with cache.speech.speak(context(), voice, failing(), format=FORMAT) as utterance:
            assert heard_words([frame async for frame in await anext(utterance)]) == "Your order is"
            with pytest.raises(ConnectionError):
                await anext(utterance)


@virtual
async def test_the_two_pieces_share_out_the_words_and_the_audio_of_an_uneven_voice():
    async with open_cache(head_start=True) as cache:
        await accustom(cache, Humming())
        pieces, sounds = [], []
        voice, text = Humming(pitch=215), written(NEW)
        async with cache.speech.speak(context(), voice, text, format=FORMAT) as utterance:
            async for piece in utterance:
                pieces.append(piece)
                sounds.append(b"".join([frame async for frame in piece]))
    assert [" ".join(word.text for word in it.words) for it in pieces] == [it.text for it in pieces]
    ends = [len(sound) / FORMAT.bytes_per_second for sound in sounds]
    assert [it.words[-1].end for it in pieces] == pytest.approx(
        [ends[0], ends[1] - 0.03], abs=0.002
    )
    assert longest_silence(signal(sounds, FORMAT), FORMAT) < 0.002


@pytest.mark.parametrize("words", [0, 2, 3, 5])
@virtual
async def test_history_is_cut_at_the_right_word_in_either_piece(words):
    async with open_cache(head_start=True) as cache:
        await accustom(cache, voice := quick())
        responder = FakeResponder(lambda request: NEW, delay=0, gap=0.02)
        agent = Agent(cache, responder=responder, synthesizer=voice, authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as conversation:
            turn = conversation.ask("where is it")
            await asyncio.sleep(0.06 + words / 10 + 0.05)
            conversation.interrupt()
            result = await turn
    assert result.first_audio == pytest.approx(0.06)
    assert result.played_text.split() == NEW.split()[:words]
