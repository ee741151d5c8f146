"""Finds pinned phrases in a reply as it is written. A phrase begins and ends with a clause.

A plain pin gives way where it would leave a name or a value to be synthesized alone, or would cost
a streaming voice a second context. A replaced one never does: the voice would get it wrong.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from voicecache._speech.library.limits import MAX_PHRASE
from voicecache._speech.library.pins import Pin, PinSet
from voicecache._speech.policy import stands_alone
from voicecache._speech.script import Script, ScriptLine, spoken
from voicecache._speech.text.normalisation import normalise, speakable
from voicecache._speech.text.stops import ENDS

#: Where a clause may turn out to have ended, once the next word has come.
_STOP = re.compile(f"[\n{''.join(ENDS)}]+[^\\w\\s]*")
#: In seconds: how long a finished sentence waits for the rest of a phrase that begins with it.
PATIENCE, PATIENCE_IF_REPLACED = 0.3, 2.0


class Match(NamedTuple):
    pin: Pin
    #: How many of the script's lines it takes.
    lines: int
    #: As the reply spells it, with the tags that make it stand alone, and their lengths.
    text: str
    added: tuple[int, int]


class Search(NamedTuple):
    found: Match | None = None
    #: A pin that the text may yet turn out to be.
    awaited: Pin | None = None


def search(pins: PinSet, script: Script, at: int = 0) -> Search:
    """The longest pin that begins with a line. It takes as many more lines as that needs."""
    lines, found = script.lines, None
    if at == len(lines) and not script.take():
        pending = script.segmenter.pending
        return Search(None, _awaited(pins, script, script.segmenter.markup.opens, pending, 0))
    first = lines[at]
    if not speakable(first.clause.text):
        return Search()
    opens, count = first.clause.opens, at
    while count < len(lines) or script.take():
        last, count = lines[count], count + 1
        if not last.clause.reusable:
            return Search(found)
        text = opens + normalise(script.written[first.start : last.end])
        if pin := pins.find(text + last.clause.closes):
            if (fits := pin.replaced or _leaves_enough(script, count)) is None:
                return Search(found, pin)
            if fits:
                added = len(opens), len(last.clause.closes)
                found = Match(pin, count - at, text + last.clause.closes, added)
        if pins.going_on_from(text) is None:
            return Search(found)
    begun = script.written[first.start :]
    return Search(found, _awaited(pins, script, opens, begun, lines[-1].end - first.start))


def before_next(pins: PinSet, script: Script, sentence: Sequence[ScriptLine]) -> int | None:
    """How many lines of a sentence come before a pin that begins inside it."""
    for at in range(1, len(sentence)):
        found, awaited = search(pins, script, at)
        if awaited and awaited.replaced and sentence[-1].clause.ends_sentence:
            return at
        if found is not None:
            lead = spoken(sentence[:at])
            alone = stands_alone(" ".join(line.clause.text for line in lead))
            if found.pin.replaced or alone or all(line.apart for line in lead):
                return at
    return None


def context_lines(pins: PinSet, script: Script) -> int:
    """How many lines of a whole text go to a streaming voice's context."""
    lines, end = script.lines, len(script.lines)
    for at in reversed(range(1, len(lines))):
        if found := search(pins, script, at).found:
            last = not spoken(lines[at + found.lines : end]) and lines[at - 1].clause.ends_sentence
            end = at if found.pin.replaced or last else end
    return end


class Withholding:
    """Keeps from a streaming voice the text that is, or may become, a replaced phrase."""

    #: What is held back must be planned on its own.
    ends_context = False

    def __init__(self, pins: PinSet | None, start: int) -> None:
        self._pins = pins.replaced if pins and pins.replaced.pins else None
        #: Where the context begins in the script's text, and how far that has been released.
        self._start = self.sent = start

    def release(self, script: Script) -> str:
        """The text that the voice may have next."""
        end = len(script.written) if self._pins is None else self._limit(self._pins, script)
        text, self.sent = script.written[self.sent : end], max(self.sent, end)
        return text

    def _limit(self, pins: PinSet, script: Script) -> int:
        written, lines = script.written, script.lines
        while script.take():
            pass
        for at, line in enumerate(lines):
            if self._is_unsent(written, line.start) and any(result := search(pins, script, at)):
                whole = any(it.clause.ends_sentence for it in lines[at:])
                self.ends_context = whole or result.found is not None
                return line.start
        pending, opens = len(written) - len(script.segmenter.pending), script.segmenter.markup.opens
        for start in (pending, *(stop.end() for stop in _STOP.finditer(written, pending))):
            if self._is_unsent(written, start) and _awaited(
                pins, script, opens, written[start:], 0
            ):
                return start
        return len(written)

    def _is_unsent(self, written: str, start: int) -> bool:
        return start > self._start and not written[start : self.sent].strip()


def _awaited(pins: PinSet, script: Script, opens: str, begun: str, cut: int) -> Pin | None:
    """A pin that the text may be, once more has come. No clause has ended after `cut`."""
    if script.ended or not begun.strip() or len(begun) > 2 * MAX_PHRASE:
        return None
    begun, cut = opens + begun.lstrip(), len(opens) + cut - (len(begun) - len(begun.lstrip()))
    ends = [stop.end() for stop in _STOP.finditer(begun, max(cut, 0))]
    ends += [len(begun)] * bool(begun[max(cut, 0) :].strip())
    return pins.going_on_from(begun) or next(
        filter(None, (pins.find(begun[:it]) for it in ends)), None
    )


def _leaves_enough(script: Script, count: int) -> bool | None:
    """Whether the rest of a sentence does without so many lines. None until that is known."""
    lines, end = script.lines, count
    while not lines[end - 1].clause.ends_sentence and (end < len(lines) or script.take()):
        end += 1
    rest = " ".join(line.clause.text for line in lines[count:end])
    if lines[end - 1].clause.ends_sentence:
        return stands_alone(rest) or not speakable(rest)
    return stands_alone(f"{rest} {script.segmenter.pending}") or None
