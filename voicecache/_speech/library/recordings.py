"""A recording that replaces a phrase: read from any audio file, and fitted to each call."""

import io
import json
from typing import NamedTuple, Self

import numpy as np
import soundfile
import soxr

from voicecache._model.errors import InputError
from voicecache._speech.audio import joins, samples
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.limits import MAX_RECORDING_BYTES, MAX_RECORDING_SECONDS
from voicecache.ports import AudioFormat

#: The level of speech where the voice's own is not known: -20 dB of full scale.
USUAL_LEVEL = 3277.0
_PEAK = 32000.0
#: The quiet that is left before and after the speech, in seconds.
_LEAD, _TAIL = 0.1, 0.25
_BLOCK = 2**14


class StoredRecording(NamedTuple):
    #: Mono, 16-bit, and otherwise as it was given.
    wav: bytes
    #: The name, the revision and the level of each voice that the tenant had used by then.
    levels: list[tuple[str, str, float]]

    def to_bytes(self) -> bytes:
        return json.dumps(self.levels).encode() + b"\n" + self.wav

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        levels, _, wav = data.partition(b"\n")
        return cls(wav, json.loads(levels))

    def for_voice(self, voice: str, revision: str, format: AudioFormat) -> Clip:
        """In a call's format, as loud as its voice, and without dead air at either end."""
        read, rate = soundfile.read(io.BytesIO(self.wav), dtype="int16")
        quiet = joins.edges(read.tobytes(), AudioFormat(rate))
        start, end = max(0.0, quiet.leading - _LEAD), max(0.0, quiet.trailing - _TAIL)
        speech = read[round(start * rate) : len(read) - round(end * rate)].astype(np.float32)
        signal = soxr.resample(speech, rate, format.rate)
        level = level_of(samples.audio(signal, format), format) or quiet.level
        wanted = self._level(voice, revision)
        gain = min(wanted / level, _PEAK / max(1.0, float(np.abs(signal).max())))
        audio = samples.audio(signal * gain, format)
        return Clip(joins.faded(audio, format, start=True, end=True))

    def _level(self, voice: str, revision: str) -> float:
        nearest = sorted(self.levels, key=lambda it: (it[0] != voice, it[1] != revision))
        return nearest[0][2] if nearest else USUAL_LEVEL


def level_of(audio: bytes, format: AudioFormat) -> float:
    return joins.edges(audio, format).level


def checked_recording(file: object) -> bytes:
    """The audio of any file that `soundfile` reads, as a mono WAV file at 8 to 48 kHz."""
    if not isinstance(file, bytes | bytearray | memoryview):
        raise InputError(f"a recording must be a file's bytes, not {type(file).__name__}")
    if len(file) > MAX_RECORDING_BYTES:
        raise InputError(f"the recording is larger than {MAX_RECORDING_BYTES >> 20} MiB")
    try:
        signal, rate = _mono(bytes(file))
    except soundfile.SoundFileError:
        raise InputError(
            "the recording is damaged, or is not a kind of audio that can be read: "
            "save it as WAV, FLAC, MP3, Ogg or AIFF"
        ) from None
    format = AudioFormat(min(max(rate, 8000), 48000))
    signal = soxr.resample(signal, rate, format.rate) if rate != format.rate else signal
    audio = samples.audio(signal * (32768 / max(1.0, np.abs(signal).max(initial=0))), format)
    if not level_of(audio, format):
        raise InputError("the recording is silent")
    return samples.to_wav(audio, format)


def _mono(data: bytes) -> tuple[samples.Signal, int]:
    blocks, frames = [np.zeros(0, np.float32)], 0
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        if not (4000 <= file.samplerate <= 192_000 and file.channels <= 8):
            raise InputError("a recording must have 1 to 8 channels, at 4 to 192 kHz")
        # In blocks, since a compressed file's header need not tell its true length.
        while len(block := file.read(_BLOCK, "float32", always_2d=True)):
            if (frames := frames + len(block)) > MAX_RECORDING_SECONDS * file.samplerate:
                raise InputError(f"the recording is longer than {MAX_RECORDING_SECONDS} seconds")
            blocks.append(np.nan_to_num(block, posinf=0, neginf=0).mean(axis=1))
        return np.concatenate(blocks), file.samplerate
