import numpy as np
import pytest

from tests.support import context, speak
from voicecache import AudioFormat, InputError, ProviderError, Settings, Source, VoiceCache
from voicecache._speech.audio import joins, samples
from voicecache._speech.latencies import Latencies
from voicecache.ports import Audio, SpeechRequest, Word
from voicecache.providers import Piper
from voicecache.providers._piper import DEFAULT_VOICE
from voicecache.testing import check_synthesizer

FORMAT = AudioFormat(22050)
STEADY = {"noise_scale": 0.0, "noise_w_scale": 0.0}


async def rendered(piper, text, **changes):
    fields = {"locale": "en-US", "voice": DEFAULT_VOICE, "format": FORMAT, "settings": STEADY}
    items = [it async for it in piper.synthesize(SpeechRequest(text=text, **fields | changes))]
    audio = b"".join(item.data for item in items if isinstance(item, Audio))
    return audio, [item for item in items if isinstance(item, Word)]


def caller(subject):
    return context(subject=subject, voice=DEFAULT_VOICE, voice_settings=STEADY)


def hiss(audio):
    """Seconds of loud sound that is mostly above 4 kHz, as in an "s"."""
    sound = samples.signal(audio, FORMAT)
    windows = sound[: len(sound) // 220 * 220].reshape(-1, 220)
    crossings = np.count_nonzero(np.diff(np.sign(windows)), axis=1)
    return np.count_nonzero((crossings > 80) & (windows.std(axis=1) > 300)) / 100


async def test_piper_keeps_the_contract(piper):
    await check_synthesizer(piper, voice=DEFAULT_VOICE, locale="en-US")


@pytest.mark.parametrize(
    "text",
    ["It is in the bag, for a while.", "It has been sent at 7:30. Pay $12.50!", "A [[b]] c."],
)
async def test_each_written_word_has_its_own_time(piper, text):
    audio, words = await rendered(piper, text)
    assert [word.text for word in words] == text.split()
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert len(audio) / FORMAT.bytes_per_second - times[-1] == pytest.approx(0.15, abs=0.15)


@pytest.mark.parametrize("text", ["Are you Anna Simpson?", "Hello Anna, Sam will call."])
async def test_what_is_shared_holds_not_even_the_first_sound_of_the_next_word(piper, text):
    shared, _, _ = text.partition(" S")
    audio, _ = await rendered(piper, text)
    async with VoiceCache("memory://", settings=Settings(head_start=True, share_after=1)) as cache:
        await speak(cache, caller("first"), piper, text, format=FORMAT)
        pieces, _ = await speak(cache, caller("second"), piper, f"{shared} now?", format=FORMAT)
        clips = [
            cache._core.vault.peek(key).entry.value
            for key, _ in cache._core.vault._ready.items()
            if key.owner == "-"
        ]
    assert pieces[0].source in (Source.HEAD_START, Source.HIT)
    assert hiss(audio) >= 0.05
    assert [hiss(clip.audio) for clip in clips if clip.marks[-1].offset == len(shared)] == [0]


async def test_a_head_start_with_real_speech_is_as_long_as_the_sentence_and_keeps_its_words(piper):
    text = "Your order is in the blue bag."
    whole, _ = await rendered(piper, text)
    async with VoiceCache("memory://", settings=Settings(head_start=True, share_after=1)) as cache:
        await speak(cache, caller("first"), piper, "Your order is late.", format=FORMAT)
        cache.speech._latencies = Latencies()
        [piece], frames = await speak(cache, caller("second"), piper, text, format=FORMAT)
    audio = b"".join(frames)
    assert piece.source is Source.HEAD_START
    assert [word.text for word in piece.words] == text.split()
    assert abs(len(audio) - len(whole)) < 0.2 * FORMAT.bytes_per_second
    assert audio.endswith(whole[-FORMAT.bytes_per_second // 2 :])


async def test_characters_that_are_not_text_are_left_out(piper):
    _, words = await rendered(piper, "Hi \ud83d there\0 now.")
    assert words[-1].text == "now."


async def test_a_short_clause_is_not_made_louder_than_a_sentence(piper):
    short, _ = await rendered(piper, "Hm,")
    assert np.abs(samples.decode(short, FORMAT)).max() < 30_000
    assert joins.edges(short, FORMAT).speech > 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"voice": "ada"}, DEFAULT_VOICE), ({"settings": {"speed": 2}}, "length_scale")],
)
async def test_a_wrong_request_says_what_piper_takes(piper, changes, message):
    with pytest.raises(ProviderError, match=message):
        await rendered(piper, "Hello.", **changes)


async def test_a_voice_that_cannot_be_loaded_says_why(tmp_path):
    with pytest.raises(InputError, match="named like"):
        await Piper.load("ada")
    with pytest.raises(InputError, match=r"ada\.onnx: No such file"):
        await Piper.load("ada", folder=tmp_path)
    for name in ("ada.onnx", "ada.onnx.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not a Piper voice"):
        await Piper.load("ada", folder=tmp_path)
