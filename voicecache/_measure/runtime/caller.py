"""The modelled caller, who speaks a call's recorded words and listens to each reply's end."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from voicecache._measure.runtime.bot import Bot
from voicecache._measure.runtime.dialogue import Dialogue, RecordedTurn
from voicecache._measure.runtime.ear import Ear
from voicecache._measure.runtime.options import ModelledTimes

#: The caller gives a reply up after this much silence, beyond what its steps are modelled to take.
PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class HeardTurn:
    """A turn lasts from the end of the reply before it to the end of its own, in loop time."""

    began: float
    ended: float
    #: When the caller's turn was declared over.
    turn_end: float
    #: The start and the end of each stretch of sound in the reply.
    sounds: Sequence[tuple[float, float]]
    #: Whether the bot said the recorded reply, and nothing else.
    right: bool

    @property
    def wait(self) -> float | None:
        return self.sounds[0][0] - self.turn_end if self.sounds else None

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """Each silence inside the reply: the seconds of sound before it, and its length."""
        heard = itertools.accumulate(end - start for start, end in self.sounds)
        silences = (after[0] - before[1] for before, after in itertools.pairwise(self.sounds))
        return list(zip(heard, silences, strict=False))


class ModelledCaller:
    def __init__(self, bot: Bot, ear: Ear, times: ModelledTimes) -> None:
        self._bot, self._ear, self._times = bot, ear, times
        self._now = asyncio.get_running_loop().time

    async def call(self, dialogue: Dialogue) -> list[HeardTurn]:
        if dialogue.greeting:
            await self._bot.greet(dialogue.greeting)
            await self._listen(dialogue.greeting, 0, PATIENCE_SECONDS)
            self._ear.take_sounds()
        return [await self._turn(turn) for turn in dialogue.turns]

    async def _turn(self, turn: RecordedTurn) -> HeardTurn:
        times, began, earlier = self._times, self._now(), len(self._bot.said())
        await self._speak(turn.words, max(began, self._ear.busy_until + times.pause_ms / 1000))
        turn_end = self._now()
        await self._bot.turn_ended()
        steps = len(turn.steps) * (times.model_ms + times.tool_ms + times.voice_ms) / 1000
        tokens = sum(len(step.text) + len(repr(step.calls)) for step in turn.steps)
        patience = PATIENCE_SECONDS + steps + tokens / times.tokens_per_second
        right = await self._listen(turn.reply, earlier, patience)
        sounds = self._ear.take_sounds()
        return HeardTurn(
            began=began,
            ended=self._now(),
            turn_end=turn_end,
            sounds=sounds,
            right=right and bool(sounds),
        )

    async def _speak(self, text: str, start: float) -> None:
        """A partial transcript follows each word but the last, which the final one follows."""
        times, words = self._times, text.split()
        await asyncio.sleep(start - self._now())
        await self._bot.speech_started()
        for count in range(1, len(words) + 1):
            spoken = start + count / times.words_per_second
            await asyncio.sleep(spoken + times.transcript_ms / 1000 - self._now())
            await self._bot.transcript(" ".join(words[:count]), final=count == len(words))
        await asyncio.sleep(spoken + times.turn_end_ms / 1000 - self._now())

    async def _listen(self, reply: str, earlier: int, patience: float) -> bool:
        """Wait until `reply` is in the bot's history, after `earlier` messages, and has played."""
        since, expected = self._now(), _letters(reply)
        while self._now() < max(since, self._ear.busy_until) + patience:
            await asyncio.sleep(max(0, self._ear.busy_until - self._now()) + _POLL_SECONDS)
            silent = self._now() > self._ear.busy_until
            if silent and _letters("".join(self._bot.said()[earlier:])) == expected:
                return True
        return False


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
