"""An answer's body over HTTP: its deadlines, its end, and the reuse of its connection."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from aiohttp import ClientResponse, ClientTimeout

from voicecache._openai.events import EVENT_STREAM

#: Seconds for one whole request, however steadily its answer trickles in.
MAX_DURATION = 600.0


def deadlines(connect: float, silence: float) -> ClientTimeout:
    return ClientTimeout(connect=connect, sock_read=silence, total=max(MAX_DURATION, 2 * silence))


@contextmanager
def reusing(response: ClientResponse) -> Iterator[ClientResponse]:
    """Closes the connection on an error, and otherwise keeps it if the body ends within a second.

    Readers stop at a stream's last event, which can come just before the end of its body.
    """
    try:
        yield response
    except BaseException:
        response.close()
        raise
    if response.connection is not None:
        asyncio.get_running_loop().call_later(1.0, response.release)


async def read_body(response: ClientResponse, silence: float) -> AsyncIterator[bytes]:
    """The body as it arrives. Raises `TimeoutError` once it has held only padding for too long.

    A server with a long queue sends comments in a stream, or blank lines ahead of JSON. Either
    would put off the socket's own timeout for ever.
    """
    clock, kind = asyncio.get_running_loop().time, response.content_type
    waited, since, line_start = 0.0, clock(), b"\n"
    async for data in response.content.iter_any():
        if kind == EVENT_STREAM:
            lines = line_start + data
            padding = b"\nd" not in lines  # of an event's fields, only `data` begins with a d
            line_start = lines[lines.rindex(b"\n") :][:2]
        else:
            padding = kind.endswith("json") and data.isspace()
        waited = waited + clock() - since if padding else 0.0
        if waited > silence:
            raise TimeoutError
        yield data
        since = clock()  # a slow reader is not the server's silence


def is_framed(response: ClientResponse) -> bool:
    """Whether HTTP marks the end of the body. If not, a dropped connection looks like its end."""
    chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return chunked or response.content_length is not None
