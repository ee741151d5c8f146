"""The two agents in adapters/, and the examples of the manual."""

import io

import aiohttp
import numpy as np
import pytest
import soundfile
from aiohttp import web

from adapters import twilio_agent, websocket_agent
from tests.docs_examples import blocks, run_block
from tests.gateway.support import front, principal
from tests.runtimes.sockets.peers import (
    AUTH_TOKEN,
    NUMBER,
    PUBLIC_URL,
    connect,
    dial,
    serving,
    until,
)
from tests.support import context
from tests.vendors import Call, Vendors, words
from voicecache import AudioFormat
from voicecache._speech.audio import samples
from voicecache.testing import heard_words

MULAW = AudioFormat(8000, "mulaw")


@pytest.fixture
async def vendors(monkeypatch):
    async with Vendors() as vendors:
        for name in ("CHAT", "SPEECH"):
            monkeypatch.setenv(f"{name}_URL", f"{vendors.url}/v1")
            monkeypatch.setenv(f"{name}_MODEL", "model")
        monkeypatch.setenv("VOICE", "ada")
        yield vendors


async def test_the_websocket_agent_answers_from_its_tool(vendors, monkeypatch):
    monkeypatch.setenv("CALLER_KEY", "key-1")
    vendors.reply = lambda body: (
        "On its way." if "out for delivery" in str(body["messages"]) else Call("parcel_status")
    )
    async with serving(websocket_agent.build_app("memory://")) as url:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            async with connect(f"{url}/talk"):
                pass
        async with connect(f"{url}/talk", headers={"Authorization": "Bearer key-1"}) as client:
            await client.ending(1)
            client.send(type="ask", text="Where is it?")
            await client.ending(2)
            client.send(type="ask", text="Goodbye!")
            assert await client.closed() == 1000
    expected = words("Parcel line, how can I help? On its way. Goodbye.")
    assert vendors.heard(client.audio, 8000) == expected


async def test_the_gateway_runs_the_same_agent_for_the_manuals_client(vendors, monkeypatch):
    talk = {"agent": "adapters.websocket_agent:open_agent", "voice": "ada"}
    principals = [principal(subject="customer-1")]
    monkeypatch.setenv("GATEWAY_KEY", "key-1")
    async with front(vendors.url, conversation=talk, principals=principals) as proxy:
        code = blocks("docs/websocket.md")[0].replace("ws://127.0.0.1:8400", proxy.url)
        names = await run_block(code)
    assert vendors.heard(bytes(names["audio"]), 16000) == words("Hello there.")


async def test_the_twilio_agent_takes_a_key_press_and_a_spoken_question(vendors, monkeypatch):
    recordings = []

    async def transcribe(request):
        recordings.append(soundfile.read(io.BytesIO((await request.post())["file"].file.read()))[0])
        return web.json_response({"text": "Do you deliver?"})

    def heard():
        return " ".join(vendors.heard(samples.decode(phone.audio, MULAW).tobytes(), 8000))

    noise = np.random.default_rng(1).integers(-8000, 8000, 4000, dtype=np.int16)
    async with serving([web.post("/audio/transcriptions", transcribe)]) as hearing:
        settings = {"HEARING_URL": hearing, "HEARING_MODEL": "model", "PUBLIC_URL": PUBLIC_URL}
        settings |= {"TWILIO_AUTH_TOKEN": AUTH_TOKEN, "TWILIO_NUMBER": NUMBER}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        async with serving(twilio_agent.build_app("memory://")) as url, dial(url) as phone:
            await until(lambda: phone.played)
            phone.press("1")
            await until(lambda: "we are open" in heard())
            phone.speak(samples.encode(noise, MULAW) + b"\xff" * 8000)
            await until(lambda: heard().endswith("hello there"))
    assert vendors.chats[0]["messages"][-1]["content"] == "Do you deliver?"
    assert [np.count_nonzero(each) > 3900 for each in recordings] == [True]


async def test_the_manuals_own_servers_speak(make_agent, monkeypatch):
    async def find_caller(key):
        return context() if key == "key-1" else None

    monkeypatch.setenv("TWILIO_AUTH_TOKEN", AUTH_TOKEN)
    _, own_server = blocks("docs/websocket.md")
    (phone_line,) = blocks("docs/twilio.md")
    names = await run_block(own_server, agent=make_agent(), find_caller=find_caller)
    async with serving(names["app"]) as url:
        async with connect(f"{url}/talk", headers={"Authorization": "Bearer key-1"}) as client:
            assert (await client.ending(1))["played_text"] == "How can I help?"
    names = await run_block(phone_line, agent=make_agent())
    async with serving(names["app"]) as url, dial(url) as phone:
        phone.press("1")
        await phone.closed()
    assert heard_words(phone.played).endswith("Nine to five.")
