import io

import numpy as np
import soundfile

from tests.support import context, speak
from voicecache.testing import FakeSynthesizer

GREETING = "Thanks for calling Nguyen Dental, how can I help? We are open until six."
DAY = 86400


def tone(seconds=1.0, rate=44100, level=0.3, hertz=440, format="WAV", channels=1, quiet=0.0):
    signal = level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    signal = np.pad(signal, round(quiet * rate))
    soundfile.write(file := io.BytesIO(), np.tile(signal, (channels, 1)).T, rate, format=format)
    return file.getvalue()


def pitch(audio, rate=8000):
    signal = np.frombuffer(audio, "<i2")
    return round(np.abs(np.fft.rfft(signal)).argmax() * rate / len(signal), -1)


def voice(**options):
    return FakeSynthesizer(**{"delay": 0} | options)


def sent(tts):
    return [request.text for request in tts.requests]


async def say(cache, tts, text, *, sharing="subject", **who):
    """Each piece's source and text."""
    pieces, _ = await speak(cache, context(**who), tts, text, sharing=sharing)
    return [(piece.source, piece.text) for piece in pieces]


async def audio(cache, tts, text, **who):
    return b"".join((await speak(cache, context(**who), tts, text))[1])


async def listed(cache, query="", tenant="acme", **options):
    return [it.text for it in (await cache.phrases.search(tenant, query, **options)).phrases]
