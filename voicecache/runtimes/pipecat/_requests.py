"""What a TTS service delivers for one of the cache's requests.

Each request runs in an audio context of its own, which the vendor knows and the pipeline does not.
"""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame
from pipecat.services.tts_service import TTSService

from voicecache import AudioFormat, ProviderError
from voicecache.ports import Audio, Done, Word
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._vendors import Dialect

_PREFIX = "voicecache-"
#: Pipecat gives only the start of each word. It is taken to end this long before the next.
_WORD_GAP = 0.02
#: A sentence's last word is taken to have ended after this long without audio.
_QUIET = 0.25
#: A stop frame that may have been for earlier text is taken as the end after this much silence.
_SETTLED = 1.0


class ServiceFailed(ProviderError):
    """The service's own report of a failure. Without a frame, the pipeline has had it already."""

    def __init__(self, frame: ErrorFrame | None = None) -> None:
        super().__init__("the TTS service failed")
        self.frame = frame


def is_request(context_id: str | None) -> bool:
    return context_id is not None and context_id.startswith(_PREFIX)


class VendorRequest:
    """What the service has delivered for one text, in order."""

    def __init__(self, service: TTSService, dialect: Dialect, expression: dict[str, Any]) -> None:
        self.id = _PREFIX + uuid.uuid4().hex
        self.expression = expression
        #: The latest text that the vendor was sent.
        self.sent = ""
        #: The connection that took the first text.
        self.connection: object = None
        self.opened = not dialect.opens_contexts
        #: The task that runs `run_tts`, and whether all audio so far came from it.
        self.task: asyncio.Task[None] | None = None
        self.inline = True
        #: It is prepared work, of which the pipeline must hear nothing.
        self.quiet = False
        self._service = service
        self._dialect = dialect
        self._items: asyncio.Queue[Audio | Word | Done | Exception | None] = asyncio.Queue()
        self._text_ended = False
        self._stopped = asyncio.Event()
        self._format: AudioFormat | None = None
        self._seconds = 0.0
        self._word: tuple[str, float] | None = None
        self._origin: float | None = 0.0 if dialect.exact_times else None
        self._timed = not dialect.times_characters
        self._storable = True
        self._failure: Exception | None = None
        #: Nothing has been sent or has come since a stop frame.
        self._idle = False
        #: Texts sent, less stop frames.
        self._unanswered = 0
        self._letters_sent = self._letters_timed = ""

    async def next(self) -> Audio | Word | Done:
        while True:
            # While a model is still writing, a socket has reason to be silent.
            last = self._word is not None and self.sent.rstrip().endswith(self._word[0])
            patience = _internals.patience(self._service) if self._text_ended else None
            if patience and self._idle and self._dialect.stops_when_idle:
                patience = min(patience, _SETTLED)
            limit = patience or (_QUIET if last and self._dialect.socket else None)
            try:
                async with asyncio.timeout(limit):
                    item = await self._items.get()
            except TimeoutError:
                if patience and self._idle:
                    self.complete(storable=False)
                elif patience:
                    raise ProviderError("the TTS service went silent before it was done") from None
                self._end_word(self._seconds)
                continue
            if isinstance(item, Exception):
                raise item
            # On an error, xAI's service appends its stop frame first.
            if isinstance(item, Done) and self._failure is not None:
                raise self._failure
            if item is not None:
                return item

    def sending(self, text: str) -> None:
        self.sent, self._idle = text, False
        self._unanswered += 1
        self._letters_sent += _letters(text)
        if self._dialect.unkeyed is not None and self._dialect.unkeyed(self._service):
            self._storable = False

    def end_text(self) -> None:
        self._text_ended = True
        if self._idle and self._dialect.stops_when_idle and self._all_said():
            self.complete()
        self._items.put_nowait(None)  # so that `next` starts its patience

    def take(self, frame: object) -> None:
        if isinstance(frame, TTSAudioRawFrame):
            if frame.num_channels != 1:
                raise ProviderError("only mono speech can be cached")
            self._idle = False
            self.inline &= asyncio.current_task() is self.task
            format = self._format = AudioFormat(
                self._dialect.true_rate(self._service, frame.sample_rate)
            )
            self._seconds += len(frame.audio) / format.bytes_per_second
            self._items.put_nowait(Audio(frame.audio, format))
        elif isinstance(frame, ErrorFrame):
            self.fail(ServiceFailed(frame))

    def time(self, word: str, start: float) -> None:
        if self._origin is None:  # an unknown service may count from the start of the turn
            self._origin = start
        self._end_word(start - self._origin - _WORD_GAP)
        self._word = word, start - self._origin
        if not self._dialect.times_characters:
            self._letters_timed += _letters(word)

    def distrust_times(self) -> None:
        self._timed = False

    @property
    def yielded_audio(self) -> bool:
        return self.inline and self._format is not None

    def confirm(self) -> None:
        """The service has appended a stop frame to the context."""
        dialect, self._idle = self._dialect, True
        self._unanswered -= 1
        if self._text_ended and (not dialect.stops_when_idle or self._all_said()):
            self.complete()
        elif dialect.stops_when_idle:
            self._items.put_nowait(None)  # so that `next` shortens its patience
        elif dialect.socket:  # it expired while a model paused, and its clock will restart
            self._end_word(self._seconds)
            self._origin = -self._seconds
            self._storable &= dialect.exact_times  # only those would show that text was lost
        self.stop()

    def _all_said(self) -> bool:
        """A stop frame for one sentence can cross the next on its way to the vendor."""
        sent, timed = self._letters_sent, self._letters_timed
        if not timed:
            return self._unanswered <= 0
        # Numbers may be timed as they are spoken, which is longer.
        last = _letters(self.sent.split()[-1])
        return len(timed) >= len(sent) and timed.endswith(last)

    def stop(self) -> None:
        self._stopped.set()

    async def run_out(self) -> None:
        """Follow audio that comes after `run_tts`, from a service whose protocol is not known."""
        before = None
        while before != self._seconds and not self._stopped.is_set():
            before = self._seconds
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), _internals.patience(self._service))
        if self._format is None:
            raise ProviderError("the TTS service gave no audio")

    def complete(self, *, storable: bool = True) -> None:
        self._end_word(self._seconds)
        # Text that a lost connection had taken may never have been spoken.
        lost = self._dialect.socket and self.connection is not _internals.connection(self._service)
        self._items.put_nowait(Done(storable=storable and self._storable and not lost))

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._items.put_nowait(error)

    def _end_word(self, end: float) -> None:
        word, self._word = self._word, None
        if word is not None and self._timed:
            text, start = word
            self._items.put_nowait(Word(text, start, max(start, end)))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
