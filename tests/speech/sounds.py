"""Audio as speech servers send it."""

import io
import struct

import numpy as np
import soundfile

from voicecache import AudioFormat
from voicecache._speech.audio import samples

PCM, PHONE = AudioFormat(24000), AudioFormat(8000, "mulaw")


def tone(format, seconds=0.25):
    wave = 8000 * np.sin(2 * np.pi * 440 * np.arange(int(format.rate * seconds)) / format.rate)
    return samples.encode(wave.astype(np.int16), format)


def wav(data, *, rate=24000, channels=1, padding=0, length=None, trailer=b""):
    fmt = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, rate * 2, 2, 16)
    extra = struct.pack("<4sI", b"LIST", padding) + bytes(padding + padding % 2)
    head = struct.pack("<4sI", b"data", len(data) if length is None else length)
    return b"RIFF\xff\xff\xff\xffWAVE" + extra + fmt + head + data + trailer


def encoded(data, container, subtype=None, *, rate=24000, channels=1):
    file, mono = io.BytesIO(), np.frombuffer(data, "<i2") / 32768
    soundfile.write(file, np.column_stack([mono] * channels), rate, subtype, format=container)
    return file.getvalue()
