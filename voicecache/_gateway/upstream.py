"""The server behind a proxy route. It gets the gateway's key and none of the client's headers."""

import hashlib
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

import aiohttp
from yarl import URL

from voicecache._config.providers import ChatSection, ForwardedSection, SpeechSection
from voicecache._gateway.problems import Problem, UpstreamProblem
from voicecache._openai.events import EVENT_STREAM
from voicecache._openai.http import deadlines, reusing

CONNECT_TIMEOUT = 10.0
#: Longer than a provider's default, as a reply that is not streamed comes all at once.
SILENCE = 120.0
MAX_ERROR = 64 * 1024
MAX_FORGOTTEN = 1024
_ERROR_HEADERS = ("Retry-After", "Retry-After-Ms", "X-Should-Retry", "X-Request-Id")


def open_session() -> aiohttp.ClientSession:
    # No cookies: one tenant's would go out with another's request. The cache's own capacity
    # limits the connections.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )


def passed_on(response: aiohttp.ClientResponse, *names: str) -> dict[str, str]:
    return {name: response.headers[name] for name in names if name in response.headers}


def live_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    """The headers that a client gets with an answer that comes straight from the upstream."""
    headers = passed_on(response, "Content-Type", "Content-Disposition", "X-Request-Id")
    if response.content_type != EVENT_STREAM and "Content-Encoding" not in response.headers:
        headers |= passed_on(response, "Content-Length")
    return headers


class Upstream:
    def __init__(
        self, session: aiohttp.ClientSession, config: ChatSection | SpeechSection | ForwardedSection
    ) -> None:
        self._session = session
        url = URL(config.url or "")
        self._address = cache(lambda path: (url / path).with_query(url.query))
        self._key = key = config.key
        self.silence = silence = config.timeout if "timeout" in config.model_fields_set else SILENCE
        self._headers = {"Accept-Encoding": "identity"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._timeout = deadlines(CONNECT_TIMEOUT, silence)
        #: For a fill's own watchdog, which should not be the first to notice a silence.
        self.patience = CONNECT_TIMEOUT + silence + 1
        #: Who answers, as it enters keys.
        self.identity = config.revision, str(url.with_user(None)).rstrip("/")
        #: Stands for the gateway's account there, to which the ids that it hands out belong.
        self.account = hashlib.sha256(repr((key, url.user)).encode()).hexdigest()
        self._forgotten: deque[int] = deque(maxlen=MAX_FORGOTTEN)

    def note_forgotten(self, response_id: str) -> None:
        """It has refused to go on from this response. The id is a client's, of any length."""
        self._forgotten.append(hash(response_id))

    def has_forgotten(self, response_id: str) -> bool:
        return hash(response_id) in self._forgotten

    @asynccontextmanager
    async def send(
        self, path: str, body: bytes | None, content_type: str = "application/json"
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A response with status 200. There is no retry: that is the client's decision."""
        try:
            response = await self._session.request(
                "GET" if body is None else "POST",
                self._address(path),
                data=body,
                headers=self._headers | {"Content-Type": content_type},
                timeout=self._timeout,
                allow_redirects=False,
            )
            with reusing(response):
                if response.status != 200:
                    raise await self._refusal(response)
                yield response
        except TimeoutError:
            raise Problem(504, "upstream_timeout", "the upstream was silent for too long") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            message = f"the upstream failed: {type(error).__name__}"
            raise Problem(502, "upstream_failed", message) from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> Problem:
        status = response.status
        if status < 400:
            return Problem(502, "upstream_failed", f"the upstream answered with status {status}")
        headers = passed_on(response, *_ERROR_HEADERS)
        body = b""
        while len(body) <= MAX_ERROR and (data := await response.content.readany()):
            body += data
        # Servers quote the key that they refuse, whole or in part, and that key is the gateway's.
        if status == 401 or len(body) > MAX_ERROR or (self._key and self._key.encode() in body):
            body = b""
        return UpstreamProblem(status, headers, body)
