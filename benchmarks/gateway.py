"""The gateway under load, as a real `voicecache serve` process on loopback. Linux only.

    python benchmarks/gateway.py proxy [--requests 400] [--store URL]
    python benchmarks/gateway.py calls [--calls 300] [--seconds 20] [--fresh 0.5] [--store URL]

`proxy` times the first byte of a body from an instant upstream, directly and through the gateway
in turn. `calls` holds WebSocket calls that speak without pause and counts their underruns.

On a shared virtual machine, waking an idle core can take longer than all that is measured here.
`--awake` keeps the cores from idling, with loops that run only when nothing else wants to.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from voicecache import Agent, AllowAll, VoiceCache
from voicecache.testing import FakeResponder, FakeSynthesizer

KEY = "a benchmark key"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
BYTES_PER_SECOND = 24000 * 2
#: As in the demo page: playout starts this long after the first audio of a turn arrives.
HEAD_ROOM = 0.02
#: Calls begin evenly over the length of a turn, so that their turns do not begin together.
TURN_SECONDS = 8
SENTENCE = "sentence {} of this reply goes on for about two seconds, in twenty words or so, {}."


def agent(cache: VoiceCache) -> Agent:
    """Modelled providers: 300 ms to a reply of four sentences, and 200 ms to each synthesis."""

    def reply(request: Any) -> str:
        topic = request.messages[-1].content
        return " ".join(f"Here {SENTENCE.format(place, topic)}" for place in range(4))

    model, voice = FakeResponder(reply), FakeSynthesizer()
    # Unlike real providers, the fakes would keep every request.
    vars(model)["requests"] = vars(voice)["requests"] = deque(maxlen=0)
    return Agent(cache, responder=model, synthesizer=voice, authority=AllowAll())


@asynccontextmanager
async def process(*arguments: str) -> AsyncIterator[tuple[str, int]]:
    """A Python process that prints its URL first, with that URL and its id."""
    child = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert child.stdout is not None
        yield (await child.stdout.readline()).decode().split()[-1], child.pid
    finally:
        if child.returncode is None:
            child.terminate()
        await child.wait()


@asynccontextmanager
async def gateway(store: str, tables: str) -> AsyncIterator[tuple[str, int]]:
    digest = hashlib.sha256(KEY.encode()).hexdigest()
    principal = f'key_sha256 = "{digest}"\ntenant = "bench"\nsubject = "load"\n'
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "voicecache.toml")
        await asyncio.to_thread(
            config.write_text,
            f'listen = "127.0.0.1:0"\nstore = {json.dumps(store)}\ndrain_timeout = 0\n{tables}\n'
            f"[[principals]]\n{principal}may_name_subject = true\nconcurrency = 4096\n",
        )
        async with process("-m", "voicecache", "serve", "--config", str(config)) as running:
            yield running


async def upstream() -> None:
    """Sends its first chunk at once, and the rest 2 ms later: 2 s of audio, or 30 tokens."""

    def chunk(finish: str | None, **delta: str) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'id': '1', 'choices': [choice]})}\n\n".encode()

    token, tone = chunk(None, content="word "), b"\x00\x10\x00\xf0" * (BYTES_PER_SECOND // 2)
    answers = {
        "speech": ("audio/pcm", tone[:4800], tone[4800:]),
        "completions": (
            "text/event-stream",
            token,
            token * 29 + chunk("stop") + b"data: [DONE]\n\n",
        ),
    }

    async def answer(request: web.Request) -> web.StreamResponse:
        await request.read()
        kind, first, rest = answers[request.match_info["route"]]
        response = web.StreamResponse(headers={"Content-Type": kind})
        await response.prepare(request)
        await response.write(first)
        await asyncio.sleep(0.002)
        await response.write_eof(rest)
        return response

    app = web.Application()
    app.router.add_post("/v1/{group}/{route}", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.sleep(600)


def request_for(route: str, text: str) -> dict[str, object]:
    if route == "audio/speech":
        return {"model": "m", "voice": "v", "response_format": "pcm", "input": text}
    history = [{"role": "system", "content": "Be brief. " * 200}, {"role": "user", "content": text}]
    return {"model": "m", "stream": True, "messages": history}


async def first_byte(session: aiohttp.ClientSession, url: str, body: object, status: str) -> float:
    await asyncio.sleep(0.002)
    started = time.perf_counter()
    async with session.post(url, json=body, raise_for_status=True) as response:
        await response.content.readany()
        milliseconds = 1000 * (time.perf_counter() - started)
        await response.read()
        if status not in response.headers.get("Cache-Status", ""):
            raise SystemExit(f"expected {status}, not {response.headers.get('Cache-Status')}")
    return milliseconds


async def proxy(store: str, requests: int) -> None:
    async with process(__file__, "upstream") as (direct, _):
        tables = "".join(
            f'[{name}]\nurl = "{direct}/v1"\nrevision = "{time.time()}"\n'
            for name in ("speech", "chat")
        )
        async with (
            gateway(store, tables) as (proxied, _),
            aiohttp.ClientSession(headers=AUTHORIZATION) as session,
        ):
            print("first byte in ms, median / p99")
            for route in ("audio/speech", "chat/completions"):
                ways = [(direct, ""), (proxied, "fwd=miss"), (proxied, "hit")]
                rows = []
                for number in range(requests + 20):
                    body = request_for(route, f"Your order number is {number}.")
                    rows.append(
                        [await first_byte(session, f"{at}/v1/{route}", body, it) for at, it in ways]
                    )
                columns = list(zip(*rows[20:], strict=True))
                plain, miss, _hit = map(statistics.median, columns)
                cells = (
                    f"{name} {statistics.median(times):.2f} / {percentile(times, 99):.2f}"
                    for name, times in zip(("direct", "miss", "hit"), columns, strict=True)
                )
                added = f"added {miss - plain:.2f} ({miss / plain:.1f}x)"
                print(f"{route:17}", *cells, added, sep="   ")


def percentile(values: Any, rank: int) -> float:
    return float(statistics.quantiles(values, n=100)[rank - 1])


@dataclass
class Tally:
    counting: bool = False
    underruns: int = 0
    audio_seconds: float = 0.0
    #: The audio still buffered each time that more arrived within a turn.
    margins: list[float] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)


async def caller(
    session: aiohttp.ClientSession, url: str, number: int, fresh: float, tally: Tally
) -> None:
    """Plays by the clock, and acknowledges each mark then. A `fresh` question was never asked."""
    loop = asyncio.get_running_loop()
    due: asyncio.Queue[tuple[float, int]] = asyncio.Queue()
    draw = random.Random(number).random
    questions = (f"{number}x{turn}" if draw() < fresh else "common" for turn in itertools.count())
    headers = {"VoiceCache-Subject": f"caller-{number}"}
    async with session.ws_connect(f"{url}/v1/conversation", headers=headers) as socket:

        async def acknowledge() -> None:
            while True:
                when, frame = await due.get()
                await asyncio.sleep(when - loop.time())
                await socket.send_str(f'{{"type":"played","frame":{frame}}}')

        acknowledging = asyncio.create_task(acknowledge())
        runs_out: float | None = None
        try:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.BINARY:
                    now, seconds = loop.time(), len(message.data) / BYTES_PER_SECOND
                    if runs_out is not None:
                        tally.underruns += runs_out < now
                        tally.margins.append(runs_out - now)
                    tally.audio_seconds += seconds * tally.counting
                    runs_out = (
                        runs_out if runs_out and runs_out >= now else now + HEAD_ROOM
                    ) + seconds
                    continue
                fields = message.json()
                if fields["type"] == "mark":
                    due.put_nowait((runs_out or 0, fields["frame"]))
                elif fields["type"] in ("ready", "end"):
                    tally.outcomes += [fields["outcome"]] if "outcome" in fields else []
                    runs_out = None
                    await socket.send_json({"type": "ask", "text": next(questions)})
            tally.outcomes.append("dropped")
        finally:
            acknowledging.cancel()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def stolen_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


async def calls(store: str, count: int, seconds: float, fresh: float) -> None:
    folder = json.dumps(os.path.dirname(__file__))
    tables = f'[conversation]\nagent = "gateway:agent"\nvoice = "v"\nfolder = {folder}\n'
    tally, connector = Tally(), aiohttp.TCPConnector(limit=0)
    async with (
        gateway(store, tables) as (url, pid),
        aiohttp.ClientSession(headers=AUTHORIZATION, connector=connector) as session,
    ):
        tasks = []
        for number in range(count):
            tasks.append(asyncio.create_task(caller(session, url, number, fresh, tally)))
            await asyncio.sleep(TURN_SECONDS / count)
        await asyncio.sleep(1)
        tally.counting, cpu = True, cpu_seconds(pid)
        await asyncio.sleep(seconds)
        tally.counting, load = False, (cpu_seconds(pid) - cpu) / seconds
        held = sum(not task.done() for task in tasks)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    completed = tally.outcomes.count("completed")
    print(f"calls held: {held} of {count}, {tally.audio_seconds / seconds:.0f} speaking on average")
    print(f"turns completed: {completed} of {len(tally.outcomes)}")
    print(f"underruns: {tally.underruns} in {len(tally.margins)} messages")
    least, low = 1000 * min(tally.margins), 1000 * percentile(tally.margins, 1)
    print(f"audio in hand when more arrived: least {least:.0f} ms, p1 {low:.0f} ms")
    print(f"the gateway used {load:.0%} of one core")


def spin() -> None:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    parent = os.getppid()
    while os.getppid() == parent:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["proxy", "calls", "upstream"])
    parser.add_argument("--store", default="sqlite:///voicecache.db")
    parser.add_argument("--requests", type=int, default=400)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--fresh", type=float, default=0.5, help="the share of turns that miss")
    parser.add_argument("--awake", action="store_true")
    given, started, stolen = parser.parse_args(), time.monotonic(), stolen_seconds()
    for _ in os.sched_getaffinity(0) if given.awake else ():
        multiprocessing.get_context("fork").Process(target=spin, daemon=True).start()
    if given.what == "proxy":
        asyncio.run(proxy(given.store, given.requests))
    elif given.what == "calls":
        asyncio.run(calls(given.store, given.calls, given.seconds, given.fresh))
    else:
        asyncio.run(upstream())
    share = (stolen_seconds() - stolen) / (time.monotonic() - started) / (os.cpu_count() or 1)
    print(f"a hypervisor withheld {share:.1%} of this machine's processor time")


if __name__ == "__main__":
    main()
