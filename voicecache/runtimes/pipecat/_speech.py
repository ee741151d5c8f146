"""A TTS service whose replies go through the speech cache.

Pipecat still aggregates and transforms the text, orders the frames and keeps history, so a key
holds exactly the text that the vendor would have been sent. `run_tts` only hands each sentence to
the `ContextSpeech` of its context, of which the vendor never hears.
"""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from pipecat.frames.frames import (
    AggregatedTextFrame,
    CancelFrame,
    EndFrame,
    Frame,
    InterruptionFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    StartFrame,
    SystemFrame,
    TextFrame,
    TTSSpeakFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
    TTSUpdateSettingsFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.tts_service import TTSService

from voicecache import Sharing
from voicecache._call.reply import Reply
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._context_speech import ContextSpeech
from voicecache.runtimes.pipecat._diverting import Diverting
from voicecache.runtimes.pipecat._gate import GatedTTS
from voicecache.runtimes.pipecat._playout import Playout
from voicecache.runtimes.pipecat._requests import is_request
from voicecache.runtimes.pipecat._voice import Voices


class Speaking:
    """The state of a cached service. It is kept apart, so that it cannot clash with a vendor's."""

    def __init__(self, voices: Voices, sharing: Sharing) -> None:
        self.voices = voices
        self.sharing = sharing
        self.playout = Playout()
        self.contexts: dict[str, ContextSpeech] = {}
        #: The one whose context was opened last.
        self.latest: ContextSpeech | None = None
        #: The frame whose text is being spoken.
        self.cause: Frame | None = None
        #: The model's text goes to the cache as it comes, until its first sentence has ended.
        self.previewing = False
        #: The reply as it arrived, before Pipecat's filters and transforms.
        self.written = ""


class CachedTTS(GatedTTS, Diverting):
    _cached: Speaking

    def _cache_speech(self, revision: str, sharing: Sharing) -> None:
        warn = partial(self._cache_host.call.pass_through, "speech", type(self).__name__)
        self._cached = Speaking(Voices(self, revision, warn), sharing)

    # Text

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        state = self._cached
        if isinstance(frame, CancelFrame):
            await self._cancel_speech(list(state.contexts.values()))
        elif not isinstance(frame, SystemFrame) and direction is FrameDirection.DOWNSTREAM:
            self._note(frame)
        if isinstance(frame, TTSUpdateSettingsFrame | EndFrame):
            await self._finish_speech(end=isinstance(frame, EndFrame))
        await super().process_frame(frame, direction)
        if isinstance(frame, StartFrame | TextFrame):
            self._cache_host.speaks_with(self)
        if isinstance(frame, InterruptionFrame):
            state.playout.clear()
            stale = [speech for speech in state.contexts.values() if not speech.reply.has_floor]
            await self._cancel_speech(stale)
        elif isinstance(frame, LLMTextFrame) and state.cause is frame:
            context_id = _internals.turn_context(self)
            if state.previewing and context_id is not None:
                state.previewing = self._speech_for(context_id).preview(frame.text)

    def _note(self, frame: Frame) -> None:
        state = self._cached
        state.cause = frame
        if isinstance(frame, LLMFullResponseStartFrame):
            state.previewing, state.written = _internals.speaks_text_unchanged(self), ""
        elif isinstance(frame, TextFrame):
            state.previewing &= isinstance(frame, LLMTextFrame) and not frame.skip_tts
            state.written = state.written[-MAX_TEXT:] + frame.text

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        state = self._cached
        if not isinstance(state.cause, TTSSpeakFrame):
            state.previewing = False
            # After a reconnection, the sentence that was previewed comes in another context.
            await self._cancel_speech([it for it in self._previews() if it.id != context_id])
        speech = self._speech_for(context_id)
        cause = state.cause
        speech.reply.written_as(cause.text if isinstance(cause, TTSSpeakFrame) else state.written)
        await speech.add_sentence(text)
        if context_id != _internals.turn_context(self):
            speech.end()
        yield None

    async def cleanup(self) -> None:
        await self._cancel_speech(list(self._cached.contexts.values()))
        await super().cleanup()

    def _speech_for(self, context_id: str) -> ContextSpeech:
        contexts = self._cached.contexts
        if context_id not in contexts:
            contexts[context_id] = ContextSpeech(self, context_id, self._speaking_reply())
        return contexts[context_id]

    def _speaking_reply(self) -> Reply:
        """The model's reply if this is its text, and otherwise a reply of the service's own."""
        cause, answer = self._cached.cause, self._cache_host.reply
        own = self._floor(cause is None or cause.interruptible)
        replying = own.has_floor and answer.has_floor and not isinstance(cause, TTSSpeakFrame)
        return answer if replying and (cause is None or cause.interruptible) else own

    def _previews(self) -> list[ContextSpeech]:
        return [speech for speech in self._cached.contexts.values() if not speech.announced]

    async def _finish_speech(self, *, end: bool) -> None:
        """Say the sentences so far, before the voice changes or the service ends."""
        self._cached.previewing = False
        await self._cancel_speech(self._previews())
        contexts = list(self._cached.contexts.values())
        for speech in contexts:
            (speech.end if end else speech.pause)()
        for speech in contexts:
            await speech.drain()
        # No more is coming, and Pipecat would wait for a context that a revocation left open.
        for context_id in self.get_audio_contexts() if end else ():
            await super().remove_audio_context(context_id)

    async def _cancel_speech(self, contexts: list[ContextSpeech]) -> None:
        for speech in contexts:
            await speech.cancel()

    # The turn's context

    async def _open_context(self, context_id: str) -> None:
        """Some services leave this to `run_tts`, and Pipecat ends a context that has idled."""
        if not self.audio_context_available(context_id):
            await self.create_audio_context(context_id)
            await self._append(context_id, TTSStartedFrame(context_id=context_id))

    async def _append(self, context_id: str, frame: Frame) -> None:
        await super().append_to_audio_context(context_id, frame)

    async def _end_context(self, context_id: str) -> None:
        if self.audio_context_available(context_id):
            await self._append(context_id, TTSStoppedFrame(context_id=context_id))
            await super().remove_audio_context(context_id)

    async def append_to_audio_context(self, context_id: str | None, frame: Any) -> None:
        speech = self._cached.contexts.get(context_id or "")
        if not (speech and isinstance(frame, AggregatedTextFrame) and speech.defer(frame)):
            await super().append_to_audio_context(context_id, frame)

    async def on_turn_context_created(self, context_id: str) -> None:
        if not self._cached.voices.dialect.opens_early:
            await super().on_turn_context_created(context_id)

    async def on_turn_context_completed(self) -> None:
        self._cached.previewing = False
        if speech := self._cached.contexts.get(_internals.turn_context(self) or ""):
            speech.end()
        await TTSService.on_turn_context_completed(self)  # type: ignore[no-untyped-call]

    async def flush_audio(self, context_id: str | None = None) -> None:
        if is_request(context_id):
            await super().flush_audio(context_id)
        elif speech := self._cached.contexts.get(context_id or ""):
            speech.end()
        elif context_id is not None and self._speaking_reply().has_floor:
            await self._end_context(context_id)

    async def remove_audio_context(self, context_id: str | None) -> None:
        request = self._request
        if is_request(context_id):
            if request is not None and request.id == context_id:
                request.stop()
            return
        # A socket was lost, and its service is ending every context. Stored audio may yet play.
        await self.flush_audio(context_id)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        if is_request(context_id):
            await super().on_audio_context_interrupted(context_id)

    async def on_audio_context_completed(self, context_id: str) -> None:
        if is_request(context_id):
            await super().on_audio_context_completed(context_id)
        else:
            self._cached.playout.end_context(context_id)
