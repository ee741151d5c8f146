import asyncio
from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.speech.test_early_start import accustom, written
from tests.support import FORMAT, context, open_cache, speak
from voicecache import AudioFormat
from voicecache.ports import Audio, Done, Word
from voicecache.testing import FakeSynthesizer, heard_words, run_virtual

WORDS = st.sampled_from(["late", "here", "now,", "today.", "Ann", "hot,", "Your order is"])
TEXTS = st.lists(WORDS, min_size=1, max_size=8).map(lambda it: " ".join(["Your order is", *it]))
WAITS = st.sampled_from([0, 0.02, 0.11, 0.7])


def once(text):
    return [word for word, _ in groupby(text.split())]


@given(st.lists(st.tuples(st.sampled_from("abcd"), TEXTS, WAITS, WAITS, WAITS), max_size=6))
def test_every_word_is_heard_once_whatever_the_timing(turns):
    async def run():
        async with open_cache(head_start=True, share_after=2) as cache:
            await accustom(cache, voice := FakeSynthesizer(delay=0.1))
            for subject, text, writing, delay, gap in turns:
                voice.delay, voice.gap = delay, gap
                pieces, frames = await speak(
                    cache, context(subject=subject), voice, written(text, writing)
                )
                assert " ".join(piece.text for piece in pieces) == text
                # A clip that plays twice running reads as once, so repeats show in the length.
                assert once(heard_words(frames)) == once(text)
                assert len(frames) == 5 * len(text.split())

    run_virtual(run())


class Erratic:
    """Noise, with word times that need have nothing to do with it."""

    revision, word_times = "erratic", True

    def __init__(self, steps, seconds, level, delay):
        self.times, self.seconds, self.level, self.delay = np.cumsum(steps), seconds, level, delay

    async def synthesize(self, request):
        await asyncio.sleep(self.delay)
        for word, start, end in zip(
            request.text.split(), self.times[::2], self.times[1::2], strict=False
        ):
            yield Word(word, float(start), float(end))
        count = max(1, round(self.seconds * FORMAT.rate))
        noise = np.random.default_rng(0).uniform(-self.level, self.level, count)
        yield Audio(noise.astype("<i2").tobytes(), FORMAT)
        yield Done()


VOICES = st.builds(
    Erratic,
    st.lists(st.sampled_from([0, 0.001, 0.013, 0.1, 0.21, 0.9]), min_size=5, max_size=16),
    st.sampled_from([0, 0.004, 0.05, 0.6, 3, 3, 3]),
    st.sampled_from([0, 50, 32767]),
    WAITS,
)


@given(VOICES, VOICES, st.sampled_from([AudioFormat(8000, "mulaw"), AudioFormat(11025)]))
def test_no_word_times_break_a_join_or_a_seam(earlier, later, format):
    async def run():
        async with open_cache(head_start=True, share_after=1) as cache:
            await speak(cache, context(), earlier, "Your order is late, sorry.", format=format)
            for text in ["Your order is here, sorry.", "Your order is late, I see."]:
                caller = context(subject="other")
                pieces, frames = await speak(cache, caller, later, text, format=format)
                assert " ".join(piece.text for piece in pieces) == text
                assert frames
                assert all(frame and len(frame) % format.sample_bytes == 0 for frame in frames)
                for piece in pieces:
                    ends = [word.end for word in piece.words]
                    assert ends == sorted(ends)

    run_virtual(run())
