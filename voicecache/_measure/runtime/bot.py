"""What the benchmark gives a bot, and what its caller can do with one."""

import asyncio
import datetime
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from voicecache import Context, VoiceCache
from voicecache._measure.runtime.dialogue import RecordedTool, signature
from voicecache._measure.runtime.ear import Ear
from voicecache._measure.runtime.experiment import LOCALE, Experiment
from voicecache._measure.runtime.options import Variant

MODEL = "replay"
VOICE = "hum"
#: Seconds for which a bot reuses the result of a read.
READ_TTL = 60

_FIRST_NAMES = ("Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "June", "Kofi")


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class BotSetup:
    experiment: Experiment
    variant: Variant
    number: int
    #: Open, or `None` for an uncached variant.
    cache: VoiceCache | None
    #: The emulators' host and port.
    address: str
    ear: Ear

    @property
    def api_key(self) -> str:
        return str(self.number)

    @property
    def warming(self) -> bool:
        return self.number < self.experiment.warm_calls

    @property
    def tools(self) -> Sequence[RecordedTool]:
        return self.experiment.tools

    @property
    def context(self) -> Context:
        return Context(
            tenant="bench",
            subject=self.experiment.dialogues[self.number].subject,
            permissions=(),
            locale=LOCALE,
            voice=VOICE,
            policy_revision="1",
            source_revision="1",
        )

    @property
    def instructions(self) -> str:
        """As in most bots, no two callers have the same prompt."""
        seed = zlib.crc32(self.context.subject.encode())
        name = f"{_FIRST_NAMES[seed % len(_FIRST_NAMES)]} (customer {seed})"
        today = datetime.date.fromtimestamp(time.time())
        return f"You answer the phone. Be brief. Today is {today}. The caller is {name}."

    async def run_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        """The recorded result, from this call if it has one."""
        await asyncio.sleep(self.experiment.times.tool_ms / 1000)
        key = signature(name, arguments)
        own = self.experiment.dialogues[self.number].results
        return own.get(key) or self.experiment.results.get(key) or "Done."


async def confirmed(*_: object) -> bool:
    """Every recorded write did happen."""
    return True


class Bot(Protocol):
    """One call in progress. Its audio goes to the setup's ear."""

    async def greet(self, text: str) -> None: ...

    async def speech_started(self) -> None: ...

    async def transcript(self, words: str, *, final: bool) -> None:
        """All that the caller has said in this turn so far."""

    async def turn_ended(self) -> None: ...

    def said(self) -> Sequence[str]:
        """The agent's messages in the bot's own history."""


class BotModule(Protocol):
    def answer(self, setup: BotSetup) -> AbstractAsyncContextManager[Bot]: ...
