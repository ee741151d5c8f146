"""The text of one request to a voice. For a streaming voice, it grows as a model writes."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from voicecache._model.errors import Refused
from voicecache._speech.library.matching import Withholding
from voicecache._speech.lookup import Phrase, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.script import Script, ScriptLine
from voicecache._speech.text.normalisation import normalise, speakable

#: Between sentences, a context ends after this many seconds without text, as during a tool call.
_IDLE = 5.0
_WIDE_PAUSES = tuple("，、；：")


@dataclass(slots=True, repr=False)
class RequestText:
    #: Normalised. The offsets of word times are into this.
    text: str
    #: Its clauses.
    run: list[Phrase]
    #: How many characters at either end are tags that were not written there.
    added: tuple[int, int]
    #: As it was written, if it goes to `synthesize_stream`.
    written: str | None = None
    #: A sentence in it that counts toward sharing, although it cannot be cut out.
    counted: Phrase | None = None
    growing: bool = False
    #: Set if it is stored as one clip, and not clause by clause.
    whole: Phrase | None = None
    #: What the voice is sent in its place, if anything.
    respelt: str = ""
    _sent: int = 0
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _looked_up: asyncio.Event | None = None

    @classmethod
    def of(cls, run: list[Phrase]) -> Self:
        return cls(joined(run), run, (run[0].added[0], run[-1].added[1]))

    @property
    def first_missed(self) -> Phrase:
        return next((it for it in self.run if it.entry is None), Phrase(""))

    @property
    def all_sent(self) -> bool:
        return not self.growing and not (self.written or "")[self._sent :].strip()

    async def find_whole(self, lookup: SpeechLookup, cuts: bool, *, report: bool = True) -> None:
        """Look it up as one clip, if it is one clause or may not have been cut."""
        if [it.text for it in self.run] == [self.text]:
            self.whole = self.run[0]
        elif not cuts:
            self.whole = await lookup.find_run(self.run, self.text, report=report)
        elif report and lookup.revision in lookup.uncut:
            self.whole = await lookup.find_beside(self.run, self.text)

    async def deltas(self) -> AsyncIterator[str]:
        while (text := (self.written or "")[self._sent :]) or self.growing:
            if text:
                self._sent += len(text)
                yield text
            else:
                self._changed.clear()
                await self._changed.wait()

    async def looked_up(self) -> None:
        """Wait until `run` and `whole` are final."""
        if self._looked_up is not None:
            await self._looked_up.wait()

    def follow(
        self, script: Script, lookup: SpeechLookup, cuts: bool, piece: Piece, held: Withholding
    ) -> asyncio.Task[None]:
        """Take on the rest of the script. The task raises what the text's source raised."""
        self._looked_up = done = asyncio.Event()
        piece._growing = True
        task = asyncio.create_task(self._follow(script, lookup, cuts, piece, held))
        task.add_done_callback(lambda _: done.set())
        return task

    async def _follow(
        self, script: Script, lookup: SpeechLookup, cuts: bool, piece: Piece, held: Withholding
    ) -> None:
        # Each clause is looked up as it ends, for its purge fence, and the voice waits for none.
        finds: list[asyncio.Task[Phrase]] = []
        skipped = len(self.text) - len(piece.text)
        now = asyncio.get_running_loop().time
        patience = min(_IDLE, lookup.core.settings.provider_timeout / 2)
        between_sentences, closes, idle_at = False, "", now() + patience
        first_sentence, explained = 0, len(self.run)
        try:
            while True:
                if delta := held.release(script):
                    if lookup.gate is not None:
                        await lookup.gate.admit()
                    self._extend(delta)
                    piece._grow(self.text[skipped:])
                    idle_at = now() + patience
                while (script.lines or script.take()) and script.lines[0].end <= held.sent:
                    line = script.lines.pop(0)
                    between_sentences, closes = line.clause.ends_sentence, line.clause.closes
                    if speakable(line.clause.text):
                        finds.append(
                            lookup.core.background.start(_find(lookup, line), inherit=True)
                        )
                    if between_sentences:
                        first_sentence = first_sentence or len(finds)
                idle = between_sentences and not script.segmenter.pending.strip()
                if held.ends_context or (idle and now() >= idle_at):
                    self._extend(closes)
                    break
                if not await script.receive(idle_at if idle else math.inf):
                    break
        finally:
            self.run = []  # so that nothing is stored if the text broke off
            self.growing = False
            self._changed.set()
        self.run = [await it for it in finds]
        for phrase in self.run[explained:]:
            lookup.missed(phrase)
        await self.find_whole(lookup, cuts, report=False)
        if not (cuts or self.counted) and len(run := self.run[:first_sentence]) > 1:
            self.counted = await lookup.find_run(run, joined(run), report=False)

    def _extend(self, delta: str) -> None:
        written = self.written or ""
        before, space, word = self.text.rpartition(" ")
        # The last word is normalised again, because its accent may be in the next delta.
        self.text = before + space + normalise(word + " " * written[-1:].isspace() + delta)
        self.written = written + delta
        self._changed.set()


def joined(run: Sequence[Phrase]) -> str:
    spaced = (it.text if it.text.endswith(_WIDE_PAUSES) else f"{it.text} " for it in run)
    return "".join(spaced).strip()


async def _find(lookup: SpeechLookup, line: ScriptLine) -> Phrase:
    try:
        return line.phrase or await lookup.find_clause(line.clause, report=False)
    except Refused:
        return Phrase(line.clause.standalone)
