"""Carries a caller's context from the signed webhook to the stream of the same call.

The stream's signature covers only its URL, which is the same for every call, so nothing in the
`start` message can be trusted by itself. The token is encrypted, names the call and soon expires.
"""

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
        return None if await self._was_spent_elsewhere(nonce) else Context(**fields)

    async def _was_spent_elsewhere(self, nonce: str) -> bool:
        """Ask the store, and mark the token there. A store that fails must not stop the call."""
        core = self._cache._core
        # Under no tenant's name, so that a purge cannot make a token good again.
        owner, digest = core.keys.digest(KIND)[:32], core.keys.digest((KIND, nonce))
        key = Key(owner, KIND, owner, digest[:32], digest)
        [found] = await core.vault.read([key], [_MARK])
        if found.entry is None:
            now = core.clock()
            core.background.start(
                core.vault.overwrite(key, _MARK, Entry(b"", now, now + REMEMBERED))
            )
        return found.entry is not None
