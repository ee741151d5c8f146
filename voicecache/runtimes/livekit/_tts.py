"""The TTS that a session is given: the speech cache in front of the user's plugin."""

import asyncio
import contextvars
import unicodedata
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, APIError, tts, utils
from livekit.agents.types import TimedString

from voicecache import ProviderError, Refused, Sharing, VoiceCacheError
from voicecache.caches import Piece
from voicecache.runtimes._unsaid import unsaid
from voicecache.runtimes.livekit._front import Front
from voicecache.runtimes.livekit._options import Options
from voicecache.runtimes.livekit._session import SessionHost
from voicecache.runtimes.livekit._synthesizer import OptionsChanged, Voice

#: A stored piece lets other tasks run after its first frame, and then after so many.
BURST = 10
#: How often in a row a plugin's options may change with nothing said in between.
MAX_RESTARTS = 5

_quiet = contextvars.ContextVar("voicecache quiet voice", default=False)


class CachedVoicePlugin(Front[tts.TTS[Any]], tts.TTS[Any]):
    def __init__(
        self,
        host: SessionHost,
        plugin: tts.TTS[Any],
        *,
        revision: str,
        sharing: Sharing,
        options: Options | None,
    ) -> None:
        Voice(plugin, revision, options)  # refuses a plugin that cannot be keyed
        self._plugin = plugin
        super().__init__(
            capabilities=tts.TTSCapabilities(streaming=True, aligned_transcript=True),
            sample_rate=plugin.sample_rate,
            num_channels=1,
        )
        self._host = host
        self._revision = revision
        self._sharing = sharing
        self._options = options
        plugin.on("metrics_collected", self._relay_metrics)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        return _Speech(self, conn_options)

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        once = APIConnectOptions(max_retry=0, timeout=conn_options.timeout)
        return self._synthesize_with_stream(text, conn_options=once)

    def quiet_voice(self) -> Voice:
        """The plugin as it is set now. The session gets no metrics of this voice's requests."""
        variables = contextvars.copy_context()
        variables.run(_quiet.set, True)
        return variables.run(Voice, self._plugin, self._revision, self._options)

    def prewarm(self) -> None:
        self._plugin.prewarm()

    def emit(self, event: Any, *args: Any) -> None:
        # Usage is what the vendor bills, so it comes from the plugin's requests alone.
        if event != "metrics_collected":
            super().emit(event, *args)

    def detach(self) -> None:
        self._plugin.off("metrics_collected", self._relay_metrics)

    async def aclose(self) -> None:
        self.detach()
        await self._plugin.aclose()

    def _relay_metrics(self, metrics: object) -> None:
        if not _quiet.get():
            super().emit("metrics_collected", metrics)


class _Speech(tts.SynthesizeStream):
    """One reply: text in as it is generated, and audio with timed words out."""

    def __init__(self, owner: CachedVoicePlugin, connection: APIConnectOptions) -> None:
        super().__init__(tts=owner, conn_options=APIConnectOptions(max_retry=0))
        self._owner = owner
        self._connection = connection
        self._speech = owner._host.running_speech()
        self._reply = owner._host.reply(self._speech)
        self._received: list[str] = []
        self._said: list[str] = []
        self._seconds = 0.0

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        output_emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=self._owner.sample_rate,
            num_channels=1,
            mime_type="audio/pcm",
            stream=True,
        )
        output_emitter.start_segment(segment_id=utils.shortuuid())
        try:
            stalled: Counter[int] = Counter()
            while not await self._speak(output_emitter):
                stalled[len(self._said)] += 1
                if stalled[len(self._said)] == MAX_RESTARTS:  # each may be a paid request
                    raise ProviderError("its options keep changing: pass options= to call.tts")
        except Refused as refusal:
            raise self._owner._host.refused(self._speech, self._reply, refusal) from None
        except VoiceCacheError as error:
            # LiveKit drops what the emitter still holds, and that audio is sound.
            output_emitter.end_input()
            await output_emitter.join()
            cause = error.__cause__
            raise cause if isinstance(cause, APIError) else APIError(str(error)) from None
        if not self._seconds:  # an emoji alone, say: LiveKit takes no audio at all for a failure
            output_emitter.push(bytes(self._owner.sample_rate // 50 * 2))

    async def _speak(self, emitter: tts.AudioEmitter) -> bool:
        """Say what is left. False means that the voice changed, so the rest needs new keys."""
        owner, reply = self._owner, self._reply
        warn = partial(reply.call.pass_through, "speech", f"some speech of {owner._plugin.label}")
        voice = Voice(owner._plugin, owner._revision, owner._options, self._connection, warn)
        if voice.synthesize_stream is not None:
            owner.prewarm()  # without a cache, it would connect while the model is still writing
        async with reply.speak(
            voice,
            self._text(),
            format=voice.format,
            sharing=owner._sharing,
            before=" ".join(self._said),
        ) as pieces:
            async for piece in pieces:
                if voice.outdated:
                    return False
                await reply.work_gate.admit(expires=reply.deadline(piece.expires))
                began = self._seconds
                try:
                    await self._play(piece, emitter)
                except OptionsChanged:
                    if self._seconds > began:
                        raise
                    return False
        return True

    async def _play(self, piece: Piece, emitter: tts.AudioEmitter) -> None:
        self._mark_started()
        owner, reply, count = self._owner, self._reply, 0
        captions = _Captions(piece, self._seconds, self._said[-1] if self._said else "")
        timed = owner._plugin.capabilities.aligned_transcript
        async for frame in piece:
            await reply.work_gate.admit()
            if count % BURST == 0:
                emitter.push_timed_transcript(captions.words() if timed else captions.rest())
            emitter.push(frame)
            self._seconds += len(frame) / 2 / owner.sample_rate
            if count % BURST == 0:
                await asyncio.sleep(0)
            count += 1
        emitter.push_timed_transcript(captions.words() + captions.rest(end=self._seconds))
        emitter.flush()
        self._said.append(piece.text)

    async def _text(self) -> AsyncIterator[str]:
        if rest := unsaid("".join(self._received), "".join(self._said)):
            yield rest
        async for delta in self._input_ch:
            if isinstance(delta, str):
                self._received.append(delta)
                yield delta


class _Captions:
    """A piece's text as timed strings, each part once. They add up to the same text on a hit."""

    def __init__(self, piece: Piece, start: float, previous: str) -> None:
        spaced = previous and unicodedata.east_asian_width(previous[-1]) not in "WF"
        self._piece = piece
        self._space = " " if spaced else ""
        self._start = self._end = start
        self._words = self._offset = 0

    @property
    def _text(self) -> str:
        return self._space + self._piece.text

    def words(self) -> list[TimedString]:
        timed = []
        for word in self._piece.words[self._words :]:
            self._words += 1
            if self._offset < len(self._text):
                end = self._text.index(word.text, self._offset) + len(word.text)
                self._end = self._start + word.end
                text, self._offset = self._text[self._offset : end], end
                timed.append(TimedString(text, self._start + word.start, self._end))
        return timed

    def rest(self, end: float | None = None) -> list[TimedString]:
        begun, text, self._offset = self._offset > 0, self._text[self._offset :], len(self._text)
        if not text:
            return []
        if end is None:
            return [TimedString(text) if begun else TimedString(text, self._end)]
        return [TimedString(text, min(self._end, end), end)]
