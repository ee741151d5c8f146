"""The far ends of a call, playing in real time: a WebSocket client and an emulator of Twilio."""

import asyncio
import base64
import itertools
import json
from collections import deque
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import aiohttp
from aiohttp import web
from twilio.request_validator import RequestValidator

AUTH_TOKEN = "a-synthetic-auth-token"
PUBLIC_URL = "https://agent.example.com/twilio"
STREAM_URL = "wss://agent.example.com/twilio"
NUMBER = "+15555550100"


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@asynccontextmanager
async def serving(app):
    """Run an application, or a list of routes, on a free port, and give its URL."""
    if isinstance(app, list):
        routes, app = app, web.Application()
        app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Peer:
    """Plays 20 ms at a time, and returns each mark when the audio before it has played."""

    def __init__(self, socket, bytes_per_second):
        self.socket = socket
        self.messages = []
        self.played = []
        self.received = 0
        self._bytes_per_second = bytes_per_second
        self._buffer = deque()
        self._timer = None
        self._replies = asyncio.Queue()
        self._tasks = [asyncio.create_task(work) for work in (self._read(), self._write())]

    @property
    def audio(self):
        return b"".join(self.played)

    def send(self, **message):
        self._replies.put_nowait(message)

    async def closed(self):
        await asyncio.wait_for(asyncio.shield(self._tasks[0]), 30)
        return self.socket.close_code

    async def aclose(self):
        self._drop()
        await self.socket.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _read(self):
        async for message in self.socket:
            if message.type is aiohttp.WSMsgType.BINARY:
                self._queue_audio(message.data)
            elif message.type is aiohttp.WSMsgType.TEXT:
                self.messages.append(json.loads(message.data))
                self._take(self.messages[-1])

    async def _write(self):
        while True:
            message = await self._replies.get()
            try:
                await self.socket.send_json(message)
            except ConnectionError:
                return

    def _queue_audio(self, audio):
        self.received += len(audio)
        size = self._bytes_per_second // 50
        self._queue(*(audio[at : at + size] for at in range(0, len(audio), size)))

    def _queue(self, *items):
        self._buffer.extend(items)
        if self._timer is None:
            self._advance()

    def _advance(self):
        self._timer = None
        while self._buffer and isinstance(self._buffer[0], dict):
            self.send(**self._buffer.popleft())
        if self._buffer:
            seconds = len(self._buffer[0]) / self._bytes_per_second
            self._timer = asyncio.get_running_loop().call_later(seconds, self._finish)

    def _finish(self):
        self.played.append(self._buffer.popleft())
        self._advance()

    def _drop(self):
        """Empty the buffer, and give the marks that were in it."""
        if self._timer is not None:
            self._timer.cancel()
        marks = [item for item in self._buffer if isinstance(item, dict)]
        self._buffer, self._timer = deque(), None
        return marks


class Client(Peer):
    """Follows docs/websocket.md."""

    acknowledges_clears = True

    def of(self, kind):
        return [message for message in self.messages if message["type"] == kind]

    async def ending(self, turn):
        await until(lambda: any(message["turn"] == turn for message in self.of("end")))
        return next(message for message in self.of("end") if message["turn"] == turn)

    def _take(self, message):
        if message["type"] == "mark":
            self._queue({"type": "played", "frame": message["frame"]})
        elif message["type"] == "clear":
            self._drop()
            if self.acknowledges_clears:
                self.send(type="cleared", clear=message["clear"])


@asynccontextmanager
async def connect(url, **options):
    async with aiohttp.ClientSession() as session:
        client = Client(await session.ws_connect(f"{url}?rate=8000", **options), 16000)
        try:
            yield client
        finally:
            await client.aclose()


class Phone(Peer):
    """Twilio's side of a stream, as its page on WebSocket messages describes it.

    A clear has no acknowledgement: it empties the buffer and returns the marks that were in it.
    """

    def __init__(self, socket):
        super().__init__(socket, 8000)
        self._numbers = itertools.count(1)

    def send(self, **message):
        super().send(**message, streamSid="MZ1", sequenceNumber=str(next(self._numbers)))

    def start(self, call_sid, parameters):
        Peer.send(self, event="connected", protocol="Call", version="1.0.0")
        start = {
            "accountSid": "AC1",
            "streamSid": "MZ1",
            "callSid": call_sid,
            "tracks": ["inbound"],
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
            "customParameters": parameters,
        }
        self.send(event="start", start=start)

    def speak(self, mulaw):
        for at in range(0, len(mulaw), 160):
            payload = base64.b64encode(mulaw[at : at + 160]).decode()
            self.send(event="media", media={"track": "inbound", "payload": payload})

    def press(self, digit):
        self.send(event="dtmf", dtmf={"track": "inbound_track", "digit": digit})

    def _take(self, message):
        assert message["streamSid"] == "MZ1"
        if message["event"] == "media":
            self._queue_audio(base64.b64decode(message["media"]["payload"], validate=True))
        elif message["event"] == "mark":
            self._queue({"event": "mark", "mark": {"name": message["mark"]["name"]}})
        else:
            assert message["event"] == "clear"
            for mark in self._drop():
                self.send(**mark)


def signed(url, form=None, token=AUTH_TOKEN, algorithm=None):
    """With an `algorithm`, the token is the secret of a SharedKey."""
    signature = RequestValidator(token).compute_signature(url, form or {}, algorithm)
    settings = f"key=webhooks_sharedkey_1,algorithm={algorithm}"
    shared = {"X-Twilio-Webhooks-Signature-Settings": settings} if algorithm else {}
    return {"X-Twilio-Signature": signature} | shared


async def ring(url, call_sid="CA1", to=NUMBER, account="AC1", **signing):
    """Send the voice webhook. Gives the stream's custom parameters, or None for a rejection."""
    form = {"CallSid": call_sid, "To": to, "From": "+15555550199", "Direction": "inbound"}
    form["AccountSid"] = account
    headers = signed(PUBLIC_URL, form, **signing)
    async with aiohttp.request(
        "POST", f"{url}/twilio", data=form, headers=headers, raise_for_status=True
    ) as response:
        twiml = ElementTree.fromstring(await response.read())
    if twiml.find("Reject") is not None:
        return None
    stream = twiml.find("Connect/Stream")
    assert stream.get("url") == STREAM_URL
    parameters = {each.get("name"): each.get("value") for each in stream}
    assert all(len(name) + len(value) < 500 for name, value in parameters.items())
    return parameters


@asynccontextmanager
async def dial(url, call_sid="CA1", parameters=None, signed_url=STREAM_URL, **signing):
    parameters = await ring(url, call_sid) if parameters is None else parameters
    async with aiohttp.ClientSession() as session:
        headers = signed(signed_url, **signing)
        phone = Phone(await session.ws_connect(f"{url}/twilio", headers=headers))
        phone.start(call_sid, parameters)
        try:
            yield phone
        finally:
            await phone.aclose()
