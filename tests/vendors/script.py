"""What the emulators share: the request log, the voice, and the faults that a test has planned."""

import asyncio
import io
import re
from dataclasses import dataclass, field

import numpy as np
import soundfile

from tests.vendors.tones import Tones, words
from voicecache._emulators.wire import Fault


@dataclass
class Hold:
    """A pause before a word. Await `reached.wait()`, and call `release()` to go on."""

    reached: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self):
        self.released.set()


class Script:
    def __init__(self):
        self.speech = []  # a Speech for each text rendered
        self.chats = []  # the body of each chat request
        self.cancelled = []  # the ids of the Cartesia contexts that a client cancelled
        self.received = []  # every message to a vendor of sockets.py
        self.backup_voice = None  # LiveKit's gateway speaks its next text in this one
        self.done_delay = 0.0  # seconds that Rime's "done" takes to arrive
        self.delay = 0.0  # seconds before the first word of each text
        self.word_delay = 0.0  # seconds before each word
        self.word_seconds = 0.1  # the length of each word's audio, 0.08 at least
        self.reply = lambda body: "Hello there."  # text, a Call, or a list of these
        self._tones = Tones()
        self._holds = {}
        self._faults = {}

    @property
    def spoken(self):
        """Every text that was paid for, in order."""
        return [speech.text for speech in self.speech]

    def heard(self, pcm, rate):
        """The words in 16-bit audio, to compare with `words(text)`."""
        return [word for _, word in self._tones.decode(pcm, rate)]

    def voices(self, pcm, rate):
        """The voice of each word in 16-bit audio."""
        return [voice for voice, _ in self._tones.decode(pcm, rate)]

    def hold(self, word, *, kind="speech"):
        """Pause once, just before this word is next sent. `kind` is "speech" or "chat"."""
        hold = self._holds[kind, *words(word)] = Hold()
        return hold

    def fail(self, word, how="error", *, kind="speech"):
        """Fail once, just before this word is next sent.

        "error" uses the protocol's own way: status 500 before the first word, later an error
        message, or a broken connection where there is none. "drop" breaks the connection.
        """
        self._faults[kind, *words(word)] = how

    def answer(self, body):
        self.chats.append(body)
        reply = self.reply(body)
        return reply if isinstance(reply, list) else [reply]

    def tokens(self, text, calls):
        return self.paced("chat", re.findall(r"\s*\S+", text))

    def context_cancelled(self, context):
        self.cancelled.append(context)

    def context_ended(self, context):
        pass

    async def paced(self, kind, tokens):
        """Give out tokens, with the delays, pauses and failures that were planned."""
        await asyncio.sleep(self.delay)
        for token in tokens:
            await asyncio.sleep(self.word_delay)
            key = (kind, *words(token))
            if hold := self._holds.pop(key, None):
                hold.reached.set()
                await hold.released.wait()
            if how := self._faults.pop(key, None):
                # Let the client read what came before, so that this is a failure midway.
                await asyncio.sleep(0.02)
                raise Fault(how)
            yield token

    async def say(self, speech, container="pcm"):
        """Log a request, and give each of its words with that word's share of the audio."""
        self.speech.append(speech)
        tokens = speech.text.split()
        clips = [
            self._tones.render(speech.voice, token, speech.rate, self.word_seconds)
            for token in tokens
        ]
        if container != "pcm":
            file = io.BytesIO()
            samples = np.frombuffer(b"".join(clips), "<i2")
            soundfile.write(file, samples, speech.rate, format=container.upper())
            shares = np.array_split(np.frombuffer(file.getvalue(), np.uint8), len(tokens))
            clips = [share.tobytes() for share in shares]
        remaining = iter(clips)
        async for token in self.paced("speech", tokens):
            yield token, next(remaining)
