"""The speech cache. An entry is one complete piece of speech, ready to play."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Self

from voicecache._fills.audience import Audience
from voicecache._fills.core import Core, checked_sharing
from voicecache._fills.fills import Admission
from voicecache._model.context import Context, checked_context, checked_name
from voicecache._model.errors import InputError, ProviderError
from voicecache._model.outcomes import Sharing
from voicecache._speech.latencies import Latencies
from voicecache._speech.library.state import LibraryState
from voicecache._speech.lookup import Recent, SpeechLookup
from voicecache._speech.pieces import Piece
from voicecache._speech.recording import Pace
from voicecache._speech.repeat import Repeat
from voicecache._speech.text.markup import has_tags
from voicecache._speech.text.normalisation import checked_text
from voicecache._speech.track_record import TrackRecords
from voicecache.ports import AudioFormat, Synthesizer

if TYPE_CHECKING:
    from voicecache._speech.first_sound import FirstSound


class Utterance:
    """The pieces of a text, in order. Use it in `async with`, and read each piece in turn.

    A few pieces are prepared ahead. If one fails, the error comes in its place: none is skipped.
    """

    _current: Piece | None = None
    _end: BaseException | None = None
    _task: asyncio.Task[None] | None = None
    _arrived: asyncio.Future[None] | None = None
    _start: asyncio.Handle | None = None
    #: If set, each piece is listed here as it is taken.
    _taken: list[Piece] | None = None

    def __init__(
        self,
        plan: Callable[[], Awaitable[Piece]],
        look_ahead: int,
        close: Callable[[], Awaitable[None]],
        begins_reply: bool = False,
    ) -> None:
        self._begins_reply = begins_reply
        self._close = close
        self._plan = plan
        self._look_ahead = look_ahead
        self._ahead: deque[Piece] = deque()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._end = StopAsyncIteration()
        if self._start is not None:
            self._start.cancel()
        for piece in (self._current, *self._ahead):
            if piece is not None:
                piece._release()
        self._ahead.clear()
        try:
            if self._task is not None:
                self._task.cancel()
                await asyncio.wait([self._task])
                self._task = None  # one that never started has not cleared this itself
        finally:  # a barge-in may cancel that wait
            await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Piece:
        if self._current is not None:
            self._current._release()
        while not self._ahead and self._task is not None:
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        if self._start is not None:
            self._start.cancel()
        if self._ahead:
            self._current = self._ahead.popleft()
        elif self._end is not None:
            raise self._end
        else:
            # With nothing prepared, plan in this task: a hit then needs no trip round the loop.
            try:
                self._current = await self._plan()
            except BaseException as error:
                self._stop(error)
                raise
        self._current._first, self._begins_reply = self._begins_reply, False
        if self._taken is not None:
            self._taken.append(self._current)
        if self._look_ahead:
            self._start = asyncio.get_running_loop().call_soon(self._start_preparing)
        return self._current

    def _start_preparing(self) -> None:
        if self._task is None and self._end is None:
            self._task = asyncio.create_task(self._prepare())

    async def _prepare(self) -> None:
        try:
            while len(self._ahead) < self._look_ahead and self._end is None:
                piece = await self._plan()
                if self._end is not None:  # closed, and the text's source ignored its cancellation
                    piece._release()
                    return
                self._ahead.append(piece)
                self._announce()
        except Exception as error:
            self._stop(error)
        except asyncio.CancelledError as error:
            self._stop(error)
            raise
        finally:
            self._task = None
            self._announce()

    def _stop(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            error = ProviderError("the source of the text was cancelled")
        self._end = self._end or error

    def _announce(self) -> None:
        if self._arrived is not None and not self._arrived.done():
            self._arrived.set_result(None)


class SpeechCache:
    def __init__(self, core: Core) -> None:
        # This loads numpy, which `import voicecache` should not pay for, nor the first caller.
        from voicecache._speech.first_sound import FirstSound
        from voicecache._speech.planner import Planner

        self._core = core
        self._audience = Audience(core)
        self._recent: Recent = {}
        self._uncut: set[str] = set()
        self._records = TrackRecords(core)
        self._latencies = Latencies()
        self._library = LibraryState(core)
        self._planner, self._sound = Planner, FirstSound
        self._now = asyncio.get_running_loop().time

    def speak(
        self,
        context: Context,
        synthesizer: Synthesizer,
        text: str | AsyncIterable[str],
        *,
        format: AudioFormat,
        sharing: Sharing = Sharing.SUBJECT,
        gate: Admission | None = None,
        per_call: bool = False,
        before: str = "",
    ) -> Utterance:
        """Audio for a text, whole or still streaming, from the cache where it can be.

        `gate` is checked around each lookup and before each synthesis. Checking it again before
        each frame is up to you. `per_call` says that the synthesizer belongs to this call: it
        keeps the caller's context variables. `before` is what was
        already said in the same reply: it guides prosody, its tags stay in force, and it rules out
        a head start.
        """
        if isinstance(text, str) or not isinstance(text, AsyncIterable):
            checked_text(text)
        if not isinstance(before, str):
            raise InputError(f"before must be a string, not {type(before).__name__}")
        lookup = self._lookup(context, synthesizer, format, sharing, gate)
        pace = Pace(self._now)
        plan = partial(
            self._planner, lookup, synthesizer, text, per_call, self._latencies, pace, before
        )
        if isinstance(text, str) and text in self._recent and not has_tags(before):
            repeat = Repeat(lookup, text, pace, plan)
            return Utterance(repeat.next, 0, repeat.close, not before)
        planner = plan()
        return Utterance(planner.next, self._core.settings.look_ahead, planner.close, not before)

    def _first_sound(
        self, context: Context, synthesizer: Synthesizer, format: AudioFormat, gate: Admission
    ) -> "FirstSound":
        lookup = self._lookup(context, synthesizer, format, Sharing.SUBJECT, gate)
        return self._sound(lookup, synthesizer, self._latencies.of(lookup))

    def _forget(self) -> None:
        """After a purge, hold on to none of the text that it may have erased."""
        self._recent.clear()

    def _lookup(
        self,
        context: Context,
        synthesizer: Synthesizer,
        format: AudioFormat,
        sharing: Sharing,
        gate: Admission | None,
    ) -> SpeechLookup:
        if not isinstance(format, AudioFormat):
            raise InputError(f"format must be an AudioFormat, not {type(format).__name__}")
        revision = checked_name("the synthesizer's revision", synthesizer.revision)
        context, sharing = checked_context(context), checked_sharing(sharing)
        core, audience = self._core, self._audience
        return SpeechLookup(
            core,
            audience,
            self._recent,
            self._uncut,
            self._records,
            self._library,
            context,
            revision,
            format,
            sharing,
            gate,
            getattr(synthesizer, "_service_options", None),
        )
