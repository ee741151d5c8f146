"""Clips and pins as lines and WAV files, and back. Everything here blocks."""

import io
import wave

import numpy as np

from voicecache._archive.container import Reader, Writer
from voicecache._archive.manifest import ClipLine, PinLine
from voicecache._model.errors import InputError
from voicecache._speech.audio import samples
from voicecache._speech.audio.clip import Clip, Mark
from voicecache._speech.library.catalog import Voice
from voicecache._speech.library.transfer import ClipRecord, PinRecord


def write_clip(archive: Writer, record: ClipRecord) -> None:
    voice, clip = record.voice, record.clip
    line = ClipLine(
        text=record.text,
        voice=voice.voice,
        locale=voice.locale,
        voice_settings=dict(voice.settings),
        policy_revision=voice.policy_revision,
        revision=voice.revision,
        rate=voice.rate,
        encoding=voice.format.encoding,
        pinned=record.pinned,
        uses=record.uses,
        last_used=record.last_used,
        rewritten=record.rewritten,
        words=[(it.offset, round(it.start, 6), round(it.end, 6)) for it in clip.marks],
        file=archive.file("clips", "wav", samples.to_wav(clip.audio, voice.format)),
    )
    archive.add(line)


def read_clip(archive: Reader, line: ClipLine) -> ClipRecord:
    format, data = line.format, archive.read(line.file)
    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, length, *_ = file.getparams()
            audio = file.readframes(length)
    except (wave.Error, EOFError, RuntimeError):
        raise InputError(f"{line.file.name} is not a WAV file") from None
    if (channels, width, rate) != (1, 2, format.rate) or not 0 < len(audio) == 2 * length:
        raise InputError(f"{line.file.name} is not whole 16-bit mono audio at {format.rate} Hz")
    clip = Clip(
        samples.encode(np.frombuffer(audio, np.int16), format),
        tuple(Mark(*word) for word in line.words),
    )
    voice = Voice(
        locale=line.locale,
        voice=line.voice,
        settings=tuple(sorted(line.voice_settings.items())),
        policy_revision=line.policy_revision,
        revision=line.revision,
        rate=line.rate,
        encoding=line.encoding,
    )
    return ClipRecord(
        line.text, voice, clip, line.pinned, line.uses, line.last_used, line.rewritten
    )


def write_pin(archive: Writer, pin: PinRecord) -> None:
    file = archive.file("recordings", "wav", pin.recording) if pin.recording else None
    archive.add(
        PinLine(text=pin.text, voice=pin.voice, locale=pin.locale, say=pin.say, recording=file)
    )


def read_pin(archive: Reader, line: PinLine) -> PinRecord:
    recording = archive.read(line.recording) if line.recording else None
    return PinRecord(line.text, line.voice, line.locale, line.say, recording)
