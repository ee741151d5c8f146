"""A quiet tenant's hits while other tenants load the gateway in every way at once. Linux only.

    python benchmarks/overload.py [--seconds 30] [--only LOAD ...]

The gateway, its upstream and the load are processes on loopback, which end with this one. Each
client of the load asks again when it has an answer, or after `Retry-After`. The quiet tenant asks
on a fixed schedule, over connections that it keeps open, so a stall counts against every hit that
was due during it.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import random
import resource
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from gateway import cpu_seconds, percentile, process

CHAT, SPEECH = "/v1/chat/completions", "/v1/audio/speech"
INTERVAL = 0.02
#: A hit that takes longer is given up, and counts with this time.
PATIENCE = 5
KEYS = 8
QUIET = {"Authorization": "Bearer quiet-0"}
#: Replaced in each request by a number of the same length, so that it is a miss.
SERIAL = "########"


def chat(model: str = "instant", text: str = "", **more: object) -> dict[str, object]:
    return {"model": model, "messages": [{"role": "user", "content": SERIAL + text}]} | more


def messages(count: int) -> dict[str, object]:
    return chat(messages=[{"role": "user", "content": "a"}] * count, seed=SERIAL)


def speech(text: str) -> dict[str, object]:
    """About as much text as 8 MiB of PCM would say, so that the answer may be stored."""
    return {"model": "m", "voice": "v", "response_format": "pcm", "input": text + " word" * 450}


@dataclass(frozen=True)
class Load:
    clients: int
    body: Callable[[], dict[str, object]]
    path: str = CHAT
    reads: bool = True


#: Each is a tenant of its own, with eight keys.
LOADS = {
    "objects": Load(10, lambda: chat(novel=[{}] * 1_390_000)),
    "messages": Load(12, lambda: messages(135_000)),
    "queue": Load(4096, lambda: chat("stall")),
    "stall-a": Load(256, lambda: chat("stall")),
    "stall-b": Load(256, lambda: chat("stall")),
    "unread": Load(40, lambda: speech(SERIAL), SPEECH, reads=False),
    "keep-alive": Load(16, lambda: chat("keep-alive", stream=True)),
}
#: The same kinds of load, shaped to pass the limits on structure or to be served from the store.
FURTHER_LOADS = {
    "legal-objects": Load(10, lambda: chat("stall", novel=[{}] * 49_000)),
    "legal-messages": Load(12, lambda: messages(33_000)),
    "legal-text": Load(10, lambda: chat(text="word " * 800_000)),
    "unread-hits": Load(40, lambda: speech("The same."), SPEECH, reads=False),
}


async def upstream() -> None:
    audio = random.randbytes(8 * 2**20)
    choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}

    async def answer(request: web.Request) -> web.StreamResponse:
        start = (await request.content.read())[:40]
        if request.path == SPEECH:
            return web.Response(body=audio, content_type="audio/pcm")
        if b"stall" in start:
            await asyncio.sleep(600)
        if b"keep-alive" in start:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            while True:
                await response.write(b": keep-alive\n\n")
                await asyncio.sleep(0.5)
        return web.json_response({"choices": [choice]})

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.sleep(120)


async def apply(url: str, names: list[str], seconds: float, report: Path) -> None:
    """Plain sockets, so that the load takes little of the processor from the gateway."""
    loop, serials = asyncio.get_running_loop(), itertools.count()
    address = "127.0.0.1", int(url.rpartition(":")[2])
    statuses: dict[str, Counter[str]] = {name: Counter() for name in names}

    async def client(name: str, load: Load, number: int, body: bytes) -> None:
        head = (
            f"POST {load.path} HTTP/1.1\r\nHost: gateway\r\nContent-Length: {len(body)}\r\n"
            f"Authorization: Bearer {name}-{number % KEYS}\r\n\r\n"
        ).encode()
        await asyncio.sleep(random.random())
        while True:
            with socket.socket() as peer, suppress(ConnectionError):
                peer.setblocking(False)
                if not load.reads:
                    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                await loop.sock_connect(peer, address)
                while True:
                    serial = b"%08d" % next(serials)
                    await loop.sock_sendall(peer, head + body.replace(SERIAL.encode(), serial, 1))
                    if not (reply := await loop.sock_recv(peer, 4096)).startswith(b"HTTP"):
                        break
                    statuses[name][status := reply[9:12].decode()] += 1
                    if status != "200":
                        await asyncio.sleep(random.uniform(1, 2))
                    elif not load.reads:
                        await asyncio.sleep(seconds)
                    elif b"chunked" in reply:
                        while await loop.sock_recv(peer, 4096):
                            pass
                        statuses[name]["timed out"] += 1
                        break

    tasks = []
    for name in names:
        load = (LOADS | FURTHER_LOADS)[name]
        body = json.dumps(load.body(), separators=(",", ":")).encode()
        tasks += [asyncio.create_task(client(name, load, at, body)) for at in range(load.clients)]
    print("started", flush=True)
    await asyncio.sleep(seconds - 0.5)
    lines = (f"  {name}: {dict(counts)}" for name, counts in statuses.items())
    await asyncio.to_thread(report.write_text, "\n".join(lines))
    await asyncio.sleep(5)


def configuration(upstream_url: str) -> str:
    tables = ['listen = "127.0.0.1:0"\nstore = "sqlite:///cache.db"\ndrain_timeout = 0']
    for route in ("speech", "chat"):
        tables.append(f'[{route}]\nurl = "{upstream_url}/v1"\nrevision = "1"\ntimeout = 10')
    for tenant, number in itertools.product(["quiet", *LOADS, *FURTHER_LOADS], range(KEYS)):
        digest = hashlib.sha256(f"{tenant}-{number}".encode()).hexdigest()
        tables.append(
            f'[[principals]]\nkey_sha256 = "{digest}"\ntenant = "{tenant}"\nsubject = "s"'
        )
    return "\n".join(tables)


async def time_hits(session: aiohttp.ClientSession, seconds: float, label: str, pid: int) -> None:
    async def hit(due: float) -> tuple[float, bool]:
        status = ""
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(PATIENCE), session.post(CHAT, json=chat()) as response:
                await response.read()
                status = response.headers.get("Cache-Status", "")
        return 1000 * (time.monotonic() - due), "hit" in status

    started, cpu, tasks = time.monotonic(), cpu_seconds(pid), []
    for step in range(round(seconds / INTERVAL)):
        await asyncio.sleep(started + step * INTERVAL - time.monotonic())
        tasks.append(asyncio.create_task(hit(time.monotonic())))
    times, hits = zip(*await asyncio.gather(*tasks), strict=True)
    busy = (cpu_seconds(pid) - cpu) / (time.monotonic() - started)
    print(
        f"{label}: p50 {percentile(times, 50):.1f} ms, p99 {percentile(times, 99):.1f} ms, "
        f"longest {max(times):.0f} ms; {sum(hits)} hits of {len(hits)}; "
        f"peak RSS {peak_megabytes(pid):.0f} MB; the gateway used {busy:.0%} of one core"
    )


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


async def measure(names: list[str], seconds: float, folder: Path) -> None:
    config, report = folder / "voicecache.toml", folder / "report"
    pool = aiohttp.TCPConnector(limit=8, keepalive_timeout=60)
    async with process(__file__, "--role", "upstream") as (upstream_url, _):
        await asyncio.to_thread(config.write_text, configuration(upstream_url))
        async with (
            process("-m", "voicecache", "serve", "--config", str(config)) as (url, pid),
            aiohttp.ClientSession(url, headers=QUIET, connector=pool) as session,
        ):
            for first in await asyncio.gather(
                *(session.post(CHAT, json=chat()) for _ in range(pool.limit))
            ):
                await first.read()
            await time_hits(session, seconds / 6, "no load", pid)
            role = "--role", "load", "--url", url, "--report", str(report)
            async with process(__file__, *role, "--seconds", str(seconds), "--only", *names):
                await time_hits(session, seconds, "loaded ", pid)
    print("what the load was answered:", await asyncio.to_thread(report.read_text), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--only", nargs="+", choices=LOADS | FURTHER_LOADS, default=list(LOADS))
    parser.add_argument("--further", action="store_true", help=f"add {', '.join(FURTHER_LOADS)}")
    for internal in ("--role", "--url", "--report"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    given = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if given.role == "upstream":
        asyncio.run(upstream())
    elif given.role == "load":
        asyncio.run(apply(given.url, given.only, given.seconds, Path(given.report)))
    else:
        names = given.only + list(FURTHER_LOADS) * given.further
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(names, given.seconds, Path(folder)))


if __name__ == "__main__":
    main()
