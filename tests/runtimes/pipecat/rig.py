"""A real Pipecat pipeline with real vendor clients, between the emulators and a listener."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field

import aiohttp
from loguru import logger
from pipecat.frames.frames import (
    BotStoppedSpeakingFrame,
    ControlFrame,
    InterruptionFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMMessagesAppendFrame,
    LLMTextFrame,
    TTSTextFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService, ElevenLabsTTSService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from tests.support import context
from tests.vendors import Vendors, words
from voicecache import AllowAll, VoiceCache
from voicecache.runtimes.pipecat import CachedCall

logger.disable("pipecat")

SERVICES = ["cartesia-ws", "cartesia-http", "elevenlabs-ws", "elevenlabs-http", "openai"]
WORD_TIMED = ["cartesia-ws", "elevenlabs-ws", "elevenlabs-http"]


def tts_service(name, vendors, session, **options):
    kind, address = {
        "cartesia-ws": (CartesiaTTSService, {"url": vendors.ws_url + "/tts/websocket"}),
        "cartesia-http": (CartesiaHttpTTSService, {"base_url": vendors.url}),
        "elevenlabs-ws": (ElevenLabsTTSService, {"url": vendors.ws_url}),
        "elevenlabs-http": (
            ElevenLabsHttpTTSService,
            {"base_url": vendors.url, "aiohttp_session": session},
        ),
        "openai": (OpenAITTSService, {"base_url": vendors.url + "/v1"}),
    }[name]
    # Pipecat ends a context after three quiet seconds, which a busy machine can supply. This is
    # longer than any test waits, so a context that is left open fails its test.
    options = {"stop_frame_timeout_s": 60} | options
    return kind(api_key="test", settings=kind.Settings(voice="alloy"), **address, **options)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@dataclass
class Probe(ControlFrame):
    interruptible: bool = field(default=False, init=False)


class Ear(BaseOutputTransport):
    """An output that keeps what it is given. A paced one takes audio no faster than it plays."""

    def __init__(self, paced):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.paced = paced
        self.audio = b""
        self.words = []
        self.began = None
        self.interruptions = []
        self.silences = 0
        self._due = 0.0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        now = asyncio.get_running_loop().time()
        self.began = self.began or now
        self.audio += frame.audio
        if self.paced:
            self._due = max(self._due, now - 0.1) + len(frame.audio) / 2 / frame.sample_rate
            await asyncio.sleep(self._due - now)
        return True

    async def push_frame(self, frame, *direction):
        if isinstance(frame, TTSTextFrame):
            self.words += words(frame.text)
        elif isinstance(frame, InterruptionFrame):
            self.interruptions.append(asyncio.get_running_loop().time())
        await super().push_frame(frame, *direction)
        self.silences += isinstance(frame, BotStoppedSpeakingFrame) and bool(direction)


class Line:
    """One call. Set `llm`, `tts` and `chat` up, then enter `running()`."""

    def __init__(self, cache, vendors, *, authority=None, rate=8000, paced=False, **caller):
        self.vendors, self.rate = vendors, rate
        self.call = CachedCall(cache, context(**caller), authority=authority or AllowAll())
        self.ear = Ear(paced)
        self.chat = LLMContext()
        self.user = self.llm = self.tts = None
        self.params = {}
        self.errors = []
        self.ends = 0
        self.crossed = False

    def with_llm(self, *tools, revision="1", kind=OpenAILLMService, **options):
        service = kind(
            api_key="test",
            base_url=self.vendors.url + "/v1",
            settings=OpenAILLMService.Settings(model="chat", system_instruction="Be brief."),
        )
        self.llm = self.call.llm(service, revision=revision, **options) if revision else service
        if tools:
            self.chat.set_tools(list(tools))
        return self

    @contextlib.asynccontextmanager
    async def running(self, service=None, *, revision="1", sharing="subject", **options):
        async with contextlib.AsyncExitStack() as stack:
            if service:
                session = await stack.enter_async_context(aiohttp.ClientSession())
                self.tts = tts_service(service, self.vendors, session, **options)
                if revision:
                    self.call.tts(self.tts, revision=revision, sharing=sharing)
            history = LLMAssistantAggregator(self.chat)
            history.add_event_handler("on_after_process_frame", self._count)
            self.history = history
            self.worker = PipelineWorker(
                Pipeline([it for it in (self.user, self.llm, self.tts, self.ear, history) if it]),
                params=PipelineParams(audio_out_sample_rate=self.rate, **self.params),
                enable_rtvi=False,
                cancel_on_idle_timeout=False,
            )
            started = asyncio.Event()
            self.worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
            self.worker.add_event_handler("on_pipeline_error", lambda _, e: self.errors.append(e))
            runner = WorkerRunner(handle_sigint=False)
            await runner.add_workers(self.worker)
            run = asyncio.create_task(runner.run())
            try:
                await until(started.is_set)
                yield self
                await self.worker.stop_when_done()
                await asyncio.wait_for(asyncio.shield(run), 20)
            finally:
                if not run.done():
                    await self.worker.cancel()
                    await asyncio.wait([run], timeout=5)

    def _count(self, _, frame):
        self.crossed = self.crossed or isinstance(frame, Probe)
        self.ends += isinstance(frame, LLMFullResponseEndFrame)

    async def send(self, *frames):
        await self.worker.queue_frames(frames)

    async def start_reply(self, text, *, end=True):
        tokens = [LLMTextFrame(text[at : at + 3]) for at in range(0, len(text), 3)]
        await self.send(LLMFullResponseStartFrame(), *tokens, *[LLMFullResponseEndFrame()] * end)

    async def reply(self, text):
        """Stream a text as a model would, and wait until it is in history."""
        ends = self.ends
        await self.start_reply(text)
        await until(lambda: self.ends > ends)

    async def ask(self, text, *, steps=1):
        """Have the caller say something, and wait for that many steps of the model."""
        ends = self.ends
        await self.history.queue_frame(
            LLMMessagesAppendFrame([{"role": "user", "content": text}], run_llm=True)
        )
        await until(lambda: self.ends >= ends + steps)

    async def drain(self):
        """Wait until all that was sent so far has crossed the pipeline."""
        self.crossed = False
        await self.send(Probe())
        await until(lambda: self.crossed)

    async def barge_in(self):
        seen = len(self.ear.interruptions)
        await self.send(InterruptionFrame())
        await until(lambda: len(self.ear.interruptions) > seen)

    @property
    def heard(self):
        return self.vendors.heard(self.ear.audio, self.rate)

    def contents(self, role):
        messages = self.chat.messages
        return [it["content"] for it in messages if it["role"] == role and it.get("content")]

    @property
    def remembered(self):
        return words(" ".join(self.contents("assistant")))


async def warm(cache, vendors, service, *texts, **caller):
    """Store some texts by speaking them in an earlier call, and clear the vendor's log."""
    async with Line(cache, vendors, **caller).running(service) as line:
        passed = []
        line.tts.add_event_handler("on_after_push_frame", lambda _, it: passed.append(type(it)))
        for text in texts:
            await line.start_reply(text)
        await until(lambda: passed.count(LLMFullResponseEndFrame) == len(texts))
        await line.barge_in()  # rather than wait for the words to play
    await cache.flush()
    assert not line.errors
    vendors.speech.clear()


async def each(case, *choices):
    """Run every combination side by side, as each spends its time waiting for audio to play."""

    async def run(*chosen):
        async with VoiceCache("memory://") as cache, Vendors() as vendors:
            try:
                await case(cache, vendors, *chosen)
            except BaseException as error:
                error.add_note(f"in the case {chosen}")
                raise

    results = await asyncio.gather(
        *itertools.starmap(run, itertools.product(*choices)), return_exceptions=True
    )
    for error in filter(None, results):
        raise error
