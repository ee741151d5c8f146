"""Streaming POSTs with deadlines. A request is retried only before its answer's first byte."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz

import aiohttp
from yarl import URL

from voicecache._model.errors import InputError, ProviderError
from voicecache._openai.http import deadlines, reusing

MAX_RETRY_WAIT = 2.0


class StatusError(ProviderError):
    """The body is left out, because servers quote the prompt and the key in it."""

    def __init__(self, endpoint: str, status: int) -> None:
        super().__init__(f"{endpoint} answered with status {status}")
        self.status = status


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
        self.silence = timeout
        self._timeout = deadlines(timeout, timeout)
        self._retries = retries
        self._session: aiohttp.ClientSession | None = None
        #: The address without credentials, for messages and revisions.
        self.name = str(self.url.with_user(None).with_query(None)).rstrip("/")

    @asynccontextmanager
    async def post(
        self, path: str, body: Mapping[str, object], *, retry: bool = True
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            with reusing(await self._send(path, body, self._retries if retry else 0)) as response:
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

    async def _send(
        self, path: str, body: Mapping[str, object], retries: int
    ) -> aiohttp.ClientResponse:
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
            wait, last = 0.1 * 2**attempt, attempt >= retries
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
                if last or not _may_retry(response) or wait > MAX_RETRY_WAIT:
                    raise StatusError(self.name, response.status)
            await asyncio.sleep(min(wait, MAX_RETRY_WAIT))
            attempt += 1


def _may_retry(response: aiohttp.ClientResponse) -> bool:
    advice = response.headers.get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    return response.status in (408, 409, 429) or response.status >= 500


def _asked_wait(headers: Mapping[str, str], otherwise: float) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return otherwise
