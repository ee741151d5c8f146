"""The user's TTS service as a `Synthesizer`."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from pipecat.services.tts_service import TTSService

from voicecache import Outcome, Refused
from voicecache.ports import Audio, Done, SpeechRequest, Word
from voicecache.runtimes._attributes import digest, options_of, plain
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._diverting import Diverting, Resets
from voicecache.runtimes.pipecat._requests import VendorRequest
from voicecache.runtimes.pipecat._vendors import dialect_of


class Voices:
    """Gives the service's voice as it is set now. `warn` is told why speech is not stored."""

    def __init__(self, service: Diverting, revision: str, warn: Callable[[str], None]) -> None:
        self.service = service
        self.dialect = dialect = dialect_of(service)
        self.warn = warn
        # One request at a time: a service has one word clock, and `run_tts` must not overlap.
        self.alone = asyncio.Lock()
        if dialect.prepare is not None:
            dialect.prepare(service)
        # Before the service starts, what it has added to Pipecat's attributes is all configuration.
        own = {name: it for name, it in vars(service).items() if name not in _pipecats_attributes()}
        rate = dialect.true_rate(service, 0)
        given = service.settings.given_fields()
        self._fixed = {name: given.get(name) for name in dialect.fixed_settings}
        self._built = digest([revision, type(service).__name__, plain(own | self._fixed), rate])
        service._resets = Resets(service, dialect)

    def current(self, *, quiet: bool = False) -> "ServiceVoice":
        """The pipeline gets no metric and no error from a `quiet` voice's requests."""
        kind = SocketVoice if self.dialect.streams else ServiceVoice
        return kind(self, dict(self.service.expression_settings), quiet)

    def revision(self, expression: dict[str, object]) -> str:
        service = self.service
        settings = plain([service.settings.given_fields() | self._fixed, expression], repr)
        return digest([self._built, settings, options_of(service, but=_pipecats_attributes())])


class ServiceVoice:
    """A service that takes a request for each sentence."""

    def __init__(self, voices: Voices, expression: dict[str, object], quiet: bool) -> None:
        self.expression = expression
        self.revision = voices.revision(expression)
        self.word_times = voices.dialect.exact_times
        self._service_options = voices.service.settings.given_fields()
        self.speed = self._service_options.get("speed")
        self._voices = voices
        self._quiet = quiet

    @property
    def _outdated(self) -> bool:
        return self._voices.revision(self.expression) != self.revision

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        async def whole() -> AsyncIterator[str]:
            yield request.text + " " * self._voices.dialect.socket

        return self._render(request, whole())

    async def _render(
        self, request: SpeechRequest, sentences: AsyncIterator[str]
    ) -> AsyncIterator[Audio | Word | Done]:
        voices, service = self._voices, self._voices.service
        async with voices.alone:
            await service._resets.wait()
            if self._quiet and self._outdated:  # a turn could take it for the earlier voice
                raise Refused(Outcome.INTERRUPTED, "voice_changed")
            live = service._request = VendorRequest(service, voices.dialect, self.expression)
            live.quiet = self._quiet
            sending = live.task = asyncio.create_task(self._send(request, sentences, live))
            item: Audio | Word | Done | None = None
            try:
                while not isinstance(item, Done):
                    item = await live.next()
                    if isinstance(item, Audio):
                        await service.stop_ttfb_metrics()
                    elif isinstance(item, Done) and self._outdated:
                        item = Done(storable=False)  # it was changed without a frame
                    yield item
            finally:
                service._request = None
                sending.cancel()
                await self._close(live, sending, item if isinstance(item, Done) else None)

    async def _close(
        self, live: VendorRequest, sending: asyncio.Task[None], done: Done | None
    ) -> None:
        service = self._voices.service
        try:
            await asyncio.wait([sending])
            with suppress(Exception):  # the socket may be what failed
                if done is not None:
                    await service.on_audio_context_completed(live.id)
                elif live.sent:
                    await service.on_audio_context_interrupted(live.id)
        finally:
            if live.sent and not (done is not None and done.storable):
                service._resets.start(live.connection)

    async def _send(
        self, request: SpeechRequest, texts: AsyncIterator[str], live: VendorRequest
    ) -> None:
        service, dialect = self._voices.service, self._voices.dialect
        try:
            if dialect.begin is not None:
                dialect.begin(service, request.before)
            deferred = False  # yielding None is how a service says that its audio comes later
            async for text in texts:
                live.sending(text)
                async with aclosing(service._run_vendor(text, live.id)) as frames:
                    async for frame in frames:
                        deferred |= frame is None
                        live.take(frame)
                live.connection = live.connection or _internals.connection(service)
            if dialect.socket:
                live.end_text()
                await service.flush_audio(live.id)
                if dialect.finish is not None:
                    await dialect.finish(service, live.id)
            elif deferred and not live.yielded_audio:
                await live.run_out()
                self._voices.warn("it does not yield its audio from run_tts")
                live.complete(storable=False)
            else:
                live.complete()
        except Exception as error:
            live.fail(error)


class SocketVoice(ServiceVoice):
    """A service whose one context takes a reply's sentences, each of which ends in a line break."""

    def synthesize_stream(
        self, request: SpeechRequest, text: AsyncIterator[str]
    ) -> AsyncIterator[Audio | Word | Done]:
        return self._render(request, _lines(text))


async def _lines(deltas: AsyncIterator[str]) -> AsyncIterator[str]:
    """Each with a space after it, because a vendor joins what it gets in one context."""
    pending = ""
    async for delta in deltas:
        *lines, pending = (pending + delta).split("\n")
        for line in filter(None, map(str.strip, lines)):
            yield f"{line} "
    if pending.strip():
        yield f"{pending.strip()} "


@functools.cache
def _pipecats_attributes() -> frozenset[str]:
    """Those of every service, and ours. Some differ in each call, and none shapes the audio."""

    class Bare(TTSService):
        run_tts = None  # type: ignore[assignment]

    return frozenset({*vars(Bare()), "_cache_host"})
