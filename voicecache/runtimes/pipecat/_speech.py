"""A TTS service whose sentences go through the speech cache.

Pipecat still aggregates and transforms the text, orders the frames and keeps history. Only
`run_tts` changes, so a key holds exactly the text that the vendor would have been sent. It returns
once its sentence is in the turn's audio context, which keeps hits and misses in order.
"""

from collections.abc import AsyncGenerator, AsyncIterator

from pipecat.frames.frames import (
    AggregatedTextFrame,
    EndFrame,
    ErrorFrame,
    Frame,
    InterruptionFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    SystemFrame,
    TextFrame,
    TTSAudioRawFrame,
    TTSSpeakFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.tts_service import TTSService
from pipecat.utils.text.base_text_aggregator import TextType

from voicecache import AudioFormat, ProviderError, Refused, Sharing, Source
from voicecache._call.reply import Reply
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.caches import Piece
from voicecache.runtimes._unconfirmed import Unconfirmed
from voicecache.runtimes.pipecat._gate import GatedTTS
from voicecache.runtimes.pipecat._playout import Playout
from voicecache.runtimes.pipecat._requests import (
    Diverting,
    ServiceFailed,
    ServiceSynthesizer,
    is_request,
)
from voicecache.runtimes.pipecat._vendors import dialect_of

#: Languages whose words Pipecat must not join with spaces.
_UNSPACED = ("zh", "yue", "ja")
_GATHERED_FRAMES = 25


class Speaking:
    """The state of a cached service. It is kept apart, so that it cannot clash with a vendor's."""

    def __init__(self, service: Diverting, revision: str, sharing: Sharing) -> None:
        self.dialect = dialect_of(service)(service)
        self.synthesizer = ServiceSynthesizer(service, self.dialect, revision)
        self.sharing = sharing
        self.playout = Playout()
        #: The frame whose text is being spoken.
        self.cause: Frame | None = None
        #: The start of a reply, held back until it is known whether its next clause is stored.
        self.opening: str | None = None
        #: The reply so far, and its context.
        self.said = "", ""
        #: Its text as it arrived, before Pipecat's filters and transforms.
        self.written = ""
        #: The context that a sentence is being added to, and whether to end it afterwards.
        self.filling: str | None = None
        self.ending = False


class CachedTTS(GatedTTS, Diverting):
    _cached: Speaking

    def _cache_speech(self, revision: str, sharing: Sharing) -> None:
        self._cached = Speaking(self, revision, sharing)

    # Text

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        state = self._cached
        if isinstance(frame, InterruptionFrame):
            state.opening = None
            state.playout.clear()
        elif not isinstance(frame, SystemFrame) and direction is FrameDirection.DOWNSTREAM:
            if state.opening is not None and type(frame) is LLMTextFrame and not frame.skip_tts:
                state.opening += frame.text
                state.written += frame.text
                await self._play_stored_clauses()
                return
            await self._release_opening()
            state.cause = frame
            if isinstance(frame, LLMFullResponseStartFrame):
                state.opening = state.written = ""
            elif isinstance(frame, TextFrame):
                state.written = state.written[-MAX_TEXT:] + frame.text
        await super().process_frame(frame, direction)

    async def _play_stored_clauses(self) -> None:
        """Pipecat waits for a whole sentence, but a stored clause can play as it arrives."""
        state, reply = self._cached, self._floor()
        cache = await reply.call.cache.get()
        while state.opening:
            try:
                length = await cache.speech._stored_clause(
                    reply.context,
                    state.synthesizer,
                    state.opening,
                    format=AudioFormat(self.sample_rate),
                    sharing=state.sharing,
                    gate=reply.gate,
                )
            except Refused as refusal:
                reply.refused(refusal)
                return
            if length is None or state.opening is None:
                return
            if not length:
                await self._release_opening()
                return
            clause, state.opening = state.opening[:length].strip(), state.opening[length:]
            frame = AggregatedTextFrame(clause, TextType.SENTENCE, raw_text=clause)
            await super().process_frame(frame, FrameDirection.DOWNSTREAM)

    async def _release_opening(self) -> None:
        text, self._cached.opening = self._cached.opening, None
        if text:
            await super().process_frame(LLMTextFrame(text), FrameDirection.DOWNSTREAM)

    # Audio

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        state, reply = self._cached, self._speaking_reply()
        state.filling, state.ending = context_id, False
        try:
            await self._open_context(context_id)
            await self._speak_sentence(reply, text, context_id)
        except Refused as refusal:
            reply.refused(refusal)
        except Exception as error:
            report = error.frame if isinstance(error, ServiceFailed) else _report(error)
            if report is not None:
                await self.push_error_frame(report)
        finally:
            state.filling = None
        if state.ending:
            await self.flush_audio(context_id)
        yield None

    def _speaking_reply(self) -> Reply:
        """The model's reply if this is its text, and otherwise a reply of the service's own."""
        cause, answer = self._cached.cause, self._cache_host.reply
        own = self._floor(cause is None or cause.interruptible)
        replying = own.has_floor and answer.has_floor and not isinstance(cause, TTSSpeakFrame)
        return answer if replying and (cause is None or cause.interruptible) else own

    async def _speak_sentence(self, reply: Reply, text: str, context_id: str) -> None:
        state = self._cached
        before = state.said[0] if state.said[1] == context_id else ""
        state.said = f"{before} {text}".lstrip(), context_id
        cause = state.cause
        reply.written_as(cause.text if isinstance(cause, TTSSpeakFrame) else state.written)
        async with reply.speak(
            state.synthesizer,
            text,
            format=AudioFormat(self.sample_rate),
            sharing=state.sharing,
            before=before,
        ) as utterance:
            async for piece in utterance:
                await self._play_piece(reply, piece, context_id)

    async def _play_piece(self, reply: Reply, piece: Piece, context_id: str) -> None:
        playout, rate = self._cached.playout, self.sample_rate
        playout.begin_piece()
        try:
            async for audio in _gathered(piece) if piece.source is Source.HIT else piece:
                await reply.admit(piece.expires)
                await self._open_context(context_id)
                frame = TTSAudioRawFrame(audio, rate, 1, context_id=context_id)
                await self.append_to_audio_context(context_id, frame)
                playout.add_audio(context_id, len(audio) / 2 / rate)
                await self._add_words(playout.words_begun(piece), context_id)
        except Unconfirmed as why:
            reply.call.pass_through(type(self).__name__, str(why))
        await self._add_words(playout.words_left(piece), context_id)

    async def _add_words(self, words: list[tuple[str, float]], context_id: str) -> None:
        if words and self._cached.dialect.words_enter_history:
            language = str(self.settings.given_fields().get("language")).split("-")[0]
            await self.add_word_timestamps(words, context_id, language in _UNSPACED)

    # The turn's context, which is none of the vendor's business

    async def _open_context(self, context_id: str) -> None:
        """Some services leave this to `run_tts`, and Pipecat ends a context that has idled."""
        if not self.audio_context_available(context_id):
            await self.create_audio_context(context_id)
            await self.append_to_audio_context(context_id, TTSStartedFrame(context_id=context_id))

    async def stop(self, frame: EndFrame) -> None:
        # No more is coming, and Pipecat would wait for a context that a revocation left open.
        for context_id in self.get_audio_contexts():
            await super().remove_audio_context(context_id)
        await super().stop(frame)

    async def on_turn_context_completed(self) -> None:
        await TTSService.on_turn_context_completed(self)  # type: ignore[no-untyped-call]

    async def flush_audio(self, context_id: str | None = None) -> None:
        if is_request(context_id):
            await super().flush_audio(context_id)
        elif not self._speaking_reply().has_floor:
            # Left to the interruption: three contexts that end in silence disable a service.
            return
        elif context_id is not None and self.audio_context_available(context_id):
            await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
            await super().remove_audio_context(context_id)

    async def remove_audio_context(self, context_id: str | None) -> None:
        if is_request(context_id):
            if self._request is not None and self._request.id == context_id:
                self._request.stop()
            return
        if context_id != self._cached.filling:
            await self.flush_audio(context_id)
            return
        # A socket was lost, and its service is ending every context. Stored audio may yet play.
        self._cached.ending = True
        if self._request is not None:
            self._request.fail(ProviderError("the connection to the TTS service was lost"))

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        if is_request(context_id):
            await super().on_audio_context_interrupted(context_id)

    async def on_audio_context_completed(self, context_id: str) -> None:
        if is_request(context_id):
            await super().on_audio_context_completed(context_id)
        else:
            self._cached.playout.end_context(context_id)


async def _gathered(piece: Piece) -> AsyncIterator[bytes]:
    """Stored audio in larger frames, as each frame costs a trip through the whole pipeline."""
    frames: list[bytes] = []
    async for frame in piece:
        frames.append(frame)
        if len(frames) == _GATHERED_FRAMES:
            yield b"".join(frames)
            frames = []
    if frames:
        yield b"".join(frames)


def _report(error: Exception) -> ErrorFrame:
    return ErrorFrame(f"speech failed: {error}", exception=error)
