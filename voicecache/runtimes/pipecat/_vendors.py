"""What differs between Pipecat's TTS services: a row for each.

Speech can be stored only if a service shows which request its audio answers, and that the request
ended well. One that yields its audio from `run_tts` does both. One that delivers it later, from a
socket, needs a row that has been checked against its protocol.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pipecat.services.tts_service import TTSService
from pipecat.services.websocket_service import WebsocketService

from voicecache.runtimes.pipecat import _internals

_CONTEXT_HOOKS = (
    "flush_audio",
    "on_turn_context_created",
    "on_turn_context_completed",
    "on_audio_context_interrupted",
    "on_audio_context_completed",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """By default, a service yields its audio from `run_tts`, as those over HTTP do."""

    #: Audio arrives after `run_tts` has returned, `flush_audio` ends a context's text, and a stop
    #: frame that is appended to the context, with no error beside it, says that it is complete.
    socket: bool = False
    #: A context on the socket takes one sentence, not a reply.
    one_sentence: bool = False
    #: The stop frame comes whenever the vendor runs out of text, flushed or not.
    stops_when_idle: bool = False
    #: Word times count from the start of the request's audio, so clauses can be cut out by them.
    exact_times: bool = False
    #: What it gives as words are single characters.
    times_characters: bool = False
    #: `run_tts` creates the context, and must not find it there already.
    opens_contexts: bool = False
    #: It opens a context at the vendor when a turn begins, which a hit would leave open.
    opens_early: bool = False
    #: The rate that the vendor sends unless one is asked for, whatever its frames say.
    fixed_rate: int | None = None
    #: Settings whose updates it accepts and does not apply.
    fixed_settings: tuple[str, ...] = ()
    #: Settings without which it speaks another protocol.
    only_with: tuple[tuple[str, str], ...] = ()
    #: Called once on the service.
    prepare: Callable[[Any], None] | None = None
    #: Called before a request, with what was said before it.
    begin: Callable[[Any, str], None] | None = None
    #: Whether the next text will be sent with options that are in no key.
    unkeyed: Callable[[Any], bool] | None = None
    #: Called after `flush_audio`, with the context.
    finish: Callable[[Any, str], Awaitable[None]] | None = None
    #: For a vendor whose audio names no context, so that the rest of an abandoned request would
    #: be taken for the next. Once this has returned, no more of it comes.
    reset: Callable[[Any], Awaitable[None]] | None = None
    #: It also resets itself on an interruption.
    resets_itself: bool = False
    #: The protected members that these use.
    needs: tuple[str, ...] = ()

    @property
    def streams(self) -> bool:
        return self.socket and not self.one_sentence

    def true_rate(self, service: TTSService, labelled: int) -> int:
        fixed = self.fixed_rate
        return labelled if fixed is None or _internals.has_own_rate(service) else fixed


_CONTEXTS = Dialect(socket=True)
_CLOSED_CONTEXTS = Dialect(
    socket=True, opens_contexts=True, finish=_internals.close_context, needs=("_close_context",)
)
_NO_CONTEXTS = Dialect(socket=True, reset=_internals.reconnect, needs=("_connect", "_disconnect"))

# By name under `pipecat.services`, as importing a vendor's module needs that vendor's extra.
_DIALECTS = {
    "assemblyai.tts.AssemblyAITTSService": _CONTEXTS,
    "azure.tts.AzureTTSService": Dialect(
        reset=_internals.stop_azure,
        resets_itself=True,
        needs=("_speech_synthesizer", "_audio_queue", "_reset_state"),
    ),
    "bland.tts.BlandTTSService": _NO_CONTEXTS,
    "cartesia.tts.CartesiaTTSService": Dialect(socket=True, exact_times=True),
    "deepgram.flux.tts_base.DeepgramFluxTTSBase": _NO_CONTEXTS,
    "deepgram.sagemaker.tts.DeepgramSageMakerTTSService": replace(
        _NO_CONTEXTS, prepare=_internals.reconnect_on_update
    ),
    "deepgram.tts.DeepgramTTSService": _NO_CONTEXTS,
    "elevenlabs.dialogue.tts.ElevenLabsDialogueTTSService": _CLOSED_CONTEXTS,
    "elevenlabs.tts.ElevenLabsHttpTTSService": Dialect(
        exact_times=True,
        begin=_internals.set_previous_text,
        needs=("_reset_state", "_previous_text"),
    ),
    "elevenlabs.tts.ElevenLabsTTSService": replace(
        _CLOSED_CONTEXTS, exact_times=True, prepare=_internals.close_only_requests
    ),
    "gradium.tts.GradiumTTSService": _CONTEXTS,
    "inworld.tts.InworldHttpTTSService": Dialect(
        prepare=_internals.raise_error_lines, needs=("_process_streaming_response",)
    ),
    "inworld.tts.InworldTTSService": replace(_CLOSED_CONTEXTS, opens_early=True),
    "neuphonic.tts.NeuphonicHttpTTSService": Dialect(),
    "nvidia.tts.NvidiaTTSService": Dialect(
        fixed_settings=("model",), only_with=(("synthesis_mode", "per_sentence"),)
    ),
    "openai.tts.OpenAITTSService": Dialect(fixed_rate=24000, needs=("_init_sample_rate",)),
    "piper.tts.PiperTTSService": Dialect(fixed_settings=("language", "model", "voice")),
    "pocket_tts.tts.PocketTTSService": Dialect(fixed_settings=("language", "model")),
    "resembleai.tts.ResembleAITTSService": Dialect(
        socket=True, one_sentence=True, stops_when_idle=True, times_characters=True
    ),
    "rime.tts.RimeTTSService": Dialect(
        socket=True,
        stops_when_idle=True,
        opens_contexts=True,
        unkeyed=_internals.has_inline_options,
        needs=("_extra_msg_fields",),
    ),
    "rime.tts_v1.RimeV1TTSService": _CONTEXTS,
    "sarvam.tts.SarvamTTSService": replace(_NO_CONTEXTS, resets_itself=True),
    "soniox.tts.SonioxTTSService": replace(_CONTEXTS, opens_early=True),
    "speechify.tts.SpeechifyHttpTTSService": Dialect(),
    "xai.tts.XAITTSService": _NO_CONTEXTS,
}


def _row(service: TTSService) -> tuple[type, Dialect]:
    for kind in type(service).__mro__:
        name = f"{kind.__module__}.{kind.__name__}".removeprefix("pipecat.services.")
        if name in _DIALECTS:
            return kind, _DIALECTS[name]
    return TTSService, Dialect()


def dialect_of(service: TTSService) -> Dialect:
    return _row(service)[1]


def obstacle(service: TTSService) -> str | None:
    """Why the service's speech cannot be cached safely, if it cannot."""
    known, dialect = _row(service)
    if not all(hasattr(service, name) for name in (*_internals.TTS_MEMBERS, *dialect.needs)):
        return "this release of Pipecat has changed it: upgrade voicecache"
    hooked = any(getattr(type(service), it) is not getattr(known, it) for it in _CONTEXT_HOOKS)
    if not dialect.socket and (hooked or isinstance(service, WebsocketService)):
        return "it is not known how its stream marks complete audio: use the vendor's HTTP service"
    if _internals.sends_tokens(service):
        return "it is sent single tokens: use TextAggregationMode.SENTENCE"
    for name, value in dialect.only_with:
        if getattr(service.settings, name) != value:
            return f"its {name} is not {value}"
    if not _internals.gives_raw_pcm(service):
        return "its audio is not raw 16-bit PCM"
    return None
