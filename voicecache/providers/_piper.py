"""Piper, a local speech engine (GPL-3.0), from the extra `local`."""

import asyncio
import hashlib
import importlib.metadata
import re
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio.to_thread

from voicecache._io.hub import fetch, silence_telemetry
from voicecache._model.errors import InputError, MissingExtraError, ProviderError
from voicecache.ports import Audio, AudioFormat, Done, SpeechRequest, Word
from voicecache.providers._piper_words import spoken_words, word_times

if TYPE_CHECKING:
    from piper import PiperVoice

DEFAULT_VOICE = "en_US-ljspeech-medium"
_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(\w+)")
_SETTINGS = ("length_scale", "noise_scale", "noise_w_scale", "speaker_id", "volume")


class Piper:
    """A synthesizer with word times. Make one with `await Piper.load(...)`.

    A context's `voice` names one of the loaded voices. Its `voice_settings` may hold
    `length_scale`, `noise_scale`, `noise_w_scale`, `speaker_id` and `volume`.
    """

    word_times = True

    def __init__(self, _voices: Mapping[str, "PiperVoice"], _revision: str) -> None:
        self.revision = _revision
        self._voices = _voices
        self._spoken = {name: _word_phonemizer(voice) for name, voice in _voices.items()}
        # One request at a time, in order: each one already keeps every core busy.
        self._thread = ThreadPoolExecutor(1, "voicecache-piper")

    @classmethod
    async def load(cls, *voices: str, folder: str | Path | None = None) -> Self:
        """Load voices such as "en_US-ljspeech-medium", the default.

        They come from Hugging Face, or from `NAME.onnx` and `NAME.onnx.json` in `folder`.
        """
        return cls(*await anyio.to_thread.run_sync(_load, voices or (DEFAULT_VOICE,), folder))

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        if request.voice not in self._voices:
            raise ProviderError(f"the voice must be one that is loaded: {', '.join(self._voices)}")
        if not set(request.settings) <= set(_SETTINGS):
            raise ProviderError(f"Piper's voice settings are {', '.join(_SETTINGS)}")
        loop = asyncio.get_running_loop()
        for item in await loop.run_in_executor(self._thread, self._render, request):
            yield item
        yield Done()

    def _render(self, request: SpeechRequest) -> list[Audio | Word]:
        from piper import SynthesisConfig

        voice = self._voices[request.voice]
        settings: dict[str, Any] = dict(request.settings)
        # Normalising each request to full scale would make joined pieces differ in loudness.
        config = SynthesisConfig(normalize_audio=False, **settings)
        chunks = list(voice.synthesize(_literal(request.text), config, include_alignments=True))
        audio = b"".join(chunk.audio_int16_bytes for chunk in chunks)
        words = word_times(request.text, chunks, self._spoken[request.voice])
        return [*words, Audio(audio, AudioFormat(voice.config.sample_rate))]


def _literal(text: str) -> str:
    """Piper reads double brackets as raw phonemes, and fails on a NUL or half a surrogate pair."""
    return re.sub(r"\[(?=\[)", "[ ", re.sub("[\0\ud800-\udfff]", " ", text))


def _word_phonemizer(voice: "PiperVoice") -> Callable[[str], list[str]]:
    @lru_cache(maxsize=8192)
    def spoken(word: str) -> list[str]:
        return [each for line in voice.phonemize(_literal(word)) for each in spoken_words(line)]

    return spoken


def _load(names: tuple[str, ...], folder: str | Path | None) -> tuple[dict[str, "PiperVoice"], str]:
    silence_telemetry()
    try:
        import huggingface_hub  # noqa: F401
        import onnx  # noqa: F401
        import onnxruntime
        from piper import PiperVoice
    except ImportError:
        raise MissingExtraError("Piper", "local") from None
    onnxruntime.disable_telemetry_events()
    voices, digest = {}, hashlib.sha256()
    for name in sorted(set(names)):
        model, config = _files(name, folder)
        try:
            digest.update(model.read_bytes() + config.read_bytes())
            voices[name] = PiperVoice.load(model, config, include_alignments=True)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None
        except Exception as error:
            raise InputError(f"{model} and its .json are not a Piper voice") from error
    return voices, f"piper-{importlib.metadata.version('piper-tts')}-{digest.hexdigest()[:16]}"


def _files(name: str, folder: str | Path | None) -> tuple[Path, Path]:
    if folder is not None:
        return Path(folder, f"{name}.onnx"), Path(folder, f"{name}.onnx.json")
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise InputError(f"a Piper voice is named like {DEFAULT_VOICE}")
    locale, language, speaker, quality = parts.groups()
    model = f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
    return fetch("rhasspy/piper-voices", model), fetch("rhasspy/piper-voices", f"{model}.json")
