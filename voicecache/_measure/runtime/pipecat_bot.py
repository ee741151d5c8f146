"""A Pipecat bot. Its recognizer decides the turns, so no turn or activity model is loaded."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames.frames import (
    Frame,
    InterimTranscriptionFrame,
    OutputAudioRawFrame,
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    StartFrame,
    TranscriptionFrame,
    TTSSpeakFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import STTService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.utils.time import time_now_iso8601
from pipecat.workers.runner import WorkerRunner

from voicecache import AllowAll
from voicecache._measure.runtime.bot import MODEL, READ_TTL, VOICE, Bot, BotSetup, confirmed
from voicecache._measure.runtime.dialogue import RecordedTool
from voicecache._measure.runtime.ear import RATE, Ear
from voicecache.runtimes.pipecat import CachedCall

_LEAD_SECONDS = 0.04


@asynccontextmanager
async def answer(setup: BotSetup) -> AsyncIterator[Bot]:
    stt = _Recognizer()
    llm = OpenAILLMService(
        api_key=setup.api_key,
        base_url=f"http://{setup.address}/v1",
        settings=OpenAILLMService.Settings(model=MODEL, system_instruction=setup.instructions),
    )
    tts = CartesiaTTSService(
        api_key=setup.api_key,
        url=f"ws://{setup.address}/tts/websocket",
        settings=CartesiaTTSService.Settings(voice=VOICE),
    )
    # Nothing is timed in a warm call, and long chunks cost less.
    output = _EarTransport(setup.ear, chunk_ms=500 if setup.warming else 40)
    call = None
    if setup.cache is not None:
        call = CachedCall(setup.cache, setup.context, authority=AllowAll())
        llm = call.llm(llm, revision="1")
        tts = call.tts(tts, revision="1")
        output = call.gate(output)

    history = LLMContext()
    if setup.tools:
        history.set_tools([_tool(setup, call, tool) for tool in setup.tools])
    turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    user, assistant = LLMContextAggregatorPair(history, user_params=turns)
    worker = PipelineWorker(
        Pipeline([stt, user, llm, tts, output, assistant]),
        params=PipelineParams(audio_out_sample_rate=RATE),
        enable_rtvi=False,
        enable_turn_tracking=not setup.warming,
        idle_timeout_secs=None,
    )
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    try:
        await asyncio.wait_for(started.wait(), 60)
        yield _PipecatBot(worker, stt, history)
    finally:
        await worker.cancel()
        await running


def _tool(setup: BotSetup, call: CachedCall | None, tool: RecordedTool) -> FunctionSchema:
    async def run(params: FunctionCallParams) -> None:
        await params.result_callback(await setup.run_tool(tool.name, params.arguments))

    if call is not None and tool.reads:
        run = call.read(revision="1", ttl=READ_TTL, ahead=True)(run)
    elif call is not None:
        reads = [it.name for it in setup.tools if it.reads]
        run = call.write(revision="1", confirm=confirmed, invalidates=reads)(run)
    return FunctionSchema(tool.name, tool.description, tool.properties, required=[], handler=run)


class _PipecatBot:
    def __init__(self, worker: PipelineWorker, stt: STTService, history: LLMContext) -> None:
        self._worker, self._stt, self._history = worker, stt, history

    async def greet(self, text: str) -> None:
        await self._worker.queue_frame(TTSSpeakFrame(text))

    async def speech_started(self) -> None:
        await self._stt.broadcast_frame(ProposedUserStartedSpeakingFrame)

    async def transcript(self, words: str, *, final: bool) -> None:
        kind = TranscriptionFrame if final else InterimTranscriptionFrame
        await self._stt.push_frame(kind(words, "caller", time_now_iso8601()))

    async def turn_ended(self) -> None:
        await self._stt.broadcast_frame(ProposedUserStoppedSpeakingFrame)

    def said(self) -> Sequence[str]:
        messages = (it for it in self._history.messages if isinstance(it, dict))
        return [str(it.get("content") or "") for it in messages if it["role"] == "assistant"]


class _Recognizer(STTService):
    """It gets no audio: the caller has it push its frames."""

    def __init__(self) -> None:
        super().__init__(settings=STTSettings(model=None, language=None), ttfs_p99_latency=0)

    async def run_stt(self, audio: bytes) -> AsyncGenerator[Frame | None]:
        yield None


class _EarTransport(BaseOutputTransport):
    """Takes audio no faster than it plays, as Pipecat's transports do."""

    def __init__(self, ear: Ear, *, chunk_ms: int) -> None:
        super().__init__(
            TransportParams(
                audio_out_enabled=True,
                audio_out_10ms_chunks=chunk_ms // 10,
                audio_out_end_silence_secs=0,
            )
        )
        self._ear = ear

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        self._ear.play(frame.audio)
        ahead = self._ear.busy_until - asyncio.get_running_loop().time()
        await asyncio.sleep(ahead - _LEAD_SECONDS)
        return True
