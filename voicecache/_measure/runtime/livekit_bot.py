"""A LiveKit agent. Its session is given every part, so none of LiveKit's cloud is used."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    Agent,
    AgentSession,
    APIConnectOptions,
    LanguageCode,
    function_tool,
    io,
    llm,
    stt,
    tts,
    vad,
)
from livekit.plugins import cartesia, openai

from voicecache import AllowAll
from voicecache._measure.runtime.bot import MODEL, READ_TTL, VOICE, Bot, BotSetup, confirmed
from voicecache._measure.runtime.dialogue import RecordedTool
from voicecache._measure.runtime.ear import RATE, Ear
from voicecache.runtimes.livekit import CachedCall


@asynccontextmanager
async def answer(setup: BotSetup) -> AsyncIterator[Bot]:
    url, key, preemptive = f"http://{setup.address}", setup.api_key, setup.variant.preemptive
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        model: llm.LLM[Any] = openai.LLM(model=MODEL, api_key=key, base_url=f"{url}/v1")
        voice: tts.TTS[Any] = cartesia.TTS(
            api_key=key, base_url=url, voice=VOICE, sample_rate=RATE, http_session=http
        )
        stack.push_async_callback(model.aclose)
        stack.push_async_callback(voice.aclose)
        call = None
        if setup.cache is not None:
            call = CachedCall(setup.cache, setup.context, authority=AllowAll())
            stack.push_async_callback(call.aclose)
            model, voice = call.llm(model, revision="1"), call.tts(voice, revision="1")

        recognizer, detector = _QueuedRecognizer(), _ActivityDetector()
        session: AgentSession[None] = AgentSession(
            stt=recognizer,
            vad=detector,
            llm=model,
            tts=voice,
            turn_handling={
                "turn_detection": "vad",
                "endpointing": {"min_delay": 0},  # the detector has already waited
                "interruption": {"mode": "vad", "resume_false_interruption": False},
                "preemptive_generation": {"enabled": preemptive, "preemptive_tts": preemptive},
            },
            max_tool_steps=100,
        )
        if call is not None:
            call.gate(session)
        session.output.audio = _EarOutput(setup.ear)
        stack.push_async_callback(session.aclose)
        tools: list[llm.Tool | llm.Toolset] = [_tool(setup, tool) for tool in setup.tools]
        await session.start(Agent(instructions=setup.instructions, tools=tools), record=False)
        yield _LiveKitBot(session, recognizer, detector)


def _tool(setup: BotSetup, tool: RecordedTool) -> llm.Tool:
    async def run(raw_arguments: dict[str, object]) -> str:
        return await setup.run_tool(tool.name, raw_arguments)

    if setup.cache is not None and tool.reads:
        run = CachedCall.read(revision="1", ttl=READ_TTL, ahead=True)(run)
    elif setup.cache is not None:
        reads = [it.name for it in setup.tools if it.reads]
        run = CachedCall.write(revision="1", confirm=confirmed, invalidates=reads)(run)
    parameters = {"type": "object", "properties": tool.properties}
    schema = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return function_tool(run, raw_schema=schema)


class _LiveKitBot:
    def __init__(
        self,
        session: AgentSession[None],
        recognizer: "_QueuedRecognizer",
        detector: "_ActivityDetector",
    ) -> None:
        self._session, self._recognizer, self._detector = session, recognizer, detector

    async def greet(self, text: str) -> None:
        self._session.say(text)

    async def speech_started(self) -> None:
        self._detector.events.put_nowait(vad.VADEventType.START_OF_SPEECH)

    async def transcript(self, words: str, *, final: bool) -> None:
        kinds = stt.SpeechEventType
        heard = stt.SpeechData(language=LanguageCode("en"), text=words, confidence=1)
        kind = kinds.FINAL_TRANSCRIPT if final else kinds.INTERIM_TRANSCRIPT
        self._recognizer.events.put_nowait(stt.SpeechEvent(kind, alternatives=[heard]))

    async def turn_ended(self) -> None:
        self._detector.events.put_nowait(vad.VADEventType.END_OF_SPEECH)

    def said(self) -> Sequence[str]:
        messages = self._session.history.messages()
        return [it.text_content or "" for it in messages if it.role == "assistant"]


class _QueuedRecognizer(stt.STT[Any]):
    """It gets no audio: the caller queues its events."""

    def __init__(self) -> None:
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=True))
        self.events = asyncio.Queue[stt.SpeechEvent]()

    async def _recognize_impl(self, *audio: object, **options: object) -> stt.SpeechEvent:
        raise NotImplementedError("this recognizer only streams")

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS, **options: object
    ) -> stt.RecognizeStream:
        events = self.events

        class Transcripts(stt.RecognizeStream):
            async def _run(self) -> None:
                while True:
                    self._event_ch.send_nowait(await events.get())

        return Transcripts(stt=self, conn_options=conn_options)


class _ActivityDetector(vad.VAD):
    """It gets no audio: the caller queues the start of speech and the end of the turn."""

    def __init__(self) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=0.032))
        self.events = asyncio.Queue[vad.VADEventType]()

    def stream(self) -> vad.VADStream:
        events = self.events

        class Activity(vad.VADStream):
            async def _main_task(self) -> None:
                while True:
                    kind = await events.get()
                    self._event_ch.send_nowait(vad.VADEvent(kind, 0, time.time(), 0, 0))

        return Activity(self)


class _EarOutput(io.AudioOutput):
    """Buffers without limit, as a room does."""

    def __init__(self, ear: Ear) -> None:
        able = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="ear", capabilities=able, sample_rate=RATE)
        self._ear = ear
        self._seconds = 0.0

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        self._ear.play(frame.data.tobytes())
        if not self._seconds:
            self.on_playback_started(created_at=time.time())
        self._seconds += frame.duration

    def flush(self) -> None:
        super().flush()
        seconds, self._seconds = self._seconds, 0.0
        if seconds:
            asyncio.get_running_loop().call_at(
                self._ear.busy_until,
                lambda: self.on_playback_finished(playback_position=seconds, interrupted=False),
            )

    def clear_buffer(self) -> None:
        """The caller never speaks over the agent, so what was captured plays to its end."""
        self.flush()
