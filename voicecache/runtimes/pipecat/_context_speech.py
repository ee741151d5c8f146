"""Speaks the text of one of Pipecat's audio contexts through the cache, in a task of its own."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from pipecat.frames.frames import ErrorFrame, Frame, TTSAudioRawFrame

from voicecache import AudioFormat, Refused, Source
from voicecache._call.reply import Reply
from voicecache._speech.text.normalisation import visible_length
from voicecache._speech.text.segmenter import SOFT_LIMIT
from voicecache.caches import Piece
from voicecache.runtimes._unsaid import unsaid
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._requests import ServiceFailed
from voicecache.runtimes.pipecat._voice import ServiceVoice

if TYPE_CHECKING:
    from voicecache.runtimes.pipecat._speech import CachedTTS

#: Languages whose words Pipecat must not join with spaces.
_UNSPACED = ("zh", "yue", "ja")
_GATHERED_FRAMES = 25
#: Where a sentence ends is for Pipecat to say. In Thai, any space may end one.
_MAY_END = re.compile("[.!?…;。！？；।॥؟۔\n\u0e00-\u0eff]")
#: In seconds: how often word times are passed on.
_TICK = 0.1


class ContextSpeech:
    """Text goes in as Pipecat hands over each sentence. Audio and word times go to the context."""

    task: asyncio.Task[None] | None = None
    #: The task whose audio Pipecat plays before ours.
    _earlier: asyncio.Task[None] | None = None
    _opened = False
    _playing: Piece | None = None
    #: More text may come for the voice in use, and none will come for the context.
    _writing = ended = False

    def __init__(self, service: "CachedTTS", context_id: str, reply: Reply) -> None:
        self.id = context_id
        self.reply = reply
        #: Visible characters that Pipecat has handed over.
        self.announced = 0
        self._service = service
        self._state = service._cached
        self._voice: ServiceVoice = self._state.voices.current()
        self._text = ""
        self._said: list[str] = []
        #: The end of `_text` that Pipecat has not handed over yet, without its white space.
        self._previewed = ""
        self._grown = asyncio.Event()
        #: Pipecat drops a word of a sentence that it has not handed over.
        self._words: list[tuple[str, float]] = []
        #: Frames that follow the audio of so many visible characters.
        self._deferred: deque[tuple[int, Frame]] = deque()

    def preview(self, delta: str) -> bool:
        """Part of the first sentence, which Pipecat is still gathering. False once it may end."""
        end = _MAY_END.search(delta)
        delta = delta[: end.start() if end else None]
        if len(self._text) + len(delta) >= SOFT_LIMIT:
            return False
        self._previewed += "".join(delta.split())
        self._write(delta)
        return end is None

    async def add_sentence(self, text: str) -> None:
        if self._voice.expression != self._service.expression_settings:
            await self.drain()
        await self._open()
        letters, seen = "".join(text.split()), self._previewed
        self.announced += len(letters)
        if letters.startswith(seen):
            self._previewed = ""
            self._write(f"{unsaid(text, seen)}\n")
            await self._add_words([])
        else:  # aggregated upstream, so it overtakes what Pipecat is gathering
            self._write(f"\n{text}\n")

    def defer(self, frame: Frame) -> bool:
        """Keep a frame until the sentences so far are in the context, as after an HTTP request."""
        if self._state.voices.dialect.streams or not self._running:
            return False
        if self._deferred or self._spoken < self.announced:
            self._deferred.append((self.announced, frame))
        return bool(self._deferred)

    def pause(self) -> None:
        """Say the text so far. Any more is said by the voice as it is then."""
        self._writing = False
        self._grown.set()

    async def drain(self) -> None:
        self.pause()
        if self.task is not None:
            await asyncio.wait([self.task])

    def end(self) -> None:
        """End the context once its text has been said."""
        self.ended = True
        self.pause()
        self._start()

    async def cancel(self) -> None:
        self._forget()
        if self.task is not None:
            self.task.cancel()
            await asyncio.wait([self.task])

    @property
    def _running(self) -> bool:
        return self.task is not None and not self.task.done()

    @property
    def _spoken(self) -> int:
        return sum(map(visible_length, self._said))

    def _write(self, text: str) -> None:
        if self._text and not self._running:
            self._voice = self._state.voices.current()
        self._text += text
        self._writing = not self.ended
        self._grown.set()
        self._start()

    def _start(self) -> None:
        if not self._running:
            self.task = asyncio.create_task(self._run())

    def _forget(self) -> None:
        if self._state.contexts.get(self.id) is self:
            del self._state.contexts[self.id]

    async def _run(self) -> None:
        # As without a cache, the sentences after one that failed are still spoken.
        while self._writing or self._spoken < visible_length(self._text):
            said, alive = len(self._said), asyncio.create_task(self._tend())
            try:
                await self._speak()
            except Refused as refusal:
                self.reply.refused(refusal)
                break
            except Exception as error:
                report = error.frame if isinstance(error, ServiceFailed) else _report(error)
                if report is not None:
                    await self._service.push_error_frame(report)
            finally:
                alive.cancel()
            if len(self._said) == said:
                break
        await self._release_frames(self.announced)
        if self.ended:
            self._previewed = ""
            await self._add_words([])
            if self.reply.has_floor:  # else left to the interruption, or it would count as silent
                await self._service._end_context(self.id)
            self._forget()

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(min(_TICK, _internals.patience(self._service) / 3))
            # Pipecat ends a quiet context, and would then end the reply ahead of its audio.
            if self._spoken < self.announced:
                _internals.keep_alive(self._service, self.id)
            if self._playing is not None:  # a word's time can come after its audio
                await self._add_words(self._state.playout.words_begun(self._playing))

    async def _speak(self) -> None:
        async with self.reply.speak(
            self._voice,
            self._deltas(),
            format=AudioFormat(self._service.sample_rate),
            sharing=self._state.sharing,
            before=" ".join(self._said),
        ) as utterance:
            async for piece in utterance:
                try:
                    await self._play(piece)
                finally:
                    self._playing = None
                    self._said.append(piece.text)
                await self._release_frames(self._spoken)

    async def _deltas(self) -> AsyncIterator[str]:
        delta, sent = unsaid(self._text, "".join(self._said)), len(self._text)
        while delta or self._writing:
            if delta:
                yield delta
            else:
                self._grown.clear()
                await self._grown.wait()
            delta, sent = self._text[sent:], len(self._text)

    async def _play(self, piece: Piece) -> None:
        playout, rate = self._state.playout, self._service.sample_rate
        await self._open()
        if self._earlier is not None:
            await asyncio.wait([self._earlier])
            self._earlier = None
        playout.begin_piece()
        self._playing, unchecked = piece, _TICK
        async for audio in _gathered(piece) if piece.source is Source.HIT else piece:
            await self.reply.admit(piece.expires)
            await self._open()
            await self._service._append(
                self.id, TTSAudioRawFrame(audio, rate, 1, context_id=self.id)
            )
            playout.add_audio(self.id, len(audio) / 2 / rate)
            if (unchecked := unchecked + len(audio) / 2 / rate) >= _TICK:
                unchecked = 0.0
                await self._add_words(playout.words_begun(piece))
        await self._add_words(playout.words_left(piece))

    async def _open(self) -> None:
        await self._service._open_context(self.id)
        if not self._opened:
            latest, self._state.latest = self._state.latest, self
            self._opened, self._earlier = True, latest.task if latest else None

    async def _add_words(self, words: list[tuple[str, float]]) -> None:
        service = self._service
        if _internals.words_enter_history(service):
            self._words += words
        if self._words and not self._previewed:
            words, self._words = self._words, []
            language = str(service.settings.given_fields().get("language")).split("-")[0]
            await service.add_word_timestamps(words, self.id, language in _UNSPACED)

    async def _release_frames(self, spoken: int) -> None:
        while self._deferred and self._deferred[0][0] <= spoken:
            await self._service._append(self.id, self._deferred.popleft()[1])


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
