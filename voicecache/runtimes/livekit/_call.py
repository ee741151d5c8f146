"""One call in a LiveKit `AgentSession`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from livekit.agents import AgentSession, get_job_context
from livekit.agents.llm import LLM
from livekit.agents.tts import TTS

from voicecache import Context, InputError, Sharing, VoiceCache
from voicecache._call.prompt import DialogueState, Model, Standalone
from voicecache._call.tools import Confirm, Reading, Writing
from voicecache._fills.core import checked_sharing
from voicecache._model.context import checked_name
from voicecache.ports import Authority
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes._call import RuntimeCall
from voicecache.runtimes.livekit._drafting import SessionDrafting
from voicecache.runtimes.livekit._llm import CachedModelPlugin
from voicecache.runtimes.livekit._options import Options
from voicecache.runtimes.livekit._session import SessionHost
from voicecache.runtimes.livekit._tools import F, declare
from voicecache.runtimes.livekit._tts import CachedVoicePlugin


class CachedCall(RuntimeCall):
    """The caches and the gate for one caller. Make one in each job's entrypoint.

    A `cache` that is not open yet is opened now, and closed when its last call has ended.
    """

    def __init__(self, cache: VoiceCache, context: Context, *, authority: Authority) -> None:
        self._host = SessionHost()
        self._wrappers: list[CachedVoicePlugin | CachedModelPlugin] = []
        super().__init__(cache, context, authority, self._host, SessionDrafting(self._host))
        self._host.bind(self._core, self._close)
        if job := get_job_context(required=False):
            job.add_shutdown_callback(self.aclose)

    def gate(self, session: AgentSession[Any]) -> None:
        """Check each frame that the session plays, and interrupt it on a denial.

        Call this before `session.start`. The call ends when the session closes.
        """
        if not isinstance(session, AgentSession):
            raise InputError(f"session must be an AgentSession, not {type(session).__name__}")
        self._host.attach(session)

    def tts(
        self,
        service: TTS[Any],
        *,
        revision: str,
        sharing: Sharing = Sharing.SUBJECT,
        options: Options | None = None,
    ) -> TTS[Any]:
        """The plugin behind the speech cache. Raise `revision` when a voice changes at its vendor.

        `options` is for a plugin whose options cannot be read: it returns them as they are now.
        """
        if not isinstance(service, TTS) or isinstance(service, CachedVoicePlugin):
            raise InputError("service must be a LiveKit TTS plugin that is not wrapped yet")
        sharing = checked_sharing(sharing)
        checked_name("revision", revision)
        try:
            cached = CachedVoicePlugin(
                self._host, service, revision=revision, sharing=sharing, options=options
            )
        except Unreadable as why:
            self._core.pass_through("speech", service.label, str(why))
            return service
        self._wrappers.append(cached)
        return cached

    def llm(
        self,
        service: LLM[Any],
        *,
        revision: str,
        standalone: Standalone = False,
        dialogue_state: DialogueState = None,
        options: Options | None = None,
    ) -> LLM[Any]:
        """The plugin behind the response cache.

        A `standalone` question is answered without history and private tools, and its answer is
        shared in the tenant. Naming a `dialogue_state` lets the semantic tier answer. Each is a
        constant or a function of the caller's last words.
        """
        if not isinstance(service, LLM) or isinstance(service, CachedModelPlugin):
            raise InputError("service must be a LiveKit LLM plugin that is not wrapped yet")
        model = Model(revision=revision, standalone=standalone, dialogue_state=dialogue_state)
        try:
            cached = CachedModelPlugin(self._host, service, model, options)
        except Unreadable as why:
            self._core.pass_through("response", service.label, str(why))
            return service
        self._wrappers.append(cached)
        return cached

    @staticmethod
    def read(
        *,
        revision: str,
        ttl: float,
        sharing: Sharing = Sharing.SUBJECT,
        timeout: float = 30.0,
        ahead: bool = False,
    ) -> Callable[[F], F]:
        """Declare a function tool free of side effects. Its result is reused for `ttl` seconds.

        A tool finds its call by its session, so `@CachedCall.read` also works in a class body.
        With `ahead`, it may also run for a reply that is only being prepared.
        """
        return partial(
            declare,
            Reading(revision=revision, ttl=ttl, sharing=sharing, timeout=timeout, ahead=ahead),
        )

    @staticmethod
    def write(
        *,
        revision: str,
        confirm: Confirm,
        invalidates: Collection[str] = (),
        scope: Sharing = Sharing.TENANT,
        timeout: float = 30.0,
    ) -> Callable[[F], F]:
        """Declare a function tool a write: authorized just before it runs, and run at most once.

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
        return partial(declare, declared)

    async def _release(self) -> None:
        self._host.detach()
        for wrapper in self._wrappers:
            wrapper.detach()
        await super()._release()
