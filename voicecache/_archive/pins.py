"""Which of an archive's pins and pinned clips may join those of a store. No fix is lost silently.

Here a pin's `take` is the checksum of its recording, so that two pins of equal sound compare equal.
"""

import hashlib
from collections.abc import Sequence

from voicecache._archive.manifest import ClipLine, PinLine
from voicecache._model.errors import InputError
from voicecache._speech.library.limits import MAX_PINS
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.library.pinned import recording_key
from voicecache._speech.library.pins import Pin, PinTable, Scope
from voicecache._speech.library.recordings import StoredRecording


async def plan(
    library: PhraseLibrary, tenant: str, lines: Sequence[PinLine], replace: bool
) -> "PinMerge":
    """An import is also how lost pins come back, so one whose recording is gone counts as none."""
    editor, here = library._of(tenant), []
    table = await editor.state.pins.read(tenant)
    for pin in table.by_take.values():
        if not pin.recorded:
            here.append(pin._replace(take=""))
            continue
        [stored] = await editor.core.vault.records.read([recording_key(editor.catalog.tenant, pin)])
        if stored is not None:
            wav = StoredRecording.from_bytes(bytes(stored.body)).wav
            here.append(pin._replace(take=hashlib.sha256(wav).hexdigest()))
    return PinMerge(lines, here, replace, lost=table.lost)


class PinMerge:
    def __init__(
        self, lines: Sequence[PinLine], here: Sequence[Pin], replace: bool, *, lost: bool
    ) -> None:
        #: The pins that are new or that replace one, and how many are held back.
        self.to_write: list[PinLine] = []
        self.kept = 0
        theirs = [_pin(line) for line in lines]
        self._archive, self._merged = PinTable(), PinTable()
        self._archive.add(theirs)
        self._merged.add(here)
        known, ours = self._archive.named(), self._merged.named()
        fixes: dict[str, list[Scope]] = {}
        for it in here:
            if it.replaced and not _alike(it, known.get(it.name)):
                fixes.setdefault(it.name[0], []).append(it.scope)
        for line, pin in zip(lines, theirs, strict=True):
            text, scope = pin.name
            if _alike(pin, ours.get(pin.name)) and not lost:
                continue
            if replace or not any(map(scope.hides, fixes.get(text, ()))):
                self.to_write.append(line)
                self._merged.add([pin])
            else:
                self.kept += 1
        if len(self._merged.named()) > MAX_PINS:
            raise InputError(f"the tenant would have more than {MAX_PINS:,} pins")

    def admits(self, clip: ClipLine) -> bool:
        """A pinned clip is the sound of its own pin, and must not play for another.

        That of a recording is made again from the recording.
        """
        if not clip.pinned:
            return True
        was, now = (
            table.of(clip.voice, clip.locale).find(clip.text)
            for table in (self._archive, self._merged)
        )
        return was is not None and not was.recorded and _alike(was, now)


def _pin(line: PinLine) -> Pin:
    checksum = line.recording.sha256 if line.recording else ""
    return Pin(line.text, line.voice, line.locale, line.say, bool(checksum), checksum)


def _alike(pin: Pin, other: Pin | None) -> bool:
    return other is not None and (pin.say, pin.take) == (other.say, other.take)
