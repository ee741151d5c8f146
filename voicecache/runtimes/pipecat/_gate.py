"""The checks on speech as it leaves a TTS service, and as a transport writes it."""

import asyncio
import functools

from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InterruptionFrame,
    LLMFullResponseStartFrame,
    OutputAudioRawFrame,
    SpeechOutputAudioRawFrame,
    TTSAudioRawFrame,
    TTSSpeakFrame,
    TTSStartedFrame,
    TTSTextFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.transports.base_output import BaseOutputTransport

from voicecache import Refused
from voicecache._call.reply import Reply
from voicecache.runtimes.pipecat._pipeline import Member

_OPENING_FRAMES = (LLMFullResponseStartFrame, TTSSpeakFrame, TTSStartedFrame)


class Gated(Member):
    """Hands on neither audio nor the text that would enter history, unless the call may speak."""

    _gated_frames: tuple[type[Frame], ...] = (TTSAudioRawFrame, TTSTextFrame)
    _held_reply: Reply | None = None

    def _floor(self, interruptible: bool = True) -> Reply:
        """The checks for what this processor holds. Once superseded, they refuse all of it."""
        if not interruptible:
            return self._cache_host.call.begin(interruptible=False)
        self._held_reply = self._held_reply or self._cache_host.call.begin()
        return self._held_reply

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, _OPENING_FRAMES) and self._cache_host.stopping is None:
            # An interruption may have gone round this processor, as in a switcher's idle branch.
            self._held_reply = self._cache_host.call.begin()
        await super().process_frame(frame, direction)
        if isinstance(frame, InterruptionFrame):
            # Not before: until Pipecat has cleared it, refused text would still go to history.
            self._held_reply = self._cache_host.call.begin()

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        if not isinstance(frame, self._gated_frames) or await self._may_speak(frame):
            await super().push_frame(frame, direction)

    async def _may_speak(self, frame: Frame) -> bool:
        reply = self._floor(frame.interruptible)
        try:
            await reply.gate.admit()
        except Refused as refusal:
            if frame.interruptible:  # the others would outlast an interruption, and each ask again
                reply.refused(refusal)
            return False
        return True


class GatedTTS(Gated):
    """Also keeps an interruption apart from the end of the service.

    Pipecat loses its `EndFrame`, and hangs, if one cancels the task that the other is waiting for.
    To revoke and then hang up is just that.
    """

    _ending = False

    @functools.cached_property
    def _clearing(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, EndFrame):
            async with self._clearing:
                self._ending = True
        if not isinstance(frame, InterruptionFrame):
            await super().process_frame(frame, direction)
        elif self._ending:
            await self.push_frame(frame, direction)  # the gate drops what the service still holds
        else:
            async with self._clearing:
                await super().process_frame(frame, direction)


class GatedOutput(Gated, BaseOutputTransport):
    """The same at the last hand-off, which uninterruptible speech has to pass too."""

    _gated_frames = (TTSTextFrame,)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        speech = isinstance(frame, TTSAudioRawFrame | SpeechOutputAudioRawFrame)
        if speech and not await self._may_speak(frame):
            return False
        return await super().write_audio_frame(frame)
