"""Strips a WAV header from a stream as it arrives. `soundfile` needs the whole file."""

import struct

from voicecache._model.errors import InputError, ProviderError
from voicecache.ports import AudioFormat

MAX_HEADER = 2**20
_PCM, _MULAW, _EXTENSIBLE = 1, 7, 0xFFFE
# A server that streams cannot know the length, and writes 0 or something near 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000


class WavStream:
    """Passes bare audio through. After a header, `format` is what the header said."""

    def __init__(self) -> None:
        self.format: AudioFormat | None = None
        self._head: bytearray | None = bytearray()
        self._next_chunk = 12
        self._remaining: int | None = None

    def feed(self, data: bytes) -> bytes:
        if self._head is not None:
            self._head += data
            data = self._after_header(self._head)
        if self._remaining is not None:
            data = data[: self._remaining]
            self._remaining -= len(data)
        return data

    def finish(self) -> bytes:
        head = bytes(self._head or b"")
        if self._remaining or head.startswith(b"RIFF"):
            raise ProviderError("the synthesizer's WAV stream was cut short")
        return head

    def _after_header(self, head: bytearray) -> bytes:
        if not (b"RIFF".startswith(head[:4]) and b"WAVE".startswith(head[8:12])):
            self._head = None
            return bytes(head)
        while (body := self._next_chunk + 8) <= len(head):
            name, size = struct.unpack_from("<4sI", head, self._next_chunk)
            if name == b"data":
                if self.format is None:
                    raise ProviderError("the synthesizer's WAV header names no format")
                self._head = None
                self._remaining = size if 0 < size < _UNKNOWN_LENGTH else None
                return bytes(head[body:])
            if body + size > MAX_HEADER:
                raise ProviderError(f"the synthesizer's WAV header is over {MAX_HEADER} bytes")
            if body + size > len(head):
                break
            if name == b"fmt ":
                self.format = _format(bytes(head[body : body + size]))
            self._next_chunk = body + size + size % 2
        return b""


def _format(chunk: bytes) -> AudioFormat:
    try:
        tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunk)
        if tag == _EXTENSIBLE:
            (tag,) = struct.unpack_from("<H", chunk, 24)
        if channels == 1 and (tag, bits) in ((_PCM, 16), (_MULAW, 8)):
            return AudioFormat(rate, "pcm16" if tag == _PCM else "mulaw")
    except (struct.error, InputError):
        pass
    raise ProviderError(
        "the synthesizer's WAV must be mono: 16-bit PCM at 8 to 48 kHz, or mu-law at 8 kHz"
    )
