"""A real gateway on a free port, in front of the vendor emulators."""

import hashlib
import json
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from voicecache._config import Config
from voicecache._gateway.server import open_gateway

SPEECH = "/v1/audio/speech"
CHAT = "/v1/chat/completions"


def speech(text="Hello there.", **more):
    return {"model": "tts", "voice": "ada", "input": text, "response_format": "pcm"} | more


def chat(text="Hi.", **more):
    return {"model": "llm", "messages": [{"role": "user", "content": text}]} | more


def principal(key="key-1", tenant="acme", subject="desk", **more):
    digest = hashlib.sha256(key.encode()).hexdigest()
    return {"key_sha256": digest, "tenant": tenant, "subject": subject} | more


def configured(upstream, **changes):
    section = {"url": f"{upstream}/v1", "revision": "1"}
    fields = {
        "listen": "127.0.0.1:0",
        "store": "memory://",
        "cache": {"lookup_timeout": 5},
        "speech": section,
        "chat": section,
        "principals": [principal()],
    }
    return Config.model_validate(fields | changes)


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def cache(self):
        """`Cache-Status` without its name and its `ttl`."""
        return self.headers["Cache-Status"].removeprefix("voicecache; ").split("; ttl")[0]


class Front:
    """The client's side of a gateway."""

    def __init__(self, gateway, session):
        self.gateway = gateway
        self.url = gateway.url
        self.session = session

    def open(self, path, body, key="key-1", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        sent = {"json": body} if isinstance(body, dict) else {"data": body}
        return self.session.request(
            "GET" if body is None else "POST", self.url + path, headers=headers, **sent
        )

    async def send(self, path, body=None, key="key-1", **headers):
        async with self.open(path, body, key, **headers) as response:
            return Reply(response.status, response.headers, await response.read())

    @property
    def busy(self):
        return self.gateway._admission.open


def stalled_reader(proxy, fields, key="key-1"):
    """A connection that asks for speech and reads none of it."""
    body, reader = json.dumps(fields), socket.socket()
    head = f"Host: test\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", int(proxy.url.rpartition(":")[2])))
    reader.send(f"POST {SPEECH} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    return reader


@asynccontextmanager
async def front(upstream, **changes):
    async with open_gateway(configured(upstream, **changes)) as gateway:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield Front(gateway, session)
