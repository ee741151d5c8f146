"""Sends what a TTS service does with a request's context to the request, not to the pipeline.

The turn's context is the other way round: it plays what the cache gives it, and the vendor never
hears of it.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from typing import Any

from pipecat.frames.frames import (
    CancelFrame,
    EndFrame,
    ErrorFrame,
    Frame,
    InterruptionFrame,
    MetricsFrame,
    TTSAudioRawFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
    TTSTextFrame,
    TTSUpdateSettingsFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.tts_service import TTSService

from voicecache import ProviderError
from voicecache._model.events import log_failure
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._requests import ServiceFailed, VendorRequest, is_request
from voicecache.runtimes.pipecat._vendors import Dialect


class Resets:
    """Gets rid of an abandoned request's audio in the background, so that hits need not wait."""

    def __init__(self, service: TTSService, dialect: Dialect) -> None:
        self.dialect = dialect
        #: Also held while the service handles a frame on which it may reconnect.
        self.lock = asyncio.Lock()
        self.task: asyncio.Task[None] | None = None
        self._service = service
        self._closed = False

    def start(self, connection: object) -> None:
        if self.dialect.reset is not None and not self._closed:
            self.task = asyncio.create_task(self._reset(connection))

    async def wait(self) -> None:
        if self.task is not None and not self.task.done():
            await asyncio.wait([self.task])
        async with self.lock:
            pass

    async def close(self) -> None:
        self._closed = True
        if self.task is not None:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _reset(self, connection: object) -> None:
        async with self.lock:
            current = _internals.connection(self._service)
            if self.dialect.reset is None or current is None:
                return
            try:
                if connection in (None, current):  # else the service has reconnected by itself
                    await self.dialect.reset(self._service)
            except Exception as error:
                log_failure("the reset of a TTS service", error)


class Diverting(_internals.VoiceSeam):
    _request: VendorRequest | None = None
    _resets: Resets

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        resets, request = self._resets, self._request
        resetting = isinstance(frame, InterruptionFrame) and resets.dialect.resets_itself
        if isinstance(frame, CancelFrame | EndFrame):
            await resets.close()
        elif resetting and request is not None and not resets.dialect.socket:
            request.fail(ServiceFailed())  # `run_tts` would return as if its audio were whole
        exclusive = resetting or isinstance(frame, TTSUpdateSettingsFrame)
        async with resets.lock if exclusive and resets.dialect.reset else nullcontext():
            await super().process_frame(frame, direction)

    async def cleanup(self) -> None:
        await self._resets.close()
        await super().cleanup()  # type: ignore[no-untyped-call]

    def _disconnected(self) -> bool:
        if self._request is not None and self._request.sent:
            self._request.fail(ProviderError("the connection to the TTS service was lost"))
        return asyncio.current_task() is not self._resets.task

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

    def _request_for(self, context_id: str | None) -> VendorRequest | None:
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
        elif isinstance(frame, TTSTextFrame) and is_request(frame.context_id):
            return  # Inworld's stand-in for word times. History would get the text twice.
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
