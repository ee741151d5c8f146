"""Word times are a claim. Whatever a voice reports, nobody hears another caller's words."""

import asyncio
import struct

import numpy as np
import pytest

from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, Source
from voicecache._speech.audio import clip as clips
from voicecache._speech.audio import samples
from voicecache._speech.audio.aligner import Aligner
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.audio.cuts import Timing, cut, cut_each, cut_opening
from voicecache._speech.audio.unchecked import read_clip
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Word
from voicecache.testing import FakeSink, FakeSynthesizer, heard_words, virtual_clock

CODES = ["4821", "1937", "5560", "7204", "3318"]


def shifted(by):
    return lambda time: max(0.0, time + by)


#: From the true time to the reported one. The fake voice says a word in 0.1 s.
WARPS = {
    **{f"{by:+} s": shifted(by) for by in (-0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.6)},
    **{f"drift {by}": lambda time, by=by: time * by for by in (0.5, 0.75, 1.33, 2)},
    "collapse": lambda time: min(time, 0.3),
    "near collapse": lambda time: min(time, 0.3 + time / 100),
    "restart": lambda time: time if time < 0.35 else time - 0.3,
}


class Warped(FakeSynthesizer):
    """With `starts_only`, a word ends where the next begins, and the last where the audio ends."""

    def __init__(self, warp, starts_only=False, **options):
        super().__init__(**options)
        self.warp, self.starts_only = warp, starts_only

    async def synthesize(self, request):
        seconds = len(request.text.split()) / 10
        async for item in super().synthesize(request):
            if isinstance(item, Word):
                start, end = self.warp(item.start), self.warp(item.end)
                if self.starts_only and item.end > seconds - 0.01:
                    end = max(start, seconds)
                item = Word(item.text, start, end)
            yield item


@pytest.mark.parametrize("starts_only", [False, True])
@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize(
    ("told", "last"),
    [
        ("Your code is {}, thanks for calling.", "Goodbye, thanks for calling."),
        ("Thanks for waiting, {} is your code.", "Thanks for waiting, goodbye."),
        ("Your code is {} for today.", "Your code is late."),
    ],
)
@virtual
async def test_wrong_times_put_no_code_into_a_shared_clip(told, last, warp, starts_only):
    voice = Warped(WARPS[warp], starts_only)
    async with open_cache(head_start=True) as cache:
        for code in CODES:
            await speak(cache, context(subject=code), voice, told.format(code))
        again, _ = await speak(cache, context(subject=code), voice, told.format(code))
        voice.warp = shifted(0)
        _, frames = await speak(cache, context(subject="sixth"), voice, last)
    assert heard_words(frames) == last
    assert {piece.source for piece in again} == {Source.HIT}


@virtual
async def test_callers_whose_clause_could_not_be_cut_still_count():
    voice = Warped(WARPS["collapse"])
    async with open_cache() as cache:
        for code in CODES[:3]:
            voice.warp = shifted(0) if code == CODES[2] else voice.warp
            await speak(cache, context(subject=code), voice, f"Thanks for waiting, it is {code}.")
        pieces, _ = await speak(cache, context(), voice, "Thanks for waiting,")
    assert pieces[0].source is Source.HIT


@virtual
async def test_a_voice_whose_times_mostly_fail_is_not_cut_when_they_pass_in_a_new_process():
    store, voice = MemoryStore(clock=virtual_clock), Warped(WARPS["drift 1.33"], delay=0.1)

    async def call(subject, text):
        async with open_cache(store) as cache:
            return (await speak(cache, context(subject=subject), voice, text))[0][0].source

    async def shares(clause):
        for code in CODES[:3]:
            await call(code, f"{clause}, it is {code}.")
        return await call("another", f"{clause}, goodbye.") is not Source.COMPUTED

    for number in range(10):
        await call("earlier", f"Your number {number} is up, please come to desk {number}.")
    voice.warp = shifted(0)
    assert not await shares("Thanks for waiting")
    for number in range(10):
        await call("earlier", f"Our desk {number} is free, please take seat {number}.")
    assert await shares("Sorry about that")


@pytest.mark.parametrize("delay", [0.1, 2])
@pytest.mark.parametrize("warp", ["+0.05 s", "+0.1 s", "+0.2 s", "drift 2"])
@virtual
async def test_a_head_start_skips_no_word_by_late_times(warp, delay):
    text = "Your code is 4821 for the next ten minutes."
    async with open_cache(head_start=True, share_after=1) as cache:
        await speak(cache, context(), FakeSynthesizer(delay=0.1), "Your code is late.")
        [piece], frames = await speak(cache, context(), Warped(WARPS[warp], delay=delay), text)
    assert piece.source is Source.HEAD_START
    assert heard_words(frames) == f"Your code is {text}"


def sound(*stretches):
    """Seconds of sound and of quiet in turn."""
    levels = [np.full(round(it * 8000), 5000 * (n % 2 == 0)) for n, it in enumerate(stretches)]
    return samples.audio(np.concatenate(levels), FORMAT)


def timed(text, audio, *words):
    aligner = Aligner(text)
    return Clip(audio, tuple(mark for it in words for mark in aligner.place(Word(*it))))


def test_a_cut_finds_a_pause_that_the_voice_counted_as_part_of_a_word():
    clip = Clip(sound(0.5, 0.3, 0.5), (Mark(5, 0, 0.78), Mark(10, 0.8, 1.3)))
    first, second = cut(clip, "Sure, Ann.", ["Sure,", "Ann."], FORMAT)
    assert first.marks[0].end == pytest.approx(0.65, abs=0.01)
    assert second.marks[0][:3] == pytest.approx((4, 0.15, 0.65), abs=0.01)


@pytest.mark.parametrize(
    "stretches", [(1.5,), (0.5, 0.02, 0.38, 0.2, 0.4)], ids=["no pause", "a clearer one nearby"]
)
def test_nothing_is_cut_where_the_audio_does_not_pause(stretches):
    text, words = "Sure, Ann Lee.", [("Sure", 0, 0.5), ("Ann", 0.5, 1), ("Lee", 1, 1.5)]
    assert cut(timed(text, sound(0.5, 0.02, 0.98), *words), text, ["Sure,", "Ann Lee."], FORMAT)
    assert not cut(timed(text, sound(*stretches), *words), text, ["Sure,", "Ann Lee."], FORMAT)


def test_an_opening_ends_in_a_dip():
    text, words = "Hello Ann", [("Hello", 0, 0.5), ("Ann", 0.5, 1)]
    assert cut_opening(Timing(timed(text, sound(0.49, 0.02, 0.49), *words), text, FORMAT), "Hello")
    assert not cut_opening(Timing(timed(text, sound(1), *words), text, FORMAT), "Hello")


def test_a_doubtful_boundary_costs_only_the_clauses_beside_it():
    clauses = ["One.", "Two,", "six."]
    words = [(word, n / 2, n / 2 + 0.5) for n, word in enumerate(clauses)]
    clip = timed(text := " ".join(clauses), sound(0.4, 0.1, 1), *words)
    assert [it is not None for it in cut_each(Timing(clip, text, FORMAT), clauses)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "words",
    [["Sure, Ann", "Lee."], ["Sure,"], ["Sure,", "Bob", "Lee."], ["Sure,", "Ann"], []],
    ids=["merged", "stops at the cut", "wrong word", "stops early", "none"],
)
def test_nothing_is_cut_out_unless_the_words_spell_the_text(words):
    text, times = "Sure, Ann Lee.", [(word, n / 2, n / 2 + 0.5) for n, word in enumerate(words)]
    clip = timed(text, sound(0.45, 0.05, 0.45, 0.05, 0.5), *times)
    assert cut(clip, text, ["Sure,", "Ann Lee."], FORMAT) is None


@pytest.mark.parametrize("tag", ["<break/>", "[whispers]"])
@pytest.mark.parametrize("reported", [False, True])
def test_words_are_placed_whether_or_not_the_voice_reports_tags(tag, reported):
    words = ["Go", *[tag] * reported, "now."]
    clip = timed(text := f"Go {tag} now.", b"", *((it, n, n + 1) for n, it in enumerate(words)))
    assert clip.marks[-1] == Mark(len(text), len(words) - 1, len(words))


class Spelling(FakeSynthesizer):
    """Times the words that it says, and not those that were written."""

    def __init__(self, written, said):
        super().__init__()
        self.written, self.said = written, said

    def synthesize(self, request):
        text = request.text.replace(self.written, self.said)
        fields = {it: getattr(request, it) for it in ("locale", "voice", "format")}
        return super().synthesize(type(request)(text=text, **fields))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("$42", "forty two dollars"),
        ("$142", "one hundred and forty two dollars"),
        ("42 kg", "42 kilograms"),
        ("42%", "42 percent"),
        ("A7", "A seven"),
    ],
)
@virtual
async def test_history_ends_at_the_barge_in_when_a_value_is_timed_as_it_is_said(
    written, said, stored
):
    text = f"Your total is {written} and it ships on Monday from our main depot."
    voice, sink = Spelling(written, said), FakeSink()
    async with open_cache() as cache:
        if stored:
            await speak(cache, context(), voice, text)
        agent = Agent(cache, synthesizer=voice, authority=AllowAll())
        async with agent.conversation(context(), sink) as call:
            turn = call.say(text)
            words = text.replace(written, said).split().index("our")
            await asyncio.sleep(words / 10 + 0.03 + (0 if stored else voice.delay))
            call.interrupt()
            result = await turn
    assert len(voice.requests) == 1
    assert result.played_text == text.partition(" our")[0]


def as_first_released(clip):
    return struct.pack("<I", len(clip.marks)) + clip.to_bytes()[4:]


@pytest.mark.parametrize(
    ("text", "times", "served"),
    [
        ("Hello there.", [0, 0.5, 1], True),
        ("Hello there,", [], True),
        ("Hello there,", [0, 0.5, 1], False),
        ("hello there.", [0, 0.5, 1], False),
        ("Hello there.", [0, 0.3, 0.6], False),
        ("Hello there.", [0, 0, 0], False),
        ("", [0, 0.5, 1], False),
    ],
    ids=["sentence", "untimed", "clause", "last clause", "more speech", "collapsed", "opening"],
)
def test_a_clip_from_before_cuts_were_checked_is_served_only_if_whole(text, times, served):
    marks = tuple(map(Mark, (5, 12), times, times[1:]))
    clip = Clip(sound(0.45, 0.05, 0.5), marks)
    assert read_clip(text, FORMAT, clip.to_bytes()).audio == clip.audio
    if served:
        assert read_clip(text, FORMAT, as_first_released(clip)) == clip
    else:
        with pytest.raises(ValueError, match="nothing checked"):
            read_clip(text, FORMAT, as_first_released(clip))


@pytest.mark.parametrize("sharing", ["tenant", "subject"])
@virtual
async def test_a_clause_from_before_cuts_were_checked_is_served_if_it_was_warmed(
    sharing, monkeypatch
):
    store, voice = MemoryStore(clock=virtual_clock), FakeSynthesizer()
    text = "Thanks for calling, please hold."
    monkeypatch.setattr(clips, "_CHECKED", 0)
    async with open_cache(store, share_after=1) as cache:
        await speak(cache, context(), voice, text, sharing=sharing)
    monkeypatch.undo()
    async with open_cache(store) as cache:
        pieces, _ = await speak(cache, context(subject="another"), voice, text)
    assert {it.source for it in pieces} == {"hit" if sharing == "tenant" else "computed"}


@virtual
async def test_a_piece_that_has_begun_does_not_expire():
    voice, text = FakeSynthesizer(), "One two three four five six seven eight nine ten."
    async with open_cache(speech_ttl=5) as cache:
        await speak(cache, context(), voice, text)
        gate = cache.gate(context(), AllowAll())
        async with cache.speech.speak(context(), voice, text, format=FORMAT) as pieces:
            async for piece in pieces:
                async for _ in piece:
                    await gate.admit(expires=piece.expires)
                    await asyncio.sleep(1)
    assert piece.source is Source.HIT
