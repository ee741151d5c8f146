"""The request that a Pipecat pipeline would make next, and its tools outside a turn."""

import json

from voicecache import AudioFormat
from voicecache._call.ahead.sounds import DraftVoice
from voicecache._call.prompt import Model, Prompt
from voicecache._call.tools import Function, ToolUse
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes.pipecat._internals import speaks_text_unchanged
from voicecache.runtimes.pipecat._model_prompt import prompt_for
from voicecache.runtimes.pipecat._pipeline import PipelineHost
from voicecache.runtimes.pipecat._responses import CachedLLM
from voicecache.runtimes.pipecat._speech import CachedTTS
from voicecache.runtimes.pipecat._tools import outside_a_turn


class PipelineDrafting:
    def __init__(self, host: PipelineHost) -> None:
        self._host = host

    async def draft(self) -> tuple[Model, Prompt] | None:
        await self._host.started.wait()
        llm, context = self._host.model, self._host.history.context
        if not isinstance(llm, CachedLLM) or context is None:
            return None
        try:
            return llm._cached_model, await prompt_for(llm, context)
        except Unreadable:
            return None

    def function(self, name: str) -> Function | None:
        llm, context = self._host.model, self._host.history.context
        return None if llm is None or context is None else outside_a_turn(llm, context, name)

    def tool_output(self, read: ToolUse) -> str:
        return json.dumps(read.value, ensure_ascii=False) if read.value else "COMPLETED"

    async def voice(self) -> DraftVoice | None:
        tts = await self._host.voice()
        # A filter may be there to keep something from the vendor.
        if not (isinstance(tts, CachedTTS) and speaks_text_unchanged(tts)):
            return None
        voices = tts._cached.voices
        return DraftVoice(
            voices.current(quiet=True),
            AudioFormat(tts.sample_rate),
            slow_to_cancel=voices.dialect.reset is not None,
        )
