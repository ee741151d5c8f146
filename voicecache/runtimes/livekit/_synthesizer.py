"""A LiveKit TTS plugin as a `Synthesizer`, which says `Done` only for audio that is whole."""

import asyncio
import contextvars
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from livekit.agents import APIConnectOptions, APIError, inference, tts, utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT, TimedString

from voicecache import AudioFormat, InputError, ProviderError
from voicecache._model.context import checked_name
from voicecache.ports import Audio, Done, SpeechRequest, Word
from voicecache.runtimes._attributes import Unreadable, digest
from voicecache.runtimes.livekit import _internals
from voicecache.runtimes.livekit._options import Options, describe

#: How far word times may stray from each other and from the audio, in seconds.
SLACK = 0.05
_MARKUP = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


@dataclass(frozen=True, slots=True, kw_only=True)
class PluginDialect:
    """What is known of a provider's streaming plugin."""

    #: Its word times are for the text as written, on one clock, so clauses can be cut out by them.
    #: Others may time a normalised text, or restart their clock in each chunk.
    exact_times: bool = False
    #: It reads an error on its WebSocket as success. Only word times tell the two apart, so
    #: without them its HTTP route is used.
    hides_errors: bool = False


_DIALECTS = {"Cartesia": PluginDialect(exact_times=True, hides_errors=True)}
#: LiveKit's gateway reports errors itself, and passes on the word times of the model's vendor.
_GATEWAY_DIALECTS = {"cartesia": PluginDialect(exact_times=True)}


def _dialect_of(plugin: tts.TTS[Any]) -> PluginDialect:
    if isinstance(plugin, inference.TTS):
        return _GATEWAY_DIALECTS.get(plugin.model.partition("/")[0], PluginDialect())
    return _DIALECTS.get(plugin.provider, PluginDialect())


class OptionsChanged(ProviderError):
    """The plugin no longer has the options that the key was made from. No audio was given."""


class Voice:
    """One plugin, with the options that it had when this was made.

    `warn` is told why speech is not stored.
    """

    def __init__(
        self,
        plugin: tts.TTS[Any],
        revision: str,
        options: Options | None = None,
        connection: APIConnectOptions | None = None,
        warn: Callable[[str], None] = lambda why: None,
    ) -> None:
        if plugin.num_channels != 1 or not 8000 <= plugin.sample_rate <= 48000:
            raise Unreadable("its audio is not mono at 8 to 48 kHz")
        inner = _internals.unadapted(plugin)
        if _internals.has_backup_voices(inner):
            raise Unreadable(
                "it does not say which of its voices spoke; "
                "wrap each voice, and put those in a FallbackAdapter"
            )
        self._backup = _internals.backup_messages(inner)
        self.format = AudioFormat(plugin.sample_rate)
        self._plugin = plugin
        self._options = options
        self._warn = warn
        self._described = describe(plugin, options)
        self._connection = connection or APIConnectOptions(max_retry=0)
        # The plugin finds its HTTP session in a context variable, and a shared fill has none.
        self._variables = contextvars.copy_context()
        # Entries of the gateway's without this mark may hold a backup voice.
        mark = ["primary"] * isinstance(inner, inference.TTS)
        self.revision = digest([revision, self._described, *mark])
        able, dialect = plugin.capabilities, _dialect_of(plugin)
        streams = able.streaming and (able.aligned_transcript or not dialect.hides_errors)
        self._needs_words = streams and dialect.hides_errors
        self.word_times = streams and able.aligned_transcript and dialect.exact_times
        self._service_options = self._described["options"]
        self.speed = self._service_options.get("speed")
        self.synthesize_stream = self._synthesize_stream if streams else None

    @property
    def outdated(self) -> bool:
        try:
            return describe(self._plugin, self._options) != self._described
        except Unreadable:
            return True

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        return self._retried(_Input(request.text, ended=True))

    async def _synthesize_stream(
        self, request: SpeechRequest, text: AsyncIterator[str]
    ) -> AsyncGenerator[Audio | Word | Done]:
        given = _Input("", ended=False)
        feeding = asyncio.create_task(given.follow(text))
        try:
            async with aclosing(self._retried(given)) as items:
                async for item in items:
                    yield item
        finally:
            await utils.aio.cancel_and_wait(feeding)

    async def _retried(self, given: "_Input") -> AsyncGenerator[Audio | Word | Done]:
        # The plugin's own retries would join partial audio to whole audio.
        retries, started = 0, False
        while True:
            try:
                async with aclosing(self._attempt(given, retried=retries > 0)) as items:
                    async for item in items:
                        started = True
                        yield item
                return
            except APIError as error:
                if started or not error.retryable or retries >= self._connection.max_retry:
                    raise ProviderError(f"{self._plugin.label} failed") from error
                await asyncio.sleep(self._connection.retry_interval if retries else 0.1)
                retries += 1

    async def _attempt(self, given: "_Input", retried: bool) -> AsyncGenerator[Audio | Word | Done]:
        if self.outdated:
            raise OptionsChanged(f"the options of {self._plugin.label} were changed")
        times, seconds, ended, backup = _Times(), 0.0, False, self._backup.count
        async with self._variables.run(self._open, given) as stream:
            async for event in stream:
                # Some plugins take their options when they connect, not when they are asked.
                if not seconds and self.outdated:
                    raise OptionsChanged(f"the options of {self._plugin.label} were changed")
                frame = event.frame
                for timed in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ()):
                    if word := times.take(timed):
                        yield word
                seconds, ended = seconds + frame.duration, event.is_final
                yield Audio(frame.data.tobytes(), AudioFormat(frame.sample_rate))
        # Status 499 ends a stream with no error, and with no final frame.
        short = times.fall_short_of(given.text, seconds)
        if not ended or (short and self._needs_words):
            raise ProviderError(f"{self._plugin.label} stopped before the end of the text")
        doubt = None
        if self._backup.count != backup:
            doubt = "LiveKit's gateway used a backup voice"
        elif short:
            doubt = "its word times and its audio do not end together with the text"
        elif self._needs_words and not times.reach_end_of(given.text):
            doubt = (
                "its word times do not show that it finished; "
                "with word_timestamps=False it is cached over HTTP"
            )
        elif retried:
            doubt = "it came from a retry"
        if doubt:
            self._warn(doubt)
        yield Done(storable=not (doubt or self.outdated))

    def _open(self, given: "_Input") -> tts.SynthesizeStream | tts.ChunkedStream:
        once = APIConnectOptions(max_retry=0, timeout=self._connection.timeout)
        if self.synthesize_stream is None:
            return self._plugin.synthesize(given.text, conn_options=once)
        stream = given.stream = self._plugin.stream(conn_options=once)
        stream.push_text(given.text)
        if given.ended:
            stream.end_input()
        return stream


@dataclass(slots=True, repr=False)
class _Input:
    """The text of a request so far, kept for a retry, and the stream that gets any more."""

    text: str
    ended: bool
    stream: tts.SynthesizeStream | None = None

    async def follow(self, deltas: AsyncIterator[str]) -> None:
        async for delta in deltas:
            self.text += delta
            if self.stream is not None:
                self.stream.push_text(delta)
        self.ended = True
        if self.stream is not None:
            self.stream.end_input()


class _Times:
    """The timed words of one request."""

    def __init__(self) -> None:
        self._letters: list[str] = []
        self._start = self._end = 0.0
        self._sound = True

    def take(self, timed: TimedString) -> Word | None:
        """The word, unless its time or an earlier one ran backwards."""
        if not (letters := _letters(timed)):
            return None
        self._letters.append(letters)
        start, end = timed.start_time, timed.end_time
        if not (isinstance(start, int | float) and isinstance(end, int | float)):
            self._sound = False
        elif self._sound and self._end - SLACK <= start < end:
            self._start, self._end = start, end
            return Word(str(timed), start, end)
        self._sound = False
        return None

    def fall_short_of(self, text: str, seconds: float) -> bool:
        said, wanted = "".join(self._letters), _letters(text)
        stopped = bool(said) and said != wanted and wanted.startswith(said)
        # Times can arrive ahead of their audio.
        return stopped or seconds < max((self._start + self._end) / 2, self._end - 3 * SLACK)

    def reach_end_of(self, text: str) -> bool:
        return bool(self._letters) and _letters(text).endswith(self._letters[-1])


class PluginSynthesizer:
    """LiveKit TTS plugins as the synthesizer of a voicecache `Agent`.

    A context's `voice` names one of `voices`. Raise `revision` when a voice changes at its vendor.
    The plugins stay yours to close, and their options must not change.
    """

    def __init__(
        self, voices: Mapping[str, tts.TTS[Any]], *, revision: str, options: Options | None = None
    ) -> None:
        if not (isinstance(voices, Mapping) and voices) or not all(
            isinstance(plugin, tts.TTS) for plugin in voices.values()
        ):
            raise InputError("voices must map each voice's name to a LiveKit TTS plugin")
        checked_name("revision", revision)
        self._voices: dict[str, Voice] = {}
        for name, plugin in voices.items():
            try:
                self._voices[name] = Voice(plugin, revision, options)
            except Unreadable as why:
                raise InputError(f"{plugin.label} cannot be cached: {why}") from None
        self.revision = digest(sorted((name, it.revision) for name, it in self._voices.items()))
        self.word_times = all(voice.word_times for voice in self._voices.values())

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        if request.voice not in self._voices:
            raise ProviderError(f"the voice must be one of: {', '.join(self._voices)}")
        if request.settings:
            raise ProviderError("a plugin takes no voice_settings: give each variant a name")
        return self._voices[request.voice].synthesize(request)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, _MARKUP.sub("", text).casefold()))
