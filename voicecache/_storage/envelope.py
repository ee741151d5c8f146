"""The stored form of an entry.

    "VC" | format (1 byte) | nonce (12) | AES-256-GCM of: created (8) | expires (8) | body

Format 2 has the length of the entry's origin (4) and that origin before the body. Numbers are
little-endian, and times are doubles in Unix seconds. The first three bytes and the entry's key are
authenticated too, so a value that was moved to another key does not open.
"""

import os
import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from voicecache._model.keys import derive
from voicecache._model.outcomes import Lookup
from voicecache.ports import Key

_MAGIC = b"VC"
_PLAIN, _WITH_ORIGIN = _MAGIC + b"\x01", _MAGIC + b"\x02"
_NONCE_START = len(_PLAIN)
_BODY_START = _NONCE_START + 12
#: So many bytes tell a sealed value from every other, as they hold its nonce.
STAMP = _BODY_START
_TIMES = struct.Struct("<dd")
_LENGTH = struct.Struct("<I")


class Contents(NamedTuple):
    body: memoryview
    created: float
    expires: float
    origin: memoryview | None


class Envelope:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(derive(secret, "values"))

    def seal(
        self, key: Key, body: bytes, created: float, expires: float, origin: bytes | None = None
    ) -> bytes:
        nonce, head = os.urandom(12), _PLAIN if origin is None else _WITH_ORIGIN
        before = b"" if origin is None else _LENGTH.pack(len(origin)) + origin
        plain = _TIMES.pack(created, expires) + before + body
        return head + nonce + self._cipher.encrypt(nonce, plain, _bound_to(head, key))

    def open(self, key: Key, sealed: bytes) -> Contents | Lookup:
        """What was sealed, or why it does not open."""
        if len(sealed) < _BODY_START or not sealed.startswith(_MAGIC):
            return Lookup.CORRUPT
        head, view = sealed[:_NONCE_START], memoryview(sealed)
        if head not in (_PLAIN, _WITH_ORIGIN):
            return Lookup.INCOMPATIBLE
        try:
            plain = self._cipher.decrypt(
                view[_NONCE_START:_BODY_START], view[_BODY_START:], _bound_to(head, key)
            )
        except InvalidTag:
            return Lookup.CORRUPT
        created, expires = _TIMES.unpack_from(plain)
        rest = memoryview(plain)[_TIMES.size :]
        if head == _PLAIN:
            return Contents(rest, created, expires, None)
        end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
        return Contents(rest[end:], created, expires, rest[_LENGTH.size : end])


def _bound_to(head: bytes, key: Key) -> bytes:
    return head + ":".join(key).encode()
