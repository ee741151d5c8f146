"""Streaming POSTs with deadlines. A request is retried only before its answer's first byte."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from voicecache._model.errors import InputError, ProviderError

MAX_RETRY_WAIT = 2.0
MAX_EVENT = 2**20


class Endpoint:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        try:
            self.url = URL(url)
        except (TypeError, ValueError):
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise InputError("the URL must look like http://127.0.0.1:8000/v1")
        if not 0 < timeout < math.inf or retries < 0:
            raise InputError("timeout must be positive, and retries zero or more")
        if api_key and not (isinstance(api_key, str) and api_key.isprintable()):
            raise InputError("api_key must be one line of text, without a line break at its end")
        if api_key and (self.url.user or self.url.password):
            raise InputError("give either an api_key or a user and password in the URL")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = aiohttp.ClientTimeout(connect=timeout, sock_read=timeout)
        self._retries = retries
        self._session: aiohttp.ClientSession | None = None
        #: The address without credentials, for messages and revisions.
        self.name = str(self.url.with_user(None).with_query(None)).rstrip("/")

    @asynccontextmanager
    async def post(
        self, path: str, body: Mapping[str, object]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._send(path, body) as response:
                yield response
        except aiohttp.ClientConnectorError as error:
            raise ProviderError(f"{self.name} failed: {type(error).__name__}") from error.os_error
        # These causes are left out: they quote the URL's query and hold the request's headers.
        except TimeoutError:
            raise ProviderError(f"{self.name} was silent for too long") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise ProviderError(f"{self.name} failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None

    async def _send(self, path: str, body: Mapping[str, object]) -> aiohttp.ClientResponse:
        if self._session is None:
            # No cookies: one tenant's would be sent with another's request. The cache's own
            # capacity limits the connections.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=self._timeout,
                headers=self._headers,
            )
        url, attempt = (self.url / path).with_query(self.url.query), 0
        while True:
            wait, last = 0.1 * 2**attempt, attempt >= self._retries
            try:
                response = await self._session.post(url, json=body, allow_redirects=False)
            except (aiohttp.ClientConnectionError, TimeoutError):
                if last:
                    raise
            else:
                if response.status == 200:
                    return response
                response.release()
                wait = _asked_wait(response.headers, wait)
                passing = response.status in (408, 409, 429) or response.status >= 500
                if last or not passing or wait > MAX_RETRY_WAIT:
                    # The body is left out, because servers quote the prompt and the key in it.
                    raise ProviderError(f"{self.name} answered with status {response.status}")
            await asyncio.sleep(min(wait, MAX_RETRY_WAIT))
            attempt += 1


def _asked_wait(headers: Mapping[str, str], otherwise: float) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return max(0.0, float(headers[name]) * unit)
        except (KeyError, ValueError):
            continue
    return otherwise


async def server_events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The data of each complete server-sent event."""
    data: list[bytes] = []
    size = 0
    # Not `readline`: in aiohttp 3.12 its limit on a line cannot be set.
    unfinished = bytearray()
    async for chunk in response.content.iter_any():
        *tails, rest = chunk.split(b"\n")
        for tail in tails:
            line = bytes(unfinished + tail).removesuffix(b"\r")
            unfinished.clear()
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
                size += len(line)
            elif not line and data:
                yield b"\n".join(data)
                data, size = [], 0
        unfinished += rest
        if size + len(unfinished) > MAX_EVENT:
            raise ProviderError(f"a streamed event is larger than {MAX_EVENT} bytes")
