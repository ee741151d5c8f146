"""The stored form of an entry.

    "VC" | format (1 byte) | nonce (12) | AES-256-GCM of: created (8) | expires (8) | body

Times are little-endian doubles, in Unix seconds. The first three bytes and the entry's key are
authenticated too, so a value that was moved to another key does not open.
"""

import os
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from voicecache._model.keys import derive
from voicecache._model.outcomes import Lookup
from voicecache.ports import Key

_MAGIC = b"VC"
_HEAD = _MAGIC + b"\x01"
_BODY_START = len(_HEAD) + 12
_TIMES = struct.Struct("<dd")


class Envelope:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(derive(secret, "values"))

    def seal(self, key: Key, body: bytes, created: float, expires: float) -> bytes:
        nonce = os.urandom(12)
        plain = _TIMES.pack(created, expires) + body
        return _HEAD + nonce + self._cipher.encrypt(nonce, plain, _bound_to(key))

    def open(self, key: Key, sealed: bytes) -> tuple[memoryview, float, float] | Lookup:
        """The body with its times, or why there is none."""
        if len(sealed) < _BODY_START or not sealed.startswith(_MAGIC):
            return Lookup.CORRUPT
        if not sealed.startswith(_HEAD):
            return Lookup.INCOMPATIBLE
        view = memoryview(sealed)
        try:
            plain = self._cipher.decrypt(
                view[len(_HEAD) : _BODY_START], view[_BODY_START:], _bound_to(key)
            )
        except InvalidTag:
            return Lookup.CORRUPT
        created, expires = _TIMES.unpack_from(plain)
        return memoryview(plain)[_TIMES.size :], created, expires


def _bound_to(key: Key) -> bytes:
    return _HEAD + ":".join(key).encode()
