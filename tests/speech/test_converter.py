import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.speech.sounds import PCM, PHONE, encoded, tone, wav
from voicecache import AudioFormat, ProviderError
from voicecache._speech.audio import samples
from voicecache._speech.audio.converter import Converter
from voicecache.ports import Audio


def convert(data, source=PCM, target=PCM, size=1001):
    converter = Converter(target)
    chunks = [
        converter.feed(Audio(data[at : at + size], source)) for at in range(0, len(data), size)
    ]
    assert all(len(chunk) % target.sample_bytes == 0 for chunk in chunks)
    return b"".join(chunks) + converter.finish()


@pytest.mark.parametrize("source", [PCM, PHONE, AudioFormat(22050), AudioFormat(48000)])
@pytest.mark.parametrize("target", [PCM, PHONE, AudioFormat(8000), AudioFormat(44100)])
def test_pitch_length_and_level_survive_conversion(source, target):
    heard = samples.decode(convert(tone(source), source, target), target).astype(float)
    assert len(heard) / target.rate == pytest.approx(0.25, abs=0.001)
    assert np.abs(np.fft.rfft(heard)).argmax() * target.rate / len(heard) == pytest.approx(
        440, abs=4
    )
    assert heard.std() == pytest.approx(8000 / 2**0.5, rel=0.03)


@given(st.integers(1, 200), st.integers(0, 500), st.sampled_from([None, 0, 2**32 - 1, 2 * 10**9]))
def test_a_header_of_any_length_is_stripped_however_it_is_chunked(size, padding, length):
    data = tone(PCM, 0.01)
    assert convert(wav(data, padding=padding, length=length), size=size) == data


@pytest.mark.parametrize("start", [b"{|}~}|{zyz{|", b"[\\^`bdgkoty~"])
def test_quiet_mu_law_that_reads_as_text_is_played(start):
    data = start + tone(PHONE)
    assert convert(data, PHONE, PHONE) == data


def test_the_header_overrides_the_declared_format_and_a_trailer_is_not_played():
    data = tone(AudioFormat(16000))
    assert convert(wav(data, rate=16000, trailer=b"LIST...."), target=AudioFormat(16000)) == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tone(PCM) + b"\0", "middle of a sample"),
        (wav(tone(PCM))[:-100], "cut short"),
        (wav(tone(PCM))[:30], "cut short"),
        (encoded(tone(PCM), "WAV", channels=6), "mono or stereo"),
        (wav(tone(PCM), rate=1), "192 kHz"),
        (wav(tone(PCM), length=4802), "more audio than its header says"),
        (wav(tone(PCM)) + wav(tone(PCM), rate=16000), "changed its audio format"),
        (b"\xff\xf1\x58\x40" + bytes(400), "cannot be decoded"),
        (b"\0\0\0\x20ftypM4A " + bytes(400), "cannot be decoded"),
        (b'{"error": "overloaded"} ', "text, not audio"),
        (b"<html><body>Bad gateway!", "text, not audio"),
        (tone(PCM) + b'{"error": "overloaded"}\n', "an error in place of audio"),
        (wav(b"", padding=2**21), "header is over"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_broken_audio_is_an_error(data, cause):
    with pytest.raises(ProviderError, match=cause):
        convert(data)


def test_silence_in_mu_law_is_ff():
    assert convert(bytes(320), AudioFormat(8000), PHONE) == b"\xff" * 160


@pytest.mark.parametrize("length", [None, 0xFFFFFFFF])
@pytest.mark.parametrize("size", [1, 7, 524, 5000])
def test_one_whole_wav_after_another_all_plays(length, size):
    data = tone(PCM, 0.01)
    assert convert(wav(data, length=length) * 3, size=size) == data * 3


@pytest.mark.parametrize(
    ("container", "subtype", "options", "streams"),
    [
        ("WAV", "FLOAT", {}, True),
        ("WAVEX", "PCM_24", {"channels": 2}, True),
        ("WAV", "ALAW", {}, True),
        ("WAV", "PCM_U8", {}, True),
        ("WAV", "IMA_ADPCM", {}, False),
        ("MP3", None, {}, False),
        ("FLAC", None, {"channels": 2}, False),
        ("OGG", "OPUS", {}, False),
    ],
)
@pytest.mark.parametrize("stated", [PCM, PHONE])
def test_a_file_is_played_true_whatever_was_stated(container, subtype, options, streams, stated):
    data = encoded(tone(PCM, 1), container, subtype, **options)
    heard = samples.signal(convert(data, stated), PCM)
    assert len(heard) / PCM.rate == pytest.approx(1, abs=0.03)
    assert np.abs(np.fft.rfft(heard, PCM.rate)).argmax() == 440
    assert heard.std() == pytest.approx(8000 / 2**0.5, rel=0.06)
    assert bool(Converter(PCM).feed(Audio(data[:1000], stated))) is streams


def test_quiet_mu_law_that_begins_like_an_mp3_is_still_played():
    data = b"\xff\xfb\x7a" + tone(PHONE)
    assert convert(data, PHONE, PHONE) == data
