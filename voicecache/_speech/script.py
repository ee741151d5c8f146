"""The text of an utterance as it arrives: the clauses not yet planned, and what follows."""

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from voicecache._model.errors import InputError
from voicecache._speech.lookup import Phrase
from voicecache._speech.text.normalisation import MAX_TEXT, normalise, speakable
from voicecache._speech.text.segmenter import PAUSE, Clause, Segmenter
from voicecache._speech.text.stops import ENDS

#: Text that arrives within this many seconds is as good as whole.
AT_ONCE = 0.015
#: Text that is only being handed from task to task arrives within so many turns of the loop.
_TURNS = 12


@dataclass(slots=True, repr=False)
class ScriptLine:
    """A clause, where it is in `Script.written`, and what its lookup found."""

    clause: Clause
    start: int
    end: int
    phrase: Phrase | None = None
    #: It could be a piece of its own.
    apart: bool = False


def spoken(lines: Sequence[ScriptLine]) -> list[ScriptLine]:
    return [line for line in lines if speakable(line.clause.text)]


def phrases(lines: Sequence[ScriptLine]) -> list[Phrase]:
    return [line.phrase for line in lines if line.phrase is not None]


class Script:
    """Call `close` at the end. `timed` is told how long a streamed first sentence took."""

    #: When the sentence that is being written began.
    began = math.inf
    #: When the first sentence was complete.
    first_ended = math.inf
    #: A read that has outlasted a deadline. To cancel it would end the model's stream.
    _reading: asyncio.Future[str] | None = None
    _asked = 0.0
    _paused = False
    _taken = 0

    def __init__(
        self,
        text: str | AsyncIterable[str],
        segmenter: Segmenter,
        timed: Callable[[float], None] | None = None,
    ) -> None:
        self.segmenter = segmenter
        self.lines: list[ScriptLine] = []
        self.written = ""
        self._timed = timed
        self._now = asyncio.get_running_loop().time
        self._deltas: AsyncIterator[str] | None = None
        if isinstance(text, str):
            self._add(text)
        else:
            self._deltas = aiter(text)

    @property
    def ended(self) -> bool:
        return self._deltas is None

    def take(self) -> bool:
        """Add the next clause to `lines`, if all of it is here."""
        paused, self._paused = self._paused, False
        if (clause := self.segmenter.pop(final=paused or self.ended)) is None:
            return False
        start, self._taken = self._taken, len(self.written) - len(self.segmenter.pending)
        self.lines.append(ScriptLine(clause, start, self._taken))
        if clause.ends_sentence:
            now = self._now()
            if self._timed and self.first_ended > now and not paused and now > self.began + AT_ONCE:
                self._timed(now - self.began)
            self.began, self.first_ended = now, min(now, self.first_ended)
        return True

    def sentence(self) -> tuple[list[ScriptLine], str | None]:
        """The next sentence's lines, and the text after them unless they end it."""
        lines, count = self.lines, 0
        while count < len(lines) or self.take():
            count += 1
            if lines[count - 1].clause.ends_sentence:
                return lines[:count], None
        return lines[:], self.segmenter.pending

    def likely(self) -> str | None:
        """The next clause, if only the token that confirms its end is still to come."""
        pending = self.segmenter.pending
        return normalise(pending) if pending.endswith(ENDS) and speakable(pending) else None

    async def receive(self, until: float = math.inf) -> bool:
        """Wait for more text, its end, a pause or the deadline. False if it had ended before."""
        if self._deltas is None:
            return False
        may_pause = self.segmenter.looks_finished
        if may_pause or until < math.inf:
            reading = self._read(self._deltas)
            pause = self._asked + PAUSE if may_pause else math.inf
            await asyncio.wait([reading], timeout=max(0.0, min(pause, until) - self._now()))
            if not reading.done():
                self._paused = pause <= until
                return True
        await self._finish_reading(self._deltas)
        return True

    async def catch_up(self) -> None:
        """Receive the text that is already on its way, such as all of a stored reply."""
        limit = self._now() + AT_ONCE
        while self._deltas is not None and self._now() <= limit:
            reading = self._read(self._deltas)
            for _ in range(_TURNS):
                if not reading.done():
                    await asyncio.sleep(0)
            # A failure is left for `receive`, so that the text before it is spoken first.
            if not reading.done() or _failed(reading):
                return
            await self._finish_reading(self._deltas)

    async def close(self) -> None:
        if (reading := self._reading) is not None:
            self._reading = None
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    def _read(self, deltas: AsyncIterator[str]) -> asyncio.Future[str]:
        if self._reading is None:
            self._reading, self._asked = asyncio.ensure_future(anext(deltas)), self._now()
        return self._reading

    async def _finish_reading(self, deltas: AsyncIterator[str]) -> None:
        reading, self._reading = self._reading, None
        try:
            delta = await (reading or anext(deltas))
        except StopAsyncIteration:
            self._deltas = None
            return
        if not isinstance(delta, str):
            raise InputError(f"streamed text must be strings, not {type(delta).__name__}")
        if len(self.written) + len(delta) > MAX_TEXT:
            raise InputError(f"text is longer than {MAX_TEXT} characters")
        self._add(delta)

    def _add(self, text: str) -> None:
        if self.began == math.inf and text.strip():
            self.began = self._now()
        self.written += text
        self.segmenter.push(text)


def _failed(reading: asyncio.Future[str]) -> bool:
    return reading.cancelled() or not isinstance(reading.exception(), StopAsyncIteration | None)
