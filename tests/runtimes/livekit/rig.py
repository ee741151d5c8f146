"""A real AgentSession with real plugins, talking to the loopback vendors and to a test's ear."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import aiohttp
import openai as openai_sdk
from livekit.agents import Agent, AgentSession, APIConnectOptions, SessionConnectOptions, io
from livekit.agents.voice import TranscriptSynchronizer
from livekit.plugins import cartesia, elevenlabs, openai

from tests.support import SECRET, context
from tests.vendors import Vendors
from voicecache import AllowAll, Settings, VoiceCache
from voicecache.runtimes.livekit import CachedCall

SERVICES = ["cartesia", "cartesia-http", "elevenlabs", "openai"]
#: Nothing that would reach LiveKit's cloud or load a model.
LOCAL = {"vad": None, "turn_handling": {"turn_detection": "manual"}}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


class Ear(io.AudioOutput):
    """Buffers without limit, as a room does. Plays at once, but never past `stall` seconds."""

    def __init__(self, rate):
        able = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="ear", capabilities=able, sample_rate=rate)
        self.stall = None
        self.played = b""
        self.buffered = b""
        self.clears = 0

    @property
    def seconds(self):
        return len(self.buffered) / 2 / self.sample_rate

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        first, self.buffered = not self.buffered, self.buffered + frame.data.tobytes()
        if first:
            self.on_playback_started(created_at=time.time())

    def flush(self):
        super().flush()
        if self.stall is None:
            asyncio.get_running_loop().call_later(0.002, self._finish, False)

    def clear_buffer(self):
        self.clears += 1
        asyncio.get_running_loop().call_soon(self._finish, True)

    def _finish(self, interrupted):
        if self.buffered:
            seconds = self.seconds if self.stall is None else min(self.seconds, self.stall)
            self.played += self.buffered[: 2 * round(seconds * self.sample_rate)]
            self.buffered = b""
            self.on_playback_finished(playback_position=seconds, interrupted=interrupted)


class Captions(io.TextOutput):
    def __init__(self):
        super().__init__(label="captions", next_in_chain=None)
        self.text = ""

    async def capture_text(self, text):
        self.text += text

    def flush(self):
        pass


@dataclass
class Line:
    """One call in progress."""

    rig: "Rig"
    call: CachedCall
    session: AgentSession
    ear: Ear
    captions: Captions
    errors: list

    @property
    def heard(self):
        return self.rig.vendors.heard(self.ear.played, self.ear.sample_rate)

    @property
    def history(self):
        messages = self.session.history.messages()
        return [message.text_content for message in messages if message.role == "assistant"]

    async def say(self, text):
        """The words that the caller hears of it."""
        return await self._finish(lambda: self.session.say(text))

    async def ask(self, text):
        return await self._finish(lambda: self.session.generate_reply(user_input=text))

    async def _finish(self, start):
        self.ear.played = b""
        await start()
        await self.rig.cache.flush()
        return self.heard


class Rig:
    def __init__(self, answers=None, **settings):
        self.events = []
        self.skew = 0.0
        self.cache = VoiceCache(
            "memory://",
            secret=SECRET,
            settings=Settings(lookup_timeout=5, **settings),
            on_event=self.events.append,
            clock=lambda: time.time() + self.skew,
            answers=answers,
        )

    async def __aenter__(self):
        self._stack = stack = contextlib.AsyncExitStack()
        self.vendors = await stack.enter_async_context(Vendors())
        self.http = await stack.enter_async_context(aiohttp.ClientSession())
        # One client, without the certificates that are slow to load and of no use here.
        self.client = await stack.enter_async_context(
            openai_sdk.AsyncOpenAI(
                api_key="test",
                base_url=self.vendors.url + "/v1",
                max_retries=0,
                http_client=openai_sdk.DefaultAsyncHttpxClient(verify=False),
            )
        )
        await stack.enter_async_context(self.cache)
        return self

    async def __aexit__(self, *error):
        await self._stack.aclose()

    def sources(self, kind):
        return [it.outcome for it in self.events if it.name == "use" and it.kind == kind]

    def plugin(self, service="cartesia", rate=24000, **options):
        url, options = self.vendors.url, dict(options)
        shared = {"api_key": options.pop("api_key", "test"), "http_session": self.http}
        if service == "openai":
            options = {"voice": "ada", "response_format": "pcm"} | options
            plugin = openai.TTS(client=self.client, **options)
        elif service == "elevenlabs":
            options = {"voice_id": "ada", "encoding": f"pcm_{rate}"} | options
            plugin = elevenlabs.TTS(base_url=url + "/v1", **shared, **options)
        else:
            options = {"voice": "ada", "word_timestamps": service == "cartesia"} | options
            plugin = cartesia.TTS(base_url=url, sample_rate=rate, **shared, **options)
        self._stack.push_async_callback(plugin.aclose)
        return plugin

    def model(self, **options):
        plugin = openai.LLM(model="chat", client=self.client, **options)
        self._stack.push_async_callback(plugin.aclose)
        return plugin

    async def line(
        self,
        service="cartesia",
        rate=24000,
        *,
        authority=None,
        agent=None,
        tools=(),
        model=None,
        llm=None,
        tts=None,
        synchronized=False,
        retries=0,
        ringing=lambda call: None,
        session=None,
        **caller,
    ):
        call = CachedCall(self.cache, context(**caller), authority=authority or AllowAll())
        plugin = self.plugin(service, rate) if isinstance(service, str) else service
        connection = APIConnectOptions(max_retry=retries, retry_interval=0.01)
        model = call.llm(model or self.model(), **{"revision": "1"} | (llm or {}))
        session = AgentSession(
            tts=call.tts(plugin, **{"revision": "1"} | (tts or {})),
            use_tts_aligned_transcript=True,
            conn_options=SessionConnectOptions(
                tts_conn_options=connection, llm_conn_options=connection
            ),
            **LOCAL | {"llm": model} | (session or {}),
        )
        call.gate(session)
        ringing(call)
        line = Line(self, call, session, Ear(rate), Captions(), [])
        session.on("error", line.errors.append)
        session.output.audio = line.ear
        if synchronized:  # as in a room
            both = TranscriptSynchronizer(
                next_in_chain_audio=line.ear, next_in_chain_text=line.captions
            )
            session.output.audio, session.output.transcription = both.audio_output, both.text_output
            self._stack.push_async_callback(both.aclose)
        self._stack.push_async_callback(call.aclose)
        self._stack.push_async_callback(session.aclose)
        await session.start(
            agent or Agent(instructions="Be brief.", tools=list(tools)), record=False
        )
        return line
