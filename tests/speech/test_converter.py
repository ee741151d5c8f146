import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicecache import AudioFormat, ProviderError
from voicecache._speech.audio import samples
from voicecache._speech.audio.converter import Converter
from voicecache.ports import Audio

PCM, PHONE = AudioFormat(24000), AudioFormat(8000, "mulaw")


def tone(format, seconds=0.25):
    wave = 8000 * np.sin(2 * np.pi * 440 * np.arange(int(format.rate * seconds)) / format.rate)
    return samples.encode(wave.astype(np.int16), format)


def wav(data, *, rate=24000, channels=1, padding=0, length=None, trailer=b""):
    fmt = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, rate * 2, 2, 16)
    extra = struct.pack("<4sI", b"LIST", padding) + bytes(padding + padding % 2)
    head = struct.pack("<4sI", b"data", len(data) if length is None else length)
    return b"RIFF\xff\xff\xff\xffWAVE" + extra + fmt + head + data + trailer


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


@given(st.integers(1, 200), st.integers(0, 500), st.sampled_from([None, 0, 0xFFFFFFFF, 0x7FFFFFFF]))
def test_a_header_of_any_length_is_stripped_however_it_is_chunked(size, padding, length):
    data = tone(PCM, 0.01)
    assert convert(wav(data, padding=padding, length=length), size=size) == data


def test_the_header_overrides_the_declared_format_and_a_trailer_is_not_played():
    data = tone(AudioFormat(16000))
    assert convert(wav(data, rate=16000, trailer=b"LIST...."), target=AudioFormat(16000)) == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tone(PCM) + b"\0", "middle of a sample"),
        (wav(tone(PCM))[:-100], "cut short"),
        (wav(tone(PCM))[:30], "cut short"),
        (wav(tone(PCM), channels=2), "mono"),
        (wav(tone(PCM), rate=96000), "48 kHz"),
        (wav(b"", padding=2**21), "header is over"),
    ],
    ids=range(6),
)
def test_broken_audio_is_an_error(data, cause):
    with pytest.raises(ProviderError, match=cause):
        convert(data)


def test_silence_in_mu_law_is_ff():
    assert convert(bytes(320), AudioFormat(8000), PHONE) == b"\xff" * 160
