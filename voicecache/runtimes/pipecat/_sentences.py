"""Makes a TTS service end its sentences where the cache does, and speak one while the model pauses.

Pipecat's aggregator does not know the caller's locale, and holds a sentence until the next begins.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from pipecat.frames.frames import Frame, LLMTextFrame, TextFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessorSetup
from pipecat.services.tts_service import TTSService
from pipecat.utils.text.base_text_aggregator import Aggregation, TextType
from pipecat.utils.text.simple_text_aggregator import SimpleTextAggregator
from pipecat.utils.text.skip_tags_aggregator import SkipTagsAggregator

from voicecache._speech.text.normalisation import speakable
from voicecache._speech.text.segmenter import PAUSE, Segmenter
from voicecache.runtimes.pipecat import _internals
from voicecache.runtimes.pipecat._speech import CachedTTS

_STOP = re.compile(r"[.!?]\s")


@dataclass
class ModelPausedFrame(TextFrame):
    """No text has come for a while. As an empty text, it reaches the aggregator in its turn."""


class SentenceAggregator(SimpleTextAggregator):
    """Gives each sentence as it was written, since text filters may rely on its line breaks."""

    def __init__(
        self, language: str, locale: Callable[[], str], unfiltered: Callable[[], bool]
    ) -> None:
        super().__init__(language=language)  # type: ignore[no-untyped-call]
        self._locale = locale
        self._unfiltered = unfiltered
        self._segmenter: Segmenter | None = None
        self._timer: asyncio.Task[None] | None = None
        #: The frame that will report a pause, unless more text comes first.
        self.pause: ModelPausedFrame | None = None
        self.paused = False

    async def aggregate(self, text: str) -> AsyncIterator[Aggregation]:
        if (segmenter := self._segmenter) is None:
            locale = self._locale() if self.language == "en" else self.language
            segmenter = self._segmenter = Segmenter(clauses=False, locale=locale)
        self._text += text
        segmenter.push(text)
        while segmenter.pop() or (
            self.paused and segmenter.looks_finished and segmenter.pop(final=True)
        ):
            end = len(self._text) - len(segmenter.pending)
            if self._may_end(sentence := self._text[:end]):
                self._text = self._text[end:]
                yield Aggregation(text=sentence.strip(" "), type=TextType.SENTENCE)

    def _may_end(self, text: str) -> bool:
        """A filter gets a list or a table together, up to where Pipecat would have cut it."""
        if not text.endswith("\n"):
            return True
        return speakable(text) and (self._unfiltered() or bool(_STOP.search(text)))

    def await_pause(self, service: TTSService) -> None:
        async def report(frame: Frame) -> None:
            await asyncio.sleep(PAUSE)
            await service.queue_frame(frame)

        self.pause = ModelPausedFrame("")
        self._timer = asyncio.create_task(report(self.pause))

    def cancel_pause(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.pause, self.paused, self._timer = None, False, None

    async def flush(self) -> Aggregation | None:
        rest = await super().flush()
        await self.reset()
        return rest

    async def handle_interruption(self) -> None:
        await self.reset()

    async def reset(self) -> None:
        self._text, self._segmenter = "", None
        self.cancel_pause()


class SentenceTTS(CachedTTS):
    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        own = _internals.aggregator(self)
        # An aggregator that keeps other spans whole, or passes on tokens, stays.
        spells = type(own) is SkipTagsAggregator and list(own.tags) == [("<spell>", "</spell>")]
        if (spells or type(own) is SimpleTextAggregator) and own.aggregation_type == "sentence":
            call = self._cache_host.call
            sentences = SentenceAggregator(
                own.language,
                lambda: call.context.locale,
                lambda: _internals.speaks_text_unchanged(self),
            )
            _internals.set_aggregator(self, sentences)

    async def cleanup(self) -> None:
        if isinstance(sentences := _internals.aggregator(self), SentenceAggregator):
            sentences.cancel_pause()
        await super().cleanup()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        sentences = _internals.aggregator(self)
        if not isinstance(sentences, SentenceAggregator) or not isinstance(frame, TextFrame):
            await super().process_frame(frame, direction)
        elif isinstance(frame, ModelPausedFrame):
            if frame is sentences.pause:
                sentences.paused = True
                await super().process_frame(frame, direction)
        else:
            sentences.cancel_pause()
            await super().process_frame(frame, direction)
            if isinstance(frame, LLMTextFrame) and not frame.skip_tts:
                sentences.await_pause(self)
