"""When a call may spend its voice on a first sound: while it is idle, and within a tenth more."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Source
from voicecache._speech.pieces import Piece
from voicecache.ports import AudioFormat, Synthesizer

if TYPE_CHECKING:
    from voicecache._call.ahead.preparation import Preparation
    from voicecache._call.reply import Reply

#: The characters that may be wasted for each that is spoken, beyond those that the cache has saved.
#: It is under a tenth, as a call may end on a wrong guess that it has not yet paid for.
EXTRA = 0.08


@dataclass(frozen=True, slots=True, repr=False)
class DraftVoice:
    """The voice as a host would use it now, with none of the host's events."""

    synthesizer: Synthesizer
    format: AudioFormat
    #: What the host does to text on its way to the voice.
    transform: Callable[[AsyncIterable[str]], AsyncIterable[str]] = lambda text: text
    #: Cancelling a request takes a new connection, for which real speech might have to wait.
    slow_to_cancel: bool = False


class FirstSounds:
    def __init__(self) -> None:
        #: The real replies whose speech is under way, and how many have begun to speak.
        self.speaking: list[Reply] = []
        self.begun = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._one_at_a_time = asyncio.Lock()
        #: Characters. A first sound is charged its expected waste until its outcome is known.
        self._credit = 0.0
        self._charges: dict[Lineage, tuple[int, float]] = {}

    @contextmanager
    def real_speech(self, reply: "Reply", pieces: Sequence[Piece]) -> Iterator[None]:
        """`pieces` are those that the reply has spoken by the end."""
        self.speaking.append(reply)
        self.begun += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._credit += sum(len(it.text) * (EXTRA + (it.source is Source.HIT)) for it in pieces)
            self.speaking.remove(reply)
            if not self.speaking:
                self._idle.set()

    async def prepare(self, preparation: "Preparation", text: AsyncIterable[str]) -> None:
        reply = preparation.reply
        if self._is_late(preparation) or (voice := await preparation.host.voice()) is None:
            return
        speech = (await reply.call.cache.get()).speech
        sound = speech._first_sound(reply.context, voice.synthesizer, voice.format, reply.work_gate)
        if (passage := await sound.choose(voice.transform(text))) is None:
            return
        while True:
            async with self._one_at_a_time:
                while self.speaking and not self._is_late(preparation):
                    await self._idle.wait()
                if self._is_late(preparation):
                    return
                risky = voice.slow_to_cancel and preparation.chance < 1
                if not risky and self._pay(preparation, len(passage.text)):
                    await sound.render(passage, reply.call.hosted)
                    return
            if not await preparation.likelier():
                return

    def settle(self, lineage: Lineage, *, used: bool) -> None:
        characters, charged = self._charges.pop(lineage, (0, 0.0))
        self._credit += charged - (0 if used else characters)

    def _is_late(self, preparation: "Preparation") -> bool:
        """Whether the turn that it is for has begun its own speech, or never will."""
        return self.begun > preparation.spoken_after or preparation.abandoned

    def _pay(self, preparation: "Preparation", characters: int) -> bool:
        waste = (1 - preparation.chance) * characters
        if waste > self._credit + EXTRA * preparation.chance * characters:
            return False
        self._credit -= waste
        self._charges[preparation.reply.lineage] = characters, waste
        return True
