"""Whether a voice's word times usually fit its audio.

A clock that drifts can pass the checks on one rendering by chance, but it fails them on most. So
nothing is cut by the times of a voice that has lately failed about two renderings in five. The
record is kept in the store, because a process may serve only one call.
"""

from voicecache._fills.core import Core
from voicecache._model.keys import encode
from voicecache._storage.vault import Codec, Fence
from voicecache.ports import Key

KIND = "timing"
#: What a rendering adds to the doubt in its voice.
FAILED, PASSED = 3, -2
#: The doubt at which cutting stops, and the most, so that a mended voice is soon trusted again.
DISTRUST, MAX_DOUBT = 12, 48
_MAX_VOICES = 4096
_DOUBT: Codec[int] = Codec(encode, int, keep=False)


def doubt_after(doubt: int, passed: bool) -> int:
    return min(max(doubt + (PASSED if passed else FAILED), 0), MAX_DOUBT)


class TrackRecords:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._doubts: dict[Key, int] = {}
        #: For each record that has been read, the fence under which it is written.
        self._fences: dict[Key, Fence] = {}

    def trusts(self, voice: Key) -> bool:
        return self._doubts.get(voice, 0) < DISTRUST

    async def add(self, voice: Key, passed: bool) -> None:
        if len(self._doubts) > _MAX_VOICES:
            self._doubts, self._fences = {}, {}
        if voice not in self._fences:
            [found] = await self._core.vault.read([voice], [_DOUBT])
            if found.entry is not None:
                self._doubts[voice] = max(found.entry.value, self._doubts.get(voice, 0))
            if found.fence is not None:
                self._fences[voice] = found.fence
        before = self._doubts.get(voice, 0)
        self._doubts[voice] = doubt = doubt_after(before, passed)
        if doubt != before:
            self._core.background.start(self._save(voice, doubt))

    async def _save(self, voice: Key, doubt: int) -> None:
        vault = self._core.vault
        entry = vault.entry(voice, doubt, self._core.settings.speech_ttl)
        if not await vault.put(voice, _DOUBT, entry, self._fences.get(voice)):
            self._fences.pop(voice, None)
