import numpy as np
import pytest

from tests.speech.sounds import tone
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Source
from voicecache.ports import Audio, Done, Word

TEXT = "Your order ships on Monday morning."


class Playing:
    revision, word_times = "1", False

    def __init__(self, audio, *words):
        self.audio, self.words = audio, words

    async def synthesize(self, request):
        for item in (*self.words, Audio(self.audio, FORMAT), Done()):
            yield item


def speech(seconds):
    return tone(FORMAT, seconds) + bytes(1600)


async def is_stored(voice, text=TEXT, **settings):
    async with open_cache(share_after=1) as cache:
        _, frames = await speak(cache, context(voice_settings=settings), voice, text)
        [piece], _ = await speak(cache, context(voice_settings=settings), voice, text)
    assert b"".join(frames) == voice.audio
    return piece.source is Source.HIT


UNFIT = {
    "silent": Playing(bytes(32_000)),
    "faint noise": Playing(np.resize(np.int16([9, -9]), 16_000).tobytes()),
    "a quarter": Playing(speech(0.5)),
    "a quarter and silence": Playing(speech(0.5) + bytes(24_000)),
    "broken off": Playing(tone(FORMAT, 0.9)),
    "as far as its words": Playing(speech(1.4), Word("Your order ships on", 0, 1.4)),
    "a long silence": Playing(speech(1) + bytes(64_000) + speech(1)),
    "far too long": Playing(speech(20)),
}


@pytest.mark.parametrize("name", UNFIT)
@virtual
async def test_audio_that_cannot_be_its_text_is_spoken_and_not_stored(name):
    assert not await is_stored(UNFIT[name])


@pytest.mark.parametrize(
    ("text", "seconds", "settings"),
    [
        (TEXT, 2, {}),
        (TEXT, 0.5, {"speed": 4}),
        (TEXT, 14, {"length_scale": 4.0}),
        ("Hi.", 0.2, {}),
        ("XKQWZ", 3, {}),
        ("$7,777,777.77", 7, {}),
        ('Wait <break time="9s"/> now.', 10, {}),
        ("您的订单将于星期一早上发货。", 3, {}),
        ("คำสั่งซื้อของคุณจะจัดส่งในเช้าวันจันทร์", 3, {}),
        ("आपका ऑर्डर सोमवार सुबह भेजा जाएगा।", 2.5, {}),
    ],
)
@virtual
async def test_speech_in_any_script_and_at_any_set_speed_is_stored(text, seconds, settings):
    assert await is_stored(Playing(speech(seconds)), text, **settings)


@pytest.mark.parametrize("text", ["您的订单将于星期一早上发货。", "คำสั่งซื้อของคุณจะจัดส่งในเช้าวันจันทร์"])
@virtual
async def test_a_script_without_spaces_has_a_least_length_too(text):
    assert not await is_stored(Playing(speech(0.05)), text)


@virtual
async def test_a_synthesizer_may_state_its_speed():
    voice = Playing(speech(0.5))
    voice.speed = 4
    assert await is_stored(voice)
