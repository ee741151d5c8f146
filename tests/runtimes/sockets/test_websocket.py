import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from tests.runtimes.sockets.peers import connect, serving, until
from tests.support import FORMAT, context, virtual
from voicecache import LeasedAuthority
from voicecache.runtimes import websocket
from voicecache.runtimes._sockets import link
from voicecache.runtimes.websocket import WebSocketSink
from voicecache.testing import check_sink, heard_words

LONG = " ".join(f"word{number}" for number in range(200))


@asynccontextmanager
async def server(agent, *converse, **options):
    async def talk(request):
        return await websocket.handle(request, agent, context(), *converse, **options)

    async with serving([web.get("/", talk)]) as url:
        yield url


async def test_the_sink_keeps_the_contract_over_a_real_socket():
    sinks = asyncio.Queue()

    async def talk(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)

        def send(message):
            return (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)

        async with WebSocketSink(send, FORMAT) as sink:
            sinks.put_nowait(sink)
            async for message in socket:
                assert sink.receive(message.json())
        return socket

    async with serving([web.get("/", talk)]) as url, connect(url) as client:
        await check_sink(await sinks.get(), lambda: client.audio, timeout=30)


async def test_a_question_is_answered_and_reported(make_agent):
    async with server(make_agent()) as url, connect(url) as client:
        client.send(type="ask", text="Hello there.")
        end = await client.ending(1)
    assert heard_words(client.played) == "Hello there."
    assert (end["outcome"], end["played_text"]) == ("completed", "Hello there.")
    assert client.messages[:4] == [
        {"type": "ready", "rate": 8000, "encoding": "pcm16"},
        {"type": "begin", "turn": 1, "kind": "ask"},
        {"type": "part", "turn": 1, "kind": "response", "source": "computed", "text": ""},
        {"type": "part", "turn": 1, "kind": "speech", "source": "computed", "text": "Hello there."},
    ]


async def test_barge_in_clears_and_nothing_plays_until_the_clear_is_acknowledged(make_agent):
    async with server(make_agent()) as url, connect(url) as client:
        client.acknowledges_clears = False
        client.send(type="ask", text=LONG)
        await until(lambda: len(client.played) > 15)
        client.send(type="ask", text="Next.")
        first = await client.ending(1)
        heard, received = heard_words(client.played), client.received
        client.send(type="cleared", clear=7)
        await asyncio.sleep(0.1)
        assert (client.of("clear"), client.received) == ([{"type": "clear", "clear": 1}], received)
        client.send(type="cleared", clear=1)
        assert (await client.ending(2))["outcome"] == "completed"
    assert first["outcome"] == "interrupted"
    assert first["played_text"].startswith("word0") and heard.startswith(first["played_text"])
    assert heard_words(client.played) == f"{heard} Next."


async def test_an_interrupt_stops_a_question_that_came_in_the_same_read(make_agent):
    release = asyncio.Event()

    async def slow_to_start(call):
        await release.wait()
        async for text in call:
            call.ask(text)

    async with server(make_agent(), slow_to_start) as url, connect(url) as client:
        for message in ({"type": "ask", "text": LONG}, {"type": "interrupt"}, {"type": "?"}):
            client.send(**message)
        await until(lambda: client.of("error"))
        release.set()
        assert (await client.ending(1))["reason"] == "barge_in"
        assert client.received == 0


async def test_a_denied_turn_reveals_no_text(make_agent):
    authority = LeasedAuthority(lambda caller, action: asyncio.sleep(0, True))
    authority.revoke("acme")

    async def confide(call):
        await call.say("The secret is out.")
        await call.wait_idle()

    async with server(make_agent(authority), confide) as url, connect(url) as client:
        assert await client.closed() == 1000
    assert client.of("end")[0]["outcome"] == "denied"
    assert "secret" not in json.dumps(client.messages) and client.received == 0


async def test_a_last_turn_is_reported_before_the_close(make_agent):
    async def one_word(call):
        await call.say("Bye.")

    async with server(make_agent(), one_word) as url, connect(url) as client:
        assert await client.closed() == 1000
    assert client.of("end")[0]["played_text"] == "Bye."


async def test_nothing_is_spoken_after_a_hang_up(make_agent):
    results = []

    async def rude(call):
        call.hang_up(4000, "enough")
        results.extend([await call.ask("Hello?"), await call.conversation.say("Still here.")])

    async with server(make_agent(), rude) as url, connect(url) as client:
        assert await client.closed() == 4000
        await until(lambda: results)
    assert [result.reason for result in results] == ["barge_in", "sink_failed"]
    assert (results[0].parts, client.received, client.of("part")) == ((), 0, [])


async def test_a_failing_application_closes_with_1011(make_agent, caplog):
    async def broken(call):
        raise KeyError("an account number")

    async with server(make_agent(), broken) as url, connect(url) as client:
        assert await client.closed() == 1011
    assert "KeyError" in caplog.text and "account" not in caplog.text


async def test_bad_messages_and_forged_acknowledgements_leave_the_call_working(make_agent):
    bad = [
        {"type": "ask"},
        {"type": "ask", "text": " "},
        {"type": "ask", "text": "x" * 4097},
        {"type": "played", "frame": "1"},
        {"type": "played", "frame": True},
        {"type": ["ask"]},
    ]
    async with server(make_agent()) as url, connect(url) as client:
        for message in [*bad, {"type": "played", "frame": 10**30}, {"type": "cleared", "clear": 1}]:
            client.send(**message)
        client.send(type="ask", text="Fine.", tenant="other")
        assert (await client.ending(1))["played_text"] == "Fine."
    assert len(client.of("error")) == len(bad)


@pytest.mark.parametrize(
    ("messages", "code"),
    [
        (["{"], 1007),
        (["[]"], 1007),
        (["[" * 20_000], 1007),
        ([b"audio"], 1003),
        (["x" * 40_000], 1009),
        (['{"type":"ask","text":"Hi."}'] * 200, 1008),
        (['{"type":"played","frame":1}'] * 5000, 1008),
    ],
    ids=["broken", "array", "deep", "binary", "large", "questions", "flood"],
)
async def test_a_client_that_breaks_the_rules_loses_only_its_own_call(make_agent, messages, code):
    async with server(make_agent()) as url, connect(url) as bystander, connect(url) as client:
        bystander.send(type="ask", text="Hello.")
        for message in messages:
            socket = client.socket
            await (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)
        assert await client.closed() == code
        assert (await bystander.ending(1))["outcome"] == "completed"


@pytest.mark.parametrize(
    ("query", "options", "status"),
    [
        ("", {"origin": "https://elsewhere.example"}, 403),
        ("", {"origin": "null"}, 403),
        ("", {"protocols": ["bearer.my-key"]}, 400),
        ("?rate=7", {}, 400),
        ("?rate=fast", {}, 400),
        ("?encoding=opus", {}, 400),
    ],
)
async def test_a_bad_handshake_is_refused(make_agent, query, options, status, caplog):
    async with server(make_agent(), origins=["https://app.example"]) as url:
        async with aiohttp.ClientSession() as session:
            with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
                await session.ws_connect(url + query, **options)
            for origin in (url, "https://app.example"):
                async with session.ws_connect(f"{url}?encoding=mulaw", origin=origin) as socket:
                    assert (await socket.receive_json())["rate"] == 8000
    assert refusal.value.status == status and "my-key" not in caplog.text


@virtual
async def test_a_slow_reader_fills_the_sink_and_a_clear_overtakes_its_audio():
    sent, unblocked = [], asyncio.Event()

    async def send(message):
        await unblocked.wait()
        sent.append(message)

    async with WebSocketSink(send, FORMAT) as sink:
        frames = 0
        while sink.writable:
            frames += 1
            sink.submit(frames, b"ab")
            await asyncio.sleep(0)
        assert frames < 100
        sink.clear(1)
        unblocked.set()
    assert sent == [b"ab", '{"type":"mark","frame":1}', '{"type":"clear","clear":1}']


@virtual
async def test_a_sink_whose_reader_never_returns_gives_up():
    async with WebSocketSink(lambda message: asyncio.Event().wait(), FORMAT) as sink:
        for clear in range(1, 2000):
            sink.clear(clear)
        with pytest.raises(ConnectionError):
            sink.submit(1, b"ab")


async def test_a_client_that_answers_no_ping_is_dropped(make_agent, monkeypatch):
    monkeypatch.setattr(link, "HEARTBEAT", 0.02)
    async with server(make_agent()) as url, aiohttp.ClientSession() as session:
        async with session.ws_connect(url, autoping=False) as socket:
            kinds = [message.type async for message in socket]
    assert (kinds, socket.close_code) == ([aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.PING], 1008)
