"""A LiveKit agent for a parcel service, with voicecache's three caches and its gate. Copy it.

    pip install '.[livekit,local]'
    python livekit_agent.py --offline [--store URL]

runs a short call with Piper and a scripted model: no key, no server. Run it twice.

    pip install '.[livekit]' livekit-plugins-cartesia livekit-plugins-openai
    python livekit_agent.py start

takes real calls, with the usual LIVEKIT_*, OPENAI_API_KEY and CARTESIA_API_KEY variables, and
VOICECACHE_STORE. Your server dispatches "parcels" with the metadata {"tenant":..., "account":...}.
"""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from voicecache import (
    AudioFormat,
    Context,
    InputError,
    LeasedAuthority,
    Settings,
    Sharing,
    VoiceCache,
    VoiceCacheError,
    WriteRejected,
)
from voicecache.ports import Audio, Message, SpeechRequest
from voicecache.providers import Piper

try:
    from voicecache.runtimes.livekit import CachedCall, idempotency_key
except VoiceCacheError as missing:
    sys.exit(str(missing))

from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    Agent,
    AgentServer,
    AgentSession,
    APIConnectOptions,
    JobContext,
    cli,
    function_tool,
    io,
    llm,
    tts,
    utils,
)

STORE = os.environ.get("VOICECACHE_STORE", "sqlite:///voicecache.db")
GREETING = "Thanks for calling the parcel service. How can I help?"


class Depot:
    """Stands in for your backend."""

    def __init__(self) -> None:
        self.days: dict[tuple[str, str], str] = {}

    async def is_active(self, context: Context, action: str) -> bool:
        return True

    async def delivery_day(self, context: Context) -> str:
        return self.days.get((context.tenant, context.subject), "Friday")

    async def move(self, context: Context, day: str, *, idempotency_key: str) -> None:
        if day.casefold() == "sunday":
            raise WriteRejected("there are no deliveries on Sunday")
        self.days[context.tenant, context.subject] = day


async def agreed(context: Context, arguments: object, history: Sequence[Message]) -> bool:
    """In your copy, check that the caller agreed to these very arguments."""
    said = [message.content for message in history if message.role == "user"]
    return bool(said) and said[-1].casefold().startswith("yes")


class Parcels(Agent):
    def __init__(self, call: CachedCall, depot: Depot) -> None:
        super().__init__(instructions="You answer the phone for a parcel service. Be brief.")
        self._call = call
        self._depot = depot

    @function_tool
    @CachedCall.read(revision="1", ttl=300, ahead=True)
    async def delivery_day(self) -> str:
        """The day on which the caller's parcel arrives."""
        return await self._depot.delivery_day(self._call.context)

    @function_tool
    @CachedCall.write(
        revision="1", confirm=agreed, invalidates=["delivery_day"], scope=Sharing.SUBJECT
    )
    async def move_delivery(self, day: str) -> str:
        """Move the delivery to another day, once the caller has said yes to that."""
        await self._depot.move(self._call.context, day, idempotency_key=idempotency_key())
        return "moved"


def caller(tenant: str, account: str) -> Context:
    return Context(
        tenant=tenant,
        subject=account,
        permissions=["deliveries"],
        locale="en-US",
        voice="default",
        policy_revision="1",
        source_revision="1",
    )


def wire(
    cache: VoiceCache, context: Context, voice: tts.TTS[Any], model: llm.LLM[Any], **options: Any
) -> tuple[CachedCall, AgentSession[None], Agent]:
    """The wiring that real and offline calls have in common."""
    depot = Depot()
    call = CachedCall(cache, context, authority=LeasedAuthority(depot.is_active))
    session = AgentSession[None](
        tts=call.tts(voice, revision="1", options=getattr(voice, "options", None)),
        llm=call.llm(model, revision="1", options=getattr(model, "options", None)),
        use_tts_aligned_transcript=True,
        **options,
    )
    call.gate(session)
    return call, session, Parcels(call, depot)


async def entrypoint(job: JobContext) -> None:
    from livekit.plugins import cartesia, openai

    # A dispatch's metadata comes from your server. A participant's own can come from the caller.
    try:
        claims = json.loads(job.job.metadata)
        context = caller(claims["tenant"], claims["account"])
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError("the dispatch's metadata must be JSON with tenant and account") from None
    _, session, agent = wire(
        VoiceCache(STORE, settings=Settings(ahead=0.5)),
        context,
        cartesia.TTS(),
        openai.LLM(),
        stt=openai.STT(),
        # LiveKit's defaults for these two can call its cloud, as can recording.
        turn_handling={"turn_detection": "vad", "interruption": {"mode": "vad"}},
    )
    await session.start(agent, room=job.room, record=False)
    session.say(GREETING)


def serve() -> None:
    from livekit.plugins import cartesia, openai  # noqa: F401  plugins register on this thread

    server = AgentServer(host="127.0.0.1")
    server.rtc_session(entrypoint, agent_name="parcels")
    cli.run_app(server)


# The rest is for --offline.


class PiperVoice(tts.TTS[Any]):
    """Piper as a LiveKit plugin."""

    NAME = "en_US-ljspeech-medium"

    def __init__(self, piper: Piper) -> None:
        able = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=able, sample_rate=22050, num_channels=1)
        self.piper = piper
        self.requests = 0

    def options(self) -> dict[str, str]:
        return {"voice": self.NAME, "engine": self.piper.revision}

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        self.requests += 1
        return PiperStream(tts=self, input_text=text, conn_options=conn_options)


class PiperStream(tts.ChunkedStream):
    _tts: PiperVoice

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        rate = self._tts.sample_rate
        output_emitter.initialize(
            request_id=utils.shortuuid(), sample_rate=rate, num_channels=1, mime_type="audio/pcm"
        )
        request = SpeechRequest(
            text=self.input_text, locale="en-US", voice=PiperVoice.NAME, format=AudioFormat(rate)
        )
        async for item in self._tts.piper.synthesize(request):
            if isinstance(item, Audio):
                output_emitter.push(item.data)


class ScriptedModel(llm.LLM[Any]):
    """A few rules in the place of a model."""

    requests = 0

    def options(self) -> dict[str, str]:
        return {"script": "1"}

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        **unused: Any,
    ) -> llm.LLMStream:
        self.requests += 1
        return ScriptedStream(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class ScriptedStream(llm.LLMStream):
    async def _run(self) -> None:
        last, delta = self.chat_ctx.items[-1], llm.ChoiceDelta(role="assistant")
        if last.type == "function_call_output":
            delta.content = f"Your parcel arrives on {last.output}. Anything else?"
        elif last.type == "message" and "parcel" in (last.text_content or ""):
            delta.content = "One moment, please."
            proposal = {"name": "delivery_day", "arguments": "{}", "call_id": utils.shortuuid()}
            delta.tool_calls = [llm.FunctionToolCall.model_validate(proposal)]
        else:
            delta.content = "You are welcome. Goodbye!"
        usage = llm.CompletionUsage(completion_tokens=0, prompt_tokens=0, total_tokens=0)
        self._event_ch.send_nowait(llm.ChatChunk(id=utils.shortuuid(), delta=delta, usage=usage))


class Stopwatch(io.AudioOutput):
    """An output that measures audio and plays none."""

    def __init__(self) -> None:
        super().__init__(label="stopwatch", capabilities=io.AudioOutputCapabilities(pause=True))
        self.seconds = self._segment = 0.0

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        if not self._segment:
            self.on_playback_started(created_at=time.time())
        self._segment += frame.duration

    def flush(self) -> None:
        super().flush()
        if played := self._segment:
            self.seconds, self._segment = self.seconds + played, 0.0
            self.on_playback_finished(playback_position=played, interrupted=False)

    def clear_buffer(self) -> None:
        """Nothing is held."""


async def offline(store: str) -> None:
    # A patient lookup keeps the counts the same on a busy machine.
    async with VoiceCache(store, settings=Settings(lookup_timeout=5)) as cache:
        voice, model, output = PiperVoice(await Piper.load()), ScriptedModel(), Stopwatch()
        call, session, agent = wire(
            cache,
            caller("acme", "account-7"),
            voice,
            model,
            vad=None,
            turn_handling={"turn_detection": "manual"},
        )
        session.output.audio = output
        async with call, session:
            await session.start(agent, record=False)
            await session.say(GREETING)
            for question in ("When does my parcel arrive?", "No, thank you."):
                await session.generate_reply(user_input=question)
    for message in session.history.messages():
        print(f"{message.role}: {message.text_content}")
    counts = {"tts_requests": voice.requests, "llm_requests": model.requests}
    print(json.dumps(counts | {"audio_seconds": round(output.seconds, 2)}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--offline", action="store_true", required=True)
    parser.add_argument("--store", default=STORE, metavar="URL")
    try:
        asyncio.run(offline(parser.parse_args().store))
    except VoiceCacheError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    if len(sys.argv) > 1 and not sys.argv[1].startswith("-"):  # one of LiveKit's commands
        serve()
    else:
        main()
