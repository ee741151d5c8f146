"""What differs between Pipecat's TTS services. Their protected members are used here alone.

Speech can be stored only if a service shows which request its audio answers, and that the request
ended well. One that yields its audio from `run_tts` does both. One that delivers it later, from a
socket, needs a dialect that has been tested against its protocol.
"""

from typing import Any

from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.services.websocket_service import WebsocketService

from voicecache.ports import SpeechRequest

_CONTEXT_HOOKS = (
    "flush_audio",
    "on_turn_context_created",
    "on_turn_context_completed",
    "on_audio_context_interrupted",
    "on_audio_context_completed",
)


class Dialect:
    """A service that yields its audio from `run_tts`, as those over HTTP do."""

    #: Audio arrives after `run_tts` has returned, and a stop frame says that it is complete.
    socket = False
    #: Word times count from the start of the request's audio, so clauses can be cut out by them.
    exact_times = False
    #: `run_tts` creates the context, and must not find it there already.
    opens_contexts = False
    needs: tuple[str, ...] = (
        "_push_text_frames",
        "_text_aggregation_mode",
        "_stop_frame_timeout_s",
    )

    def __init__(self, service: Any) -> None:
        self._service = service

    @property
    def words_enter_history(self) -> bool:
        """Otherwise Pipecat adds each sentence whole, after its audio."""
        return not self._service._push_text_frames

    @property
    def patience(self) -> float:
        """How long a context may be silent before Pipecat would give up on it."""
        return float(self._service._stop_frame_timeout_s)

    def true_rate(self, labelled: int) -> int:
        return labelled

    def begin(self, request: SpeechRequest) -> None:
        """Called before `run_tts`."""

    async def finish(self, context_id: str) -> None:
        """Tell the vendor that the context gets no more text."""


class _OpenAI(Dialect):
    needs = (*Dialect.needs, "_init_sample_rate")

    def true_rate(self, labelled: int) -> int:
        # The API always sends 24 kHz, which the service labels with the pipeline's rate.
        return labelled if self._service._init_sample_rate else 24000


class _ElevenLabsHttp(Dialect):
    exact_times = True
    needs = (*Dialect.needs, "_reset_state", "_previous_text")

    def begin(self, request: SpeechRequest) -> None:
        # The service keeps a word clock and the text so far, and a hit advances neither.
        self._service._reset_state()
        self._service._previous_text = request.before


class _Cartesia(Dialect):
    socket = exact_times = True

    async def finish(self, context_id: str) -> None:
        await self._service.flush_audio(context_id)


class _ElevenLabs(_Cartesia):
    opens_contexts = True
    needs = (*_Cartesia.needs, "_close_context")

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        close = service._close_context

        async def close_if_opened(context_id: str) -> None:
            # A change of settings closes the turn's context, of which the vendor never heard.
            if context_id not in service.get_audio_contexts():
                await close(context_id)

        service._close_context = close_if_opened

    async def finish(self, context_id: str) -> None:
        await super().finish(context_id)
        await self._service._close_context(context_id)


# By name, as importing a vendor's module needs that vendor's extra.
_DIALECTS: dict[str, type[Dialect]] = {
    "pipecat.services.cartesia.tts.CartesiaTTSService": _Cartesia,
    "pipecat.services.elevenlabs.tts.ElevenLabsTTSService": _ElevenLabs,
    "pipecat.services.elevenlabs.tts.ElevenLabsHttpTTSService": _ElevenLabsHttp,
    "pipecat.services.openai.tts.OpenAITTSService": _OpenAI,
}


def dialect_of(service: TTSService) -> type[Dialect]:
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(service).__mro__)
    return next((_DIALECTS[name] for name in names if name in _DIALECTS), Dialect)


def obstacle(service: TTSService) -> str | None:
    """Why the service's speech cannot be cached safely, if it cannot."""
    dialect = dialect_of(service)
    if not all(hasattr(service, name) for name in dialect.needs):
        return "this release of Pipecat has changed it: upgrade voicecache"
    if service._text_aggregation_mode == TextAggregationMode.TOKEN:
        return "it is sent single tokens: use TextAggregationMode.SENTENCE"
    hooked = any(getattr(type(service), it) is not getattr(TTSService, it) for it in _CONTEXT_HOOKS)
    if not dialect.socket and (hooked or isinstance(service, WebsocketService)):
        return "it is not known how its stream marks complete audio: use the vendor's HTTP service"
    container = getattr(service, "_output_container", "raw")
    if (container, getattr(service, "_output_encoding", "pcm_s16le")) != ("raw", "pcm_s16le"):
        return "its audio is not raw 16-bit PCM"
    return None
