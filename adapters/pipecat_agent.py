"""A shop's voice agent on Pipecat, with cached speech, responses and tools. Copy it and edit it.

    python adapters/pipecat_agent.py --offline [--store URL]

runs a short scripted call through Pipecat with Piper, and needs the extras `pipecat` and `local`.
Run it twice: the second call asks nothing of the voice or of the model. Without `--offline` it is
a bot for Pipecat's development runner, which needs `pipecat-ai[runner,webrtc,cartesia]`,
CARTESIA_API_KEY, CARTESIA_VOICE and OPENAI_API_KEY.
"""

import argparse
import asyncio
import json
import os
import sys
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from types import SimpleNamespace
from typing import Any

from voicecache import AllowAll, AudioFormat, Context, Settings, VoiceCache, VoiceCacheError
from voicecache.ports import Audio, Message, SpeechRequest
from voicecache.providers import Piper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Pipecat's turn detection loads onnxruntime
try:
    from voicecache.runtimes.pipecat import CachedCall, idempotency_key
except VoiceCacheError as error:
    sys.exit(str(error))

from loguru import logger
from openai.types.chat import ChatCompletionChunk
from pipecat.frames.frames import (
    EndFrame,
    Frame,
    LLMContextAssistantTurnFrame,
    LLMMessagesAppendFrame,
    OutputAudioRawFrame,
    StartFrame,
    TTSAudioRawFrame,
    TTSSpeakFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

STORE = "sqlite:///voicecache.db"
INSTRUCTIONS = "You answer the phone for a bicycle shop. Reply in one or two short sentences."
GREETING = "Thanks for calling. How can I help?"
ORDERS = {"A12": "ready"}


def begin_call(store: str, subject: str) -> CachedCall:
    """In your copy, take the tenant, the subject and the permissions from your own sign-in."""
    context = Context(
        tenant="bicycle-shop",
        subject=subject,
        permissions=["orders"],
        locale="en-US",
        voice="shop",
        policy_revision="1",
        source_revision="1",
    )
    cache = VoiceCache(store, settings=Settings(ahead=0.5))
    return CachedCall(cache, context, authority=AllowAll())


async def agreed(context: Context, arguments: object, history: Sequence[Message]) -> bool:
    """In your copy, check that the caller agreed to these very arguments."""
    said = [message.content for message in history if message.role == "user"]
    return bool(said) and said[-1].casefold().startswith("yes")


def agent(
    call: CachedCall,
    listening: list[FrameProcessor],
    turns: LLMUserAggregatorParams,
    llm: OpenAILLMService,
    tts: TTSService,
    output: BaseOutputTransport,
) -> PipelineWorker:
    @call.read(revision="1", ttl=60, ahead=True)
    async def order_status(params: FunctionCallParams, order: str) -> None:
        """Look an order up.

        Args:
            order: The order's number, such as A12.
        """
        await params.result_callback({"status": ORDERS.get(order, "unknown")})

    @call.write(revision="1", confirm=agreed, invalidates=["order_status"])
    async def cancel_order(params: FunctionCallParams, order: str) -> None:
        """Cancel an order, once the caller has said yes to that.

        Args:
            order: The order's number, such as A12.
        """
        ORDERS[order] = "cancelled"  # a real backend takes the key, to recognise a repeat
        await params.result_callback({"status": "cancelled", "reference": idempotency_key()})

    history = LLMContext(tools=[order_status, cancel_order])
    user, assistant = LLMContextAggregatorPair(history, user_params=turns)
    cached = [call.llm(llm, revision="1"), call.tts(tts, revision="1"), call.gate(output)]
    return PipelineWorker(Pipeline([*listening, user, *cached, assistant]))


async def run(worker: PipelineWorker, *, handle_sigint: bool = True) -> None:
    runner = WorkerRunner(handle_sigint=handle_sigint)
    await runner.add_workers(worker)
    await runner.run()


async def bot(arguments: Any) -> None:
    """Pipecat's runner calls this for each caller."""
    from pipecat.audio.vad.silero import SileroVADAnalyzer
    from pipecat.runner.utils import create_transport
    from pipecat.services.cartesia.stt import CartesiaSTTService
    from pipecat.services.cartesia.tts import CartesiaTTSService

    audio = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    transport = await create_transport(arguments, {"webrtc": lambda: audio})
    key, voice = os.environ["CARTESIA_API_KEY"], os.environ["CARTESIA_VOICE"]
    output = transport.output()
    assert isinstance(output, BaseOutputTransport)
    store = os.environ.get("VOICECACHE_STORE", STORE)
    worker = agent(
        # This bot says nothing personal, so each connection can count as a subject.
        begin_call(store, uuid.uuid4().hex),
        [transport.input(), CartesiaSTTService(api_key=key)],
        LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer()),
        OpenAILLMService(settings=OpenAILLMService.Settings(system_instruction=INSTRUCTIONS)),
        CartesiaTTSService(api_key=key, settings=CartesiaTTSService.Settings(voice=voice)),
        output,
    )

    async def greet(*_: object) -> None:
        await worker.queue_frame(TTSSpeakFrame(GREETING))

    async def hang_up(*_: object) -> None:
        await worker.cancel()

    transport.add_event_handler("on_client_connected", greet)
    transport.add_event_handler("on_client_disconnected", hang_up)
    await run(worker, handle_sigint=arguments.handle_sigint)


# All that follows stands in for the vendors and the caller under --offline.


class ScriptedLLM(OpenAILLMService):
    requests = 0

    def create_client(self, *args: Any, **options: Any) -> Any:
        return SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=self._ask)))

    async def _ask(self, **request: Any) -> Any:
        self.requests += 1
        return self._answer(request["messages"][-1])

    async def _answer(self, last: dict[str, str]) -> AsyncIterator[ChatCompletionChunk]:
        delta: dict[str, Any] = {"content": "We are open from nine to five, Monday to Saturday."}
        if last["role"] == "tool":
            delta = {"content": f"Your order is {json.loads(last['content'])['status']}."}
        elif "order" in last["content"]:
            function = {"name": "order_status", "arguments": '{"order": "A12"}'}
            delta = {"tool_calls": [{"index": 0, "id": "call_1", "function": function}]}
        choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
        head = {"id": "scripted", "created": 0, "model": "", "object": "chat.completion.chunk"}
        yield ChatCompletionChunk.model_validate({**head, "choices": [choice]})


class PiperTTS(TTSService):
    requests = 0

    def __init__(self, piper: Piper) -> None:
        settings = TTSSettings(model=piper.revision, voice="en_US-ljspeech-medium", language=None)
        super().__init__(
            settings=settings, push_start_frame=True, push_stop_frames=True, stop_frame_timeout_s=30
        )
        self._piper = piper

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame]:
        self.requests += 1
        voice, format = self.settings.given_fields()["voice"], AudioFormat(self.sample_rate)
        request = SpeechRequest(text=text, locale="en-US", voice=voice, format=format)
        async for item in self._piper.synthesize(request):
            if isinstance(item, Audio):  # the cache converts it to the pipeline's rate
                yield TTSAudioRawFrame(item.data, item.format.rate, 1, context_id=context_id)


class Listener(BaseOutputTransport):
    seconds = 0.0

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        self.seconds += frame.num_frames / frame.sample_rate
        return True


async def offline(store: str) -> None:
    tts = PiperTTS(await Piper.load())
    settings = ScriptedLLM.Settings(model="scripted", system_instruction=INSTRUCTIONS)
    llm = ScriptedLLM(api_key="unused", settings=settings)
    listener = Listener(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
    call = begin_call(store, "caller-1")
    turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    worker = agent(call, [], turns, llm, tts, listener)
    questions = ["Is my order ready?", "When are you open?"]

    async def answer(_: object, frame: LLMContextAssistantTurnFrame) -> None:
        print(f"agent:  {frame.text}")
        if not questions:
            await worker.queue_frame(EndFrame())
            return
        print(f"caller: {questions[0]}")
        message: Any = {"role": "user", "content": questions.pop(0)}
        await worker.queue_frame(LLMMessagesAppendFrame([message], run_llm=True))

    async def give_up(*_: object) -> None:
        await worker.cancel()

    worker.add_reached_downstream_filter((LLMContextAssistantTurnFrame,))
    worker.add_event_handler("on_frame_reached_downstream", answer)
    worker.add_event_handler("on_pipeline_error", give_up)
    await worker.queue_frame(TTSSpeakFrame(GREETING))
    await run(worker)
    if questions:
        sys.exit("the call ended early")
    counts = {"tts_requests": tts.requests, "llm_requests": llm.requests}
    print(json.dumps(counts | {"audio_seconds": round(listener.seconds, 2)}))


def main() -> None:
    if not {"--offline", "--help", "-h"} & set(sys.argv):
        from pipecat.runner.run import main as serve

        serve()
        return
    usage = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=usage)
    parser.add_argument("--offline", action="store_true", help="no key and no server")
    parser.add_argument("--store", default=STORE, metavar="URL", help=f"default: {STORE}")
    store = parser.parse_args().store
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    try:
        asyncio.run(offline(store))
    except VoiceCacheError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
