"""Carries a caller's context from the signed webhook to the stream of the same call.

The stream's signature covers only its URL, which is the same for every call, so nothing in the
`start` message can be trusted by itself. The token is encrypted, names the call and soon expires.
"""

import asyncio
import base64
import dataclasses
import hmac
import itertools
import json
import secrets
import time
from collections.abc import Mapping

from cryptography.fernet import Fernet, InvalidToken

from voicecache import Context, InputError, VoiceCache
from voicecache._storage.vault import Codec, Entry
from voicecache.ports import Key

LIFETIME = 60
#: Fernet also accepts a token up to a minute ahead of this machine's clock, and the store leaves
#: out the last tenth of an entry's life.
REMEMBERED = LIFETIME + 90
#: The longest that a call waits for each of two writes to the store, in seconds.
WRITE_WAIT = 0.25
KIND = "token"
_MARK: Codec[bytes] = Codec(bytes, bytes, keep=False)
#: Twilio keeps a custom parameter's name plus value under 500 characters.
PART = 480
MAX_PARTS = 16


class Tokens:
    def __init__(self, auth_token: str, cache: VoiceCache) -> None:
        self._cache = cache
        key = hmac.digest(auth_token.encode(), b"voicecache stream tokens", "sha256")
        self._fernet = Fernet(base64.urlsafe_b64encode(key))
        #: The tokens that this process has accepted, with when it may forget them, oldest first.
        self._spent: dict[str, float] = {}

    def issue(self, call_sid: str, context: Context) -> dict[str, str]:
        """The custom parameters that hold a new token."""
        fields = dataclasses.asdict(context) | {"permissions": sorted(context.permissions)}
        claim = json.dumps([call_sid, secrets.token_hex(8), fields], separators=(",", ":"))
        token = self._fernet.encrypt(claim.encode()).decode()
        if len(token) > PART * MAX_PARTS:
            raise InputError("this context is too large for a Twilio stream: keep it under 5 kB")
        starts = range(0, len(token), PART)
        return {f"voicecache{place}": token[at : at + PART] for place, at in enumerate(starts)}

    async def redeem(self, call_sid: str, parameters: Mapping[str, object]) -> Context | None:
        parts = (parameters.get(f"voicecache{place}") for place in range(MAX_PARTS))
        token = "".join(part for part in parts if isinstance(part, str))
        try:
            bound_to, nonce, fields = json.loads(self._fernet.decrypt(token.encode(), LIFETIME))
        except InvalidToken:
            return None
        now = time.monotonic()
        for old in list(itertools.takewhile(lambda each: self._spent[each] < now, self._spent)):
            del self._spent[old]
        if bound_to != call_sid or nonce in self._spent:
            return None
        self._spent[nonce] = now + REMEMBERED
        return Context(**fields) if await self._claim(nonce) else None

    async def _claim(self, nonce: str) -> bool:
        """Whether no other process has the token. A store that fails must not stop the call.

        A store has no compare-and-set, so this is Lamport's splitter: sign, look for the mark, set
        it, and look at who signed last. Of two that find no mark, both signed before either set it,
        so the one who signed first cannot then read its own name. At most one goes on.
        """
        core, me = self._cache._core, secrets.token_bytes(16)
        # Under no tenant's name, so that a purge cannot make a token good again.
        owner, digest = core.keys.digest(KIND)[:32], core.keys.digest((KIND, nonce))
        mark = Key(owner, KIND, owner, digest[:32], digest)
        signer = mark._replace(digest=core.keys.digest((KIND, nonce, "signer")))
        await self._write(signer, me)
        if await self._read(mark) is not None:
            return False
        await self._write(mark, b"")
        return await self._read(signer) in (me, None)

    async def _read(self, key: Key) -> bytes | None:
        [found] = await self._cache._core.vault.read_alone([key], [_MARK])
        return found.entry.value if found.entry else None

    async def _write(self, key: Key, value: bytes) -> None:
        core = self._cache._core
        now, vault = core.clock(), core.vault
        entry = Entry(value, now, now + REMEMBERED)
        writing = core.background.start(vault.overwrite(key, _MARK, entry))
        if not vault.store.is_open(key):
            await asyncio.wait([writing], timeout=WRITE_WAIT)
