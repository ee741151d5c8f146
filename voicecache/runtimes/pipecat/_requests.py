"""What a TTS service delivers for one of the cache's requests.

Each request runs in an audio context of its own, which the vendor knows and the pipeline does not.
`Diverting` sends what the service does with such a context to the request. The turn's context is
the other way round: it plays what the cache gives it, and the vendor never hears of it.
"""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from pipecat.frames.frames import (
    ErrorFrame,
    Frame,
    MetricsFrame,
    TTSAudioRawFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.tts_service import TTSService

from voicecache import AudioFormat, ProviderError
from voicecache.ports import Audio, Done, Word
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._vendors import Dialect

_PREFIX = "voicecache-"
#: Pipecat gives only the start of each word. It is taken to end this long before the next.
_WORD_GAP = 0.02
#: A sentence's last word is taken to have ended after this long without audio.
_QUIET = 0.25


class ServiceFailed(ProviderError):
    """The service's own report of a failure. Without a frame, the pipeline has had it already."""

    def __init__(self, frame: ErrorFrame | None = None) -> None:
        super().__init__("the TTS service failed")
        self.frame = frame


def is_request(context_id: str | None) -> bool:
    return context_id is not None and context_id.startswith(_PREFIX)


class Request:
    """What the service has delivered for one text, in order."""

    def __init__(self, service: TTSService, dialect: Dialect, expression: dict[str, Any]) -> None:
        self.id = _PREFIX + uuid.uuid4().hex
        self.expression = expression
        #: The latest text that the vendor was sent.
        self.sent = ""
        self.opened = not dialect.opens_contexts
        #: The task that runs `run_tts`, and whether all audio so far came from it.
        self.task: asyncio.Task[None] | None = None
        self.inline = True
        #: It is prepared work, of which the pipeline must hear nothing.
        self.quiet = False
        self._service = service
        self._dialect = dialect
        self._items: asyncio.Queue[Audio | Word | Done | Exception | None] = asyncio.Queue()
        self._text_ended = False
        self._stopped = asyncio.Event()
        self._format: AudioFormat | None = None
        self._seconds = 0.0
        self._word: tuple[str, float] | None = None
        self._origin: float | None = 0.0 if dialect.exact_times else None
        self._timed = True

    async def next(self) -> Audio | Word | Done:
        while True:
            # While a model is still writing, a socket has reason to be silent.
            last = self._word is not None and self.sent.rstrip().endswith(self._word[0])
            patience = _internals.patience(self._service) if self._text_ended else None
            limit = patience or (_QUIET if last and self._dialect.socket else None)
            try:
                async with asyncio.timeout(limit):
                    item = await self._items.get()
            except TimeoutError:
                if patience:
                    raise ProviderError("the TTS service went silent before it was done") from None
                self._end_word(self._seconds)
                continue
            if isinstance(item, Exception):
                raise item
            if item is not None:
                return item

    def end_text(self) -> None:
        self._text_ended = True
        self._items.put_nowait(None)  # so that `next` starts its patience

    def take(self, frame: object) -> None:
        if isinstance(frame, TTSAudioRawFrame):
            if frame.num_channels != 1:
                raise ProviderError("only mono speech can be cached")
            self.inline &= asyncio.current_task() is self.task
            format = self._format = AudioFormat(
                self._dialect.true_rate(self._service, frame.sample_rate)
            )
            self._seconds += len(frame.audio) / format.bytes_per_second
            self._items.put_nowait(Audio(frame.audio, format))
        elif isinstance(frame, ErrorFrame):
            self.fail(ServiceFailed(frame))

    def time(self, word: str, start: float) -> None:
        if self._origin is None:  # an unknown service may count from the start of the turn
            self._origin = start
        self._end_word(start - self._origin - _WORD_GAP)
        self._word = word, start - self._origin

    def distrust_times(self) -> None:
        self._timed = False

    @property
    def yielded_audio(self) -> bool:
        return self.inline and self._format is not None

    def confirm(self) -> None:
        """A tested socket appends a stop frame only on success. A failure's is pushed."""
        if self._text_ended:
            self.complete()
        elif self._dialect.socket:  # it expired while a model paused, and its clock will restart
            self._end_word(self._seconds)
            self._origin = -self._seconds
        self.stop()

    def stop(self) -> None:
        self._stopped.set()

    async def run_out(self) -> None:
        """Follow audio that comes after `run_tts`, from a service whose protocol is not known."""
        before = None
        while before != self._seconds and not self._stopped.is_set():
            before = self._seconds
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), _internals.patience(self._service))
        if self._format is None:
            raise ProviderError("the TTS service gave no audio")

    def complete(self, *, storable: bool = True) -> None:
        self._end_word(self._seconds)
        self._items.put_nowait(Done(storable=storable))

    def fail(self, error: Exception) -> None:
        self._items.put_nowait(error)

    def _end_word(self, end: float) -> None:
        word, self._word = self._word, None
        if word is not None and self._timed:
            text, start = word
            self._items.put_nowait(Word(text, start, max(start, end)))


class Diverting(TTSService):
    """Keeps the contexts of requests out of the pipeline."""

    _request: Request | None = None

    @property
    def expression_settings(self) -> dict[str, Any]:
        """Pipecat may be a sentence ahead of the request."""
        request = self._request
        if request is not None and request.task is asyncio.current_task():
            return request.expression
        return super().expression_settings

    def get_active_audio_context_id(self) -> str | None:
        """Vendors use this for keepalives, and for audio whose message names no context."""
        return self._request.id if self._request else None

    def _request_for(self, context_id: str | None) -> Request | None:
        request = self._request
        if request is None or request.id == context_id:
            return request
        # An abandoned context is still talking, and ElevenLabs has one word clock for them all.
        # A wrong time could put a private word into a shared clause.
        request.distrust_times()
        return None

    async def create_audio_context(self, context_id: str) -> None:
        if not is_request(context_id):
            await super().create_audio_context(context_id)
        elif request := self._request_for(context_id):
            request.opened = True

    def audio_context_available(self, context_id: str) -> bool:
        if not is_request(context_id):
            return super().audio_context_available(context_id)
        return self._request is not None and self._request.id == context_id and self._request.opened

    async def append_to_audio_context(self, context_id: str | None, frame: Any) -> None:
        if not is_request(context_id):
            await super().append_to_audio_context(context_id, frame)
        elif request := self._request_for(context_id):
            if isinstance(frame, TTSStoppedFrame):
                request.confirm()
            else:
                request.take(frame)

    async def add_word_timestamps(
        self,
        word_times: list[tuple[str, float]],
        context_id: str | None = None,
        includes_inter_frame_spaces: bool | None = None,
        pre_merge_tokens: bool = False,
    ) -> None:
        if context_id is not None and not is_request(context_id):
            await super().add_word_timestamps(
                word_times, context_id, includes_inter_frame_spaces, pre_merge_tokens
            )
        elif request := self._request_for(context_id) if context_id else self._request:
            for word, start in word_times:
                request.time(word, start)

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        request = self._request
        if isinstance(frame, MetricsFrame) and request and request.quiet:
            if any(it.processor == self.name for it in frame.data):
                return
        elif isinstance(frame, TTSAudioRawFrame | TTSStartedFrame | TTSStoppedFrame):
            if request and (
                request.id == frame.context_id or request.task is asyncio.current_task()
            ):
                request.take(frame)
                if isinstance(frame, TTSStoppedFrame):
                    request.stop()
                return
            if is_request(frame.context_id):
                return
        await super().push_frame(frame, direction)

    async def push_error_frame(
        self, error: ErrorFrame, force_treat_as_permanent: bool = False
    ) -> None:
        if self._request is not None:
            if self._request.quiet:  # a turn that has joined it reports the failure
                self._request.fail(ServiceFailed(error))
                return
            self._request.fail(ServiceFailed())
        await super().push_error_frame(error, force_treat_as_permanent)

    def _run_vendor(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        return super().run_tts(text, context_id)
