"""One reply, run before its turn: model steps, and the reads between them that may run ahead.

It uses the same steps and dispatch as a real reply, under a gate that marks its fills as prepared.
Its text may get a first sound. Nothing here can be heard, enter history or write.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from voicecache._call.ahead.report import Tally
from voicecache._call.ahead.sounds import DraftVoice
from voicecache._call.dispatch import dispatch
from voicecache._call.prompt import Model, Prompt
from voicecache._call.tools import Function, Reading, ToolUse
from voicecache._model.context import Context
from voicecache.ports import Message, ToolCall

if TYPE_CHECKING:
    from voicecache._call.reply import Reply

MAX_STEPS = 4
MAX_READS = 8

_stop_read: ContextVar[Callable[[], bool]] = ContextVar("voicecache read ahead")


def speaks_too_early() -> bool:
    """Whether it is a read without a turn that asks a host to speak or act. The host must not.

    That also stops the read, which its turn then runs in the usual way.
    """
    return _stop_read.get(bool)()


class Drafting(Protocol):
    """What working ahead asks of a host. None of it may fire one of the host's events."""

    async def draft(self) -> tuple[Model, Prompt] | None:
        """A request from the history as it stands, without what the agent is still saying."""

    def function(self, name: str) -> Function | None:
        """The declared tool of this name, in a form that can run outside a turn."""

    def tool_output(self, read: ToolUse) -> str:
        """A read's result, as the host would give it to the model."""

    async def voice(self) -> DraftVoice | None:
        """The cached voice that would speak next, once it can take a request."""


@dataclass(slots=True, eq=False, repr=False)
class PreparedStep:
    """A step that the budget has paid for."""

    prompt: Prompt
    preparation: "Preparation"
    #: Its request was made. It is not if the step was a hit, or could not start.
    sent: bool = False
    #: Set once `sent` is known.
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Spender(Protocol):
    def pay(self, preparation: "Preparation", model: Model, prompt: Prompt) -> PreparedStep | None:
        """None if the step is not worth its cost, or has been asked for already."""

    def settle(self, step: PreparedStep) -> None:
        """Refund the step if it made no request."""

    def speak(self, preparation: "Preparation", text: AsyncIterator[str]) -> None:
        """Prepare the first sound of the reply, which begins with this text."""


@dataclass(slots=True, eq=False, repr=False)
class Preparation:
    reply: "Reply"
    host: Drafting
    #: How likely it is that the caller asks for this reply.
    chance: float
    #: The books of the turn that it is for.
    tally: Tally
    step: PreparedStep | None = None
    #: The real reply that has asked for it.
    turn: "Reply | None" = None
    #: The tasks that run its steps and prepare its first sound.
    tasks: list[asyncio.Task[object]] = field(default_factory=list)
    #: How many utterances the call begins before this reply's. Known once a turn has asked for it.
    spoken_after: float = math.inf
    _has_text: bool = False
    _likelier: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def abandoned(self) -> bool:
        """The turn that asked for it was interrupted."""
        return self.turn is not None and not self.turn.has_floor

    def raise_chance(self, chance: float) -> None:
        if chance > self.chance:
            self.chance = chance
            self._likelier.set()
            self._likelier.clear()

    async def likelier(self) -> bool:
        """Wait for the chance to rise, which may make more worth its cost. False if it cannot."""
        return self.chance < 1 and await self._likelier.wait()

    async def run(self, spender: Spender, model: Model, prompt: Prompt) -> None:
        for _ in range(MAX_STEPS):
            while (step := spender.pay(self, model, prompt)) is None:
                # A first step is chosen afresh if its words become likelier.
                if self.step is None or not await self.likelier():
                    return
            self.step = step
            try:
                text, calls = await self._stream(spender, model, step)
            finally:
                spender.settle(step)
            if not calls or (uses := await self.read(calls)) is None:
                return
            results = [
                Message(role="tool", content=self.host.tool_output(it), tool_call_id=it.call.id)
                for it in uses
            ]
            proposal = Message(role="assistant", content=text, tool_calls=tuple(calls))
            prompt = prompt.extended([proposal, *results])

    async def read(self, calls: Sequence[ToolCall]) -> list[ToolUse] | None:
        """Run the reads that may run ahead. None unless that gave a result for every call."""
        uses = [ToolUse(call) for call in calls]
        functions = [(use, self.host.function(use.call.name)) for use in uses[:MAX_READS]]
        reads = (
            dispatch(self.reply, use, replace(it, run=partial(self._unheard, it)), tuple)
            for use, it in functions
            if it is not None and runs_ahead(it)
        )
        await asyncio.gather(*reads, return_exceptions=True)  # the real turn reports a failure
        return uses if all(use.read for use in uses) else None

    @property
    def _has_floor(self) -> bool:
        ahead = self.reply.call.ahead
        return bool(self.turn and not self.abandoned and ahead and not ahead.speculative)

    async def _unheard(self, function: Function, context: Context, arguments: Any) -> object:
        running, limit = True, asyncio.timeout(None)

        def stop() -> bool:
            early = running and not self._has_floor
            if early and limit.when() is None:
                limit.reschedule(0)
                self.reply.call.warn(f"{function.identity} cannot run ahead, because it speaks")
            return early

        _stop_read.set(stop)
        try:
            async with limit:
                value = await function.run(context, arguments)
        finally:
            running = False  # for the tasks that the read has left behind
        if limit.when() is not None:
            raise TimeoutError
        return value

    async def _stream(
        self, spender: Spender, model: Model, step: PreparedStep
    ) -> tuple[str, list[ToolCall]]:
        text, calls = "", []
        deltas: asyncio.Queue[str | None] = asyncio.Queue()
        async with aclosing(self.reply.step(model, step.prompt)) as items:
            try:
                async for item in items:
                    spender.settle(step)
                    if not isinstance(item, str):
                        calls.append(item)
                        continue
                    text += item
                    deltas.put_nowait(item)
                    if not self._has_text and text.strip():
                        self._has_text = True
                        spender.speak(self, _until_none(deltas))
            except BaseException:
                self.spoken_after = -1  # text that broke off gets no first sound
                raise
            finally:
                deltas.put_nowait(None)
        return text.strip(), calls


async def _until_none(deltas: asyncio.Queue[str | None]) -> AsyncIterator[str]:
    while (delta := await deltas.get()) is not None:
        yield delta


def runs_ahead(function: Function) -> bool:
    """Only a read that says so, since a backend may log or charge for it. Never a write."""
    return isinstance(function.declared, Reading) and function.declared.ahead
