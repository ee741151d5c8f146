"""What differs between Pipecat's TTS services: a row for each.

Speech can be stored only if a service shows which request its audio answers, and that the request
ended well. One that yields its audio from `run_tts` does both. One that delivers it later, from a
socket, needs a row that has been checked against its protocol.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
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

    #: A context takes many sentences, and `flush_audio` ends its text. Audio arrives after
    #: `run_tts` has returned, and a stop frame that is appended says that it is complete.
    socket: bool = False
    #: Word times count from the start of the request's audio, so clauses can be cut out by them.
    exact_times: bool = False
    #: `run_tts` creates the context, and must not find it there already.
    opens_contexts: bool = False
    #: The rate that the vendor sends unless one is asked for, whatever its frames say.
    fixed_rate: int | None = None
    #: Called once on the service.
    prepare: Callable[[Any], None] | None = None
    #: Called before a request, with what was said before it.
    begin: Callable[[Any, str], None] | None = None
    #: Called after `flush_audio`, with the context.
    finish: Callable[[Any, str], Awaitable[None]] | None = None
    #: The protected members that these use.
    needs: tuple[str, ...] = ()

    def true_rate(self, service: TTSService, labelled: int) -> int:
        fixed = self.fixed_rate
        return labelled if fixed is None or _internals.has_own_rate(service) else fixed


# By name under `pipecat.services`, as importing a vendor's module needs that vendor's extra.
_DIALECTS = {
    "cartesia.tts.CartesiaTTSService": Dialect(socket=True, exact_times=True),
    "elevenlabs.tts.ElevenLabsTTSService": Dialect(
        socket=True,
        exact_times=True,
        opens_contexts=True,
        prepare=_internals.close_only_requests,
        finish=_internals.close_context,
        needs=("_close_context",),
    ),
    "elevenlabs.tts.ElevenLabsHttpTTSService": Dialect(
        exact_times=True,
        begin=_internals.set_previous_text,
        needs=("_reset_state", "_previous_text"),
    ),
    "openai.tts.OpenAITTSService": Dialect(fixed_rate=24000, needs=("_init_sample_rate",)),
}


def dialect_of(service: TTSService) -> Dialect:
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(service).__mro__)
    rows = (_DIALECTS.get(name.removeprefix("pipecat.services.")) for name in names)
    return next(filter(None, rows), Dialect())


def obstacle(service: TTSService) -> str | None:
    """Why the service's speech cannot be cached safely, if it cannot."""
    dialect = dialect_of(service)
    if not all(hasattr(service, name) for name in (*_internals.TTS_MEMBERS, *dialect.needs)):
        return "this release of Pipecat has changed it: upgrade voicecache"
    if _internals.sends_tokens(service):
        return "it is sent single tokens: use TextAggregationMode.SENTENCE"
    hooked = any(getattr(type(service), it) is not getattr(TTSService, it) for it in _CONTEXT_HOOKS)
    if not dialect.socket and (hooked or isinstance(service, WebsocketService)):
        return "it is not known how its stream marks complete audio: use the vendor's HTTP service"
    if not _internals.gives_raw_pcm(service):
        return "its audio is not raw 16-bit PCM"
    return None
