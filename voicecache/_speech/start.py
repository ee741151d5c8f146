"""When a reply may begin with stored audio: only once what follows can be ready in time.

The caller must not hear "Okay," at once and then wait. So stored audio is held back until it lasts
as long as the expected wait for live audio, and never beyond the time that live audio would begin.
"""

import math

from voicecache._speech.audio import joins
from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.samples import size
from voicecache._speech.latencies import Latency
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.script import AT_ONCE, Script
from voicecache._speech.text.normalisation import normalise
from voicecache._speech.text.opening import LENGTHS, openings
from voicecache._storage.vault import Entry
from voicecache.ports import AudioFormat

#: An opening that has waited longer than this, in seconds, is looked up again: it may be purged.
_STANDS = 0.25
#: A pause may grow by this much without notice.
_UNHEARD = 0.04


def earliest_start(
    seconds: float, latency: Latency, script: Script, *, writing: bool, at_pause: bool
) -> float:
    """When audio that hides so many seconds may begin, while the text after it has not been sent.

    `writing` says that the model has yet to finish that text's sentence, and `at_pause` that the
    audio ends with a clause.
    """
    spare = seconds - latency.voice(at_pause=at_pause)
    if spare < 0:
        return math.inf
    return script.began + latency.model(at_pause=at_pause) - spare if writing else -math.inf


def pause_left(clause: Clip, format: AudioFormat) -> float:
    """The silence that may follow a stored clause, which was cut in the middle of its pause."""
    return min(joins.measure(clause, "finish", format).trailing, joins.MAX_PAUSE / 2) + _UNHEARD


def may_play_early(clause: Phrase, format: AudioFormat) -> float:
    """The seconds that a first clause hides, or 0 unless a rendering could go on from its end."""
    clip = clause.entry.value if clause.entry and clause.added == (0, 0) else Clip(b"")
    if not clip.marks or clip.marks[-1].offset != len(clause.text):
        return 0.0
    return len(clip.audio) / format.bytes_per_second + pause_left(clip, format)


def as_opening(phrase: Phrase, format: AudioFormat) -> Entry[Clip] | None:
    """A stored clause as the opening of a sentence that is synthesized whole."""
    if (entry := phrase.entry) is None or not entry.value.words_up_to(
        phrase.text, len(phrase.text)
    ):
        return None
    audio, marks = entry.value.audio, entry.value.marks
    return Entry(Clip(audio[: size(marks[-1].end, format)], marks), entry.created, entry.expires)


class OpeningSearch:
    """Watches a reply's first clause for a shared opening while a model is still writing it."""

    found: Entry[Clip] | None = None
    #: How many of the openings have been looked up, and when.
    _tried = 0
    _looked = 0.0

    def __init__(self, lookup: SpeechLookup) -> None:
        self._lookup = lookup

    async def look(self, begun: str, began: float, now: float) -> Entry[Clip] | None:
        if self.found is not None and now - self._looked > _STANDS:
            self._tried = 0
        # Text that comes at once may be a stored clause, which needs no opening.
        if now - began > AT_ONCE and self._tried < len(LENGTHS):
            text = normalise(begun)
            if (count := len(openings(text, LENGTHS))) > self._tried:
                found = await self._lookup.find_openings(text)
                self.found, self._looked = found[-1].entry if found else None, now
                self._tried = count if found and found[0].entry else len(LENGTHS)
        return self.found
