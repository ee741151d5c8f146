"""Tells what a speech server sent by its first bytes, since the stated format is only a claim.

Bare samples and WAV are passed on as they arrive. Anything else that `soundfile` reads is decoded
once all of it is there, and the rest is refused.
"""

import io
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import soundfile

from voicecache._model.errors import ProviderError
from voicecache.ports import AudioFormat

#: In bytes: a WAV's header or trailer, and a file that is not streamed.
MAX_HEADER, MAX_FILE = 2**20, 2**25
MAX_SECONDS = 900
#: A server that streams a WAV cannot know its length, and writes 0 or some gigabytes.
_UNKNOWN_LENGTH = 2**29
#: The bytes of a sample, by `soundfile`'s name for its encoding.
_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}

_SIGNATURE, _MAX_ERROR = 12, 2048
_WAV = re.compile(rb"RIFF....WAVE", re.DOTALL)
_WAV_OR_ITS_START = re.compile(rb"R(?:IFF....WAVE|(?:I(?:F(?:F.{0,7})?)?)?\Z)", re.DOTALL)
_WAV_TRAILER = re.compile(rb"\0?(?:\Z|[A-Za-z][\w ]{3})")
_FILE = re.compile(
    rb"ID3[\2-\4]|OggS|fLaC|FORM|RIF[FX]|RF64|\.snd|caff|\x1aE\xdf\xa3|....ftyp", re.DOTALL
)
#: The header of an MP3 or AAC frame. PCM does not start so loudly, but these are quiet in mu-law.
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf1-\xf3\xf9-\xfb][\x10-\x7b\x80-\xeb]")
#: Quiet mu-law samples are the characters from "P" to "~", which include "[" and "{".
_TEXT = re.compile(rb"(?![P-~]+\Z)\s*(?:[{\[<]|data:|event:)[\s -~]*\Z")
_ERROR_AT_END = re.compile(rb'\{\s*"(?:error|detail)"\s*:[^\0-\x08]*\}\s*\Z')


class Layout(NamedTuple):
    rate: int
    subtype: str = "PCM_16"
    channels: int = 1

    @classmethod
    def of(cls, format: AudioFormat) -> "Layout":
        return cls(format.rate, "ULAW" if format.encoding == "mulaw" else "PCM_16")

    @property
    def frame_bytes(self) -> int:
        return _WIDTHS[self.subtype] * self.channels


class Container(Enum):
    BARE = auto()
    WAV = auto()
    OTHER = auto()


class Decoder:
    """Gives the samples in a stream as bytes of `layout`, which is set before the first of them."""

    def __init__(self, stated: AudioFormat) -> None:
        self.layout = Layout.of(stated)
        self.container: Container | None = None
        self._held = bytearray()
        self._latest = b""
        #: Whether a WAV header is to come next, and whether there has been one.
        self._before_header, self._had_header = True, False
        #: How much of what is held has been searched for the end of a header, and how often.
        self._searched = self._tries = 0
        #: Bytes that the WAV has still to give, if it says.
        self._remaining: int | None = None

    def feed(self, data: bytes) -> bytes:
        if self.container is Container.BARE:
            return self._bare(data)
        self._held += data
        if self.container is None and len(self._held) >= _SIGNATURE:
            self.container = _recognise(bytes(self._held[:_SIGNATURE]))
            if self.container is Container.BARE:
                return self._bare(self._take(len(self._held)))
        audio = b"".join(self._stream_wav()) if self.container is Container.WAV else b""
        limit = MAX_HEADER if self.container is Container.WAV else MAX_FILE
        if len(self._held) > limit:
            raise ProviderError(f"the synthesizer's file or WAV header is over {limit} bytes")
        return audio

    def finish(self) -> Iterator[bytes]:
        if self.container is Container.OTHER:
            yield from self._read_file()
        elif self.container is not Container.WAV:
            yield bytes(self._held)
        elif self._before_header or self._remaining:
            raise ProviderError("the synthesizer's WAV stream was cut short")
        elif self._remaining is None:
            yield bytes(self._held)
        else:
            self._skip_trailer(len(self._held))

    def _bare(self, audio: bytes) -> bytes:
        """A server that fails after its status has gone out can only put the error in the body."""
        self._latest = (self._latest + audio[-_MAX_ERROR:])[-_MAX_ERROR:]
        if b"}" in audio[-3:] and _ERROR_AT_END.search(self._latest):
            raise ProviderError("the synthesizer sent an error in place of audio")
        return audio

    def _stream_wav(self) -> Iterator[bytes]:
        """Some servers send one whole file after another."""
        while not self._before_header or self._read_header():
            if self._remaining is None:
                following = _WAV_OR_ITS_START.search(self._held)
                yield self._take(following.start() if following else len(self._held))
            elif self._remaining:
                audio = self._take(self._remaining)
                self._remaining -= len(audio)
                yield audio
            if not (following := _WAV.search(self._held)):
                return
            self._skip_trailer(following.start())
            self._before_header = True

    def _read_header(self) -> bool:
        """A header ends with "data" and a length. `soundfile` tells that from a tag's text."""
        held = self._held
        while 0 <= (at := held.find(b"data", self._searched)) <= len(held) - 8:
            self._searched, self._tries = at + 1, self._tries + 1
            if self._tries > 16:
                raise ProviderError("the synthesizer's WAV header cannot be read")
            if (layout := _layout_in(bytes(held[: at + 8]))) is None:
                continue
            if self._had_header and layout != self.layout:
                raise ProviderError("the synthesizer changed its audio format within one request")
            if layout.subtype not in _WIDTHS:
                self.container = Container.OTHER
                return False
            size = int.from_bytes(self._take(at + 8)[-4:], "little")
            self.layout, self._remaining = layout, size if 0 < size < _UNKNOWN_LENGTH else None
            self._before_header, self._had_header = False, True
            self._searched = self._tries = 0
            return True
        self._searched = max(self._searched, len(held) - 8)
        return False

    def _skip_trailer(self, size: int) -> None:
        if not _WAV_TRAILER.match(self._take(size)):
            raise ProviderError("the synthesizer's WAV holds more audio than its header says")

    def _read_file(self) -> Iterator[bytes]:
        try:
            with soundfile.SoundFile(io.BytesIO(self._held)) as file:
                self.layout, count = _usable(file)._replace(subtype="FLOAT"), 0
                while len(block := file.read(2**16, "float32")):
                    if (count := count + len(block)) > MAX_SECONDS * file.samplerate:
                        raise ProviderError(f"the synthesizer's audio is over {MAX_SECONDS} s")
                    yield block.astype("<f4").tobytes()
        except soundfile.SoundFileError as error:
            if self.layout.subtype != "ULAW" or not _FRAME.match(self._held):
                raise ProviderError("the synthesizer sent a file that cannot be decoded") from error
            yield bytes(self._held)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken


def _recognise(head: bytes) -> Container:
    if _TEXT.match(head):
        raise ProviderError("the synthesizer sent text, not audio")
    if _WAV.match(head):
        return Container.WAV
    return Container.OTHER if _FILE.match(head) or _FRAME.match(head) else Container.BARE


def _layout_in(header: bytes) -> Layout | None:
    source = io.BytesIO(header)
    try:
        with soundfile.SoundFile(source) as file:
            return _usable(file) if source.tell() == len(header) else None
    except soundfile.SoundFileError:
        return None


def _usable(file: soundfile.SoundFile) -> Layout:
    if not (4000 <= file.samplerate <= 192_000 and file.channels <= 2):
        raise ProviderError("the synthesizer's audio must be mono or stereo, at 4 to 192 kHz")
    return Layout(file.samplerate, file.subtype, file.channels)
