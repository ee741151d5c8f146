"""The user's TTS service as a `Synthesizer`.

Each request runs in an audio context of its own, which the vendor knows and the pipeline does not.
`Diverting` sends what the service does with such a context to the request. The turn's context is
the other way round: it plays what the cache gives it, and the vendor never hears of it.
"""

import asyncio
import functools
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from pipecat.frames.frames import (
    ErrorFrame,
    Frame,
    TTSAudioRawFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.tts_service import TTSService

from voicecache import AudioFormat, ProviderError
from voicecache.ports import Audio, Done, SpeechRequest, Word
from voicecache.runtimes._attributes import digest, options_of, plain
from voicecache.runtimes._unconfirmed import Unconfirmed, padding
from voicecache.runtimes.pipecat._vendors import Dialect

_PREFIX = "voicecache-"
#: Pipecat gives only the start of each word. It is taken to end this long before the next.
_WORD_GAP = 0.02


class ServiceFailed(ProviderError):
    """The service's own report of a failure. Without a frame, the pipeline has had it already."""

    def __init__(self, frame: ErrorFrame | None = None) -> None:
        super().__init__("the TTS service failed")
        self.frame = frame


def is_request(context_id: str | None) -> bool:
    return context_id is not None and context_id.startswith(_PREFIX)


class Request:
    """What the service has delivered for one text, in order."""

    def __init__(self, dialect: Dialect) -> None:
        self.id = _PREFIX + uuid.uuid4().hex
        self.opened = not dialect.opens_contexts
        self.items: asyncio.Queue[Audio | Word | Done | Exception] = asyncio.Queue()
        #: The task that runs `run_tts`, and whether all audio so far came from it.
        self.task: asyncio.Task[None] | None = None
        self.inline = True
        self._dialect = dialect
        self._stopped = asyncio.Event()
        self._format: AudioFormat | None = None
        self._seconds = 0.0
        self._word: tuple[str, float] | None = None
        self._origin: float | None = 0.0 if dialect.exact_times else None
        self._timed = True

    def take(self, frame: object) -> None:
        if isinstance(frame, TTSAudioRawFrame):
            if frame.num_channels != 1:
                raise ProviderError("only mono speech can be cached")
            self.inline &= asyncio.current_task() is self.task
            format = self._format = AudioFormat(self._dialect.true_rate(frame.sample_rate))
            self._seconds += len(frame.audio) / format.bytes_per_second
            self.items.put_nowait(Audio(frame.audio, format))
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
        if self._dialect.socket:
            self.complete()
        self.stop()

    def stop(self) -> None:
        self._stopped.set()

    async def run_out(self) -> None:
        """Follow audio that comes after `run_tts`, from a service whose protocol is not known."""
        before = None
        while before != self._seconds and not self._stopped.is_set():
            before = self._seconds
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), self._dialect.patience)
        if self._format is None:
            raise ProviderError("the TTS service gave no audio")
        self._end_word(self._seconds)
        self.items.put_nowait(padding(self._format))
        raise Unconfirmed("it does not yield its audio from run_tts")

    def complete(self) -> None:
        self._end_word(self._seconds)
        self.items.put_nowait(Done())

    def fail(self, error: Exception) -> None:
        self.items.put_nowait(error)

    def _end_word(self, end: float) -> None:
        if self._word is not None and self._timed:
            text, start = self._word
            self.items.put_nowait(Word(text, start, max(start, end)))


class Diverting(TTSService):
    """Keeps the contexts of requests out of the pipeline."""

    _request: Request | None = None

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
        if isinstance(frame, TTSAudioRawFrame | TTSStartedFrame | TTSStoppedFrame):
            request = self._request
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
            self._request.fail(ServiceFailed())
        await super().push_error_frame(error, force_treat_as_permanent)

    def _run_vendor(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        return super().run_tts(text, context_id)


class ServiceSynthesizer:
    def __init__(self, service: Diverting, dialect: Dialect, revision: str) -> None:
        self._service = service
        self._dialect = dialect
        # Before the service starts, what it has added to Pipecat's attributes is all configuration.
        own = {name: it for name, it in vars(service).items() if name not in _pipecats_attributes()}
        self._built = digest([revision, type(service).__name__, plain(own), dialect.true_rate(0)])
        # One at a time: a service has one word clock, and expects `run_tts` not to overlap.
        self._alone = asyncio.Lock()
        self.word_times = dialect.exact_times

    @property
    def revision(self) -> str:
        """Read for each sentence. Pipecat applies a change of settings between sentences."""
        service = self._service
        settings = plain([service.settings.given_fields(), service.expression_settings], repr)
        return digest([self._built, settings, options_of(service, but=_pipecats_attributes())])

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        service = self._service
        async with self._alone:
            live = service._request = Request(self._dialect)
            sending = live.task = asyncio.create_task(self._send(request, live))
            item: Audio | Word | Done | None = None
            try:
                while not isinstance(item, Done):
                    item = await self._next(live)
                    if isinstance(item, Audio):
                        await service.stop_ttfb_metrics()
                    yield item
            finally:
                service._request = None
                sending.cancel()
                await asyncio.wait([sending])
                with suppress(Exception):  # the socket may be what failed
                    if isinstance(item, Done):
                        await service.on_audio_context_completed(live.id)
                    else:
                        await service.on_audio_context_interrupted(live.id)

    async def _next(self, live: Request) -> Audio | Word | Done:
        try:
            async with asyncio.timeout(self._dialect.patience if self._dialect.socket else None):
                item = await live.items.get()
        except TimeoutError:
            raise ProviderError("the TTS service went silent before it was done") from None
        if isinstance(item, Exception):
            raise item
        return item

    async def _send(self, request: SpeechRequest, live: Request) -> None:
        try:
            self._dialect.begin(request)
            deferred = False  # yielding None is how a service says that its audio comes later
            async with aclosing(self._service._run_vendor(request.text, live.id)) as frames:
                async for frame in frames:
                    deferred |= frame is None
                    live.take(frame)
            if self._dialect.socket:
                await self._dialect.finish(live.id)
            elif deferred and not live.yielded_audio:
                await live.run_out()
            else:
                live.complete()
        except Exception as error:
            live.fail(error)


@functools.cache
def _pipecats_attributes() -> frozenset[str]:
    """Those of every service, and ours. Some differ in each call, and none shapes the audio."""

    class Bare(TTSService):
        run_tts = None  # type: ignore[assignment]

    return frozenset({*vars(Bare()), "_cache_host"})
