"""What the semantic tier stores. None of it holds text: each record only points to an answer.

| Kind | Keyed by | Points to |
|---|---|---|
| form | a question's canonical form | the model's latest answer to a question of that form |
| alias | a question that was matched | the stored step or the approved answer that it matched |

A pointer is followed on every use, so it is worth nothing once its source is gone.
"""

import json
from dataclasses import astuple, dataclass
from typing import Any

from voicecache._fills.core import Core
from voicecache._model.keys import encode
from voicecache._responses import withdrawals
from voicecache._responses.cache import REPLY, Asked, StoredStep
from voicecache._storage.vault import Codec, Entry, Found
from voicecache.ports import Key


@dataclass(frozen=True, slots=True, repr=False)
class Pointer:
    #: The key of a stored step. None stands for an approved answer.
    source: Key | None
    #: The step's mark, or a digest of the approved answer.
    mark: str
    score: float
    revision: str

    @classmethod
    def from_bytes(cls, data: bytes) -> "Pointer":
        source, mark, score, revision = json.loads(data)
        return cls(source and Key(*source), mark, score, revision)


_ALIAS = Codec(lambda pointer: encode(astuple(pointer)), Pointer.from_bytes)
_FORM = Codec(_ALIAS.encode, _ALIAS.decode, keep=False)


class Aliases:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._vault = core.vault

    async def read(self, asked: Asked, revision: str) -> Found[Pointer]:
        return await self._read(self._alias_key(asked, revision), _ALIAS)

    async def promote(
        self, asked: Asked, pointer: Pointer, expires: float, seen: Found[Pointer]
    ) -> None:
        entry = Entry(pointer, self._core.clock(), expires)
        await self._vault.put(self._alias_key(asked, pointer.revision), _ALIAS, entry, seen.fence)

    async def by_form(self, asked: Asked, form: str, revision: str) -> Pointer | None:
        found = await self._read(self._form_key(asked, form, revision), _FORM)
        return found.entry.value if found.entry else None

    async def index(
        self, asked: Asked, form: str, revision: str, source: Entry[StoredStep]
    ) -> None:
        key = self._form_key(asked, form, revision)
        pointer = Pointer(asked.key, source.value.mark, 1.0, revision)
        fence = (await self._read(key, _FORM)).fence
        await self._vault.put(key, _FORM, Entry(pointer, source.created, source.expires), fence)

    async def follow(self, pointer: Pointer) -> Entry[StoredStep] | None:
        if pointer.source is None:
            return None
        entry = (await self._read(pointer.source, REPLY)).entry
        return entry if entry and entry.value.mark == pointer.mark else None

    async def _read(self, key: Key, codec: Codec[Any]) -> Found[Any]:
        return self._vault.peek(key) or (await self._vault.read([key], [codec]))[0]

    def _alias_key(self, asked: Asked, revision: str) -> Key:
        digest = self._core.keys.digest(("alias", asked.key, asked.dialogue_state, revision))
        return asked.key._replace(kind=withdrawals.ALIAS, digest=digest)

    def _form_key(self, asked: Asked, form: str, revision: str) -> Key:
        """Built as a response's key is, so that it has every part of that scope."""
        request = ("form", asked.setting, asked.dialogue_state)
        key = self._core.keys.response(
            asked.context, asked.sharing, revision=revision, request=request, question=form
        )
        return key._replace(kind="form")
