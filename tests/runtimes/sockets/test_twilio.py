import asyncio
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from tests.runtimes.sockets.peers import (
    AUTH_TOKEN,
    NUMBER,
    PUBLIC_URL,
    STREAM_URL,
    dial,
    ring,
    serving,
    signed,
    until,
)
from tests.support import context
from voicecache import Agent, AllowAll, AudioFormat, InputError, Settings, VoiceCache
from voicecache._storage.memory import MemoryStore
from voicecache._virtual.loop import run_virtual
from voicecache.ports import Audio
from voicecache.runtimes.twilio import KeyPress, TwilioHandler, TwilioSink
from voicecache.runtimes.twilio._tokens import Tokens
from voicecache.testing import FakeSynthesizer, check_sink, heard_words

LONG = " ".join(f"word{number}" for number in range(200))


@asynccontextmanager
async def server(agent, converse, caller=None, **more):
    async def identify(form):
        return (caller or context(subject=form["CallSid"])) if form["To"] == NUMBER else None

    handler = TwilioHandler(
        agent, url=PUBLIC_URL, auth_token=AUTH_TOKEN, identify=identify, converse=converse, **more
    )
    routes = [web.post("/twilio", handler.answer), web.get("/twilio", handler.stream)]
    async with serving(routes) as url:
        yield url


async def greet(call):
    await call.conversation.say("Hello.")


async def test_the_sink_keeps_the_contract_against_the_emulator():
    sinks = asyncio.Queue()

    async def stream(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async with TwilioSink(socket.send_str, "MZ1") as sink:
            sinks.put_nowait(sink)
            async for message in socket:
                sink.receive(message.json())
        return socket

    async with serving([web.get("/twilio", stream)]) as url, dial(url, parameters={}) as phone:
        await check_sink(await sinks.get(), lambda: phone.audio, timeout=30)


async def test_marks_that_a_clear_returns_do_not_count_as_played(make_agent):
    results = []

    async def converse(call):
        turn = call.conversation.say(LONG)
        await anext(call)
        call.conversation.interrupt()
        results.extend([await turn, await call.conversation.say("Next.")])

    async with server(make_agent(), converse) as url, dial(url) as phone:
        await until(lambda: len(phone.played) > 15)
        phone.press("1")
        assert await phone.closed() == 1000
    cut, after = results
    heard = heard_words(phone.played)
    assert cut.played_text.startswith("word0") and heard.startswith(cut.played_text)
    assert len(cut.played_text) < len(cut.submitted_text)
    assert after.outcome == "completed" and heard.endswith(" Next.")


async def test_audio_and_keys_reach_the_application_with_the_whole_context(make_agent):
    seen = []
    caller = context(
        permissions=[f"permission-{number}" for number in range(100)],
        voice_settings={"speed": 1.5},
        anonymous=True,
    )

    async def converse(call):
        seen.extend([call.sid, call.conversation.context, *[event async for event in call], "end"])

    async with server(make_agent(), converse, caller) as url:
        async with dial(url, signed_url=STREAM_URL + "/") as phone:
            phone.speak(b"\x7f" * 160)
            phone.press("#")
            phone.send(event="something-new")
            phone.send(event="mark", mark=None)
            phone.send(event="stop", stop={})
            await phone.closed()
    audio = Audio(b"\x7f" * 160, AudioFormat(8000, "mulaw"))
    assert seen == ["CA1", caller, audio, KeyPress("#"), "end"]


async def test_requests_without_the_right_signature_are_refused(make_agent):
    form = {"CallSid": "CA1", "To": NUMBER}
    forgeries = [{}, signed(PUBLIC_URL, form, "another"), signed(PUBLIC_URL, form | {"To": "+1"})]
    async with server(make_agent(), greet) as url, aiohttp.ClientSession() as session:
        for headers in forgeries:
            async with session.post(f"{url}/twilio", data=form, headers=headers) as response:
                assert response.status == 403
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await session.ws_connect(f"{url}/twilio", headers=headers)
        headers = signed(f"{PUBLIC_URL}?line=a%20b", form)
        async with session.post(f"{url}/twilio?line=a%20b", data=form, headers=headers) as response:
            assert response.status == 200
        assert await ring(url, to="+15555550101") is None


@pytest.mark.parametrize(
    ("account", "token", "algorithm", "accepted"),
    [
        ("AC1", "shared", "HMAC_SHA256", True),
        ("AC1", "rotated", "HMAC_SHA1", True),
        ("AC2", "token-2", None, True),
        ("AC3", "shared-3", "HMAC_SHA256", True),
        ("AC2", AUTH_TOKEN, None, True),
        ("AC1", "unknown", "HMAC_SHA256", False),
        ("AC1", "token-2", None, False),
        ("AC2", "shared-3", "HMAC_SHA256", False),
    ],
)
async def test_each_secret_signs_for_its_own_account(
    make_agent, account, token, algorithm, accepted
):
    subaccounts = {"AC2": "token-2", "AC3": ["token-3", "shared-3"]}
    secrets = {"shared_keys": ["shared", "rotated"], "subaccounts": subaccounts}
    signing = {"token": token, "algorithm": algorithm}
    async with server(make_agent(), greet, **secrets) as url:
        if not accepted:
            with pytest.raises(aiohttp.ClientResponseError, match="403"):
                await ring(url, account=account, **signing)
            return
        parameters = await ring(url, account=account, **signing)
        async with dial(url, parameters=parameters, **signing) as phone:
            assert (await phone.closed(), heard_words(phone.played)) == (1000, "Hello.")


class Uneven(MemoryStore):
    """Each read and write takes effect at some moment of its round trip."""

    def __init__(self, seed):
        super().__init__()
        self._random = random.Random(seed)

    async def _slowly(self, step):
        await asyncio.sleep(self._random.uniform(0, 0.01))
        result = await step()
        await asyncio.sleep(self._random.uniform(0, 0.01))
        return result

    async def get(self, keys):
        return await self._slowly(partial(super().get, keys))

    async def put(self, key, value, **terms):
        return await self._slowly(partial(super().put, key, value, **terms))


def test_of_processes_that_race_for_a_token_at_most_one_gets_it():
    async def race(seed):
        store, settings = Uneven(seed), Settings(lookup_timeout=1)
        async with AsyncExitStack() as stack:
            caches = [VoiceCache(store, secret="s" * 32, settings=settings) for _ in range(3)]
            racers = [Tokens(AUTH_TOKEN, await stack.enter_async_context(it)) for it in caches]
            token = racers[0].issue("CA1", context())
            return sum(map(bool, await asyncio.gather(*(it.redeem("CA1", token) for it in racers))))

    assert max(run_virtual(race(seed)) for seed in range(100)) == 1


async def test_a_token_opens_its_own_call_once_and_for_a_minute(make_agent, monkeypatch):
    async def outcome(call_sid, parameters):
        async with dial(url, call_sid, parameters) as phone:
            return await phone.closed(), heard_words(phone.played)

    async with server(make_agent(), greet) as url:
        token = await ring(url, "CA1")
        assert "acme" not in str(token)
        altered = {name: value[:40] + "AAAA" + value[44:] for name, value in token.items()}
        for call_sid, parameters in [("CA2", token), ("CA1", altered), ("CA1", {"tenant": "acme"})]:
            assert await outcome(call_sid, parameters) == (1008, "")
        assert await outcome("CA1", {"voicecache0": "é"}) == (1008, "")
        assert await outcome("CA1", token) == (1000, "Hello.")
        assert await outcome("CA1", token) == (1008, "")
        late, now = await ring(url, "CA3"), time.time()
        monkeypatch.setattr(time, "time", lambda: now + 62)
        assert await outcome("CA3", late) == (1008, "")


async def test_a_token_that_one_process_has_used_opens_no_call_in_another(tmp_path):
    outcomes, token = [], None
    for _ in range(2):
        settings = Settings(sink_timeout=20, lookup_timeout=20)
        async with VoiceCache(f"sqlite:///{tmp_path}/db", settings=settings) as cache:
            agent = Agent(cache, synthesizer=FakeSynthesizer(delay=0), authority=AllowAll())
            async with server(agent, greet) as url:
                token = token or await ring(url, "CA1")
                async with dial(url, "CA1", token) as phone:
                    outcomes.append((await phone.closed(), heard_words(phone.played)))
    assert outcomes == [(1000, "Hello."), (1008, "")]


@pytest.mark.parametrize(
    "changes",
    [
        {"url": "http://agent.example.com"},
        {"url": f"{PUBLIC_URL}?a"},
        {"auth_token": ""},
        {"shared_keys": [""]},
        {"subaccounts": {"AC2": None}},
    ],
)
async def test_a_handler_names_a_bad_argument(make_agent, changes):
    arguments = {"url": PUBLIC_URL, "auth_token": AUTH_TOKEN} | changes
    with pytest.raises(InputError, match=next(iter(changes))):
        TwilioHandler(make_agent(), identify=None, converse=None, **arguments)
