"""A complete phone agent on Twilio Media Streams. Copy it and change it.

    pip install '.[twilio]'
    export CHAT_URL=http://127.0.0.1:11434/v1 CHAT_MODEL=llama3.2
    export SPEECH_URL=http://127.0.0.1:8880/v1 SPEECH_MODEL=kokoro VOICE=af_heart
    export HEARING_URL=http://127.0.0.1:8000/v1 HEARING_MODEL=whisper-1
    export TWILIO_AUTH_TOKEN=... TWILIO_NUMBER=+15555550100
    export PUBLIC_URL=https://agent.example.com/twilio
    python adapters/twilio_agent.py

Put a TLS proxy between PUBLIC_URL and 127.0.0.1:8402, and make PUBLIC_URL the number's voice
webhook. Speech is detected by loudness here: give a noisy line a real voice activity detector.
"""

import io
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Mapping

import aiohttp
import numpy as np
import soundfile
from aiohttp import web
from numpy.typing import NDArray

from voicecache import Agent, AllowAll, Context, Conversation, Sharing, VoiceCache
from voicecache.providers import OpenAIChat, OpenAISpeech
from voicecache.runtimes.twilio import KeyPress, TwilioCall, TwilioHandler

RATE = 8000
MENU = "Thanks for calling. Press one for our hours, or just ask."
HOURS = "We are open from nine to five, Monday to Friday."


class Ear:
    """Cuts the caller's audio into utterances. Twilio sends it 20 ms at a time."""

    LOUD = 0.02
    FRAMES_TO_START = 5
    FRAMES_TO_END = 30
    MAX_FRAMES = 1500

    def __init__(self) -> None:
        self.speaking = False
        self._frames: deque[NDArray[np.float64]] = deque()
        self._streak = 0

    def feed(self, mulaw: bytes) -> bytes | None:
        """A WAV file, when an utterance has just ended."""
        samples, _ = soundfile.read(
            io.BytesIO(mulaw), samplerate=RATE, channels=1, subtype="ULAW", format="RAW"
        )
        self._frames.append(samples)
        loud = bool(np.sqrt(np.mean(samples**2)) > self.LOUD)
        self._streak = self._streak + 1 if loud != self.speaking else 0
        if not self.speaking:
            if len(self._frames) > 3 * self.FRAMES_TO_START:
                self._frames.popleft()
            if self._streak >= self.FRAMES_TO_START:
                self.speaking, self._streak = True, 0
            return None
        if self._streak < self.FRAMES_TO_END and len(self._frames) < self.MAX_FRAMES:
            return None
        wav = io.BytesIO()
        soundfile.write(wav, np.concatenate(self._frames), RATE, format="WAV")
        self.speaking, self._streak = False, 0
        self._frames.clear()
        return wav.getvalue()


async def answer(conversation: Conversation, wav: bytes, session: aiohttp.ClientSession) -> None:
    form = aiohttp.FormData({"model": os.environ["HEARING_MODEL"]})
    form.add_field("file", wav, filename="caller.wav", content_type="audio/wav")
    key = os.environ.get("HEARING_KEY")
    try:
        async with session.post(
            f"{os.environ['HEARING_URL']}/audio/transcriptions",
            data=form,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            raise_for_status=True,
        ) as response:
            text = (await response.json())["text"]
    except (aiohttp.ClientError, TimeoutError) as error:
        logging.warning("transcription failed with %s", type(error).__name__)
        conversation.say("Sorry, I did not catch that.", sharing=Sharing.TENANT)
        return
    if text.strip():
        conversation.ask(text)


async def converse(call: TwilioCall) -> None:
    conversation, ear = call.conversation, Ear()
    conversation.say(MENU, sharing=Sharing.TENANT)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as session:
        async for event in call:
            if isinstance(event, KeyPress):
                conversation.interrupt()
                conversation.say(HOURS if event.digit == "1" else MENU, sharing=Sharing.TENANT)
            elif wav := ear.feed(event.data):
                # Audio waits meanwhile, so a caller who has gone on talking cuts the answer short.
                await answer(conversation, wav, session)
            elif ear.speaking:
                conversation.interrupt()


async def identify(form: Mapping[str, str]) -> Context | None:
    """The number that was dialled gives the tenant. The caller's own number can be forged."""
    tenant = {os.environ["TWILIO_NUMBER"]: "acme"}.get(form.get("To", ""))
    if tenant is None:
        return None
    return Context(
        tenant=tenant,
        subject=form["CallSid"],
        anonymous=True,
        permissions=[],
        locale="en-US",
        voice=os.environ["VOICE"],
        policy_revision="1",
        source_revision="1",
    )


def build_app(store: str = "sqlite:///voicecache.db") -> web.Application:
    env, cache = os.environ, VoiceCache(store)
    model = OpenAIChat(
        env["CHAT_URL"], model=env["CHAT_MODEL"], revision="1", api_key=env.get("CHAT_KEY")
    )
    voice = OpenAISpeech(
        env["SPEECH_URL"], model=env["SPEECH_MODEL"], revision="1", api_key=env.get("SPEECH_KEY")
    )
    agent = Agent(
        cache,
        responder=model,
        synthesizer=voice,
        authority=AllowAll(),
        instructions=f"You answer a shop's phone, in one or two short sentences. {HOURS}",
    )
    handler = TwilioHandler(
        agent,
        url=env["PUBLIC_URL"],
        auth_token=env["TWILIO_AUTH_TOKEN"],
        identify=identify,
        converse=converse,
    )

    async def lifetime(app: web.Application) -> AsyncIterator[None]:
        async with model, voice, cache:
            yield

    app = web.Application()
    app.cleanup_ctx.append(lifetime)
    app.add_routes([web.post("/twilio", handler.answer), web.get("/twilio", handler.stream)])
    return app


if __name__ == "__main__":
    web.run_app(build_app(), host="127.0.0.1", port=8402, shutdown_timeout=5)
