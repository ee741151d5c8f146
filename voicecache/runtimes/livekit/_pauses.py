"""Gets a finished sentence past LiveKit's text transforms while the model pauses."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Any

from livekit.agents import AgentSession

from voicecache._speech.text.segmenter import PAUSE, Segmenter


def release_in_pauses(session: AgentSession[Any], locale: Callable[[], str]) -> None:
    options = session.options
    if transforms := options.tts_text_transforms:
        options.tts_text_transforms = [
            lambda text: _end_line_in_pauses(text, locale()),
            *transforms,
        ]


async def _end_line_in_pauses(text: AsyncIterable[str], locale: str) -> AsyncIterator[str]:
    """The Markdown filter holds back a sentence's stop until more text comes, or a line ends."""
    segmenter, deltas = Segmenter(clauses=False, locale=locale), aiter(text)
    while True:
        if segmenter.looks_finished:
            reading = asyncio.ensure_future(anext(deltas, None))
            try:
                await asyncio.wait([reading], timeout=PAUSE)
                if not reading.done():
                    segmenter.feed("\n")
                    yield "\n"
                delta = await reading
            finally:
                reading.cancel()
        else:
            delta = await anext(deltas, None)
        if delta is None:
            return
        segmenter.feed(delta)
        yield delta
