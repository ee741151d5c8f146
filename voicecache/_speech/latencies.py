"""Recent waits for a voice and for a model, which say how long stored audio must be held back.

They are kept in the store, because a process may serve only one call.
"""

import asyncio
import json
import math
import re
from collections.abc import Hashable, Sequence
from statistics import StatisticsError, linear_regression
from typing import Self

from voicecache._fills.core import Core
from voicecache._model.keys import encode
from voicecache._model.outcomes import Sharing
from voicecache._speech.lookup import SpeechLookup
from voicecache._storage.vault import Codec
from voicecache.ports import Key

KIND = "latency"

_SERIES = ("sound", "voice", "model")
_RECENT = 64
#: The share of a voice's recent waits that an estimate would have covered. Any higher, and a stall
#: or two would hold back every reply for as long as they are remembered.
_VOICE_COVERED = 0.9
#: The same for a model: behind an opening, which stops in mid-phrase if the rest is late, and
#: behind a clause, whose pause only grows.
_MODEL_COVERED, _MODEL_COVERED_AT_PAUSE = 0.9, 0.8
#: In seconds: what a model is taken to need for a sentence until one has been timed,
_UNTIMED_SENTENCE = 0.5
#: a wait too short for a head start to be heard,
_UNNOTICED = 0.05
#: and how often a process writes once the record is full.
_SAVE_INTERVAL = 30.0
_MAX_VOICES = 4096
_DIGIT = re.compile(r"\d")

#: A text's spoken length, and seconds.
_Wait = tuple[int, float]
_Record = dict[str, list[_Wait]]
_RECORD: Codec[_Record] = Codec(encode, json.loads, keep=False)


class Latency:
    """The waits of one tenant's voice. Without a key they stay in this process."""

    def __init__(self, core: Core, key: Key | None) -> None:
        self._core = core
        self._key = key
        self._waits: _Record = {series: [] for series in _SERIES}
        self._unsaved: _Record = {series: [] for series in _SERIES}
        self._saved = -math.inf
        self._syncing = self._loading = core.background.start(self._sync()) if key else None

    async def loaded(self) -> Self:
        if self._loading is not None and not self._loading.done():
            await asyncio.wait([self._loading])
        return self

    def record_sound(self, text: str, seconds: float) -> None:
        """From a request until its first audio."""
        self._record("sound", text, seconds)

    def record_voice(self, text: str, seconds: float) -> None:
        """From a request until its audio could take over from an opening."""
        self._record("voice", text, seconds)

    def record_model(self, seconds: float) -> None:
        """From the start of a streamed sentence to its end."""
        self._record("model", "", seconds)

    def voice(self, text: str | None = None, *, at_pause: bool = False) -> float:
        """Seconds until audio can be expected, for this text or for one not yet written.

        `at_pause` says that it follows a whole clause, so that its first audio is enough.
        """
        if not (recent := (at_pause and self._waits["sound"]) or self._waits["voice"]):
            return 0.0
        if text is None:
            return _quantile([seconds for _, seconds in recent], _VOICE_COVERED)
        return _at_length(recent, _length(text))

    def usual_voice(self) -> float:
        recent = self._waits["sound"] or self._waits["voice"]
        return _quantile([seconds for _, seconds in recent] or [0.0], 0.5)

    def model(self, *, at_pause: bool = False) -> float:
        """Seconds in which a sentence can be expected to be written."""
        recent = [seconds for _, seconds in self._waits["model"]]
        share = _MODEL_COVERED_AT_PAUSE if at_pause else _MODEL_COVERED
        return _quantile(recent, share) if recent else _UNTIMED_SENTENCE

    @property
    def unnoticed(self) -> bool:
        """Whether live audio is known to come so soon that a head start could not help."""
        voice, model = self._waits["voice"], self._waits["model"]
        return bool(voice) and self.voice() + (self.model() if model else 0) < _UNNOTICED

    def _record(self, series: str, text: str, seconds: float) -> None:
        learning = len(self._waits[series]) < _RECENT
        for record in (self._waits, self._unsaved):
            record[series] = [*record[series], (_length(text), round(seconds, 4))][-_RECENT:]
        due = learning or self._core.clock() - self._saved >= _SAVE_INTERVAL
        if due and self._syncing is not None and self._syncing.done():
            self._syncing = self._core.background.start(self._sync())

    async def _sync(self) -> None:
        """Add our new waits to the stored ones. Two processes at once can lose a few."""
        vault, key = self._core.vault, self._key
        while key is not None:
            [found] = await vault.read_alone([key], [_RECORD])
            if found.fence is None:
                return
            new, self._unsaved = self._unsaved, {series: [] for series in self._unsaved}
            if found.entry is not None:
                stored = found.entry.value
                self._waits = {it: [*stored.get(it, ()), *new[it]][-_RECENT:] for it in new}
            if not any(new.values()):
                return
            self._saved = self._core.clock()
            entry = vault.entry(key, dict(self._waits), self._core.settings.speech_ttl)
            await vault.put(key, _RECORD, entry, found.fence)
            if not any(self._unsaved.values()):
                return


class Latencies:
    """The `Latency` of each voice that this process has lately used."""

    def __init__(self) -> None:
        self._voices: dict[Hashable, Latency] = {}

    def of(self, lookup: SpeechLookup) -> Latency:
        stored = lookup.sharing is not Sharing.NONE
        name = lookup.name(Sharing.TENANT), stored
        latency = self._voices.pop(name, None)
        if latency is None:
            latency = Latency(
                lookup.core, lookup.key(KIND, Sharing.TENANT, KIND) if stored else None
            )
        self._voices[name] = latency
        if len(self._voices) > _MAX_VOICES:
            del self._voices[next(iter(self._voices))]
        return latency


def _length(text: str) -> int:
    """A digit is said as a word, and takes about as long as seven more letters."""
    return len(text) + 7 * len(_DIGIT.findall(text))


def _at_length(recent: Sequence[_Wait], length: int) -> float:
    """One synthesizer streams and takes the same for any text, and another renders all of it
    first. A line through the recent waits fits both.
    """
    try:
        slope = max(0.0, linear_regression(*zip(*recent, strict=True)).slope)
    except StatisticsError:  # all of one length
        slope = 0.0
    waits = [seconds + slope * (length - each) for each, seconds in recent]
    return max(0.0, _quantile(waits, _VOICE_COVERED))


def _quantile(times: list[float], share: float) -> float:
    return sorted(times)[round(share * (len(times) - 1))]
