"""What a Pipecat application sees: one object for each call, which wraps its services and tools."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pipecat.services.llm_service import LLMService
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport

from voicecache import Context, InputError, Sharing, VoiceCache
from voicecache._call.prompt import DialogueState, Model, Standalone
from voicecache._call.tools import Confirm, Reading, Writing
from voicecache._fills.core import checked_sharing
from voicecache._model.context import checked_name
from voicecache.ports import Authority
from voicecache.runtimes._call import RuntimeCall
from voicecache.runtimes.pipecat._drafting import PipelineDrafting
from voicecache.runtimes.pipecat._gate import GatedOutput, GatedTTS
from voicecache.runtimes.pipecat._pipeline import Member, PipelineHost
from voicecache.runtimes.pipecat._responses import cache_steps
from voicecache.runtimes.pipecat._sentences import SentenceTTS
from voicecache.runtimes.pipecat._tools import Handler, declare
from voicecache.runtimes.pipecat._vendors import obstacle

TTS = TypeVar("TTS", bound=TTSService)
LLM = TypeVar("LLM", bound=LLMService[Any])
Output = TypeVar("Output", bound=BaseOutputTransport)


class CachedCall(RuntimeCall):
    """One caller's use of a cache. It ends with the pipeline.

    `tts`, `llm` and `gate` change the processor that they are given, and return it. So its event
    handlers, settings updates and place in the pipeline all stay as they were.
    """

    def __init__(self, cache: VoiceCache, context: Context, *, authority: Authority) -> None:
        self._host = PipelineHost()
        super().__init__(cache, context, authority, self._host, PipelineDrafting(self._host))
        self._host.bind(self._core, self._close)

    def tts(self, service: TTS, *, revision: str, sharing: Sharing = Sharing.SUBJECT) -> TTS:
        """Cache and gate a service's speech.

        Its `settings`, its endpoint and its constructor's options are in the key. Change `revision`
        with anything else that changes the sound, such as the contents of a dictionary.
        """
        _check_unused(service, TTSService)
        checked_name("revision", revision)
        sharing = checked_sharing(sharing)
        if service.sample_rate:
            raise InputError(f"wrap {service} before its pipeline starts")
        if why := obstacle(service):
            self._core.pass_through("speech", type(service).__name__, why)
            self._host.enlist(service, GatedTTS)
        else:
            self._host.enlist(service, SentenceTTS)._cache_speech(revision, sharing)
        return service

    def llm(
        self,
        service: LLM,
        *,
        revision: str,
        standalone: Standalone = False,
        dialogue_state: DialogueState = None,
    ) -> LLM:
        """Cache a service's model steps. The whole request and the endpoint are in the key.

        A `standalone` turn is sent without history or private tools, and shared in the tenant.
        Naming a `dialogue_state` lets the semantic tier answer. Either may be a function of the
        caller's last words.
        """
        _check_unused(service, LLMService)
        model = Model(revision=revision, standalone=standalone, dialogue_state=dialogue_state)
        cache_steps(self._host, service, model)
        return service

    def gate(self, output: Output) -> Output:
        """Also check the authority before each chunk of speech that `transport.output()` writes."""
        _check_unused(output, BaseOutputTransport)
        self._host.enlist(output, GatedOutput)
        return output

    def read(
        self,
        *,
        revision: str,
        ttl: float,
        sharing: Sharing = Sharing.SUBJECT,
        timeout: float = 30.0,
        ahead: bool = False,
    ) -> Callable[[Handler], Handler]:
        """Declare that a function has no side effects, and reuse its results for `ttl` seconds.

        With `ahead`, it may also run for a reply that is only being prepared.
        """
        declared = Reading(
            revision=revision, ttl=ttl, sharing=sharing, timeout=timeout, ahead=ahead
        )
        return lambda handler: declare(self._host, declared, handler)

    def write(
        self,
        *,
        revision: str,
        confirm: Confirm,
        invalidates: Collection[str] = (),
        scope: Sharing = Sharing.TENANT,
        timeout: float = 30.0,
    ) -> Callable[[Handler], Handler]:
        """Declare a function a write: authorized just before it runs, and run at most once.

        It runs only if `confirm(context, arguments, history)` returns True. Afterwards the reads
        named in `invalidates` miss: in the whole tenant, or with `scope=SUBJECT` for this subject.
        """
        declared = Writing(
            revision=revision,
            invalidates=invalidates,
            scope=scope,
            confirm=confirm,
            timeout=timeout,
        )
        return lambda handler: declare(self._host, declared, handler)


def _check_unused(processor: object, kind: type) -> None:
    if not isinstance(processor, kind):
        raise InputError(f"expected a Pipecat {kind.__name__}, not {type(processor).__name__}")
    if isinstance(processor, Member):
        raise InputError(f"{processor} already belongs to a call: make a new one for each call")
